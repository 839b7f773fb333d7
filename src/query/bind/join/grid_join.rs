//! The join of two grids, as a grid.
//!
//! Conditions on labels tie axes together. Each set of such axes is matched by itself and laid out as
//! axes of the result; the other axes stay as they are. Conditions on values become a mask.

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, lit};

use super::arrange_axes::{ArrangedSides, Arrangement};
use super::match_labels::{LabelCondition, Matcher, operands_of_equality};
use super::sides::{SideAxis, Sides};
use super::small_table;
use super::tuples::{TupleExpr, Tuples, most_tuples};
use crate::grid::{Axis, Budget, connected_sets};
use crate::query::bind::{Declined, Slice, decline};
use crate::query::settings::budget;

/// A side with a mask is run as a small table only if that ties at most so many cells of the other
/// together.
const MAX_TIED_CELLS: usize = 1 << 20;

/// Several tied axes stay separate if their tuples fill this much of their box, and else become one axis.
const LEAST_FILLED: f64 = 0.5;

/// The side whose rows a left, semi or anti join keeps, and the other.
pub(super) const KEPT: usize = 0;
pub(super) const OTHER: usize = 1;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    /// An anti join. A null-aware one, `NOT IN`, has no rows if it meets a NULL.
    Anti {
        is_null_aware: bool,
    },
}

pub(crate) struct GridJoin {
    pub(super) sides: Sides,
    pub(super) kind: JoinKind,
    /// Whether the other side's columns come first.
    is_swapped: bool,
    on_labels: Vec<LabelCondition>,
    pub(super) on_values: Vec<Expr>,
}

impl GridJoin {
    pub fn new(
        sides: Sides,
        conditions: Vec<Expr>,
        kind: JoinKind,
        is_swapped: bool,
    ) -> Result<Self> {
        let (mut on_labels, mut on_values) = (Vec::new(), Vec::new());
        for expr in conditions {
            // An outer join's condition on a kept side alone removes no position.
            let may_match = |axes: &Vec<SideAxis>| {
                let has = |side: usize| axes.iter().any(|axis| axis.side == side);
                match kind {
                    JoinKind::Left => has(OTHER),
                    JoinKind::Full => has(KEPT) && has(OTHER),
                    _ => !axes.is_empty(),
                }
            };
            match sides.axes_of(&expr)?.filter(may_match) {
                Some(axes) => on_labels.push(LabelCondition { expr, axes }),
                None => on_values.push(expr),
            }
        }
        Ok(Self { sides, kind, is_swapped, on_labels, on_values })
    }

    fn is_semi_or_anti(&self) -> bool {
        matches!(self.kind, JoinKind::Semi | JoinKind::Anti { .. })
    }

    /// The side, if any, that is better run as a small table, all of whose columns are labels.
    pub fn side_to_run_first(&self) -> Result<Option<usize>> {
        let sides = &self.sides;
        if self.is_semi_or_anti() {
            let is_plain = self.on_values.is_empty() && sides.0[OTHER].mask.is_empty();
            return Ok((!is_plain && !sides.is_small_table(OTHER)).then_some(OTHER));
        }
        for side in [OTHER, KEPT] {
            if self.may_rule_out_much(side)? {
                return Ok(Some(side));
            }
        }
        let side = if sides.cells(KEPT) < sides.cells(OTHER) { KEPT } else { OTHER };
        for condition in
            self.on_values.iter().filter(|_| sides.cells(side) <= small_table::MAX_ROWS)
        {
            let columns = sides.columns_of([condition])?;
            let (on_side, on_other_side): (Vec<_>, Vec<_>) =
                columns.into_iter().partition(|column| column.0 == side);
            let is_label = |column: &(usize, usize)| sides.index(*column).is_some();
            let selects = operands_of_equality(condition).is_some() || self.on_labels.is_empty();
            if selects
                && !on_side.iter().all(is_label)
                && !on_other_side.is_empty()
                && on_other_side.iter().all(is_label)
            {
                return Ok(Some(side));
            }
        }
        Ok(None)
    }

    /// Whether a side has a mask on its values, and is so cheap beside the other that it pays to find
    /// the cells that pass first. Only their partners are then read.
    fn may_rule_out_much(&self, side: usize) -> Result<bool> {
        let (sides, other) = (&self.sides, 1 - side);
        let used = sides.columns_of(&sides.0[side].mask)?;
        let factor = if sides.0[other].grid.source().is_costly() { 1 } else { 16 };
        let is_tied =
            |axis: &SideAxis| self.on_labels.iter().any(|condition| condition.axes.contains(axis));
        let tied: usize =
            sides.free_axes(other).filter(is_tied).map(|axis| sides.extent(axis)).product();
        Ok(used.into_iter().any(|column| sides.index(column).is_none())
            && sides.cells(side) <= small_table::MAX_ROWS.min(sides.cells(other) / factor)
            && tied <= MAX_TIED_CELLS)
    }

    pub async fn bind(self, state: &SessionState) -> Result<Slice> {
        if self.sides.cells(KEPT) == 0 || self.sides.cells(OTHER) == 0 {
            return decline(Declined::NoRows);
        }
        if self.is_semi_or_anti() && !self.on_values.is_empty() {
            return decline(Declined::JoinOnValues);
        }
        if self.is_semi_or_anti() && !self.sides.0[OTHER].mask.is_empty() {
            return decline(Declined::SubqueryOnValues);
        }
        let (budget, props) = (budget(state), state.execution_props());
        let matcher = Matcher { sides: &self.sides, props, max_tuples: most_tuples(budget) };
        let mut matches = Vec::new();
        for axes in connected_sets(self.on_labels.iter().map(|condition| condition.axes.clone())) {
            let conditions =
                self.on_labels.iter().filter(|condition| axes.contains(&condition.axes[0]));
            matches.push(matcher.matches(conditions.collect()).await?);
        }
        if self.kind == (JoinKind::Anti { is_null_aware: true }) {
            self.check_no_nulls(&matcher)?;
        }
        let slice = match self.kind {
            JoinKind::Inner => self.bind_inner(matches, budget)?,
            JoinKind::Left | JoinKind::Full => self.bind_outer(matches, budget)?,
            JoinKind::Semi | JoinKind::Anti { .. } => self.bind_semi_or_anti(matches, budget)?,
        };
        slice.filtered(Vec::new(), props)
    }

    fn check_no_nulls(&self, matcher: &Matcher) -> Result<()> {
        for condition in &self.on_labels {
            let (a, b) = operands_of_equality(&condition.expr).ok_or(Declined::SubqueryOnValues)?;
            for key in [a, b] {
                let tuples = Tuples::all(
                    &self.sides,
                    &self.sides.axes_of(key)?.unwrap_or_default(),
                    matcher.max_tuples,
                )?;
                if TupleExpr::new(&self.sides, key, matcher.props)?
                    .evaluate(&tuples)?
                    .logical_null_count()
                    > 0
                {
                    return decline(Declined::NotInMeetsNull);
                }
            }
        }
        Ok(())
    }

    /// The larger side, which is read in its own order.
    fn larger_side(&self) -> usize {
        if self.sides.cells(OTHER) > self.sides.cells(KEPT) { OTHER } else { KEPT }
    }

    fn bind_inner(mut self, matches: Vec<Tuples>, budget: Budget) -> Result<Slice> {
        let arrangements: Vec<_> =
            matches.into_iter().map(|tuples| self.arrange_inner(tuples)).collect();
        let gaps = arrangements
            .iter()
            .filter_map(|arrangement| arrangement.gap(KEPT).or(arrangement.gap(OTHER)));
        let mut mask: Vec<_> = gaps.map(|axis| self.sides.position(axis).is_not_null()).collect();
        mask.extend(
            self.sides.0.iter().flat_map(|slice| &slice.mask).chain(&self.on_values).cloned(),
        );
        let columns = self.sides.0.iter().map(|slice| slice.columns.clone()).collect();
        self.finish(arrangements, columns, mask, budget)
    }

    /// Lays out an inner join's tuples. A small table's columns become labels along a list of tuples, and
    /// can then be grouped by.
    fn arrange_inner(&self, tuples: Tuples) -> Arrangement {
        let (sides, order) = (&self.sides, [self.larger_side(), 1 - self.larger_side()]);
        let count = |side: usize| tuples.axes_of(side).len();
        let kept =
            order.into_iter().filter(|side| count(*side) > 1 && !sides.is_small_table(1 - side));
        let least_filled = if tuples.axes.iter().all(|axis| axis.side == tuples.axes[0].side) {
            1.0
        } else {
            LEAST_FILLED
        };
        if let Some(kept) = kept
            .into_iter()
            .find_map(|side| Arrangement::keeping_axes(sides, &tuples, side, least_filled))
        {
            return kept;
        }
        let side = order.into_iter().find(|side| count(*side) == 1);
        self.arrange_as_list(tuples.sorted(sides, side.unwrap_or(order[0])), order)
    }

    /// Makes one axis of the tuples, named after an axis on which they all differ.
    pub(super) fn arrange_as_list(&self, tuples: Tuples, order: [usize; 2]) -> Arrangement {
        let named = order.into_iter().find_map(|side| match tuples.axes_of(side)[..] {
            [axis] if tuples.is_unique(&self.sides, side) => Some(axis),
            _ => None,
        });
        let axis = Axis::new(named.map_or("row", |axis| self.sides.name(axis)), tuples.len);
        let place = order.into_iter().find_map(|side| tuples.axes_of(side).first().copied());
        let place = place.unwrap_or(tuples.axes[0]);
        Arrangement::listed(tuples, place, axis)
    }

    /// Binds a semi or an anti join, which takes positions from the kept side, and nothing from the other.
    fn bind_semi_or_anti(mut self, matches: Vec<Tuples>, budget: Budget) -> Result<Slice> {
        let mut kept: Vec<_> =
            matches.iter().map(|tuples| tuples.distinct(&self.sides, KEPT)).collect();
        if self.kind != JoinKind::Semi {
            let [matched] = &kept[..] else {
                return decline(Declined::SeparateConditions);
            };
            kept = vec![matched.missing(&self.sides, KEPT, most_tuples(budget))?];
        }
        // Conditions on the other side alone hold for every cell, or for none.
        let never =
            kept.iter().any(|tuples| tuples.axes.is_empty() && tuples.len == 0).then(|| lit(false));
        let arrange = |tuples: Tuples| {
            Arrangement::keeping_axes(&self.sides, &tuples, KEPT, 1.0)
                .unwrap_or_else(|| Arrangement::points(&self.sides, tuples))
        };
        let arrangements =
            kept.into_iter().filter(|tuples| !tuples.axes.is_empty()).map(arrange).collect();
        self.sides.0.truncate(1);
        let Slice { columns, mask, .. } = self.sides.0[KEPT].clone();
        let arranged = ArrangedSides::new(&self.sides, arrangements, KEPT)?;
        arranged.into_slice(&self.sides, columns, mask.into_iter().chain(never).collect())
    }

    /// Makes the joined slice. `columns` holds the columns of each side.
    pub(super) fn finish(
        &self,
        arrangements: Vec<Arrangement>,
        mut columns: Vec<Vec<Expr>>,
        mask: Vec<Expr>,
        budget: Budget,
    ) -> Result<Slice> {
        let arranged = ArrangedSides::new(&self.sides, arrangements, self.larger_side())?;
        arranged.check_room(&self.sides, budget)?;
        columns.rotate_left(usize::from(self.is_swapped));
        let slice = arranged.into_slice(&self.sides, columns.concat(), mask)?;
        // A hash table finds equal values without trying every pair.
        let has_grown = slice.selection.cells() > self.sides.cells(self.larger_side());
        if has_grown
            && self.on_values.iter().any(|condition| operands_of_equality(condition).is_some())
        {
            return decline(Declined::JoinOnValues);
        }
        Ok(slice)
    }
}
