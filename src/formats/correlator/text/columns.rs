//! Turns parsed blocks into the columns that a table of binary files has.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Int32Array, StringArray};
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::Int32Type;
use datafusion::common::Result;

use super::block_cache::ParsedBlock;
use crate::formats::correlator::Kind;
use crate::formats::correlator::header::{LT, NBL, NOP};
use crate::formats::correlator::kind::ColumnRole;
use crate::grid::from_rows::DeriveLabels;
use crate::storage::Location;

/// Makes a table's columns from parsed rows, with the header fields and labels that the options give.
#[derive(Debug)]
pub(super) struct ColumnBuilder {
    pub kind: Kind,
    pub fields: [Option<u32>; 9],
    /// The label of each stored bin that is to be read, where options change either.
    pub labels: Option<HashMap<i32, i32>>,
}

impl ColumnBuilder {
    /// The rows of a block that are read; `None` for all.
    pub fn wanted(&self, rows: &ParsedBlock) -> Result<Option<BooleanArray>> {
        let Some(labels) = &self.labels else { return Ok(None) };
        let wanted = map_by_runs(&rows.indices(0)?, |bin| labels.contains_key(&bin));
        Ok(wanted.contains(&false).then(|| wanted.into()))
    }

    /// One column for the wanted rows of a block. The column after the kind's last is the file's name.
    pub fn column(
        &self,
        column: usize,
        rows: &ParsedBlock,
        wanted: Option<&BooleanArray>,
        place: &Location,
    ) -> Result<ArrayRef> {
        let stored = |axis| Result::<ArrayRef>::Ok(Arc::new(rows.indices(axis)?));
        let role = self.kind.columns().get(column).map(|(_, role)| *role);
        let unfiltered = match (role, self.derived(column), &self.labels) {
            (None, ..) => Arc::new(StringArray::new_repeated(place.to_string(), rows.len)),
            (_, Some((axis, derive)), _) => derive(&stored(axis)?),
            (Some(ColumnRole::Value), ..) => rows.values()?,
            (Some(ColumnRole::Bin), _, Some(labels)) => {
                let label = |bin| labels.get(&bin).copied().unwrap_or(bin);
                Arc::new(Int32Array::from(map_by_runs(&rows.indices(0)?, label)))
            }
            _ => stored(column)?,
        };
        Ok(wanted.map_or_else(|| Ok(unfiltered.clone()), |wanted| filter(&unfiltered, wanted))?)
    }

    /// For a blocking or operator column, its axis and the function that derives it from that axis's index.
    pub fn derived(&self, column: usize) -> Option<(usize, DeriveLabels)> {
        let (axis, from_index): (_, fn(i64, i64) -> i64) =
            match (self.kind.columns().get(column)?.1, self.fields[NOP]) {
                (ColumnRole::Blocking(axis), None) => (axis, |_, _| 0),
                (ColumnRole::Operator(axis), None) => (axis, |index, _| index),
                (ColumnRole::Blocking(axis), _) => (axis, i64::div_euclid),
                (ColumnRole::Operator(axis), _) => (axis, i64::rem_euclid),
                _ => return None,
            };
        let nop = self.fields[NOP].map_or(1, i64::from);
        let derive = move |indices: &ArrayRef| -> ArrayRef {
            let indices = indices.as_primitive::<Int32Type>();
            Arc::new(Int32Array::from(map_by_runs(indices, |index| {
                (from_index(i64::from(index) - 1, nop) + 1) as i32
            })))
        };
        Some((axis, Box::new(derive)))
    }

    /// Checks that the stated header fields leave room for the indices in a block.
    pub fn check_ranges(&self, rows: &ParsedBlock) -> Result<(), String> {
        let operators = self.fields[NOP]
            .zip(self.fields[NBL])
            .map(|(nop, nbl)| i64::from(nop) * i64::from(nbl));
        for (name, role) in self.kind.columns() {
            let (axis, stated, limit) = match (role, self.fields[LT], operators) {
                (ColumnRole::Time(axis), Some(lt), _) => {
                    (*axis, format!("lt is {lt}"), i64::from(lt) + 1)
                }
                (ColumnRole::Internal(axis), _, Some(operators)) => {
                    (*axis, format!("nop * nbl is {operators}"), operators)
                }
                _ => continue,
            };
            if let Some(index) = rows.greatest[axis].filter(|index| i64::from(*index) > limit) {
                return Err(format!("has a row with {name} = {index}, but {stated}"));
            }
        }
        Ok(())
    }
}

/// Maps indices, with one call for each run of equal ones.
fn map_by_runs<T: Clone>(indices: &Int32Array, map: impl Fn(i32) -> T) -> Vec<T> {
    let mut mapped = Vec::with_capacity(indices.len());
    for run in indices.values().chunk_by(i32::eq) {
        mapped.resize(mapped.len() + run.len(), map(run[0]));
    }
    mapped
}
