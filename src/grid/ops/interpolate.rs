//! Interpolates values at points, each of which lies between some cells: its *corners*.
//!
//! The input has a position for each corner of each point. Bit `k` of a corner's number says whether it
//! is the farther neighbour along interpolated axis `k`, so corner 0 is the nearest cell.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, UInt64Array};
use datafusion::arrow::compute::{cast, not, nullif, take};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;

use crate::grid::expression::CellExpr;
use crate::grid::{
    Assembler, Block, ChunkGrid, Grid, Input, Layout, Mask, Placement, Positions, ReadRequest,
    Reader, Selection, Source,
};

#[derive(Debug)]
pub(crate) struct Interpolation {
    pub input: Grid,
    /// The axis of the points.
    pub axis: usize,
    /// For each interpolated axis and each point, the weight of the farther neighbour.
    pub weights: Vec<Vec<f64>>,
    /// Whether each point's corners were found.
    pub is_found: Vec<bool>,
    /// A cell that does not pass this mask counts as NULL.
    pub mask: Mask,
    pub variables: Vec<InterpolatedVariable>,
}

#[derive(Debug)]
pub(crate) struct InterpolatedVariable {
    pub value: CellExpr,
    /// Whether the value is interpolated. Otherwise the nearest cell's is taken.
    pub is_interpolated: bool,
    /// The axes along which the value may differ.
    pub axes: Vec<usize>,
}

impl Interpolation {
    fn corners(&self) -> usize {
        1 << self.weights.len()
    }

    /// The input's cells for some of the result's.
    fn with_corners(&self, cells: &Selection) -> Selection {
        let runs = cells.positions(self.axis).runs().iter();
        let runs = runs.map(|run| run.start * self.corners()..run.end * self.corners());
        let mut corners = cells.clone();
        corners.set(self.axis, Positions::union(runs.collect()));
        corners
    }

    fn needed(&self, variables: &[usize]) -> Vec<usize> {
        let columns =
            variables.iter().flat_map(|variable| self.variables[*variable].value.columns());
        self.input.variables(columns.chain(self.mask.columns()).copied())
    }

    /// For each cell of a tile: its point, and the row of its first corner.
    fn cells(&self, tile: &Selection) -> impl Iterator<Item = (usize, usize)> {
        let (points, step): (Vec<_>, _) =
            (tile.positions(self.axis).iter().collect(), tile.cells_from(self.axis + 1));
        let corners = self.corners();
        (0..tile.cells() / step.max(1)).flat_map(move |row| {
            let point = points[row % points.len()];
            (0..step).map(move |inner| (point, row * corners * step + inner))
        })
    }

    /// Finds the corners that were found and pass the mask. `None` stands for all.
    fn passing(&self, block: &Block) -> Result<Option<BooleanArray>> {
        let found = self.is_found.contains(&false).then(|| {
            let (corners, step) =
                (block.tile.positions(self.axis), block.tile.cells_from(self.axis + 1));
            let found: Vec<_> =
                corners.iter().map(|at| self.is_found[at / self.corners()]).collect();
            (0..block.tile.cells())
                .map(|cell| found[cell / step % found.len()])
                .collect::<Vec<_>>()
                .into()
        });
        self.mask.apply(block, 0..block.tile.cells(), found)
    }

    fn values(
        &self,
        variable: &InterpolatedVariable,
        tile: &Selection,
        block: &Block,
        passing: Option<&BooleanArray>,
    ) -> Result<ArrayRef> {
        let mut corners = variable.value.where_passing(block, 0..block.tile.cells(), passing)?;
        if let Some(passing) = passing.filter(|_| !corners.data_type().is_null()) {
            corners = nullif(&corners, &not(passing)?)?;
        }
        if variable.is_interpolated {
            Ok(Arc::new(self.interpolated(
                tile,
                cast(&corners, &DataType::Float64)?.as_primitive::<Float64Type>(),
            )))
        } else if self.weights.is_empty() {
            Ok(corners)
        } else {
            let nearest =
                UInt64Array::from_iter_values(self.cells(tile).map(|(_, row)| row as u64));
            Ok(take(&corners, &nearest, None)?)
        }
    }

    /// Interpolates axis by axis, as `near + weight * (far - near)`. The result is NULL if any corner is.
    fn interpolated(&self, tile: &Selection, corners: &Float64Array) -> Float64Array {
        let (step, mut values) = (tile.cells_from(self.axis + 1), vec![0.0; self.corners()]);
        let value = |(point, first): (usize, usize)| {
            for (corner, value) in values.iter_mut().enumerate() {
                let row = first + corner * step;
                *value = corners.is_valid(row).then(|| corners.value(row))?;
            }
            for (axis, weights) in
                self.weights.iter().enumerate().rev().filter(|entry| entry.1[point] > 0.0)
            {
                let (near, far) = values.split_at_mut(1 << axis);
                near.iter_mut()
                    .zip(far)
                    .for_each(|(near, far)| *near += weights[point] * (*far - *near));
            }
            Some(values[0])
        };
        self.cells(tile).map(value).collect()
    }
}

impl Source for Interpolation {
    fn name(&self) -> String {
        format!("{} points of", self.is_found.len())
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        vec![Input::whole(&self.input)]
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        let mut layout = self.input.layout(&self.needed(variables));
        layout.chunk_grids[self.axis] =
            ChunkGrid::of_length(layout.chunk_grids[self.axis].longest() / self.corners());
        Layout { cell_bytes: layout.cell_bytes * self.corners(), ..layout }
    }

    fn is_costly(&self) -> bool {
        self.input.source().is_costly()
    }

    fn reads_per_cell(&self) -> usize {
        self.input.source().reads_per_cell().saturating_mul(self.corners())
    }

    fn varies(&self, variable: usize, axis: usize) -> bool {
        self.variables[variable].axes.contains(&axis)
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        // The corners of a point on a diagonal are not on it.
        let (wanted, needed) = (request.variables.clone(), self.needed(&request.variables));
        let selection = self.with_corners(&request.selection.untied());
        let input =
            self.input.reader(ReadRequest { selection, variables: needed.clone(), ..request })?;
        Ok(Arc::new(InterpolationReader { interpolation: self, wanted, needed, input }))
    }
}

struct InterpolationReader {
    interpolation: Arc<Interpolation>,
    wanted: Vec<usize>,
    needed: Vec<usize>,
    input: Arc<dyn Reader>,
}

#[async_trait]
impl Reader for InterpolationReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let (interpolation, whole) = (&self.interpolation, tile.untied());
        let corners = interpolation.with_corners(&whole);
        let values = self.input.read(&corners).await?;
        let block = Block::new(&interpolation.input, &corners, &self.needed, &values);
        let passing = interpolation.passing(&block)?;
        let values = |variable: &usize| {
            interpolation.values(
                &interpolation.variables[*variable],
                &whole,
                &block,
                passing.as_ref(),
            )
        };
        self.wanted.iter().map(|variable| diagonal(tile, &whole, values(variable)?)).collect()
    }
}

/// Takes a tile's cells from those of the `whole` box around it.
fn diagonal(tile: &Selection, whole: &Selection, values: ArrayRef) -> Result<ArrayRef> {
    if tile.cells() == whole.cells() {
        return Ok(values);
    }
    let mut assembler = Assembler::new(values.data_type().clone(), tile.cells());
    assembler.add(&values, &Placement::within(tile, whole, |_, rank| rank))?;
    assembler.finish()
}
