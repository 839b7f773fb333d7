//! Evaluates a window function on each series of a box: by a kernel if it has one, and else by its own evaluator.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{SortColumn, SortOptions, cast, nullif, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::WindowFrame;

use super::frames::counted_bounds;
use super::statistics::{Framed, weighted};
use super::{Evaluator, Numbering, Pick, SortKeys, SortedSeries, Spans};
use crate::grid::exec::kernels::numbers::find;
use crate::grid::expression::CellExpr;
use crate::grid::ops::NO_RANK;
use crate::grid::reduce::weighted_groups::{WeightedCall, WeightedColumns};
use crate::grid::reduce::{Quantile, Statistic};
use crate::grid::series_function::{BoundFunction, SeriesRows};
use crate::grid::{Block, Mask};

#[derive(Debug)]
pub(crate) enum WindowKernel {
    Number(Numbering),
    /// The argument's value in another row, or the default where there is no such row.
    Pick(Pick, CellExpr, ScalarValue),
    Statistic(Statistic, CellExpr),
    Quantile(Quantile, CellExpr),
    Weighted(WeightedCall, Vec<CellExpr>),
    /// A host's function, which takes many partitions at once.
    WholeSeries(BoundFunction, Vec<CellExpr>),
    Evaluator(Evaluator),
}

#[derive(Debug)]
pub(crate) struct SeriesWindow {
    /// The cells that are rows.
    pub mask: Mask,
    /// The keys that divide a series further.
    pub partition_by: Vec<CellExpr>,
    pub order_by: Vec<(CellExpr, SortOptions)>,
    pub frame: WindowFrame,
    pub kernel: WindowKernel,
    /// The `FILTER` of a statistic or a quantile.
    pub filter: Mask,
    pub data_type: DataType,
}

/// Takes a sorted series, and the frames of its rows if the function uses frames.
type Visit<'a> = dyn FnMut(&SortedSeries, &[Range<u32>]) -> Result<()> + 'a;

/// Visits each series of a box.
pub(super) type EachSeries<'a> = dyn Fn(&mut Visit) -> Result<()> + 'a;

impl SeriesWindow {
    /// Whether its result is one more than the number of rows that come first.
    pub(super) fn counts_rows(&self) -> bool {
        matches!(self.kernel, WindowKernel::Number(Numbering::RowNumber | Numbering::Rank))
    }

    fn key_columns(&self) -> impl Iterator<Item = &usize> {
        let keys = self.partition_by.iter().chain(self.order_by.iter().map(|(key, _)| key));
        keys.flat_map(CellExpr::columns)
    }

    pub(super) fn columns(&self) -> Vec<usize> {
        let arguments: Vec<_> = match &self.kernel {
            WindowKernel::Number(_) => Vec::new(),
            WindowKernel::Pick(_, argument, _)
            | WindowKernel::Statistic(_, argument)
            | WindowKernel::Quantile(_, argument) => argument.columns().iter().collect(),
            WindowKernel::Weighted(_, arguments) | WindowKernel::WholeSeries(_, arguments) => {
                arguments.iter().flat_map(CellExpr::columns).collect()
            }
            WindowKernel::Evaluator(evaluator) => evaluator.columns.iter().collect(),
        };
        let masks = self.mask.columns().chain(self.filter.columns());
        self.key_columns().chain(masks).chain(arguments).copied().collect()
    }

    fn uses_frames(&self) -> bool {
        match &self.kernel {
            WindowKernel::Number(_)
            | WindowKernel::WholeSeries(..)
            | WindowKernel::Evaluator(_) => false,
            WindowKernel::Pick(pick, ..) => pick.uses_frames(),
            WindowKernel::Statistic(..)
            | WindowKernel::Quantile(..)
            | WindowKernel::Weighted(..) => true,
        }
    }

    /// The function's value in each cell. Ranks beyond `last_rank` are only known to be greater.
    pub(super) fn evaluate(
        &self,
        block: &Block,
        spans: &Spans,
        last_rank: Option<usize>,
    ) -> Result<ArrayRef> {
        let cells = 0..block.tile.cells();
        let passed = self.mask.apply(block, cells.clone(), None)?.filter(BooleanArray::has_false);
        let sorter = Sorter { window: self, block, spans, passed: passed.as_ref(), last_rank };
        let each_series = |visit: &mut Visit| sorter.visit_all(visit);
        let counted = self.filter.apply(block, cells.clone(), passed.clone())?;
        let values_of =
            |argument: &CellExpr| argument.where_passing(block, cells.clone(), counted.as_ref());
        let all_of =
            |arguments: &[CellExpr]| arguments.iter().map(values_of).collect::<Result<Vec<_>>>();
        let filter = counted.as_ref().map(BooleanArray::values);
        let results = match &self.kernel {
            WindowKernel::Number(numbering) => {
                let beyond = last_rank.map_or(0, |last| (last as u64).saturating_add(1));
                let mut numbers = vec![beyond; cells.len()];
                each_series(&mut |series, _| {
                    numbering.write(series, &mut numbers);
                    Ok(())
                })?;
                Arc::new(UInt64Array::from(numbers))
            }
            WindowKernel::Pick(pick, argument, default) => picked(
                *pick,
                &cast(&values_of(argument)?, &self.data_type)?,
                default,
                &each_series,
            )?,
            WindowKernel::Statistic(statistic, argument) => {
                Framed::new(&values_of(argument)?, filter, &each_series).statistic(*statistic)?
            }
            WindowKernel::Quantile(quantile, argument) => {
                Framed::new(&values_of(argument)?, filter, &each_series).quantile(*quantile)?
            }
            WindowKernel::Weighted(call, arguments) => weighted(
                *call,
                WeightedColumns::new(&all_of(arguments)?, filter)?.rows(),
                &each_series,
            )?,
            WindowKernel::WholeSeries(function, arguments) => {
                function.along_series(&all_of(arguments)?, &partitions(&each_series)?)?
            }
            WindowKernel::Evaluator(evaluator) => {
                evaluator.evaluate(block, &each_series, &self.data_type)?
            }
        };
        Ok(cast(&results, &self.data_type)?)
    }
}

fn partitions(each_series: &EachSeries) -> Result<SeriesRows> {
    let mut partitions = SeriesRows::default();
    each_series(&mut |series, _| {
        partitions.rows.extend(&series.cells);
        partitions.lengths.extend(series.partitions().map(|rows| rows.len()));
        Ok(())
    })?;
    Ok(partitions)
}

fn picked(
    pick: Pick,
    values: &ArrayRef,
    default: &ScalarValue,
    each_series: &EachSeries,
) -> Result<ArrayRef> {
    let (mut sources, nulls) = (vec![0; values.len()], values.logical_nulls());
    each_series(&mut |series, frames| {
        pick.write(series, frames, nulls.as_ref(), &mut sources);
        Ok(())
    })?;
    let Some(missing) = find(&sources, |source| source == NO_RANK) else {
        return Ok(take(values, &UInt32Array::from(sources), None)?);
    };
    missing.set_indices().for_each(|cell| sources[cell] = 0);
    let taken = take(values, &UInt32Array::from(sources), None)?;
    let missing = BooleanArray::from(missing);
    Ok(match default.is_null() {
        true => nullif(&taken, &missing)?,
        false => zip(&missing, &default.to_scalar()?, &taken)?,
    })
}

/// Sorts the series of a box.
struct Sorter<'a> {
    window: &'a SeriesWindow,
    block: &'a Block<'a>,
    spans: &'a Spans,
    passed: Option<&'a BooleanArray>,
    last_rank: Option<usize>,
}

impl Sorter<'_> {
    fn visit_all(&self, visit: &mut Visit) -> Result<()> {
        let (window, passed) = (self.window, self.passed.map(BooleanArray::values));
        let offsets = |is_spanned: bool| {
            let offsets = self.block.tile.offsets_along(|axis| self.spans.has(axis) == is_spanned);
            Vec::from_iter(offsets.into_iter().map(|offset| offset as u32))
        };
        let (starts, steps) = (offsets(false), offsets(true));
        let shared = self.shared_order(&steps);
        let is_measured = window.uses_frames() && counted_bounds(&window.frame).is_none();
        let order_by = match shared.is_none() || is_measured {
            true => order_by(window, self.block, self.passed)?,
            false => Vec::new(),
        };
        let order = match shared {
            Some(shared) => Order::Shared(shared),
            None => Order::Own(SortKeys::new(
                &partition_by(window, self.block, self.passed)?,
                &order_by,
            )?),
        };
        let (mut frames, are_alike) =
            (Vec::new(), matches!(order, Order::Shared(_)) && passed.is_none());
        for start in starts {
            let series = match &order {
                Order::Shared(shared) => shared.moved(start, passed),
                Order::Own(keys) => {
                    keys.sort(self.rows(keys, steps.iter().map(|step| start + step), passed))
                }
            };
            if window.uses_frames() && (frames.is_empty() || !are_alike) {
                frames = series.frames(&window.frame, &order_by)?;
            }
            visit(&series, &frames)?;
        }
        Ok(())
    }

    /// Those of a series' cells that have to be sorted.
    fn rows(
        &self,
        keys: &SortKeys,
        cells: impl Iterator<Item = u32>,
        passed: Option<&BooleanBuffer>,
    ) -> Vec<u32> {
        let cells = cells.filter(|cell| passed.is_none_or(|passed| passed.value(*cell as usize)));
        match self.last_rank {
            Some(last) => keys.first_cells(cells, last),
            None => cells.collect(),
        }
    }

    /// The order of the first series, if the keys are labels of the spanned axes and so the same in all. A key may
    /// fail on labels that the mask leaves out, and each series is then sorted by itself.
    fn shared_order(&self, steps: &[u32]) -> Option<SortedSeries> {
        let (window, grid) = (self.window, self.block.grid);
        let is_shared =
            |column: &usize| grid.index(*column).is_some_and(|(axis, _)| self.spans.has(axis));
        if !window.key_columns().all(is_shared) {
            return None;
        }
        let first = self.block.tile.along(|axis| self.spans.has(axis));
        let labels = Block::new(grid, &first, &[], &[]);
        let (partition_by, order_by) =
            (partition_by(window, &labels, None), order_by(window, &labels, None));
        let keys = SortKeys::new(&partition_by.ok()?, &order_by.ok()?).ok()?;
        let mut series = keys.sort((0..steps.len() as u32).collect());
        series.cells.iter_mut().for_each(|step| *step = steps[*step as usize]);
        Some(series)
    }
}

enum Order {
    Shared(SortedSeries),
    Own(SortKeys),
}

fn partition_by(
    window: &SeriesWindow,
    block: &Block,
    passed: Option<&BooleanArray>,
) -> Result<Vec<ArrayRef>> {
    let cells = 0..block.tile.cells();
    window.partition_by.iter().map(|key| key.where_passing(block, cells.clone(), passed)).collect()
}

fn order_by(
    window: &SeriesWindow,
    block: &Block,
    passed: Option<&BooleanArray>,
) -> Result<Vec<SortColumn>> {
    let column = |(key, options): &(CellExpr, SortOptions)| {
        let values = key.where_passing(block, 0..block.tile.cells(), passed)?;
        Ok(SortColumn { values, options: Some(*options) })
    };
    window.order_by.iter().map(column).collect()
}
