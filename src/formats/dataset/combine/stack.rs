//! Concatenates files along one dimension, after aligning them along the others.

use std::sync::Arc;

use datafusion::arrow::compute::{cast, concat};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{self, ident};

use super::super::concat::{check_alike, common_type, warn_of_other_meanings};
use super::super::options::Alignment;
use super::super::table::{Files, Opening};
use super::Part;
use super::common_axes::{Aligned, CommonAxis};
use crate::errors::problem;
use crate::grid::expression::CellExpr;
use crate::grid::ops::{Branch, Concat};
use crate::grid::{Column, Grid, Labels, Mask};

pub(super) async fn stacked(files: Files, dim: &str, opening: &Opening) -> Result<Part> {
    let Files { locations, datasets } = files;
    check_alike(&datasets)?;
    warn_of_other_meanings(&datasets);
    let mut members = Vec::new();
    for (location, dataset) in locations.into_iter().zip(datasets) {
        let file = Files { locations: vec![location], datasets: vec![dataset] };
        members.push(Part::of(file, opening).await?);
    }
    let (first, mut axes) = (&members[0], Vec::new());
    for axis in first.grid.axes() {
        axes.push(match axis.name == dim {
            true => CommonAxis::unaligned(axis.clone()),
            false => CommonAxis::of(&members, first, axis, Alignment::Outer)?,
        });
    }
    let stack_axis = axes.iter().position(|common| common.axis.name == dim).unwrap_or(0);
    let aligned = (0..members.len()).map(|member| aligned(&members, member, &axes, stack_axis));
    let grid = concatenated(&aligned.collect::<Result<Vec<_>>>()?, stack_axis, &first.name)?;
    let name = first.name.clone();
    Ok(Part {
        grid: Arc::new(grid),
        stored: members.into_iter().map(|part| part.grid).collect(),
        name,
    })
}

/// One member on the common axes, with its own length along the stacking axis and its columns in the first's order.
fn aligned(
    members: &[Part],
    member: usize,
    axes: &[CommonAxis],
    stack_axis: usize,
) -> Result<Arc<Grid>> {
    let (grid, mut axes) = (&members[member].grid, axes.to_vec());
    let own = grid.axes().iter().find(|own| own.name == axes[stack_axis].axis.name);
    axes[stack_axis].axis.len = own.map_or(1, |own| own.len);
    let mut aligned = Aligned::new(&axes);
    for name in members[0].grid.schema().fields().iter().map(|field| field.name()) {
        if aligned.columns.iter().all(|(field, _)| field.name() != name) {
            let column = grid.schema().index_of(name)?;
            aligned.add(grid.schema().field(column).clone(), member, grid, column);
        }
    }
    aligned.finish(grid.schema().metadata().clone()).map(Arc::new)
}

fn concatenated(members: &[Arc<Grid>], axis: usize, name: &str) -> Result<Grid> {
    let (first, mut columns, mut values) = (&members[0], Vec::new(), Vec::new());
    for (column, field) in first.schema().fields().iter().enumerate() {
        let mut types = members.iter().map(|member| member.schema().field(column).data_type());
        let data_type = types.try_fold(field.data_type().clone(), |a, b| common_type(&a, b));
        let data_type = data_type.ok_or_else(|| {
            problem(name, format!("'{}' has another type in a later file", field.name()))
        })?;
        let labels = joint_labels(members, column, axis, &data_type)?;
        let is_nullable = labels.is_none()
            || members.iter().any(|member| member.schema().field(column).is_nullable());
        let placed = labels.unwrap_or_else(|| {
            values.push(logical_expr::cast(ident(field.name()), data_type.clone()));
            Column::Value(values.len() - 1)
        });
        columns.push((
            Field::clone(field).with_data_type(data_type).with_nullable(is_nullable),
            placed,
        ));
    }
    let (mut axes, mut branches) = (first.axes().to_vec(), Vec::new());
    axes[axis].len = 0;
    for grid in members {
        let columns = values.iter().map(|value| CellExpr::new(grid, value, &ExecutionProps::new()));
        let positions = axes[axis].len..axes[axis].len + grid.axes()[axis].len;
        axes[axis].len = positions.end;
        let columns = columns.collect::<Result<_>>()?;
        branches.push(Branch { grid: grid.clone(), columns, mask: Mask::default(), positions });
    }
    let source = Concat { branches, axis: Some(axis), keeps_dimensions: true };
    Grid::try_new(axes, columns, first.schema().metadata().clone(), Arc::new(source))
}

/// A column as labels: those of all members in turn along the stacking axis, or those that all have along another.
fn joint_labels(
    members: &[Arc<Grid>],
    column: usize,
    stack_axis: usize,
    data_type: &DataType,
) -> Result<Option<Column>> {
    let indices = members.iter().map(|member| member.index(column)).collect::<Option<Vec<_>>>();
    let Some(indices @ [(axis, labels), ..]) = indices.as_deref() else { return Ok(None) };
    if *axis != stack_axis || **labels == Labels::POSITIONS {
        let are_same = indices.iter().all(|index| *index == indices[0]);
        return Ok(are_same.then(|| Column::Index { axis: *axis, labels: Labels::clone(labels) }));
    }
    let mut parts = Vec::new();
    for (member, (_, labels)) in members.iter().zip(indices) {
        parts.push(cast(&labels.take(member.select_all().positions(stack_axis))?, data_type)?);
    }
    let labels = concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?;
    Ok(Some(Column::Index { axis: stack_axis, labels: Labels::from_array(labels) }))
}
