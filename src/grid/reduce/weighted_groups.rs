//! Keeps the totals of a weighted statistic for many groups, whether these are of cells or of rows.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray, Float64Array};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, ScalarBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;

use super::kernels::{GroupMap, LANES};
use super::method::{PassOutcome, Reducer, downcast};
use super::numbers::left_out;
use super::weighted::{
    WeightedMoments, WeightedRows, WeightedStatistic, WeightedSum, WeightedTotal,
};
use crate::grid::exec::kernels::numbers::filled;

/// How much of a statistic a call works out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    Whole,
    /// It gives the bytes of the total of its rows.
    Partial,
    /// It takes such totals.
    Merge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WeightedCall {
    pub statistic: WeightedStatistic,
    pub stage: Stage,
}

impl WeightedCall {
    pub fn total_bytes(self) -> usize {
        match self.statistic {
            WeightedStatistic::Mean => size_of::<WeightedSum>(),
            _ => size_of::<WeightedMoments>(),
        }
    }

    pub(super) fn start(self, groups: usize) -> Box<dyn Reducer> {
        match self.statistic {
            WeightedStatistic::Mean => Box::new(WeightedGroups::<WeightedSum>::new(self, groups)),
            _ => Box::new(WeightedGroups::<WeightedMoments>::new(self, groups)),
        }
    }

    /// The call's column, from the totals of its groups or frames.
    pub fn column<T: WeightedTotal>(self, totals: &[T]) -> Result<ArrayRef> {
        if self.stage == Stage::Partial {
            return Ok(as_bytes(totals));
        }
        let results = totals.iter().map(|total| total.result(self.statistic));
        Ok(Arc::new(results.collect::<Result<Float64Array>>()?))
    }
}

pub(crate) fn as_bytes<T: WeightedTotal>(totals: &[T]) -> ArrayRef {
    let bytes = Buffer::from(bytemuck::cast_slice::<T, u8>(totals));
    Arc::new(FixedSizeBinaryArray::new(size_of::<T>() as i32, bytes, None))
}

/// The inverse of [`as_bytes`].
pub(crate) fn from_bytes<T: WeightedTotal>(totals: &ArrayRef) -> impl Iterator<Item = T> {
    let totals = totals.as_fixed_size_binary().iter();
    totals.map(|bytes| bytes.map_or(T::NONE, bytemuck::pod_read_unaligned))
}

/// The arguments of a weighted call: one or two values, and then the weight.
pub(crate) struct WeightedColumns(Vec<ScalarBuffer<f64>>);

impl WeightedColumns {
    /// A row gets the weight 0 if it has a NULL, or if the mask leaves it out.
    pub fn new(arguments: &[ArrayRef], mask: Option<&BooleanBuffer>) -> Result<Self> {
        let mut columns = Vec::new();
        for argument in arguments {
            let wide = cast(argument, &DataType::Float64)?;
            columns.push(wide.as_primitive::<Float64Type>().values().clone());
        }
        if let Some((nulls, weights)) = left_out(arguments, mask).zip(columns.last_mut()) {
            *weights = filled(weights, nulls.inner(), |weight| weight, 0.0).into();
        }
        Ok(Self(columns))
    }

    pub fn rows(&self) -> WeightedRows<'_> {
        let last = self.0.len() - 1;
        WeightedRows { x: &self.0[0], y: &self.0[last - 1], weights: &self.0[last] }
    }
}

#[derive(Debug)]
pub(crate) struct WeightedGroups<T> {
    pub call: WeightedCall,
    pub totals: Vec<T>,
}

impl<T: WeightedTotal> WeightedGroups<T> {
    pub fn new(call: WeightedCall, groups: usize) -> Self {
        Self { call, totals: vec![T::NONE; groups] }
    }

    /// Adds all rows to one group.
    pub fn fold(&mut self, group: usize, rows: WeightedRows) {
        let total = &mut self.totals[group];
        *total = match rows.x.len() < LANES {
            true => rows.iter().map(T::of_row).fold(*total, T::and),
            false => total.and(T::of_rows(rows)),
        };
    }

    /// Adds rows that come in runs of `row_len`, each of which has one of the `groups`.
    pub fn fold_runs(&mut self, groups: &[usize], row_len: usize, rows: WeightedRows) {
        let mut start = 0;
        for same in groups.chunk_by(usize::eq) {
            let end = start + same.len() * row_len;
            self.fold(same[0], rows.at(start..end));
            start = end;
        }
    }

    /// Adds each row to the next of consecutive groups.
    fn spread(&mut self, first_group: usize, rows: WeightedRows) {
        for (total, row) in self.totals[first_group..].iter_mut().zip(rows.iter()) {
            *total = total.and(T::of_row(row));
        }
    }
}

impl<T: WeightedTotal> Reducer for WeightedGroups<T> {
    fn update(
        &mut self,
        map: &GroupMap,
        arguments: &[ArrayRef],
        mask: Option<&BooleanBuffer>,
    ) -> Result<()> {
        let (columns, len) = (WeightedColumns::new(arguments, mask)?, map.row_len);
        if map.spread && len > 1 {
            for (row, group) in map.groups.iter().enumerate() {
                self.spread(*group, columns.rows().at(row * len..(row + 1) * len));
            }
        } else {
            self.fold_runs(&map.groups, len, columns.rows());
        }
        Ok(())
    }

    fn merge(&mut self, other: Box<dyn Reducer>) -> Result<()> {
        let later = downcast::<Self>(other)?.totals;
        self.totals.iter_mut().zip(later).for_each(|(total, later)| *total = total.and(later));
        Ok(())
    }

    fn finish(self: Box<Self>, _: &[usize]) -> Result<PassOutcome> {
        Ok(PassOutcome::Done(vec![self.call.column(&self.totals)?]))
    }
}
