//! The groups and datasets of an HDF5 file, with NetCDF-4's conventions where it follows them.
//!
//! `hdf5_reader` parses the metadata. Chunks are read and decoded here, on all cores.

mod attributes;
mod chunk_index;
mod chunked;
mod dataset;
mod dimensions;
mod filters;
mod links;
mod types;

use std::sync::Arc;

use hdf5_reader::{Hdf5File, OpenOptions, Storage, StorageBuffer};

pub(super) use self::chunked::ChunkedLayout;
pub(super) use self::dimensions::DimensionScope;
use self::links::Member;
pub(super) use self::types::ElementForm;
use super::Group;
use super::variable::Variable;
use crate::formats::json::Object;
use crate::storage::PagedFile;

impl Storage for PagedFile {
    fn len(&self) -> u64 {
        self.size()
    }

    fn read_range(&self, start: u64, len: usize) -> hdf5_reader::error::Result<StorageBuffer> {
        StorageBuffer::from_shared_owner(Arc::new(self.read(start, len)?), 0, len)
    }
}

fn damaged(error: impl std::fmt::Display) -> String {
    format!("its HDF5 metadata is damaged or not supported ({error})")
}

/// Opens the file without resolvers, so that nothing is followed to another file.
fn open(pages: Arc<PagedFile>) -> Result<Hdf5File, String> {
    let size = pages.size();
    let options = OpenOptions::default().with_chunk_cache_bytes(0).with_chunk_cache_slots(1);
    let file = Hdf5File::from_storage_with_options(pages, options)
        .map_err(|error| format!("its HDF5 superblock is damaged or truncated ({error})"))?;
    match file.superblock().eof_address {
        end if end > size => {
            Err(format!("is truncated: it has {size} bytes, and should have {end}"))
        }
        _ => Ok(file),
    }
}

/// The file's attributes and its top group.
pub(super) fn read_root(pages: Arc<PagedFile>) -> Result<(Object, Group), String> {
    let file = open(pages)?;
    let root = file.root_group().map_err(damaged)?;
    let attributes = attributes::user_attributes(&root.attributes().map_err(damaged)?);
    Ok((attributes, describe(&file, &root, DimensionScope::default())?))
}

pub(super) fn read_group(
    pages: Arc<PagedFile>,
    path: &str,
    outer: DimensionScope,
) -> Result<Group, String> {
    let file = open(pages)?;
    let group = file.group(path).map_err(damaged).and_then(|group| describe(&file, &group, outer));
    group.map_err(|cause| format!("group '{path}': {cause}"))
}

fn describe(
    file: &Hdf5File,
    hdf5_group: &hdf5_reader::group::Group,
    outer: DimensionScope,
) -> Result<Group, String> {
    let members = links::members(file, hdf5_group)?;
    let mut group = Group { scope: outer.within(file, hdf5_group, &members), ..Group::default() };
    for (name, member) in members {
        let variable = match member {
            Member::Dataset(dataset) if dimensions::is_only_a_dimension(&dataset) => continue,
            Member::Dataset(dataset) => dataset::describe(file, &dataset, &group.scope),
            Member::Unreadable { cause, .. } => Variable::unreadable(cause),
            Member::Group(inner) if group.scope.encloses(&inner) => continue,
            Member::Group(inner) => match inner.attributes() {
                Ok(inner_attributes) => {
                    group.groups.insert(name, attributes::user_attributes(&inner_attributes));
                    continue;
                }
                Err(error) => Variable::unreadable(damaged(error)),
            },
        };
        // NetCDF renames a variable that has the name of a dimension and is not its coordinate.
        let name = name.strip_prefix("_nc4_non_coord_").unwrap_or(&name);
        group.variables.insert(name.to_owned(), Arc::new(variable));
    }
    Ok(group)
}
