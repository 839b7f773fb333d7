//! Reindexes a grid onto other axes: each cell of the result names one cell of the input, or none.
//!
//! This shifts, transposes, repeats and picks points. Its variables are the input's columns.

mod gather;
mod index_map;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;

use crate::grid::{
    Block, ChunkGrid, Grid, Layout, RankedPositions, ReadRequest, Reader, Selection, Source,
    describe,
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
        let selection = describe(&self.input, &self.selection);
        let how = if self.is_aligned() { "" } else { "reindexed " };
        format!("{how}({}, selection={selection})", self.input.source().name())
    }

    /// An axis that copies none of the input's stays whole, so that one tile takes all it can from a chunk.
    fn layout(&self, columns: &[usize]) -> Layout {
        let variables = self.input.variables(columns.iter().copied());
        let stored = self.input.layout(&variables);
        let mut cuts: Vec<_> =
            self.shape.iter().map(|len| ChunkGrid::segments([(0, *len)])).collect();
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

    fn is_derived(&self) -> bool {
        true
    }

    fn is_costly(&self) -> bool {
        self.input.source().is_costly()
    }

    /// Counts a repeated cell once, since it is made once.
    fn reads_per_cell(&self) -> usize {
        let cells = self.shape.iter().product::<usize>().max(self.selection.cells()).max(1);
        self.input.source().reads_per_cell().saturating_mul(self.selection.cells()).div_ceil(cells)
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

    async fn confirm(&self, cells: &Selection) -> Result<()> {
        self.input.confirm(&self.counterparts.of(cells)).await
    }
}
