//! Collects the values of groups, and hands them to a host's function as series.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{LexicographicalComparator, SortColumn, SortOptions};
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
    pub const CELL_BYTES: usize = 64;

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
        Ok(PassOutcome::Done(vec![self.call.results(&self.columns, self.series(sizes))?]))
    }
}
