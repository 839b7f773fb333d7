//! Describes the variables of a classic NetCDF file.
//!
//! The variables without the dimension of the records come first, one after the other. Then each record has
//! one slab of every other variable.

use std::sync::Arc;

use serde_json::Value;

use super::Group;
use super::classic_header::{Declaration, Header, damaged};
use super::contiguous::{ContiguousLayout, Start};
use super::hdf5::ElementForm;
use super::variable::{Dimension, Layout, Values, Variable};
use crate::formats::json::Object;
use crate::storage::PagedFile;

/// A declared variable with its dimensions.
struct Slab<'a> {
    declared: &'a Declaration,
    dims: Vec<&'a (String, u64)>,
}

/// Reads the file's attributes and variables.
pub(super) fn read(pages: Arc<PagedFile>) -> Result<(Object, Group), String> {
    let header = Header::read(&pages)?;
    let slabs = header.variables.iter().map(|declared| Slab::new(declared, &header));
    let (in_records, fixed): (Vec<_>, Vec<_>) =
        slabs.collect::<Result<Vec<_>, _>>()?.into_iter().partition(Slab::is_in_records);
    let record_bytes = match &in_records[..] {
        [only] => only.len(),
        all => all.iter().map(Slab::padded_len).fold(0, u64::saturating_add),
    };
    check_places(header.len, fixed.iter().chain(&in_records))?;
    let records = header.records.unwrap_or_else(|| {
        in_records
            .first()
            .map_or(0, |first| pages.size().saturating_sub(first.declared.start) / record_bytes)
    });
    let mut group = Group::default();
    for slab in fixed.iter().chain(&in_records) {
        let variable = slab.describe(records, record_bytes as usize, pages.size())?;
        if group.variables.insert(slab.declared.name.clone(), Arc::new(variable)).is_some() {
            return Err(damaged(format!("it declares '{}' twice", slab.declared.name)));
        }
    }
    Ok((header.attributes, group))
}

/// Fails if values begin within the header, or within those that come before them. netCDF-C does too.
fn check_places<'a>(
    header_len: u64,
    slabs: impl Iterator<Item = &'a Slab<'a>>,
) -> Result<(), String> {
    let mut end = header_len;
    for slab in slabs {
        let Declaration { name, start, .. } = slab.declared;
        if *start < end {
            return Err(damaged(format!(
                "the values of '{name}' begin at byte {start}, but others end at {end}"
            )));
        }
        end = start.saturating_add(slab.len());
    }
    Ok(())
}

impl<'a> Slab<'a> {
    fn new(declared: &'a Declaration, header: &'a Header) -> Result<Self, String> {
        let dims: Option<Vec<_>> =
            declared.dims.iter().map(|number| header.dimensions.get(*number as usize)).collect();
        let dims = dims.filter(|dims| dims.iter().skip(1).all(|(_, len)| *len > 0));
        Ok(Self {
            declared,
            dims: dims.ok_or_else(|| {
                damaged(format!("'{}' has an impossible dimension", declared.name))
            })?,
        })
    }

    fn is_in_records(&self) -> bool {
        matches!(self.dims.first(), Some((_, 0)))
    }

    /// The bytes of the variable, or of its part of one record.
    fn len(&self) -> u64 {
        self.dims.iter().fold(self.declared.element.width as u64, |bytes, (_, len)| {
            bytes.saturating_mul(*len.max(&1))
        })
    }

    fn padded_len(&self) -> u64 {
        self.len().checked_next_multiple_of(4).unwrap_or(u64::MAX)
    }

    /// Fails if the file ends before the values do.
    fn describe(
        &self,
        records: u64,
        record_bytes: usize,
        file_size: u64,
    ) -> Result<Variable, String> {
        let Declaration { element, start, attributes, .. } = self.declared;
        let dimension = |(name, len): &&(String, u64)| Dimension {
            name: Some(name.clone()),
            len: if *len == 0 { records } else { *len },
            has_no_labels: false,
        };
        let dims = Vec::from_iter(self.dims.iter().map(dimension));
        let (shape, record) = (
            Vec::from_iter(dims.iter().map(|dim| dim.len as usize)),
            self.is_in_records().then_some(record_bytes),
        );
        let values = Values {
            dtype: format!(
                "{}{}{}",
                if element.letter == 'S' { '|' } else { '>' },
                element.letter,
                element.width
            )
            .into(),
            fill: Value::Null,
            form: ElementForm::default(),
            layout: Layout::Contiguous(ContiguousLayout::new(
                Start::At(*start),
                &shape,
                element.width,
                record,
                file_size,
            )?),
        };
        Ok(Variable::new(dims, attributes.clone(), true, |_| Ok(values)))
    }
}
