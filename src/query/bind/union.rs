//! Binds a `UNION ALL` of grids that line up: they have the same axes, of which at most one differs in length.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Union, cast, ident};

use super::aggregate::groups::on_axis;
use super::filters::axis_of;
use super::view::slice_of;
use super::{Declined, Slice, decline};
use crate::grid::expression::CellExpr;
use crate::grid::ops::{Branch, Concat};
use crate::grid::{Axis, Column, Grid, Labels, Mask, Positions, concat_columns};
use crate::query::tables::unnamed::{unique_fields, unused_name};

pub(super) async fn bind(union: &Union, state: &SessionState) -> Result<Slice> {
    let (mut fields, props) = (unique_fields(union.schema.fields()), state.execution_props());
    let mut slices = Vec::new();
    for input in &union.inputs {
        let slice = slice_of(input, state).await?;
        if slice.selection.cells() > 0 {
            slices.push(with_types(slice.compacted()?, &fields, props)?);
        }
    }
    let branches = Branches { slices, columns: fields.len(), props };
    let joint = branches.joint()?;
    let mut columns =
        Vec::from_iter((0..fields.len()).map(|column| branches.column(column, joint)));

    let (shown, mut mask) = (fields.iter().map(|field| ident(field.name())).collect(), Vec::new());
    if branches.slices.iter().any(|slice| !slice.mask.is_empty()) {
        let name = unused_name("passes", |name| fields.iter().any(|field| field.name() == name));
        mask.push(ident(&name));
        columns.push(Column::Value(fields.len()));
        fields.push(Field::new(name, DataType::Boolean, false));
    }
    // A cell that its branch leaves out may have no value.
    for (field, column) in fields.iter_mut().zip(&columns) {
        let may_be_null = match column {
            Column::Index { labels: Labels::Array(labels, _), .. } => {
                labels.logical_null_count() > 0
            }
            _ => !mask.is_empty(),
        };
        field.set_nullable(field.is_nullable() || may_be_null);
    }
    let (axes, concat) = branches.concatenated(joint)?;
    let columns = fields.into_iter().zip(columns).collect();
    let grid = Grid::try_new(axes, columns, union.schema.metadata().clone(), Arc::new(concat));
    let grid = Arc::new(grid.map_err(|_| Declined::TooManyCells)?);
    Ok(Slice { columns: shown, mask, ..Slice::whole(grid) })
}

fn with_types(mut slice: Slice, fields: &[Field], props: &ExecutionProps) -> Result<Slice> {
    for (column, field) in slice.columns.iter_mut().zip(fields) {
        if CellExpr::new(&slice.grid, column, props)?.data_type() != field.data_type() {
            *column = cast(column.clone(), field.data_type().clone());
        }
    }
    Ok(slice)
}

struct Branches<'a> {
    /// Each has all of its grid's cells.
    slices: Vec<Slice>,
    columns: usize,
    props: &'a ExecutionProps,
}

impl Branches<'_> {
    /// The axis along which the branches follow each other: the only one that differs in its length, or else in its
    /// labels. It is `None` if they need a new one.
    fn joint(&self) -> Result<Option<usize>> {
        let rank = self.slices.first().ok_or(Declined::NoRows)?.selection.rank();
        if self.slices.iter().any(|slice| slice.selection.rank() != rank) {
            return decline(Declined::UnevenUnion);
        }
        let differs_in_length = |axis: &usize| {
            self.slices
                .windows(2)
                .any(|pair| pair[0].selection.extent(*axis) != pair[1].selection.extent(*axis))
        };
        let differs_in_labels = |axis: &usize| {
            let mut labels = (0..self.columns).filter(|column| !self.is_constant(*column));
            labels.any(|column| {
                self.labels(column, Some(*axis)).is_some_and(|labels| !are_equal(&labels))
            })
        };
        match Vec::from_iter((0..rank).filter(differs_in_length))[..] {
            [axis] => Ok(Some(axis)),
            [] => {
                let mut axes = (0..rank).filter(differs_in_labels);
                Ok(axes.next().filter(|_| axes.next().is_none()))
            }
            _ => decline(Declined::UnevenUnion),
        }
    }

    fn is_constant(&self, column: usize) -> bool {
        self.slices.iter().all(|slice| !slice.columns[column].any_column_refs())
    }

    /// A column's labels along an axis in each branch, if it depends on no other. Without an axis, its constants.
    fn labels(&self, column: usize, axis: Option<usize>) -> Option<Vec<ArrayRef>> {
        let of_branch = |Slice { grid, selection, columns, .. }: &Slice| {
            let expr = &columns[column];
            if expr.any_column_refs() && axis_of(grid, selection, expr).ok()? != Some(axis?) {
                return None;
            }
            let one = Positions::from(0..1);
            on_axis(grid, expr, axis.map_or(&one, |axis| selection.positions(axis)), self.props)
        };
        self.slices.iter().map(of_branch).collect()
    }

    fn column(&self, column: usize, joint: Option<usize>) -> Column {
        let index = |axis, labels| Column::Index { axis, labels: Labels::from_array(labels) };
        let along_joint = || {
            let parts =
                Vec::from_iter(self.labels(column, joint)?.into_iter().map(|labels| [labels]));
            Some(index(joint.unwrap_or(0), concat_columns(&parts).ok()?.pop()?))
        };
        let along_other = |axis: usize| {
            let labels = self.labels(column, Some(axis)).filter(|labels| are_equal(labels))?;
            Some(index(axis + usize::from(joint.is_none()), labels[0].clone()))
        };
        let mut others = (0..self.slices[0].selection.rank()).filter(|axis| Some(*axis) != joint);
        along_joint().or_else(|| others.find_map(along_other)).unwrap_or(Column::Value(column))
    }

    fn concatenated(&self, joint: Option<usize>) -> Result<(Vec<Axis>, Concat)> {
        let (mut branches, mut len) = (Vec::new(), 0);
        for Slice { grid, selection, columns, mask } in &self.slices {
            let positions = len..len + joint.map_or(1, |axis| selection.extent(axis));
            len = positions.end;
            let columns =
                columns.iter().map(|column| CellExpr::for_cells(grid, column, self.props));
            let (columns, mask) =
                (columns.collect::<Result<_>>()?, Mask::new(grid, mask, self.props)?);
            branches.push(Branch { grid: grid.clone(), columns, mask, positions });
        }
        let mut axes = self.slices[0].grid.axes().to_vec();
        match joint {
            Some(axis) => axes[axis].len = len,
            None => {
                let name = unused_name("branch", |name| axes.iter().any(|axis| axis.name == name));
                axes.insert(0, Axis::new(name, len));
            }
        }
        Ok((axes, Concat { branches, axis: joint, keeps_dimensions: false }))
    }
}

fn are_equal(labels: &[ArrayRef]) -> bool {
    labels.windows(2).all(|pair| pair[0].as_ref() == pair[1].as_ref())
}
