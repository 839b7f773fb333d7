//! A sum of products of two factors, each of which is the same along the other's *own* axes.
//!
//! Own axes are not reduced. So for each group of the other, *shared* axes, the totals are a product of two matrices,
//! with a row for each position of the factor's own axes and a column for each cell of that group.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use futures::TryStreamExt;
use futures::future::try_join;

use super::matrix::Matrix;
use super::{Factor, ProductReader, TermSums, Totals};
use crate::grid::exec::{Access, Consumer, Driver, Tile, Tiles};
use crate::grid::ops::Reduction;
use crate::grid::reduce::{PairMoments, Reducer};
use crate::grid::{
    Block, ChunkGrid, Layout, Overlap, ReadRequest, Reader, Selection, Tiling, sums,
};

/// The two matrices have about this many cells together, if the chunks allow that.
const BATCH_CELLS: usize = 256 << 10;

/// A matrix has no more rows than this. Beyond, its product gets no faster.
const MAX_ROWS: usize = 1024;

#[derive(Debug)]
pub(crate) struct DenseProduct {
    pub factors: [Factor; 2],
    pub own_axes: [Vec<usize>; 2],
    /// Whether the moments of the pairs are wanted, and not just the sum of their products.
    pub of_pairs: bool,
}

impl DenseProduct {
    fn is_shared(&self, axis: usize) -> bool {
        !self.own_axes.iter().any(|axes| axes.contains(&axis))
    }

    /// The cells in which a factor is read for some cells of the join.
    fn cells_of(&self, factor: usize, cells: &Selection) -> Selection {
        cells.along(|axis| !self.own_axes[1 - factor].contains(&axis))
    }

    /// How the factors are stored along the shared axes.
    fn shared_layout(&self, reduction: &Reduction) -> Layout {
        let grid = &reduction.aggregates.grid;
        let mut layout = Layout::flat(grid.axes().len(), 0);
        for factor in &self.factors {
            let stored = grid.layout(&factor.variables(grid));
            layout.request_bytes += stored.request_bytes;
            layout.follow(stored);
        }
        self.own_axes
            .iter()
            .flatten()
            .for_each(|axis| layout.chunk_grids[*axis] = ChunkGrid::anywhere());
        Layout { min_tile_cells: 1, is_derived: true, ..layout }
    }

    pub(super) fn layout(&self, reduction: &Reduction) -> Layout {
        let (shared, Reduction { grouping, budget, .. }) =
            (self.shared_layout(reduction), reduction);
        let axes = grouping.axes.iter().zip(&shared.chunk_grids);
        let mut layout = Layout {
            chunk_grids: axes
                .map(|(groups, stored)| groups.chunk_grid(stored, Overlap::None))
                .collect(),
            cell_bytes: if self.of_pairs { 64 } else { 16 },
            min_tile_cells: BATCH_CELLS / 16,
            ..shared.clone()
        };
        // The chunks that a matrix's rows lie in are open together.
        let rows = (budget.contracted_totals() / 4 / shared.chunk_cells()).clamp(32, MAX_ROWS);
        for axes in &self.own_axes {
            let whole = |axis: &usize| ChunkGrid::of_length(grouping.selection.extent(*axis));
            let mut own =
                Layout { chunk_grids: axes.iter().map(whole).collect(), ..Layout::flat(0, 0) };
            own.limit_chunks(rows);
            axes.iter()
                .zip(own.chunk_grids)
                .for_each(|(axis, cuts)| layout.chunk_grids[*axis] = cuts);
        }
        layout
    }

    pub(super) fn reader(
        self: &Arc<Self>,
        reduction: &Arc<Reduction>,
        request: &ReadRequest,
    ) -> Result<Arc<dyn ProductReader>> {
        let (grid, cells) =
            (&reduction.aggregates.grid, reduction.grouping.cells_of(&request.selection));
        let input = |factor: usize| {
            let (selection, variables) =
                (self.cells_of(factor, &cells), self.factors[factor].variables(grid));
            grid.reader(ReadRequest { selection, variables, ..request.clone() })
        };
        Ok(Arc::new(DenseReader {
            inputs: [input(0)?, input(1)?],
            shared: self.shared_layout(reduction),
            product: self.clone(),
            reduction: reduction.clone(),
            request: request.clone(),
        }))
    }
}

struct DenseReader {
    product: Arc<DenseProduct>,
    reduction: Arc<Reduction>,
    request: ReadRequest,
    inputs: [Arc<dyn Reader>; 2],
    shared: Layout,
}

#[async_trait]
impl ProductReader for DenseReader {
    async fn totals(self: Arc<Self>, groups: &Selection) -> Result<Totals> {
        let (product, allowance) = (self.product.clone(), self.request.allowance);
        let cells = self.reduction.grouping.cells_of(groups);
        let rows: usize = product
            .own_axes
            .iter()
            .map(|axes| axes.iter().map(|axis| cells.extent(*axis)).product::<usize>())
            .sum();
        let mut layout = self.shared.clone();
        layout.limit_chunks(allowance.budget.contracted_totals() / 16 / rows);
        let batches =
            Tiling::new(cells.along(|axis| product.is_shared(axis)), &layout, BATCH_CELLS / rows);
        let parts = allowance.threads.min(batches.len().div_ceil(2));
        let schedule = allowance.schedule(&batches, &layout, parts, Consumer::Steady);
        let meter = self.request.meter.clone();
        let tile = Arc::new(GroupTile { reader: self, groups: groups.clone(), cells });
        let driver = Driver {
            reader: tile.clone(),
            access: Access::Peek,
            schedule,
            meter,
            cell_bytes: 16 * rows,
        };
        let mut parts = driver
            .share_out(&Arc::new(batches), parts, |batches| tile.clone().add_up(batches))
            .await?;
        let first = parts.remove(0);
        parts.into_iter().try_fold(first, |totals, part| match (totals, part) {
            (Totals::Terms(sums), Totals::Terms(more)) => Ok(Totals::Terms(sums.merge(more))),
            (Totals::Pairs(mut moments), Totals::Pairs(more)) => {
                moments.merge(more).map(|()| Totals::Pairs(moments))
            }
            (totals, _) => Ok(totals),
        })
    }
}

/// Some groups with their cells. As a reader, it gives both factors for a *batch*: some positions of the shared axes.
struct GroupTile {
    reader: Arc<DenseReader>,
    groups: Selection,
    cells: Selection,
}

#[async_trait]
impl Reader for GroupTile {
    async fn read(&self, batch: &Selection) -> Result<Vec<ArrayRef>> {
        let values = async |factor: usize| {
            let DenseReader { product, reduction, inputs, .. } = &*self.reader;
            let (grid, cells) = (&reduction.aggregates.grid, self.cells_of(factor, batch));
            let (variables, values) =
                (product.factors[factor].variables(grid), inputs[factor].peek(&cells).await?);
            product.factors[factor].evaluate(&Block::new(grid, &cells, &variables, &values))
        };
        try_join(values(0), values(1)).await.map(|(first, second)| vec![first, second])
    }

    async fn confirm(&self, batch: &Selection) -> Result<()> {
        self.reader.inputs[0].confirm(&self.cells_of(0, batch)).await?;
        self.reader.inputs[1].confirm(&self.cells_of(1, batch)).await
    }
}

impl GroupTile {
    fn cells_of(&self, factor: usize, batch: &Selection) -> Selection {
        let product = &self.reader.product;
        let cells = batch.map(|axis, positions| {
            if product.is_shared(axis) { positions } else { self.cells.positions(axis) }.clone()
        });
        product.cells_of(factor, &cells)
    }

    async fn add_up(self: Arc<Self>, mut batches: Tiles) -> Result<Totals> {
        let mut totals = match self.reader.product.of_pairs {
            true => Totals::Pairs(Box::new(PairMoments::new(&[], self.groups.cells()))),
            false => Totals::Terms(TermSums::new(self.groups.cells())),
        };
        let [first, second] = self
            .reader
            .product
            .own_axes
            .each_ref()
            .map(|axes| self.groups.offsets_along(|axis| axes.contains(&axis)));
        let targets = sums(&first, &second);
        while let Some(batch) = batches.try_next().await? {
            self.add_batch(&batch, &targets, &mut totals);
        }
        Ok(totals)
    }

    /// `targets` are the groups of the pairs of rows, where the shared axes are at their first group.
    fn add_batch(&self, batch: &Tile, targets: &[usize], totals: &mut Totals) {
        let product = &self.reader.product;
        let [first, second] = [0, 1].map(|factor| {
            let cells = self.cells_of(factor, &batch.cells);
            [false, true]
                .map(|is_shared| cells.offsets_along(|axis| product.is_shared(axis) == is_shared))
        });
        let is_symmetric = first == second && batch.values[0].as_ref() == batch.values[1].as_ref();
        let shifts = self.shifts(&batch.cells);
        let mut order = Vec::from_iter(0..shifts.len());
        order.sort_by_key(|cell| shifts[*cell]);
        for members in order.chunk_by(|a, b| shifts[*a] == shifts[*b]) {
            let matrix = |values: &ArrayRef, [rows, columns]: &[Vec<usize>; 2]| {
                Matrix::new(
                    values,
                    rows,
                    &Vec::from_iter(members.iter().map(|cell| columns[*cell])),
                )
            };
            let left = matrix(&batch.values[0], &first);
            let right = (!is_symmetric).then(|| matrix(&batch.values[1], &second));
            let groups = targets.iter().map(|target| target + shifts[members[0]]);
            add_product((&left, right.as_ref().unwrap_or(&left)), members.len(), groups, totals);
        }
    }

    /// What each of a batch's cells adds to the number of a group.
    fn shifts(&self, batch: &Selection) -> Vec<usize> {
        let target = self.reader.reduction.grouping.onto(&self.groups);
        let shared = (0..batch.rank()).filter(|axis| self.reader.product.is_shared(*axis));
        shared.fold(vec![0], |outer, axis| sums(&outer, &target.offsets(batch, axis)))
    }
}

fn add_product(
    (left, right): (&Matrix, &Matrix),
    width: usize,
    groups: impl Iterator<Item = usize> + Clone,
    totals: &mut Totals,
) {
    match totals {
        Totals::Pairs(moments) => groups
            .zip(left.moments(right))
            .for_each(|(group, pairs)| moments.add_totals(group, pairs)),
        Totals::Terms(terms) => {
            groups
                .clone()
                .zip(left.sums_of_products(right))
                .for_each(|(group, sum)| terms.sums[group] += sum);
            if let Some(counts) = left.counts(right) {
                let missing = terms.missing();
                groups
                    .zip(counts)
                    .for_each(|(group, count)| missing[group] += width as f64 - count);
            }
        }
    }
}
