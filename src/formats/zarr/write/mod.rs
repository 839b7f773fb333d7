//! Writing Zarr. A new array is described first and then written like any existing one: by undoing
//! what its metadata tells a reader to do.

mod append;
mod array;
mod compressor;
mod create;
mod draft;
mod lock;
mod values;

pub(crate) use array::{ArrayWriter, ChunkSink};
pub(crate) use compressor::Compressor;
pub(crate) use create::NewStore;
pub(crate) use lock::StoreLock;

pub(crate) use self::append::{Appender, GrowingArray, GrowingBounds};
pub(crate) use self::draft::{DraftStore, TargetContent, is_store};
