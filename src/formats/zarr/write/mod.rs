//! Writing Zarr. A new array is described first and then written like any existing one: by undoing
//! what its metadata tells a reader to do.

mod array;
mod attributes;
mod create;
mod extend;
mod lock;
mod prefix;
mod values;

pub(crate) use array::ArrayWriter;
pub(crate) use create::{ArraySpec, Compressor, NewStore};
pub(crate) use extend::{Appender, GrowingArray};
pub(crate) use lock::StoreLock;
pub(crate) use prefix::{DraftStore, TargetContent, is_store};
