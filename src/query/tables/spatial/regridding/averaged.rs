//! Regrids conservatively: works out how the old and the new cells overlap along each axis.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;

use super::super::bound_grid::{BoundGrid, GridColumn};
use super::super::bounds::AxisCells;
use super::super::distances::Tolerance;
use super::dimensions::{Dimension, Regridding};
use super::{Place, Regridded};
use crate::formats::dataset::FILL_KEY;
use crate::grid::expression::CellExpr;
use crate::grid::ops::contraction::Factor;
use crate::grid::ops::{AveragedVariable, Averaging, Overlaps};
use crate::grid::{Axis, Column, Grid, Mask, Metadata};
use crate::query::bind::Slice;

pub(super) async fn averaged(
    regridding: &Regridding,
    tolerance: &Tolerance,
    state: &SessionState,
) -> Result<Regridded> {
    let old_axes = Vec::from_iter(regridding.grid.cells.selection.free_axes());
    let (mut places, mut axes) =
        (Vec::from_iter(old_axes.iter().copied().map(Place::Kept)), vec![None; old_axes.len()]);
    for dimension in &regridding.dimensions {
        let overlaps = overlaps(regridding, dimension, tolerance, state).await?;
        let axis = old_axes.partition_point(|axis| *axis < dimension.old.axes[0]);
        (places[axis], axes[axis]) = (Place::New(dimension.new.axes.clone()), Some(overlaps));
    }
    let old = regridding.grid.with_columns(regridding.variables().cloned().collect());
    let grid = Arc::new(grid_of_means(old, axes, state)?);
    Ok(Regridded { variables: BoundGrid::new(Slice::whole(grid.clone()), grid.schema())?, places })
}

fn grid_of_means(
    old: BoundGrid,
    axes: Vec<Option<Overlaps>>,
    state: &SessionState,
) -> Result<Grid> {
    let (Slice { grid, columns, mask, .. }, props) =
        (old.cells.compacted()?, state.execution_props());
    let (mut variables, mut fields) = (Vec::new(), Vec::new());
    for (expr, GridColumn { field, .. }) in columns.iter().zip(old.columns) {
        let (is_averaged, mut field) = (field.data_type().is_numeric(), field.with_nullable(true));
        if is_averaged {
            field.set_data_type(DataType::Float64);
            field.metadata_mut().remove(FILL_KEY);
        }
        let value = Factor {
            value: CellExpr::for_cells(&grid, expr, props)?,
            mask: Mask::new(&grid, &mask, props)?,
        };
        fields.push((field, Column::Value(variables.len())));
        variables.push(AveragedVariable { value, is_averaged });
    }
    let new_axis = |(axis, overlaps): (&Axis, &Option<Overlaps>)| Axis {
        len: overlaps.as_ref().map_or(axis.len, |overlaps| overlaps.0.len()),
        ..axis.clone()
    };
    let new_axes = grid.axes().iter().zip(&axes).map(new_axis).collect();
    Grid::try_new(
        new_axes,
        fields,
        Metadata::new(),
        Arc::new(Averaging { input: grid, axes, variables }),
    )
}

async fn overlaps(
    regridding: &Regridding,
    dimension @ Dimension { old, new }: &Dimension,
    tolerance: &Tolerance,
    state: &SessionState,
) -> Result<Overlaps> {
    let types = [old, new].map(|column| column.field.data_type());
    if !regridding.is_rectilinear(dimension)
        || !types.iter().all(|data_type| data_type.is_numeric())
    {
        return plan_err!(
            "'conservative' needs numbers along a dimension of their own in both grids, which '{}' does not have. Use 'nearest'",
            old.name()
        );
    }
    let (from, onto) = (
        regridding.grid.axis_cells(old, state).await?,
        regridding.like.axis_cells(new, state).await?,
    );
    if [&from, &onto]
        .iter()
        .any(|cells| matches!(cells.bounds.cells[..], [[low, high]] if low == high))
    {
        return plan_err!(
            "a grid has one '{}' and no bounds, so its cells have no extent",
            old.name()
        );
    }
    let precision =
        if types.contains(&&DataType::Float32) { f32::EPSILON.into() } else { 16.0 * f64::EPSILON };
    let largest =
        from.labels.iter().chain(&onto.labels).fold(0.0, |most, label| label.abs().max(most));
    let given = Some(tolerance.of(&old.field)).filter(|distance| distance.is_finite());
    let sliver = given.unwrap_or(precision * largest);
    let cells = onto.labels.iter().zip(&onto.bounds.cells);
    Ok(Overlaps(cells.map(|(label, ends)| shares(&from, *label, *ends, sliver)).collect()))
}

/// The old cells that a new one overlaps by more than a `sliver`, each with its share. A new cell whose label lies
/// beyond the old ones has none.
fn shares(old: &AxisCells, label: f64, ends: [f64; 2], sliver: f64) -> Vec<(usize, f64)> {
    if !old.index.covers(label, sliver) {
        return Vec::new();
    }
    let sliver = sliver.min((ends[1] - ends[0]) / 10.0);
    let is_real = |(rank, [low, high]): &(usize, [f64; 2])| {
        let [start, end] = old.bounds.cells[*rank];
        high - low > sliver.min((end - start) / 10.0)
    };
    let overlaps = old.index.overlapping(ends).filter(is_real);
    let mut shares =
        Vec::from_iter(overlaps.map(|(rank, part)| (rank, old.bounds.kind.measure(part))));
    let total: f64 = shares.iter().map(|(_, share)| share).sum();
    shares.iter_mut().for_each(|(_, share)| *share /= total);
    shares
}
