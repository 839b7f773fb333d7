//! Concatenates grids along one axis, as a `UNION ALL` does.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::Result;

use super::diagonals::DiagonalReader;
use crate::grid::expression::CellExpr;
use crate::grid::{
    Block, ChunkGrid, Grid, Input, Layout, Mask, Positions, ReadRequest, Reader, Selection, Source,
    TileAssembler,
};

#[derive(Debug)]
pub(crate) struct Branch {
    pub grid: Arc<Grid>,
    pub columns: Vec<CellExpr>,
    pub mask: Mask,
    /// Where it lies along the result's axis.
    pub positions: Range<usize>,
}

impl Branch {
    /// The variables of its grid that some of the result's are made of.
    fn variables(&self, wanted: &[usize]) -> Vec<usize> {
        let columns = wanted.iter().filter_map(|variable| self.columns.get(*variable));
        self.grid.variables(columns.flat_map(CellExpr::columns).chain(self.mask.columns()).copied())
    }

    fn values(&self, block: &Block, wanted: &[usize]) -> Result<Vec<ArrayRef>> {
        let cells = 0..block.tile.cells();
        let passed = self.mask.apply(block, cells.clone(), None)?;
        let all = || BooleanArray::from(BooleanBuffer::new_set(cells.len()));
        let values = |variable: &usize| match self.columns.get(*variable) {
            Some(column) => column.where_passing(block, cells.clone(), passed.as_ref()),
            None => Ok(Arc::new(passed.clone().unwrap_or_else(all)) as ArrayRef),
        };
        wanted.iter().map(values).collect()
    }
}

/// Its variables are the branches' columns, and then whether a cell passes its branch's mask.
#[derive(Debug)]
pub(crate) struct Concat {
    pub branches: Vec<Branch>,
    /// The branches' axis that they follow each other on. Without one, the result has a new first axis.
    pub axis: Option<usize>,
    /// Whether a variable has only the axes that it has in some branch. A union's have all.
    pub keeps_dimensions: bool,
}

impl Concat {
    /// Those of some cells that lie in a branch: as cells of the result, and as cells of the branch.
    fn within(&self, branch: &Branch, cells: &Selection) -> (Selection, Selection) {
        let (axis, start) = (self.axis.unwrap_or(0), branch.positions.start);
        let mut part = cells.clone();
        part.set(axis, cells.positions(axis).within(branch.positions.clone()));
        let mut positions =
            Vec::from_iter((0..part.rank()).map(|axis| part.positions(axis).clone()));
        let runs = part.positions(axis).runs().iter().map(|run| run.start - start..run.end - start);
        positions.splice(axis..=axis, self.axis.map(|_| Positions::from_iter(runs)));
        (part, Selection::new(positions))
    }
}

impl Source for Concat {
    fn name(&self) -> String {
        "union of".to_owned()
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        let branches = self.branches.iter();
        branches
            .map(|branch| Input { mask: Some(&branch.mask), ..Input::whole(&branch.grid) })
            .collect()
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        let mut layout = Layout::flat(self.branches[0].grid.axes().len(), 8 * variables.len());
        let (mut lengths, mut largest) = (Vec::new(), 1);
        for branch in &self.branches {
            let stored = branch.grid.layout(&branch.variables(variables));
            let cuts =
                self.axis.map_or_else(ChunkGrid::anywhere, |axis| stored.chunk_grids[axis].clone());
            lengths.push((branch.positions.clone(), cuts));
            largest = largest.max(stored.chunk_cells());
            layout.cell_bytes = layout.cell_bytes.max(stored.cell_bytes);
            layout.request_bytes = layout.request_bytes.max(stored.request_bytes);
            layout.follow(stored);
        }
        match self.axis {
            Some(axis) => layout.chunk_grids[axis] = ChunkGrid::concat(lengths),
            None => layout.chunk_grids.insert(0, ChunkGrid::anywhere()),
        }
        layout.limit_common_chunks(largest);
        layout
    }

    fn is_costly(&self) -> bool {
        self.branches.iter().any(|branch| branch.grid.source().is_costly())
    }

    fn gathers_series(&self) -> bool {
        self.branches.iter().any(|branch| branch.grid.source().gathers_series())
    }

    fn reads_per_cell(&self) -> usize {
        self.branches.iter().map(|branch| branch.grid.source().reads_per_cell()).max().unwrap_or(1)
    }

    fn varies(&self, variable: usize, axis: usize) -> bool {
        let varies_in = |branch: &Branch| {
            let columns = branch.columns[variable].columns();
            columns.iter().any(|column| !branch.grid.is_broadcast(*column, axis))
        };
        !self.keeps_dimensions || self.axis == Some(axis) || self.branches.iter().any(varies_in)
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        let reader = |branch: &Branch| {
            let (part, selection) = self.within(branch, &request.selection.untied());
            let variables = branch.variables(&request.variables);
            let request = ReadRequest { selection, variables, ..request.clone() };
            (part.cells() > 0).then(|| branch.grid.reader(request)).transpose()
        };
        let inputs = self.branches.iter().map(reader).collect::<Result<_>>()?;
        Ok(Arc::new(DiagonalReader(ConcatReader {
            concat: self,
            inputs,
            wanted: request.variables,
        })))
    }
}

struct ConcatReader {
    concat: Arc<Concat>,
    /// The reader of each branch that the statement needs.
    inputs: Vec<Option<Arc<dyn Reader>>>,
    wanted: Vec<usize>,
}

#[async_trait]
impl Reader for ConcatReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let mut columns = TileAssembler::new(tile);
        for (branch, input) in self.concat.branches.iter().zip(&self.inputs) {
            let (part, cells) = self.concat.within(branch, tile);
            let Some(input) = input.as_ref().filter(|_| part.cells() > 0) else { continue };
            let (variables, values) = (branch.variables(&self.wanted), input.read(&cells).await?);
            let block = Block::new(&branch.grid, &cells, &variables, &values);
            columns.add(&branch.values(&block, &self.wanted)?, &part)?;
        }
        columns.finish()
    }
}
