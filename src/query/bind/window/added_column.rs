//! Gives a slice one more column, from another grid with the same axes.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use crate::grid::ops::Lookup;
use crate::grid::{Budget, Grid};
use crate::query::bind::Slice;
use crate::query::bind::join::arrange_axes::{ArrangedSides, Arrangement};
use crate::query::bind::join::sides::{SideAxis, Sides};
use crate::query::bind::join::tuples::Tuples;

impl Slice {
    /// Returns the same rows, from a grid that has just the selected cells.
    pub(crate) fn compacted(self) -> Result<Self> {
        if self.selection == self.grid.select_all() { Ok(self) } else { self.arranged(Vec::new()) }
    }

    /// Puts the positions of one axis of a compacted slice in another order.
    pub(crate) fn reordered(self, axis: usize, order: Vec<u32>) -> Result<Self> {
        if order.is_sorted() {
            return Ok(self);
        }
        let side_axis = SideAxis { side: 0, axis };
        let tuples = Tuples { axes: vec![side_axis], len: order.len(), ranks: vec![order] };
        let arrangement = Arrangement::listed(tuples, side_axis, self.grid.axes()[axis].clone());
        self.arranged(vec![arrangement])
    }

    /// Puts the axes of a compacted slice in another order.
    pub(crate) fn transposed(self, order: &[usize]) -> Result<Self> {
        if order.iter().filter(|axis| self.selection.extent(**axis) > 1).is_sorted() {
            return Ok(self);
        }
        let (sides, of_slice) = (Sides(vec![self.clone()]), |axis| SideAxis { side: 0, axis });
        let moved = |(place, axis): (usize, &usize)| {
            Arrangement::free(&sides, of_slice(*axis)).placed_at(of_slice(place))
        };
        self.arranged(order.iter().enumerate().map(moved).collect())
    }

    fn arranged(self, arrangements: Vec<Arrangement>) -> Result<Self> {
        let sides = Sides(vec![self.clone()]);
        ArrangedSides::new(&sides, arrangements, 0)?.into_slice(&sides, self.columns, self.mask)
    }
}

pub(crate) struct AddedColumn {
    sides: Sides,
    /// The lookup into the other grid, for each axis.
    lookups: Vec<Lookup>,
}

impl AddedColumn {
    /// Starts to add `value`, an expression on the other grid's columns, to `cells`, which must be
    /// compacted.
    pub fn new(cells: Slice, other: Arc<Grid>, value: Expr) -> Result<Self> {
        let lookups = vec![Lookup::Same(0); cells.selection.rank()];
        Ok(Self {
            sides: Sides::new([cells, Slice { columns: vec![value], ..Slice::whole(other) }])?,
            lookups,
        })
    }

    /// Makes each position along an axis read the other grid at the given rank, and not at the same
    /// position.
    pub fn look_up(&mut self, axis: usize, ranks: Vec<u32>) {
        self.lookups[axis] = Lookup::Table { axes: vec![0], ranks };
    }

    /// Changes the value, given the other grid's position along an axis.
    pub fn wrap(
        &mut self,
        axis: usize,
        change: impl FnOnce(Expr, Expr) -> Result<Expr>,
    ) -> Result<()> {
        let position = self.sides.position(SideAxis { side: 1, axis });
        let value = &mut self.sides.0[1].columns[0];
        *value = change(position, value.clone())?;
        Ok(())
    }

    pub fn finish(self, budget: Budget) -> Result<Slice> {
        let Self { sides, lookups } = self;
        let arrange = |(axis, lookup)| {
            let [first, other] = [0, 1].map(|side| SideAxis { side, axis });
            Arrangement::free(&sides, first).followed_by(other, lookup)
        };
        let arranged =
            ArrangedSides::new(&sides, lookups.into_iter().enumerate().map(arrange).collect(), 0)?;
        arranged.check_room(&sides, budget)?;
        let columns = sides.0.iter().flat_map(|slice| slice.columns.clone()).collect();
        arranged.into_slice(&sides, columns, sides.0[0].mask.clone())
    }
}
