//! The groups and datasets of an HDF5 file, with NetCDF-4's conventions where it follows them.
//!
//! `rust_hdf5` decodes the single blocks of metadata, and we walk from one to the next: its own reader takes
//! only local files. Chunks are read and decoded here, on all cores.

mod attributes;
mod chunk_arrays;
mod chunk_index;
mod chunked;
mod dataset;
mod dimensions;
mod element_form;
mod file;
mod filters;
mod heaps;
mod links;
mod numbers;
mod object;
mod old_tree;
mod types;

use std::sync::Arc;

use rust_hdf5::format::FormatError;

use self::attributes::Attributes;
pub(super) use self::chunked::ChunkedLayout;
pub(super) use self::dimensions::DimensionScope;
pub(super) use self::element_form::ElementForm;
use self::file::Hdf5File;
use self::links::{Links, Member};
use self::object::Object;
use super::variable::Variable;
use super::{Group, InnerGroup};
use crate::formats::json;
use crate::storage::PagedFile;

fn invalid(cause: impl ToString) -> FormatError {
    FormatError::InvalidData(cause.to_string())
}

fn describe_flaw(error: FormatError) -> String {
    match error {
        FormatError::UnsupportedFeature(what) => {
            format!("it uses a part of HDF5 that is not supported ({what})")
        }
        FormatError::InvalidData(cause) => format!("its HDF5 metadata is damaged ({cause})"),
        other => format!("its HDF5 metadata is damaged ({other})"),
    }
}

/// The file's attributes and its top group.
pub(super) fn read_root(pages: Arc<PagedFile>) -> Result<(json::Object, Group), String> {
    let file = Hdf5File::open(pages)?;
    let root = Object::read(&file, file.root).map_err(describe_flaw)?;
    let attributes = Attributes::of(&file, &root).map_err(describe_flaw)?;
    Ok((attributes.shown(), describe(&file, &root, DimensionScope::of_file(&attributes))?))
}

pub(super) fn read_group(
    pages: Arc<PagedFile>,
    address: u64,
    outer: DimensionScope,
) -> Result<Group, String> {
    let file = Hdf5File::open(pages)?;
    describe(&file, &Object::read(&file, address).map_err(describe_flaw)?, outer)
}

fn describe(file: &Hdf5File, header: &Object, outer: DimensionScope) -> Result<Group, String> {
    let links = Links::new(file);
    let mut members = links.members(header)?;
    let mut group = Group { scope: outer.within(&links, header, &mut members), ..Group::default() };
    for (name, member) in members {
        let variable = match member {
            Member::Dataset(dataset) if dimensions::is_only_a_dimension(&dataset) => continue,
            Member::Dataset(dataset) => dataset.describe(file, &group.scope),
            Member::Unreadable { cause, .. } => Variable::unreadable(cause),
            Member::Group(inner) if group.scope.encloses(&inner) => continue,
            Member::Group(inner) => match Attributes::of(file, &inner) {
                Ok(attributes) => {
                    group.groups.insert(
                        name,
                        InnerGroup { address: inner.address, attributes: attributes.shown() },
                    );
                    continue;
                }
                Err(error) => Variable::unreadable(describe_flaw(error)),
            },
        };
        // NetCDF renames a variable that has the name of a dimension and is not its coordinate.
        let name = name.strip_prefix("_nc4_non_coord_").unwrap_or(&name);
        group.variables.insert(name.to_owned(), Arc::new(variable));
    }
    Ok(group)
}
