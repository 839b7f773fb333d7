//! Lays out the axes of a join's or a window's sides as the axes of a new grid, and makes that grid.

use std::sync::Arc;

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::compute::take;
use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use super::sides::{SideAxis, Sides};
use super::tuples::Tuples;
use crate::grid::ops::{Lookup, NO_RANK, Reindex, Zip};
use crate::grid::{Axis, Budget, Column, Grid, Labels, Metadata, Positions, RankedPositions};
use crate::query::bind::filters::MAX_EVALUATED_POSITIONS;
use crate::query::bind::{Declined, Slice, decline};
use crate::query::tables::unnamed::unused_name;

/// Some axes of the new grid, and the axes of the sides that follow them.
pub(crate) struct Arrangement {
    /// The new axes, each with the side's axis whose place it takes.
    axes: Vec<(SideAxis, Axis)>,
    /// How each side's axis follows the new ones. The lookups number the axes within the arrangement.
    lookups: Vec<(SideAxis, Lookup)>,
}

impl Arrangement {
    pub fn free(sides: &Sides, side_axis: SideAxis) -> Self {
        let axis = Axis {
            len: sides.extent(side_axis),
            ..sides.0[side_axis.side].grid.axes()[side_axis.axis].clone()
        };
        Self { axes: vec![(side_axis, axis)], lookups: vec![(side_axis, Lookup::Same(0))] }
    }

    pub fn placed_at(mut self, place: SideAxis) -> Self {
        self.axes.iter_mut().for_each(|(former, _)| *former = place);
        self
    }

    pub fn followed_by(mut self, axis: SideAxis, lookup: Lookup) -> Self {
        self.lookups.push((axis, lookup));
        self
    }

    /// An arrangement of one axis, with a position for each tuple.
    pub fn listed(tuples: Tuples, place: SideAxis, axis: Axis) -> Self {
        let lookup = |ranks| Lookup::Table { axes: vec![0], ranks };
        let lookups = tuples.axes.into_iter().zip(tuples.ranks.into_iter().map(lookup)).collect();
        Self { axes: vec![(place, axis)], lookups }
    }

    /// Like [`Self::listed`], for scattered points of one side's axes.
    pub fn points(sides: &Sides, tuples: Tuples) -> Self {
        let points_of = tuples.axes.iter().map(|axis| sides.name(*axis).to_owned()).collect();
        let (place, axis) = (tuples.axes[0], Axis { points_of, ..Axis::new("point", tuples.len) });
        Self::listed(tuples, place, axis)
    }

    /// Keeps the axes of one side, less the positions that no tuple has. The other side's axes follow them,
    /// with gaps where there is no tuple. `None` unless the tuples differ on that side, and fill
    /// `least_filled` of the box.
    pub fn keeping_axes(
        sides: &Sides,
        tuples: &Tuples,
        side: usize,
        least_filled: f64,
    ) -> Option<Self> {
        let kept_axes = tuples.axes_of(side);
        let used: Vec<_> = kept_axes.iter().map(|axis| used_ranks(tuples.along(*axis))).collect();
        let cells: usize = used.iter().map(Vec::len).product();
        if (tuples.len as f64) < least_filled * cells as f64 || !tuples.is_unique(sides, side) {
            return None;
        }
        let mut rows = vec![NO_RANK; cells];
        for row in 0..tuples.len {
            let step = |cell: usize, (axis, used): (&SideAxis, &Vec<u32>)| {
                cell * used.len() + used.partition_point(|rank| *rank < tuples.along(*axis)[row])
            };
            rows[kept_axes.iter().zip(&used).fold(0, step)] = row as u32;
        }
        let others = tuples.of_side(1 - side).take(&rows);
        let follow = |ranks| Lookup::Table { axes: (0..kept_axes.len()).collect(), ranks };
        let mut lookups: Vec<_> =
            others.axes.into_iter().zip(others.ranks.into_iter().map(follow)).collect();
        let mut axes = Vec::new();
        for (axis, ranks) in kept_axes.iter().copied().zip(used) {
            axes.push((axis, Axis::new(sides.name(axis), ranks.len())));
            lookups.push((axis, Lookup::Table { axes: vec![axes.len() - 1], ranks }));
        }
        Some(Self { axes, lookups })
    }

    /// Moves the new axes to the place of the first axis of `side` in the arrangement, unless they already
    /// are axes of that side.
    fn placed_by(mut self, side: usize) -> Self {
        let first =
            self.lookups.iter().map(|(axis, _)| *axis).filter(|axis| axis.side == side).min();
        for (place, _) in self.axes.iter_mut().filter(|(axis, _)| axis.side != side) {
            *place = first.unwrap_or(*place);
        }
        self
    }

    /// An axis of a side that has no counterpart somewhere.
    pub fn gap(&self, side: usize) -> Option<SideAxis> {
        let mut lookups = self.lookups.iter().filter(|(axis, _)| axis.side == side);
        lookups.find(|(_, lookup)| lookup.has_gaps()).map(|(axis, _)| *axis)
    }

    pub fn has(&self, axis: SideAxis) -> bool {
        self.lookups.iter().any(|(candidate, _)| *candidate == axis)
    }
}

fn used_ranks(ranks: &[u32]) -> Vec<u32> {
    let mut used = ranks.to_vec();
    used.sort_unstable();
    used.dedup();
    used
}

/// The new grid's axes, and each side on them.
pub(crate) struct ArrangedSides {
    axes: Vec<Axis>,
    inputs: Vec<Arc<Reindex>>,
    keeps_dimensions: bool,
}

impl ArrangedSides {
    /// Lays the sides onto some axes, along which a variable that is repeated does not count as varying. `lookup`
    /// says how a side's axis follows them, or that it stays at its first position.
    pub fn onto(
        sides: &Sides,
        axes: Vec<Axis>,
        lookup: impl Fn(SideAxis) -> Option<Lookup>,
    ) -> Self {
        let shape = Vec::from_iter(axes.iter().map(|axis| axis.len));
        let input = |(side, slice): (usize, &Slice)| {
            let lookup = |axis| lookup(SideAxis { side, axis });
            Arc::new(Reindex::of(slice.grid.clone(), &slice.selection, shape.clone(), lookup))
        };
        let inputs = sides.0.iter().enumerate().map(input).collect();
        Self { axes: with_unique_names(axes.into_iter()), inputs, keeps_dimensions: true }
    }

    /// Combines the arrangements. The axes of the `leading` side come last and in their order, so that it
    /// is read as it is stored. An axis that is in no arrangement stays as it is.
    pub fn new(sides: &Sides, mut arrangements: Vec<Arrangement>, leading: usize) -> Result<Self> {
        for axis in (0..sides.0.len()).flat_map(|side| sides.free_axes(side)) {
            if !arrangements.iter().any(|arrangement| arrangement.has(axis)) {
                arrangements.push(Arrangement::free(sides, axis));
            }
        }
        let (mut axes, mut lookups) = (Vec::new(), Vec::new());
        for arrangement in
            arrangements.into_iter().map(|arrangement| arrangement.placed_by(leading))
        {
            lookups.extend(
                arrangement.lookups.into_iter().map(|(axis, lookup)| (axis, axes.len(), lookup)),
            );
            axes.extend(arrangement.axes);
        }
        let mut order: Vec<_> = (0..axes.len()).collect();
        order.sort_by_key(|at| (axes[*at].0.side == leading, axes[*at].0.axis));
        let number = |at: usize| order.iter().position(|index| *index == at).unwrap_or_default();
        let axes = with_unique_names(order.iter().map(|at| axes[*at].1.clone()));

        let shape: Vec<_> = axes.iter().map(|axis| axis.len).collect();
        let empty = |slice: &Slice| Reindex {
            input: slice.grid.clone(),
            selection: slice.selection.clone(),
            lookups: Vec::new(),
            shape: shape.clone(),
        };
        let mut inputs: Vec<_> = sides.0.iter().map(empty).collect();
        lookups.sort_by_key(|(side_axis, ..)| *side_axis);
        let users = Vec::from_iter(
            lookups.iter().map(|(axis, first, lookup)| (axis.side, first + lookup.axes()[0])),
        );
        for ((side_axis, first, lookup), user) in lookups.into_iter().zip(&users) {
            let outputs = lookup.axes().iter().map(|at| number(first + at)).collect();
            let is_alone = users.iter().filter(|other| *other == user).count() == 1;
            add_lookup(&mut inputs[side_axis.side], side_axis.axis, lookup, outputs, is_alone);
        }
        let is_too_long = |input: &Reindex| {
            let is_long = |(axis, _): &(usize, Lookup)| {
                input.selection.extent(*axis) > MAX_EVALUATED_POSITIONS
            };
            let is_cut = |(axis, _): &&(usize, Lookup)| {
                input.selection.extent(*axis) < input.input.axes()[*axis].len
            };
            input.lookups.iter().filter(|lookup| !input.is_aligned() || is_cut(lookup)).any(is_long)
        };
        if inputs.iter().any(is_too_long) {
            return decline(Declined::LongAxis);
        }
        Ok(Self {
            axes,
            inputs: inputs.into_iter().map(Arc::new).collect(),
            keeps_dimensions: false,
        })
    }

    /// Declines if totals that are read out of their order do not fit in memory: they are kept until their
    /// last use.
    pub fn check_room(&self, sides: &Sides, budget: Budget) -> Result<()> {
        let used = sides
            .columns_of(sides.0.iter().flat_map(|side| side.columns.iter().chain(&side.mask)))?;
        let is_too_large = |(side, reindex): (usize, &Arc<Reindex>)| {
            let columns = used.iter().filter(|column| column.0 == side).map(|column| column.1);
            let bytes = reindex.input.value_bytes(&reindex.input.variables(columns));
            reindex.input.source().is_costly()
                && !reindex.is_aligned()
                && reindex.selection.cells().saturating_mul(bytes) > budget.shared_chunks(true)
        };
        match self.inputs.iter().enumerate().any(is_too_large) {
            true => decline(Declined::RepeatedTotalsTooLarge),
            false => Ok(()),
        }
    }

    /// Makes the grid, and returns the slice of all its cells. It has just the sides' columns that the
    /// expressions use.
    pub fn into_slice(self, sides: &Sides, columns: Vec<Expr>, mask: Vec<Expr>) -> Result<Slice> {
        let (mut grid_columns, mut variables, mut results) = (Vec::new(), Vec::new(), Vec::new());
        for (side, column) in sides.columns_of(columns.iter().chain(&mask))? {
            let input = &self.inputs[side];
            let (field, index) =
                (input.input.schema().field(column).clone(), index_of(input, column)?);
            let has_gaps = match (&index, input.input.index(column)) {
                (Some(_), Some((axis, _))) => input.lookup(axis).has_gaps(),
                _ => input.lookups.iter().any(|(_, lookup)| lookup.has_gaps()),
            };
            results.extend((!input.input.is_label(column)).then_some(grid_columns.len()));
            let column = index.unwrap_or_else(|| {
                variables.push((side, column));
                Column::Value(variables.len() - 1)
            });
            let is_nullable = field.is_nullable() || has_gaps;
            grid_columns.push((field.with_nullable(is_nullable), column));
        }
        let source =
            Arc::new(Zip::new(self.inputs, variables).keeping_dimensions(self.keeps_dimensions));
        let grid = Grid::try_new(self.axes, grid_columns, Metadata::new(), source)
            .map_err(|_| Declined::TooManyCells)?;
        Ok(Slice { columns, mask, ..Slice::whole(Arc::new(grid.with_results(results))) })
    }
}

fn with_unique_names(axes: impl Iterator<Item = Axis>) -> Vec<Axis> {
    axes.fold(Vec::new(), |mut named: Vec<Axis>, axis| {
        let name = unused_name(&axis.name, |name| named.iter().any(|other| other.name == name));
        named.push(Axis { name, ..axis });
        named
    })
}

/// Adds a lookup to an input. A table of rising ranks becomes a selection instead, if it `is_alone` on its axis. The
/// selections of scattered points would span chunks that none of them lies in.
fn add_lookup(
    input: &mut Reindex,
    axis: usize,
    lookup: Lookup,
    outputs: Vec<usize>,
    is_alone: bool,
) {
    let lookup = match (lookup, &outputs[..]) {
        (Lookup::Same(_), _) => Lookup::Same(outputs[0]),
        (Lookup::Table { ranks, .. }, &[output])
            if is_alone && ranks.is_sorted_by(|a, b| a < b) && ranks.last() != Some(&NO_RANK) =>
        {
            let ranks: Positions = ranks.into_iter().map(|rank| rank as usize).collect();
            let kept = RankedPositions::new(input.selection.positions(axis)).select(&ranks);
            input.selection.set(axis, kept);
            Lookup::Same(output)
        }
        (Lookup::Table { ranks, .. }, _) => Lookup::Table { axes: outputs, ranks },
    };
    input.lookups.push((axis, lookup));
}

/// An input's column as labels of the new grid, if it follows one axis there too.
fn index_of(input: &Reindex, column: usize) -> Result<Option<Column>> {
    let Some((input_axis, labels)) = input.input.index(column) else { return Ok(None) };
    let positions = input.selection.positions(input_axis);
    let (axis, labels) = match input.lookup(input_axis) {
        Lookup::Same(axis) => {
            (*axis, labels.select(positions, input.input.axes()[input_axis].len)?)
        }
        Lookup::Table { axes, ranks } if let [axis] = axes[..] => {
            let ranks = ranks.iter().map(|rank| Some(*rank).filter(|rank| *rank != NO_RANK));
            (
                axis,
                Labels::from_array(take(
                    &labels.take(positions)?,
                    &UInt32Array::from_iter(ranks),
                    None,
                )?),
            )
        }
        Lookup::Table { .. } => return Ok(None),
    };
    Ok(Some(Column::Index { axis, labels }))
}
