//! Codecs on bytes that Zarr and HDF5 have in common.

mod blosc;
mod byte_order;
mod checksum;
mod compression;
mod lzf;

pub(crate) use checksum::Checksum;
pub(crate) use compression::Compression;

pub(crate) use self::byte_order::{shuffle, swap_bytes, unshuffle};
