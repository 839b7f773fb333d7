//! Makes labels of keys that have only some of a grid's axes, such as a land mask or `init + lead`.
//!
//! The axes of such a key become one axis of points, and its variables are read and become index columns. Whatever
//! works on the labels of one axis then works on the key.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ident};

use super::Slice;
use super::aggregate::groups::check_room;
use super::filters::axis_of;
use super::grid_rows::GridRows;
use super::join::arrange_axes::{ArrangedSides, Arrangement};
use super::join::sides::{SideAxis, Sides};
use super::join::tuples::Tuples;
use crate::grid::expression::columns_of;
use crate::grid::{Labels, Layout, Tiling};
use crate::query::settings::budget;

/// A key is a label only if each of its values stands for at least so many cells.
const LEAST_REPEATS: usize = 4;

impl Slice {
    /// The free axes along which some of the grid's columns differ, or have their labels.
    pub(crate) fn axes_of(&self, columns: &[usize]) -> Vec<usize> {
        let labelled = columns.iter().filter_map(|column| Some(self.grid.index(*column)?.0));
        let axes = self.grid.unrepeated_axes_of(columns).into_iter().chain(labelled);
        let mut axes = Vec::from_iter(axes.map(|axis| self.selection.leader(axis)));
        axes.sort_unstable();
        axes.dedup();
        axes
    }

    /// The columns of those keys that are no labels of one axis, unless they have too many cells to become such.
    pub(crate) fn future_labels(
        &self,
        keys: &[Expr],
        state: &SessionState,
    ) -> Result<Option<Vec<usize>>> {
        let mut columns = Vec::new();
        for key in keys {
            if axis_of(&self.grid, &self.selection, key)?.is_none() {
                columns.extend(columns_of(&self.grid, key)?);
            }
        }
        columns.sort_unstable();
        columns.dedup();
        let points: usize =
            self.axes_of(&columns).iter().map(|axis| self.selection.extent(*axis)).product();
        let are_few = (1..=self.selection.cells() / LEAST_REPEATS).contains(&points)
            && check_room(points, budget(state)).is_ok();
        Ok((are_few && !columns.is_empty()).then_some(columns))
    }

    /// The same rows, with some of the grid's columns as labels of one axis. All columns keep their names.
    pub(crate) async fn with_labels(self, columns: &[usize], state: &SessionState) -> Result<Self> {
        let names = Vec::from_iter(
            columns.iter().map(|column| self.grid.schema().field(*column).name().clone()),
        );
        let mut axes = self.axes_of(columns);
        if axes.is_empty() {
            axes.extend(self.selection.free_axes().next());
        }
        // The other axes keep their order, and the points take the place of their first axis.
        let axis = self.selection.free_axes().filter(|axis| *axis < axes[0]).count();
        let mut cells = if axes.len() > 1 { self.flattened(&axes)? } else { self.compacted()? };

        let mut variables = Vec::new();
        for name in &names {
            let column = cells.grid.schema().index_of(name)?;
            variables.extend(cells.grid.index(column).is_none().then_some((column, ident(name))));
        }
        if variables.is_empty() {
            return Ok(cells);
        }
        let (variables, read): (Vec<_>, _) = variables.into_iter().unzip();
        let rows =
            GridRows::of_slice(Slice { columns: read, mask: Vec::new(), ..cells.clone() }, state)?;
        let points = cells.selection.along(|other| other == axis);
        let labels = rows.gather(state, points, &Vec::from_iter(0..variables.len())).await?;
        for (column, labels) in variables.into_iter().zip(labels) {
            cells.grid = Arc::new(cells.grid.with_labels(column, axis, Labels::from_array(labels)));
        }
        Ok(cells)
    }

    /// Makes one axis of the points of several.
    fn flattened(self, axes: &[usize]) -> Result<Self> {
        let sides = Sides(vec![self.clone()]);
        let axes = Vec::from_iter(axes.iter().map(|&axis| SideAxis { side: 0, axis }));
        let points = Tuples::all(&sides, &axes, usize::MAX)?;
        let points = points.take(&self.chunk_by_chunk(&points));
        let arranged = ArrangedSides::new(&sides, vec![Arrangement::points(&sides, points)], 0)?;
        arranged.into_slice(&sides, self.columns, self.mask)
    }

    /// Orders tuples by the chunks of this slice, which is their side 0, so that their axis can be cut between chunks.
    pub(crate) fn chunk_by_chunk(&self, points: &Tuples) -> Vec<u32> {
        let (own, variables) =
            (points.axes_of(0), self.grid.variables(0..self.grid.schema().fields().len()));
        let layout = Layout { min_tile_cells: 1, ..self.grid.layout(&variables) };
        let spanned = self.selection.along(|axis| own.contains(&SideAxis { side: 0, axis }));
        let (chunks, mut chunk_of) = (Tiling::new(spanned, &layout, 1), vec![0; points.len]);
        for along @ SideAxis { axis, .. } in own {
            let positions = self.selection.positions(axis).iter();
            let numbers = Vec::from_iter(positions.map(|at| chunks.number_along(axis, at)));
            for (chunk, rank) in chunk_of.iter_mut().zip(points.along(along)) {
                *chunk += numbers[*rank as usize];
            }
        }
        let mut order = Vec::from_iter(0..points.len as u32);
        order.sort_by_key(|point| chunk_of[*point as usize]);
        order
    }
}
