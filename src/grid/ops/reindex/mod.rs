//! Reindexes a grid onto other axes: each cell of the result names one cell of the input, or none.
//!
//! This shifts, transposes, repeats and picks points. Its variables are the input's columns.

mod gather;
mod index_map;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;

use super::rechunk_if_needed;
use crate::grid::{
    Block, ChunkGrid, Column, Grid, Input, Layout, RankedPositions, ReadRequest, Reader, Selection,
    Source, View,
};

/// Marks a cell without a counterpart in a table of ranks. The cell's values are NULL.
pub(crate) const NO_RANK: u32 = u32::MAX;

/// Which of an input axis's selected positions a cell of the result takes.
#[derive(Clone, Debug)]
pub(crate) enum Lookup {
    /// The position whose rank is the cell's position along this axis of the result.
    Same(usize),
    /// A rank for each combination of positions along some axes of the result, in C order.
    Table { axes: Vec<usize>, ranks: Vec<u32> },
}

impl Lookup {
    /// The axes of the result that it depends on.
    pub fn axes(&self) -> &[usize] {
        match self {
            Self::Same(axis) => std::slice::from_ref(axis),
            Self::Table { axes, .. } => axes,
        }
    }

    pub fn has_gaps(&self) -> bool {
        matches!(self, Self::Table { ranks, .. } if ranks.contains(&NO_RANK))
    }
}

#[derive(Debug)]
pub(crate) struct Reindex {
    pub input: Arc<Grid>,
    pub selection: Selection,
    /// Each free axis of the selection with its lookup, in order.
    pub lookups: Vec<(usize, Lookup)>,
    /// The lengths of the result's axes.
    pub shape: Vec<usize>,
}

impl Reindex {
    /// Moves some cells onto axes of these lengths. An axis without a lookup stays at its first position.
    pub fn of(
        input: Arc<Grid>,
        cells: &Selection,
        shape: Vec<usize>,
        lookup: impl Fn(usize) -> Option<Lookup>,
    ) -> Self {
        let (mut selection, mut lookups) = (cells.clone(), Vec::new());
        let shortest = (0..shape.len()).min_by_key(|axis| shape[*axis]).unwrap_or(0);
        for axis in cells.free_axes() {
            let first = || {
                selection.set(axis, cells.positions(axis).first_from(0, 1));
                let rank = if cells.extent(axis) == 0 { NO_RANK } else { 0 };
                Lookup::Table { axes: vec![shortest], ranks: vec![rank; shape[shortest]] }
            };
            lookups.push((axis, lookup(axis).unwrap_or_else(first)));
        }
        Self { input, selection, lookups, shape }
    }

    /// The lookup that moves an axis of the input.
    pub fn lookup(&self, axis: usize) -> &Lookup {
        let leader = self.selection.leader(axis);
        &self.lookups[self.lookups.partition_point(|(input_axis, _)| *input_axis < leader)].1
    }

    /// Whether the input's cell depends on the position along an axis of the result.
    pub fn depends_on(&self, axis: usize) -> bool {
        self.lookups.iter().any(|(_, lookup)| lookup.axes().contains(&axis))
    }

    /// Whether the result has the selected cells, each once and in their order.
    pub fn is_aligned(&self) -> bool {
        let is_long = |axis: &usize| self.shape[*axis] != 1;
        let taken = self.lookups.iter().flat_map(|(_, lookup)| lookup.axes()).copied();
        self.lookups.iter().all(|(_, lookup)| matches!(lookup, Lookup::Same(_)))
            && taken.filter(is_long).eq((0..self.shape.len()).filter(is_long))
    }

    /// The bytes of one cell of some columns, once it is made. Making a total may take far more.
    pub(crate) fn kept_bytes(&self, columns: &[usize], stored: &Layout) -> usize {
        let width =
            |&column: &usize| self.input.schema().field(column).data_type().primitive_width();
        match self.input.source().is_costly() {
            true => columns.iter().map(|column| width(column).unwrap_or(32)).sum(),
            false => {
                stored.cell_bytes
                    + 8 * columns
                        .iter()
                        .filter(|column| self.input.index(**column).is_some())
                        .count()
            }
        }
    }

    /// The same cells from a rechunked input, if they are read in place and in tiles that its own chunks suit badly.
    pub fn rechunked(&self, tiles: &Layout, request: &ReadRequest) -> Option<Self> {
        if !self.is_aligned() || self.lookups.len() < self.selection.rank() {
            return None;
        }
        let length = |(_, lookup): &(usize, Lookup)| tiles.chunk_grids[lookup.axes()[0]].longest();
        let tiles = self.lookups.iter().map(length).map(ChunkGrid::of_length).collect();
        let variables = self.input.variables(request.variables.iter().copied());
        let room = request.allowance.budget.shared_chunks(false);
        let input = rechunk_if_needed(&self.input, (&self.selection, &variables), tiles, room)?;
        let (selection, lookups) = (self.selection.clone(), self.lookups.clone());
        Some(Self { input, selection, lookups, shape: self.shape.clone() })
    }

    /// Cuts an axis of the result where its positions move on to other chunks, if they never come back to one.
    fn cuts_by_chunks(&self, axis: usize, stored: &Layout) -> Option<ChunkGrid> {
        let (mut chunks, mut longest) = (Vec::<usize>::new(), 1);
        for (input_axis, lookup) in self.lookups.iter().filter(|(_, by)| by.axes().contains(&axis))
        {
            let Lookup::Table { axes, ranks } = lookup else { return None };
            let (cuts, positions) =
                (&stored.chunk_grids[*input_axis], self.selection.positions(*input_axis));
            if axes.len() > 1 || stored.chunk_cells() == 1 {
                return None;
            }
            let starts =
                Vec::from_iter(positions.iter().map(|position| cuts.chunk(position).start));
            let none = self.input.axes()[*input_axis].len;
            longest *= cuts.longest();
            chunks.resize(ranks.len(), 0);
            for (chunk, rank) in chunks.iter_mut().zip(ranks) {
                let start = starts.get(*rank as usize).unwrap_or(&none);
                *chunk = chunk.checked_mul(none + 1)? + start;
            }
        }
        let (runs, mut seen) = (chunks.chunk_by(usize::eq), HashSet::new());
        let is_grouped = runs.clone().all(|run| seen.insert(run[0]));
        // A stretch without counterparts may be of any length.
        let lengths = runs.flat_map(|run| run.chunks(longest)).map(<[_]>::len);
        (is_grouped && seen.len() > 1).then(|| ChunkGrid::of_lengths(lengths))
    }

    /// The values of some variables for a tile of the input, from what was read for it.
    pub(crate) fn columns(
        &self,
        columns: &[usize],
        tile: &Selection,
        values: &[ArrayRef],
    ) -> Result<Vec<ArrayRef>> {
        let variables = self.input.variables(columns.iter().copied());
        let block = Block::new(&self.input, tile, &variables, values);
        columns.iter().map(|&column| block.column(column, 0..tile.cells())).collect()
    }
}

impl Source for Reindex {
    fn name(&self) -> String {
        "view of".to_owned()
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        let (selection, is_reindexed) = (Some(&self.selection), !self.is_aligned());
        vec![Input { selection, is_reindexed, ..Input::whole(&self.input) }]
    }

    /// An axis that does not follow the input's chunks stays whole, so that one tile takes all it can from a chunk.
    fn layout(&self, columns: &[usize]) -> Layout {
        let variables = self.input.variables(columns.iter().copied());
        let stored = self.input.layout(&variables);
        let cut = |(axis, len): (usize, &usize)| {
            self.cuts_by_chunks(axis, &stored).unwrap_or_else(|| ChunkGrid::of_length(*len))
        };
        let mut cuts = Vec::from_iter(self.shape.iter().enumerate().map(cut));
        for (axis, lookup) in &self.lookups {
            if let Lookup::Same(result_axis) = lookup {
                cuts[*result_axis] =
                    stored.chunk_grids[*axis].select(self.selection.positions(*axis));
            }
        }
        let cell_bytes = match self.is_aligned() {
            true => stored.cell_bytes + 8 * columns.len().saturating_sub(variables.len()),
            false => self.kept_bytes(columns, &stored),
        };
        let max_tile_cells = if self.is_aligned() { stored.max_tile_cells } else { usize::MAX };
        let mut layout = Layout { chunk_grids: cuts, cell_bytes, max_tile_cells, ..stored };
        layout.limit_common_chunks(stored.chunk_cells());
        layout
    }

    fn is_costly(&self) -> bool {
        self.input.source().is_costly()
    }

    /// Counts a repeated cell once, since it is made once.
    fn reads_per_cell(&self) -> usize {
        let cells = self.shape.iter().product::<usize>().max(self.selection.cells()).max(1);
        self.input.source().reads_per_cell().saturating_mul(self.selection.cells()).div_ceil(cells)
    }

    fn is_broadcast(&self, column: usize, axis: usize) -> bool {
        let mut moved = self.lookups.iter().filter(|(_, lookup)| lookup.axes().contains(&axis));
        moved.all(|(leader, lookup)| {
            let mut axes =
                (0..self.selection.rank()).filter(|at| self.selection.leader(*at) == *leader);
            axes.all(|axis| self.input.is_broadcast(column, axis)) && !lookup.has_gaps()
        })
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        let counterparts = Counterparts::new(self);
        let has_ties = request.selection.free_axes().count() < request.selection.rank();
        if has_ties || !counterparts.reindex.is_aligned() {
            return gather::reader(counterparts, request);
        }
        let input = counterparts.reindex.input.reader(ReadRequest {
            selection: counterparts.of(&request.selection),
            variables: counterparts.reindex.input.variables(request.variables.iter().copied()),
            ..request.clone()
        })?;
        Ok(Arc::new(AlignedReader { counterparts, columns: request.variables, input }))
    }
}

/// Finds the input's cells for those of the result.
pub(crate) struct Counterparts {
    pub reindex: Arc<Reindex>,
    /// The selected positions of each axis of the input.
    selected: Vec<RankedPositions>,
}

impl Counterparts {
    fn new(reindex: Arc<Reindex>) -> Self {
        let of_axis = |axis| RankedPositions::new(reindex.selection.positions(axis));
        Self { selected: (0..reindex.selection.rank()).map(of_axis).collect(), reindex }
    }

    /// The input's cells for some of the result's: exactly theirs along the axes that stay the same, and
    /// all along the others.
    pub fn of(&self, cells: &Selection) -> Selection {
        self.reindex.selection.map(|axis, positions| match self.reindex.lookup(axis) {
            Lookup::Same(result_axis) => self.selected[axis].select(cells.positions(*result_axis)),
            Lookup::Table { .. } => positions.clone(),
        })
    }
}

/// Passes the input's tiles on without a copy.
struct AlignedReader {
    counterparts: Counterparts,
    columns: Vec<usize>,
    input: Arc<dyn Reader>,
}

#[async_trait]
impl Reader for AlignedReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let tile = self.counterparts.of(tile);
        self.counterparts.reindex.columns(&self.columns, &tile, &self.input.read(&tile).await?)
    }

    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let tile = self.counterparts.of(tile);
        self.counterparts.reindex.columns(&self.columns, &tile, &self.input.peek(&tile).await?)
    }

    async fn view(&self, tile: &Selection) -> Result<Vec<View>> {
        let (input, tile) = (&self.counterparts.reindex.input, self.counterparts.of(tile));
        let variables = input.variables(self.columns.iter().copied());
        let views = self.input.view(&tile).await?;
        let labels = Block::new(input, &tile, &[], &[]);
        let view = |&column: &usize| match input.column(column) {
            Column::Value(variable) => {
                Ok(views[variables.partition_point(|earlier| earlier < variable)].clone())
            }
            Column::Index { .. } => labels.column(column, 0..tile.cells()).map(View::whole),
        };
        self.columns.iter().map(view).collect()
    }

    async fn confirm(&self, cells: &Selection) -> Result<()> {
        self.input.confirm(&self.counterparts.of(cells)).await
    }
}
