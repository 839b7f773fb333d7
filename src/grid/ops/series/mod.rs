//! Works on a grid one *series* at a time: the cells that differ only along some *spanned* axes.
//!
//! A series holds whole partitions of a window, or whole groups, so nothing is sorted or hashed beyond it. The result
//! has its input's axes and columns, and more. A series usually crosses all chunks, and the input is then rechunked.

mod evaluator;
mod frames;
mod groups;
mod rows;
mod sorting;
mod statistics;
mod windows;

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Field;
use datafusion::common::Result;

pub(crate) use self::evaluator::Evaluator;
pub(crate) use self::groups::SeriesGroups;
pub(crate) use self::rows::{Numbering, Pick, Step};
pub(crate) use self::sorting::{SortKeys, SortedSeries};
pub(crate) use self::windows::{SeriesWindow, WindowKernel};
use super::diagonals::DiagonalReader;
use super::rechunk::rechunk_if_needed;
use crate::grid::{
    Block, Budget, ChunkGrid, Column, Grid, Input, Layout, Pacer, Positions, ReadRequest, Reader,
    Selection, Source, TileAssembler, Tiling, take_cells,
};

/// Series are worked on in boxes of about this many cells, which stay in the processor's cache.
const BOX_CELLS: usize = 128 << 10;

/// A box has at least so many series if their cells alternate. Fewer would make each copy too short.
const LEAST_SERIES: usize = 32;

/// About the bytes that it takes to sort or group a cell.
const WORKING_BYTES: usize = 64;

/// For each spanned axis, where it can be cut without dividing a partition. It is `None` for the other axes.
#[derive(Clone, Debug)]
pub(crate) struct Spans(pub Vec<Option<ChunkGrid>>);

impl Spans {
    pub fn has(&self, axis: usize) -> bool {
        self.0[axis].is_some()
    }

    /// The cells of the longest series.
    pub fn longest(&self) -> usize {
        self.0.iter().flatten().map(ChunkGrid::longest).product()
    }

    pub fn fit(&self, budget: Budget) -> bool {
        self.longest() <= budget.series() / WORKING_BYTES
    }

    /// The smallest boxes that hold whole series.
    fn chunk_grids(&self) -> Vec<ChunkGrid> {
        self.0.iter().map(|cuts| cuts.clone().unwrap_or_else(ChunkGrid::anywhere)).collect()
    }

    /// Widens some cells of a grid to their whole series.
    fn around(&self, cells: &Selection, grid: &Grid) -> Selection {
        cells.map(|axis, positions| match &self.0[axis] {
            Some(cuts) => {
                Positions::from_iter(cuts.chunks(positions)).within(0..grid.axes()[axis].len)
            }
            None => positions.clone(),
        })
    }
}

/// What is made of each series.
#[derive(Clone, Debug)]
pub(crate) enum SeriesWork {
    Window(Arc<SeriesWindow>),
    Groups(Arc<SeriesGroups>),
}

#[derive(Clone, Debug)]
pub(crate) struct Series {
    input: Arc<Grid>,
    spans: Spans,
    work: SeriesWork,
    /// The input's variables keep their numbers. Those of the results start here.
    first_result: usize,
    /// A rank beyond which the exact rank does not matter.
    last_rank: Option<usize>,
    budget: Budget,
}

impl Series {
    /// The input with a further column for each of the work's results.
    pub fn grid(
        input: Arc<Grid>,
        spans: Spans,
        (work, results): (SeriesWork, Vec<Field>),
        budget: Budget,
    ) -> Grid {
        let variables = input.variables(0..input.schema().fields().len());
        let first_result = variables.last().map_or(0, |last| last + 1);
        let series =
            Self { input: input.clone(), spans, work, first_result, last_rank: None, budget };
        let columns = results.into_iter().zip((first_result..).map(Column::Value));
        input.with_source(Arc::new(series), columns.collect())
    }

    /// A grid in which a column's ranks are exact only up to `last`, and else merely greater. It is `None` unless
    /// the column is a rank within series, which then need not be sorted beyond their first rows.
    pub fn with_last_rank(grid: &Grid, column: usize, last: usize) -> Option<Grid> {
        let series = (grid.source().as_ref() as &dyn Any).downcast_ref::<Self>()?;
        let is_rank = matches!(&series.work, SeriesWork::Window(window) if window.counts_rows())
            && grid.variables([column]) == [series.first_result];
        let limited = || Arc::new(Self { last_rank: Some(last), ..series.clone() });
        (is_rank && series.last_rank.is_none_or(|known| last < known))
            .then(|| grid.with_source(limited(), Vec::new()))
    }

    /// The results among some variables, and all the input's variables that are needed.
    fn divide(&self, variables: &[usize]) -> (Vec<usize>, Vec<usize>) {
        let (kept, results) =
            variables.split_at(variables.partition_point(|variable| *variable < self.first_result));
        let results = Vec::from_iter(results.iter().map(|variable| variable - self.first_result));
        let mut needed = self.input.variables(match &self.work {
            _ if results.is_empty() => Vec::new(),
            SeriesWork::Window(window) => window.columns(),
            SeriesWork::Groups(groups) => groups.columns(&results),
        });
        needed.extend(kept);
        needed.sort_unstable();
        needed.dedup();
        (results, needed)
    }

    /// The grid that the input's variables are read from, and tiles of it that hold whole series.
    fn plan(&self, needed: &[usize]) -> (Arc<Grid>, Layout) {
        let stored = self.input.layout(needed);
        let axes =
            self.spans.chunk_grids().into_iter().zip(&stored.chunk_grids).zip(self.input.axes());
        let common = axes.enumerate().map(|(number, ((cuts, chunks), axis))| {
            if self.spans.has(number) { cuts.common(chunks, axis.len) } else { chunks.clone() }
        });
        let direct = Layout { chunk_grids: common.collect(), ..stored.clone() };
        let room = self.budget.tile_of_series();
        let fitting = room / self.input.value_bytes(needed).max(8);
        if direct.chunk_cells() <= fitting.max(stored.chunk_cells()) {
            return (self.input.clone(), direct);
        }
        let (cells, tiles) = (self.input.select_all(), self.spans.chunk_grids());
        let input = rechunk_if_needed(&self.input, (&cells, needed), tiles.clone(), room);
        let input = input.unwrap_or_else(|| self.input.clone());
        let layout = Layout { chunk_grids: tiles, ..input.layout(needed) };
        (input, layout)
    }

    fn box_cells(&self) -> usize {
        let last_axis = self.input.axes().iter().rposition(|axis| axis.len > 1);
        let series =
            if last_axis.is_some_and(|axis| self.spans.has(axis)) { 1 } else { LEAST_SERIES };
        BOX_CELLS.max(series * self.spans.longest()).min(self.budget.series() / WORKING_BYTES / 4)
    }

    fn evaluate(&self, block: &Block, results: &[usize]) -> Result<Vec<ArrayRef>> {
        match &self.work {
            SeriesWork::Window(window) => {
                Ok(vec![window.evaluate(block, &self.spans, self.last_rank)?])
            }
            SeriesWork::Groups(groups) => groups.evaluate(block, &self.spans, results),
        }
    }
}

impl Source for Series {
    fn name(&self) -> String {
        let axes = self.input.axes().iter().enumerate().filter(|(axis, _)| self.spans.has(*axis));
        let names = Vec::from_iter(axes.map(|(_, axis)| axis.name.as_str()));
        let work = match (&self.work, self.last_rank) {
            (SeriesWork::Groups(_), _) => "groups in".to_owned(),
            (SeriesWork::Window(_), None) => "window on".to_owned(),
            (SeriesWork::Window(_), Some(last)) => format!("first {last} ranks in"),
        };
        format!("{work} series along [{}] of", names.join(", "))
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        let mask = match &self.work {
            SeriesWork::Window(window) => &window.mask,
            SeriesWork::Groups(groups) => &groups.aggregates.mask,
        };
        vec![Input { mask: Some(mask), ..Input::whole(&self.input) }]
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        let (results, needed) = self.divide(variables);
        if results.is_empty() {
            return self.input.layout(&needed);
        }
        let layout = self.plan(&needed).1;
        let cell_bytes = layout.cell_bytes + 8 * results.len();
        let min_tile_cells = self.box_cells().min(self.budget.tile_of_series() / cell_bytes);
        Layout { cell_bytes, min_tile_cells, ..layout }
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn gathers_series(&self) -> bool {
        true
    }

    fn reads_per_cell(&self) -> usize {
        self.input.source().reads_per_cell()
    }

    fn is_broadcast(&self, variable: usize, axis: usize) -> bool {
        variable < self.first_result && self.input.source().is_broadcast(variable, axis)
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        let (results, needed) = self.divide(&request.variables);
        if results.is_empty() {
            return self.input.reader(request);
        }
        let selection = self.spans.around(&request.selection.untied(), &self.input);
        let stored = ReadRequest { selection, variables: needed.clone(), ..request.clone() };
        let input = self.plan(&needed).0.reader(stored)?;
        Ok(Arc::new(DiagonalReader(SeriesReader { series: self, request, input, needed, results })))
    }
}

struct SeriesReader {
    series: Arc<Series>,
    request: ReadRequest,
    input: Arc<dyn Reader>,
    needed: Vec<usize>,
    results: Vec<usize>,
}

#[async_trait]
impl Reader for SeriesReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let Series { input, spans, .. } = &*self.series;
        let whole = spans.around(tile, input);
        let values = self.input.read(&whole).await?;

        let smallest = Layout { chunk_grids: spans.chunk_grids(), ..Layout::flat(tile.rank(), 0) };
        let most = self.series.box_cells();
        let cells = if whole.cells() <= 2 * most { whole.cells() } else { most };
        let boxes = Tiling::new(whole.clone(), &smallest, cells);
        let _held = self.request.meter.reserve_if_large(boxes.largest() * WORKING_BYTES)?;
        let (mut results, mut pacer) = (TileAssembler::new(tile), Pacer::new());
        for cells in (0..boxes.len()).map(|number| boxes.tile(number)) {
            let values = take_cells(&values, &whole, &cells)?;
            let block = Block::new(input, &cells, &self.needed, &values);
            results.add(&self.series.evaluate(&block, &self.results)?, &cells)?;
            pacer.pace().await;
        }

        let is_wanted = |(variable, _): &(&usize, _)| self.request.variables.contains(variable);
        let kept = self.needed.iter().zip(values).filter(is_wanted).map(|(_, values)| values);
        Ok([take_cells(&Vec::from_iter(kept), &whole, tile)?, results.finish()?].concat())
    }
}
