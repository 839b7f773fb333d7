//! Collects the values of groups, and hands them to a host's function as series.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{LexicographicalComparator, SortColumn, SortOptions};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};

use super::kernels::GroupMap;
use super::method::{PassOutcome, Reducer, downcast};
use crate::grid::concat_columns;
use crate::grid::series_function::{BoundFunction, SeriesRows};

/// An aggregate call of a host's function. It takes the function's columns, and then a key for each of `order`.
#[derive(Clone, Debug)]
pub(crate) struct SeriesCall {
    pub function: BoundFunction,
    pub order: Vec<SortOptions>,
}

impl SeriesCall {
    /// Sorts each series, and gives one result for each. `parts` has the columns of successive rows.
    pub fn results(&self, parts: &[Vec<ArrayRef>], mut series: SeriesRows) -> Result<ArrayRef> {
        let columns = if parts.is_empty() { Vec::new() } else { concat_columns(parts)? };
        if columns.first().is_some_and(|values| u32::try_from(values.len()).is_err()) {
            return exec_err!("a function of series takes at most 2^32 rows at a time");
        }
        let (columns, keys) = columns.split_at(columns.len().saturating_sub(self.order.len()));
        if !keys.is_empty() {
            let key = |(values, options): (&ArrayRef, &SortOptions)| SortColumn {
                values: values.clone(),
                options: Some(*options),
            };
            let keys = Vec::from_iter(keys.iter().zip(&self.order).map(key));
            let (order, mut rest) =
                (LexicographicalComparator::try_new(&keys)?, &mut series.rows[..]);
            for length in &series.lengths {
                let (rows, later) = rest.split_at_mut(*length);
                rows.sort_by(|a, b| order.compare(*a as usize, *b as usize));
                rest = later;
            }
        }
        self.function.of_series(columns, &series)
    }
}

pub(super) struct WholeSeries {
    call: SeriesCall,
    /// The columns of each stretch of cells.
    columns: Vec<Vec<ArrayRef>>,
    /// The groups of each stretch, and which of its cells count.
    stretches: Vec<(GroupMap, Option<BooleanBuffer>)>,
}

impl WholeSeries {
    /// The bytes for a cell: its copies, its place in the order, and the arrays that the function is likely to make.
    pub fn cell_bytes(input: &DataType) -> usize {
        8 * input.primitive_width().unwrap_or(8).max(4)
    }

    pub fn new(call: SeriesCall) -> Self {
        Self { call, columns: Vec::new(), stretches: Vec::new() }
    }

    /// Visits each cell that counts, with its group and its row.
    fn for_each_cell(&self, mut visit: impl FnMut(usize, usize)) {
        let mut start = 0;
        for (map, mask) in &self.stretches {
            let step = usize::from(map.spread);
            for (first, group) in (0..).step_by(map.row_len).zip(&map.groups) {
                for offset in 0..map.row_len {
                    if mask.as_ref().is_none_or(|mask| mask.value(first + offset)) {
                        visit(group + step * offset, start + first + offset);
                    }
                }
            }
            start += map.cells();
        }
    }

    /// Whether the cells come in order, one for each of `count` groups in turn, as those of maps do.
    fn is_interleaved(&self, count: usize) -> bool {
        let has_whole_turns = |(map, mask): &(GroupMap, Option<BooleanBuffer>)| {
            mask.is_none() && map.spread && map.row_len == count && map.cells() > 0
        };
        self.call.order.is_empty()
            && !self.stretches.is_empty()
            && self.stretches.iter().all(has_whole_turns)
    }

    /// `sizes` are the cells of each group, with those that a mask leaves out.
    fn series(&self, sizes: &[usize]) -> SeriesRows {
        let mut lengths = sizes.to_vec();
        if self.stretches.iter().any(|(_, mask)| mask.is_some()) || self.stretches.is_empty() {
            lengths.fill(0);
            self.for_each_cell(|group, _| lengths[group] += 1);
        }
        let starts =
            lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length)));
        let (mut next, mut rows) = (Vec::from_iter(starts), vec![0; lengths.iter().sum()]);
        self.for_each_cell(|group, row| {
            rows[next[group]] = row as u32;
            next[group] += 1;
        });
        SeriesRows { rows, lengths }
    }
}

impl Reducer for WholeSeries {
    fn update(
        &mut self,
        map: &GroupMap,
        arguments: &[ArrayRef],
        mask: Option<&BooleanBuffer>,
    ) -> Result<()> {
        self.columns.push(arguments.to_vec());
        self.stretches.push((map.clone(), mask.cloned()));
        Ok(())
    }

    fn merge(&mut self, other: Box<dyn Reducer>) -> Result<()> {
        let later = downcast::<Self>(other)?;
        self.columns.extend(later.columns);
        self.stretches.extend(later.stretches);
        Ok(())
    }

    fn finish(self: Box<Self>, sizes: &[usize]) -> Result<PassOutcome> {
        let results = match self.is_interleaved(sizes.len()) {
            true => self.call.function.of_interleaved(&self.columns, sizes.len())?,
            false => self.call.results(&self.columns, self.series(sizes))?,
        };
        Ok(PassOutcome::Done(vec![results]))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{Int64Array, StringArray};
    use datafusion::arrow::compute::cast;
    use rand::prelude::*;

    use super::*;
    use crate::grid::series_function::SeriesFunction;

    /// A function of two columns that spells each series out.
    fn spelling() -> SeriesCall {
        let function =
            SeriesFunction::new("spelt", DataType::Utf8, |arguments, [count, length]| {
                let columns = [arguments[0].to_array(0)?, arguments[1].to_array(0)?];
                let spelt = |series| {
                    format!(
                        "{:?}",
                        columns.each_ref().map(|all| all.slice(series * length, length))
                    )
                };
                Ok(Arc::new(StringArray::from_iter_values((0..count).map(spelt))))
            });
        SeriesCall { function: function.bound([None, None].into_iter()), order: Vec::new() }
    }

    #[test]
    fn series_that_take_turns_are_transposed_into_those_of_their_rows() {
        for seed in 0..50 {
            let random = &mut StdRng::seed_from_u64(seed);
            let (mut collected, count, mut length) =
                (WholeSeries::new(spelling()), random.random_range(1..9), 0);
            for _ in 0..random.random_range(1..4) {
                let map = GroupMap {
                    row_len: count,
                    spread: true,
                    groups: vec![0; random.random_range(1..6)],
                };
                let numbers =
                    (0..map.cells()).map(|_| Some(random.random_range(0..99)).filter(|n| *n > 9));
                let numbers: ArrayRef = Arc::new(Int64Array::from_iter(numbers));
                let texts = cast(&numbers, &DataType::Utf8).unwrap();
                collected.update(&map, &[numbers, texts], None).unwrap();
                length += map.groups.len();
            }
            assert!(collected.is_interleaved(count));
            let by_rows =
                collected.call.results(&collected.columns, collected.series(&vec![length; count]));
            let transposed = collected.call.function.of_interleaved(&collected.columns, count);
            assert_eq!(&transposed.unwrap(), &by_rows.unwrap(), "seed {seed}");
        }
    }
}
