//! Reads the arrays of a query whose rows are all the cells of a grid.

use std::collections::BTreeMap;

use datafusion::common::Result;

use super::{DataArray, ShapingJob, UnorderedArrays};
use crate::export::dense::DenseQuery;
use crate::export::dimensions::{Dimension, dimension_of};
use crate::grid::Labels;
use crate::query::bind::grid_rows::GridRows;

pub(super) async fn read(
    job: &ShapingJob<'_>,
    grid: Option<&GridRows>,
) -> Result<Option<UnorderedArrays>> {
    let Some(grid) = grid.filter(|grid| grid.is_dense) else { return Ok(None) };
    let mut chosen = job.chosen_dims.clone();
    chosen.iter_mut().for_each(|columns| columns.sort_by_key(|column| grid.columns[*column].1));
    let Some((dense, dims)) = DenseQuery::new(grid.clone(), &job.query.names(), chosen.as_deref())?
    else {
        return Ok(None);
    };
    // Groups by year and month lie along one axis, and have two dimensions.
    let keys_along = |dim| {
        job.query
            .group_keys
            .iter()
            .flatten()
            .filter(|key| dense.labelled_dimension(**key) == Some(dim))
            .count()
    };
    if (0..dims.len()).any(|dim| dims[dim].column.is_none() && keys_along(dim) > 1) {
        return Ok(None);
    }
    let columns = job.columns();
    let mut by_dims = BTreeMap::<Vec<usize>, Vec<usize>>::new();
    for (position, column) in columns.iter().enumerate() {
        let array_dims = match job.spans_all(position) {
            true => (0..dims.len()).collect(),
            false => dims_of(&dense, &dims, *column),
        };
        let cells = array_dims.iter().map(|dim| dims[*dim].len).product();
        job.result_limit.require_cells(grid.columns[*column].0.data_type(), cells)?;
        by_dims.entry(array_dims).or_default().push(position);
    }
    let mut arrays = BTreeMap::new();
    for (array_dims, positions) in by_dims {
        let together = Vec::from_iter(positions.iter().map(|position| columns[*position]));
        for (position, values) in
            positions.into_iter().zip(dense.read(job.state, &together, &array_dims).await?)
        {
            let array = job.array(columns[position], array_dims.clone(), &dims, Some(grid), values);
            arrays.insert(position, array);
        }
    }
    let left_out =
        if job.only_column.is_some() { Vec::new() } else { omitted_coordinates(&dense, &dims)? };
    let (usual_order, arrays) = (vec![None; dims.len()], arrays.into_values().collect());
    Ok(Some(UnorderedArrays { dims, arrays, left_out, usual_order }))
}

/// The dimensions along which a column is not merely repeated.
pub(super) fn dims_of(dense: &DenseQuery, dims: &[Dimension], column: usize) -> Vec<usize> {
    dimension_of(dims, column).map_or_else(|| dense.varies_along(column), |dim| vec![dim])
}

/// The coordinates of the dimensions that the query has no column for.
fn omitted_coordinates(dense: &DenseQuery, dims: &[Dimension]) -> Result<Vec<DataArray>> {
    let (GridRows { grid, selection, .. }, mut arrays) = (dense.rows(), Vec::new());
    for (dim, dimension) in
        dims.iter().enumerate().filter(|(_, dimension)| dimension.column.is_none())
    {
        let (axis, fields) = (dense.axis(dim), grid.schema().fields());
        let is_coordinate = |(column, labels): &(usize, &Labels)| {
            *fields[*column].name() == dimension.name && **labels != Labels::POSITIONS
        };
        if let Some((column, labels)) = grid.labels_of(axis).find(is_coordinate) {
            let (field, values) = (fields[column].clone(), labels.take(selection.positions(axis))?);
            arrays.push(DataArray { field, dims: vec![dim], is_coordinate: true, values });
        }
    }
    Ok(arrays)
}
