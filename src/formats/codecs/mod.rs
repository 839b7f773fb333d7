//! Codecs on bytes that Zarr and HDF5 have in common.

mod checksum;
mod compression;
mod lzf;
mod order;

pub(crate) use checksum::Checksum;
pub(crate) use compression::Compression;
pub(crate) use order::{shuffle, swap_bytes, unshuffle};
