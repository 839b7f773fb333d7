//! Puts rows into the cells of an array: numbers each dimension's labels, and gathers the values.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, UInt32Array, make_comparator, new_empty_array, new_null_array,
};
use datafusion::arrow::compute::{SortOptions, concat, interleave, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

/// Numbers the distinct labels of a dimension.
pub(super) struct LabelInterner {
    numbers: Box<dyn GroupValues>,
    /// The labels, in the order of their numbers.
    arrays: Vec<ArrayRef>,
}

impl LabelInterner {
    pub fn new(data_type: &DataType) -> Result<Self> {
        let schema = Arc::new(Schema::new(vec![Field::new("label", data_type.clone(), true)]));
        Ok(Self {
            numbers: new_group_values(schema, &GroupOrdering::None)?,
            arrays: vec![new_empty_array(data_type)],
        })
    }

    pub fn of(labels: &ArrayRef) -> Result<Self> {
        let mut labeller = Self::new(labels.data_type())?;
        labeller.number(labels).map(|_| labeller)
    }

    /// Counts the distinct `known` labels, and numbers `labels`. Those that are not known get the numbers from
    /// that count on.
    pub fn look_up(known: &ArrayRef, labels: &ArrayRef) -> Result<(usize, Vec<usize>)> {
        let mut interner = Self::of(known)?;
        Ok((interner.len(), interner.number(labels)?))
    }

    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    pub fn number(&mut self, labels: &ArrayRef) -> Result<Vec<usize>> {
        let (known, mut numbers) = (self.len(), Vec::new());
        self.numbers.intern(std::slice::from_ref(labels), &mut numbers)?;
        if self.len() > known {
            let mut rows = vec![0; self.len() - known];
            numbers
                .iter()
                .enumerate()
                .filter(|(_, number)| **number >= known)
                .for_each(|(row, number)| rows[number - known] = row as u32);
            self.arrays.push(take(labels, &UInt32Array::from(rows), None)?);
        }
        Ok(numbers)
    }

    pub fn labels(&self) -> Result<ArrayRef> {
        Ok(concat(&self.arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }
}

/// The values of a block of cells, from rows in any order. A cell without a row is NULL.
pub(super) struct CellGatherer {
    /// The values so far. The first array is a single NULL, which all empty cells point to.
    arrays: Vec<ArrayRef>,
    /// For each cell, the number of its array and its row in that.
    cells: Vec<(usize, usize)>,
    /// Whether rows may repeat a cell's value, as they do for an array that lacks a dimension.
    allows_repeats: bool,
}

impl CellGatherer {
    pub fn new(data_type: &DataType, cells: usize, allows_repeats: bool) -> Self {
        Self {
            arrays: vec![new_null_array(data_type, 1)],
            cells: vec![(0, 0); cells],
            allows_repeats,
        }
    }

    /// Puts values into their cells. If a row conflicts with an earlier one for its cell, returns that row.
    pub fn add(
        &mut self,
        cells: impl Iterator<Item = usize>,
        values: &ArrayRef,
    ) -> Result<Option<usize>> {
        let (array, mut fresh, mut repeats) = (self.arrays.len(), Vec::new(), Vec::new());
        for (row, cell) in cells.enumerate() {
            match self.cells[cell] {
                _ if self.allows_repeats && values.is_null(row) => {}
                (0, _) => {
                    self.cells[cell] = (array, fresh.len());
                    fresh.push(row as u32);
                }
                earlier if self.allows_repeats => repeats.push((row, earlier)),
                _ => return Ok(Some(row)),
            }
        }
        if !fresh.is_empty() {
            self.arrays.push(take(values, &UInt32Array::from(fresh), None)?);
        }
        let mut comparators = HashMap::new();
        for (row, (array, earlier)) in repeats {
            let compare = match comparators.entry(array) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => slot.insert(make_comparator(
                    values,
                    &self.arrays[array],
                    SortOptions::default(),
                )?),
            };
            if compare(row, earlier).is_ne() {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    pub fn finish(self) -> Result<ArrayRef> {
        Ok(interleave(&self.arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &self.cells)?)
    }
}
