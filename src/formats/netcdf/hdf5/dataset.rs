//! Describes an HDF5 dataset as a variable, from its header.

use hdf5_reader::io::Cursor;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::dataspace::DataspaceType;
use hdf5_reader::messages::layout::DataLayout;
use hdf5_reader::{Dataset, Hdf5File};

use super::chunked::ChunkedLayout;
use super::filters::Filters;
use super::types::{ElementType, enum_attributes};
use super::{DimensionScope, attributes, damaged};
use crate::errors::catch_panic;
use crate::formats::netcdf::contiguous::{ContiguousLayout, Start};
use crate::formats::netcdf::variable::{Layout, Values, Variable};

/// The widest element that is accepted, so that a damaged width allocates nothing large.
const MAX_ELEMENT_BYTES: usize = 64 << 20;

pub(super) fn describe(file: &Hdf5File, dataset: &Dataset, scope: &DimensionScope) -> Variable {
    let limits = dataset.max_dims().unwrap_or_default();
    if dataset.shape().iter().zip(limits).any(|(len, limit)| len > limit) {
        let cause = format!("the shape {:?} exceeds its maximum, {limits:?}", dataset.shape());
        return Variable::unreadable(damaged(cause));
    }
    let (dims, shape) = scope.dimensions(dataset);
    let mut attributes = enum_attributes(dataset.dtype());
    attributes.extend(attributes::user_attributes(&dataset.attributes()));
    Variable::new(&shape, dims, attributes, |shape| catch_panic(|| values(file, dataset, shape)))
}

fn values(file: &Hdf5File, dataset: &Dataset, shape: &[usize]) -> Result<Values, String> {
    let element = ElementType::of(dataset)?;
    if !(1..=MAX_ELEMENT_BYTES).contains(&element.width) {
        return Err(format!(
            "its elements have {} bytes; the limit is {MAX_ELEMENT_BYTES}",
            element.width
        ));
    }
    let header = file.get_or_parse_header(dataset.address()).map_err(damaged)?;
    let (mut layout, mut fill, mut filters) = (None, None, Filters::default());
    for message in &header.messages {
        match message {
            HdfMessage::DataLayout(stored) => layout = Some(&stored.layout),
            HdfMessage::FillValue(fill_value) => fill = fill_value.value.clone().or(fill),
            HdfMessage::FilterPipeline(pipeline) => {
                filters = Filters::new(&pipeline.filters, element.width)?
            }
            HdfMessage::ExternalFiles(_) => {
                return Err("its values are in other files, and external storage is not followed"
                    .to_owned());
            }
            HdfMessage::Dataspace(dataspace) if dataspace.dataspace_type == DataspaceType::Null => {
                return Err("it has no values, not even a scalar".to_owned());
            }
            _ => {}
        }
    }
    let is_short = shape.iter().zip(dataset.shape()).any(|(len, stored)| *len as u64 > *stored);
    let default_fill = || if is_short { element.default_fill() } else { vec![0; element.width] };
    let fill = fill.filter(|bytes| bytes.len() == element.width).unwrap_or_else(default_fill);
    let layout = match layout.ok_or_else(|| damaged("no layout"))? {
        DataLayout::Chunked { address, dims, chunk_indexing, .. } => {
            let index = (*address, chunk_indexing.clone());
            Layout::Chunked(Box::new(ChunkedLayout::new(
                file,
                dataset,
                index,
                dims,
                filters,
                fill.clone(),
            )?))
        }
        _ if is_short => return Err(damaged("an unlimited dimension without chunks")),
        DataLayout::Compact { data } => {
            flat(file, Start::Inline(data.clone().into()), shape, element.width)?
        }
        DataLayout::Contiguous { address, size } => {
            let start = contiguous_start(file, *address, *size, shape, element.width)?;
            flat(file, start, shape, element.width)?
        }
    };
    Ok(Values {
        fill: element.fill_value(file, &fill)?,
        dtype: element.dtype,
        form: element.form,
        layout,
    })
}

/// Where contiguous values start. Their stated size is the only check that the older headers allow.
fn contiguous_start(
    file: &Hdf5File,
    address: u64,
    size: u64,
    shape: &[usize],
    width: usize,
) -> Result<Start, String> {
    let needed = shape.iter().fold(width, |bytes, len| bytes.saturating_mul(*len)) as u64;
    match Cursor::is_undefined_offset(address, file.superblock().offset_size) {
        _ if size != needed => Err(damaged(format!("{size} bytes do not fit the shape {shape:?}"))),
        true => Ok(Start::NeverWritten),
        false => Ok(Start::At(address.saturating_add(file.superblock().base_address))),
    }
}

fn flat(file: &Hdf5File, start: Start, shape: &[usize], width: usize) -> Result<Layout, String> {
    let size = file.superblock().base_address + file.storage().len();
    ContiguousLayout::new(start, shape, width, None, size).map(Layout::Contiguous)
}
