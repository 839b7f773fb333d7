//! Parses the header of a classic NetCDF file, with 32-bit offsets, 64-bit offsets or 64-bit data.

use std::sync::Arc;

use netcdf_reader::classic::data::compute_record_stride;
use netcdf_reader::classic::header::{ClassicHeader, parse_header};
use netcdf_reader::{NcAttrValue, NcAttribute, NcFormat, NcType, NcVariable};
use serde_json::Value;

use super::Group;
use super::contiguous::{ContiguousLayout, Start};
use super::hdf5::ElementForm;
use super::variable::{Layout, Values, Variable};
use crate::formats::json::{self, Object};
use crate::storage::PagedFile;

const MAX_HEADER_BYTES: u64 = 64 << 20;

/// Reads the file's attributes and variables.
pub(super) fn read(pages: Arc<PagedFile>) -> Result<(Object, Group), String> {
    let header = header(&pages)?;
    let record_bytes = compute_record_stride(&header.variables).map_err(damaged)?;
    // A writer that cannot seek leaves the number of records open.
    let is_streamed = pages.read(4, 4).map_err(damaged)?[..] == [0xff; 4];
    let starts = header
        .variables
        .iter()
        .filter(|variable| variable.is_record_var)
        .map(|variable| variable.data_offset);
    let records = match starts.min().filter(|_| is_streamed) {
        Some(start) => pages.size().saturating_sub(start) / record_bytes.max(1),
        None => header.numrecs,
    };
    let mut group = Group::default();
    for declared in &header.variables {
        let variable = variable(declared, (records, record_bytes as usize), pages.size())?;
        group.variables.insert(declared.name.clone(), Arc::new(variable));
    }
    Ok((attributes(&header.global_attributes), group))
}

fn damaged(error: impl std::fmt::Display) -> String {
    format!("its NetCDF header is damaged or truncated ({error})")
}

/// Reads ever more bytes until the header parses, since only parsing shows how long it is.
fn header(pages: &PagedFile) -> Result<ClassicHeader, String> {
    let (max_len, mut len) = (pages.size().min(MAX_HEADER_BYTES), 16 << 10);
    loop {
        let bytes = pages.read(0, len.min(max_len) as usize).map_err(damaged)?;
        let format = match bytes.get(3) {
            Some(1) => NcFormat::Classic,
            Some(2) => NcFormat::Offset64,
            _ => NcFormat::Cdf5,
        };
        match parse_header(&bytes, format) {
            Err(_) if len < max_len => len *= 8,
            parsed => return parsed.map_err(damaged),
        }
    }
}

/// Describes a variable of the header. Fails if the file ends before its values do.
fn variable(
    declared: &NcVariable,
    (records, record_bytes): (u64, usize),
    file_size: u64,
) -> Result<Variable, String> {
    let shape: Vec<_> = declared
        .dimensions
        .iter()
        .map(|dim| if dim.is_unlimited { records } else { dim.size })
        .collect();
    let dims = declared.dimensions.iter().map(|dim| Some(dim.name.clone())).collect();
    let (letter, width) = match declared.dtype {
        NcType::Char => ("|S", 1),
        NcType::Float | NcType::Double => (">f", declared.dtype.size().map_err(damaged)?),
        NcType::Byte | NcType::Short | NcType::Int | NcType::Int64 => {
            (">i", declared.dtype.size().map_err(damaged)?)
        }
        _ => (">u", declared.dtype.size().map_err(damaged)?),
    };
    let lens: Vec<_> = shape.iter().map(|len| *len as usize).collect();
    let (start, record_bytes) =
        (Start::At(declared.data_offset), declared.is_record_var.then_some(record_bytes));
    let layout =
        Layout::Contiguous(ContiguousLayout::new(start, &lens, width, record_bytes, file_size)?);
    let values = Values {
        dtype: format!("{letter}{width}"),
        fill: Value::Null,
        form: ElementForm::Plain,
        layout,
    };
    Ok(Variable::new(&shape, dims, attributes(&declared.attributes), |_| Ok(values)))
}

fn attributes(attributes: &[NcAttribute]) -> Object {
    fn list<T: Copy + Into<Value>>(values: &[T]) -> Vec<Value> {
        values.iter().map(|value| (*value).into()).collect()
    }
    let entry = |attribute: &NcAttribute| {
        let values = match &attribute.value {
            NcAttrValue::Chars(text) => vec![text.replace('\0', "").into()],
            NcAttrValue::Floats(values) => {
                values.iter().map(|value| json::number(f64::from(*value))).collect()
            }
            NcAttrValue::Doubles(values) => values.iter().copied().map(json::number).collect(),
            NcAttrValue::Bytes(values) => list(values),
            NcAttrValue::Shorts(values) => list(values),
            NcAttrValue::Ints(values) => list(values),
            NcAttrValue::Int64s(values) => list(values),
            NcAttrValue::UBytes(values) => list(values),
            NcAttrValue::UShorts(values) => list(values),
            NcAttrValue::UInts(values) => list(values),
            NcAttrValue::UInt64s(values) => list(values),
            NcAttrValue::Strings(_) | NcAttrValue::UserDefined { .. } => return None,
        };
        Some((attribute.name.clone(), json::one_or_list(values)))
    };
    attributes.iter().filter_map(entry).collect()
}
