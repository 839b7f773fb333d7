//! The join of two grids, as a grid.
//!
//! Conditions on labels tie axes together. Each set of such axes is matched by itself and laid out as
//! axes of the result; the other axes stay as they are. Conditions on values become a mask.

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, lit, when};

use super::arrange::{Arranged, Arrangement};
use super::matching::{Condition, Matcher, operands_of_equality};
use super::sides::{SideAxis, Sides};
use super::tuples::{OnTuples, Tuples, most_tuples};
use super::{Declined, Slice, decline, small};
use crate::grid::{Axis, Budget, linked};
use crate::query::session::budget;

pub(super) const ON_VALUES: Declined = Declined("it joins on values");

pub(super) const NO_ROWS: Declined = Declined("a side has no rows");

/// A side with a mask is listed only if that ties no more than so many cells of the other together.
const MAX_TIED_CELLS: usize = 1 << 20;

/// Several axes are kept if their tuples fill this much of their box, and else become one.
const LEAST_FILLED: f64 = 0.5;

/// The side whose rows a left, semi or anti join keeps, and the other.
const KEPT: usize = 0;
const OTHER: usize = 1;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Inner,
    Left,
    Semi,
    /// `NOT IN` has no rows if it meets a NULL.
    Anti {
        is_null_aware: bool,
    },
}

pub(super) struct Joining {
    sides: Sides,
    kind: Kind,
    /// Whether the other side's columns come first.
    is_swapped: bool,
    on_labels: Vec<Condition>,
    on_values: Vec<Expr>,
}

impl Joining {
    pub fn new(sides: Sides, conditions: Vec<Expr>, kind: Kind, is_swapped: bool) -> Result<Self> {
        let (mut on_labels, mut on_values) = (Vec::new(), Vec::new());
        for expr in conditions {
            // A left join's condition on its kept side alone removes no position.
            let may_match = |axes: &Vec<SideAxis>| {
                axes.iter().any(|own| own.side == OTHER || kind != Kind::Left)
            };
            match sides.axes_of(&expr)?.filter(may_match) {
                Some(axes) => on_labels.push(Condition { expr, axes }),
                None => on_values.push(expr),
            }
        }
        Ok(Self { sides, kind, is_swapped, on_labels, on_values })
    }

    fn is_filter(&self) -> bool {
        matches!(self.kind, Kind::Semi | Kind::Anti { .. })
    }

    /// A side that is better run as a small table, all of whose columns are labels.
    pub fn side_to_list(&self) -> Result<Option<usize>> {
        let sides = &self.sides;
        if self.is_filter() {
            let is_plain = self.on_values.is_empty() && sides.0[OTHER].mask.is_empty();
            return Ok((!is_plain && !sides.is_small_table(OTHER)).then_some(OTHER));
        }
        for side in [OTHER, KEPT] {
            if self.may_rule_out_much(side)? {
                return Ok(Some(side));
            }
        }
        let side = if sides.cells(KEPT) < sides.cells(OTHER) { KEPT } else { OTHER };
        for condition in self.on_values.iter().filter(|_| sides.cells(side) <= small::MAX_ROWS) {
            let columns = sides.columns_of([condition])?;
            let (own, others): (Vec<_>, Vec<_>) =
                columns.into_iter().partition(|own| own.0 == side);
            let is_label = |column: &(usize, usize)| sides.index(*column).is_some();
            let selects = operands_of_equality(condition).is_some() || self.on_labels.is_empty();
            if selects
                && !own.iter().all(is_label)
                && !others.is_empty()
                && others.iter().all(is_label)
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
        let is_tied = |axis: &SideAxis| self.on_labels.iter().any(|own| own.axes.contains(axis));
        let tied: usize =
            sides.free_axes(other).filter(is_tied).map(|own| sides.extent(own)).product();
        Ok(used.into_iter().any(|column| sides.index(column).is_none())
            && sides.cells(side) <= small::MAX_ROWS.min(sides.cells(other) / factor)
            && tied <= MAX_TIED_CELLS)
    }

    pub async fn bind(self, state: &SessionState) -> Result<Slice> {
        if self.sides.cells(KEPT) == 0 || self.sides.cells(OTHER) == 0 {
            return Err(NO_ROWS.into());
        }
        if self.is_filter() && !self.on_values.is_empty() {
            return Err(ON_VALUES.into());
        }
        if self.is_filter() && !self.sides.0[OTHER].mask.is_empty() {
            return decline("a small table's subquery has a filter that selects no positions");
        }
        let (budget, props) = (budget(state), state.execution_props());
        let matcher = Matcher { sides: &self.sides, props, most: most_tuples(budget) };
        let mut matches = Vec::new();
        for axes in linked(self.on_labels.iter().map(|own| own.axes.clone())) {
            let conditions = self.on_labels.iter().filter(|own| axes.contains(&own.axes[0]));
            matches.push(matcher.matches(conditions.collect()).await?);
        }
        if self.kind == (Kind::Anti { is_null_aware: true }) {
            self.check_no_nulls(&matcher)?;
        }
        let slice = match self.kind {
            Kind::Inner => self.inner(matches, budget)?,
            Kind::Left => self.left(matches, budget)?,
            Kind::Semi | Kind::Anti { .. } => self.filter(matches, budget)?,
        };
        slice.filtered(Vec::new(), props)
    }

    fn check_no_nulls(&self, matcher: &Matcher) -> Result<()> {
        for condition in &self.on_labels {
            let (a, b) = operands_of_equality(&condition.expr)
                .ok_or(Declined("its NOT IN is correlated"))?;
            for key in [a, b] {
                let all = Tuples::all(
                    &self.sides,
                    &self.sides.axes_of(key)?.unwrap_or_default(),
                    matcher.most,
                )?;
                if OnTuples::new(&self.sides, key, matcher.props)?
                    .evaluate(&all)?
                    .logical_null_count()
                    > 0
                {
                    return decline("its NOT IN meets a NULL");
                }
            }
        }
        Ok(())
    }

    /// The larger side, which is read in its own order.
    fn leading(&self) -> usize {
        if self.sides.cells(OTHER) > self.sides.cells(KEPT) { OTHER } else { KEPT }
    }

    fn inner(mut self, matches: Vec<Tuples>, budget: Budget) -> Result<Slice> {
        let arrangements: Vec<_> = matches.into_iter().map(|own| self.arrange_inner(own)).collect();
        let gaps = arrangements.iter().filter_map(Arrangement::gap);
        let mut mask: Vec<_> = gaps.map(|axis| self.sides.position(axis).is_not_null()).collect();
        mask.extend(self.sides.0.iter().flat_map(|own| &own.mask).chain(&self.on_values).cloned());
        let columns = self.sides.0.iter().map(|own| own.columns.clone()).collect();
        self.finish(arrangements, columns, mask, budget)
    }

    /// A small table's columns are labels along a list of tuples, and can then be grouped by.
    fn arrange_inner(&self, tuples: Tuples) -> Arrangement {
        let (sides, order) = (&self.sides, [self.leading(), 1 - self.leading()]);
        let count = |side: usize| tuples.axes_of(side).len();
        let kept =
            order.into_iter().filter(|side| count(*side) > 1 && !sides.is_small_table(1 - side));
        let least = if tuples.axes.iter().all(|own| own.side == tuples.axes[0].side) {
            1.0
        } else {
            LEAST_FILLED
        };
        if let Some(kept) =
            kept.into_iter().find_map(|side| Arrangement::kept(sides, &tuples, side, least))
        {
            return kept;
        }
        let side = order.into_iter().find(|side| count(*side) == 1);
        self.listed(tuples.sorted(sides, side.unwrap_or(order[0])), order)
    }

    /// The axis is named after one on which the tuples differ.
    fn listed(&self, tuples: Tuples, order: [usize; 2]) -> Arrangement {
        let named = order.into_iter().find_map(|side| match tuples.axes_of(side)[..] {
            [axis] if tuples.is_unique(&self.sides, side) => Some(axis),
            _ => None,
        });
        let axis = Axis::new(named.map_or("row", |own| self.sides.name(own)), tuples.len);
        let place = order.into_iter().find_map(|side| tuples.axes_of(side).first().copied());
        let place = place.unwrap_or(tuples.axes[0]);
        Arrangement::listed(tuples, place, axis)
    }

    /// Every kept cell gets a tuple. One without a match must give one row, not one for each of the other
    /// side's remaining positions.
    fn left(mut self, matches: Vec<Tuples>, budget: Budget) -> Result<Slice> {
        let (mut arrangements, mut repeating) = (Vec::new(), Vec::new());
        for mut tuples in matches {
            let missing = tuples.missing(&self.sides, KEPT, most_tuples(budget))?;
            let none = Tuples::unmatched(tuples.axes_of(OTHER), missing.len);
            tuples.extend(&missing.beside(none));
            repeating.push(!tuples.is_unique(&self.sides, KEPT));
            let kept = (tuples.axes_of(KEPT).len() > 1)
                .then(|| Arrangement::kept(&self.sides, &tuples, KEPT, 1.0));
            arrangements.push(kept.flatten().unwrap_or_else(|| self.listed_left(tuples)));
        }
        let is_spare = |axis: &SideAxis| {
            self.sides.extent(*axis) > 1 && !arrangements.iter().any(|own| own.has(*axis))
        };
        let spare: Vec<_> = self.sides.free_axes(OTHER).filter(is_spare).collect();
        let gaps: Vec<_> = arrangements
            .iter()
            .enumerate()
            .filter_map(|(at, own)| Some((at, own.gap()?)))
            .collect();
        let on_values: Vec<_> =
            self.sides.0[OTHER].mask.iter().chain(&self.on_values).cloned().collect();
        let repeats_beside =
            |gap: Option<usize>| (0..repeating.len()).any(|at| repeating[at] && Some(at) != gap);
        if gaps.iter().any(|(at, _)| repeats_beside(Some(*at)))
            || (!on_values.is_empty() && (repeats_beside(None) || !spare.is_empty()))
        {
            return decline("a left join's row has several partners that may each fail");
        }

        let found: Vec<_> =
            gaps.iter().map(|(_, axis)| self.sides.position(*axis).is_not_null()).collect();
        let is_first = |axis: &SideAxis| {
            let first = self.sides.positions(*axis).span().start as i64;
            self.sides.position(*axis).eq(lit(first))
        };
        let once = conjunction(found.clone()).zip(conjunction(spare.iter().map(is_first)));
        let mask = self.sides.0[KEPT]
            .mask
            .iter()
            .cloned()
            .chain(once.map(|(found, first)| found.or(first)));
        let mask = mask.collect();
        let is_null_anyway = |column: &Expr| {
            let own = self.sides.0[OTHER].source_of(column).filter(|_| on_values.is_empty());
            own.is_some_and(|own| {
                let axis = self.sides.index((OTHER, own)).map(|(axis, _)| axis);
                axis.is_none_or(|axis| gaps.iter().all(|(at, _)| arrangements[*at].has(axis)))
            })
        };
        let if_matched = |column: &Expr| match is_null_anyway(column) {
            true => Ok(column.clone()),
            false => found
                .iter()
                .chain(&on_values)
                .try_rfold(column.clone(), |then, test| when(test.clone(), then).end()),
        };
        let others = self.sides.0[OTHER].columns.iter().map(if_matched).collect::<Result<_>>()?;
        let columns = vec![self.sides.0[KEPT].columns.clone(), others];
        self.finish(arrangements, columns, mask, budget)
    }

    fn listed_left(&self, tuples: Tuples) -> Arrangement {
        self.listed(tuples.sorted(&self.sides, KEPT), [KEPT, KEPT])
    }

    /// A semi or an anti join takes positions from the kept side, and nothing from the other.
    fn filter(mut self, matches: Vec<Tuples>, budget: Budget) -> Result<Slice> {
        let mut kept: Vec<_> = matches.iter().map(|own| own.distinct(&self.sides, KEPT)).collect();
        if self.kind != Kind::Semi {
            let [matched] = &kept[..] else {
                return decline("an anti join has separate conditions");
            };
            kept = vec![matched.missing(&self.sides, KEPT, most_tuples(budget))?];
        }
        // Conditions on the other side alone hold for every cell, or for none.
        let never = kept.iter().any(|own| own.axes.is_empty() && own.len == 0).then(|| lit(false));
        let arrange = |tuples: Tuples| {
            Arrangement::kept(&self.sides, &tuples, KEPT, 1.0)
                .unwrap_or_else(|| Arrangement::points(&self.sides, tuples))
        };
        let arrangements =
            kept.into_iter().filter(|own| !own.axes.is_empty()).map(arrange).collect();
        self.sides.0.truncate(1);
        let Slice { columns, mask, .. } = self.sides.0[KEPT].clone();
        let arranged = Arranged::new(&self.sides, arrangements, KEPT)?;
        arranged.into_slice(&self.sides, columns, mask.into_iter().chain(never).collect())
    }

    /// `columns` are those of each side.
    fn finish(
        &self,
        arrangements: Vec<Arrangement>,
        mut columns: Vec<Vec<Expr>>,
        mask: Vec<Expr>,
        budget: Budget,
    ) -> Result<Slice> {
        let arranged = Arranged::new(&self.sides, arrangements, self.leading())?;
        arranged.check_room(budget)?;
        columns.rotate_left(usize::from(self.is_swapped));
        let slice = arranged.into_slice(&self.sides, columns.concat(), mask)?;
        // A hash table finds equal values without trying every pair.
        let has_grown = slice.selection.cells() > self.sides.cells(self.leading());
        if has_grown && self.on_values.iter().any(|own| operands_of_equality(own).is_some()) {
            return Err(ON_VALUES.into());
        }
        Ok(slice)
    }
}
