//! Left and full joins, in which every cell of a kept side gets a tuple, with or without a partner.

use datafusion::common::Result;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{Expr, lit, when};

use super::arrange_axes::Arrangement;
use super::grid_join::{GridJoin, JoinKind, KEPT, OTHER};
use super::sides::SideAxis;
use super::tuples::{Tuples, most_tuples};
use crate::grid::{Axis, Budget};
use crate::query::bind::{Declined, Slice, decline};

/// The arrangement of one set of tied axes.
struct Tied {
    arrangement: Arrangement,
    /// For each side, whether a position of it has several partners.
    repeats: [bool; 2],
}

/// What decides whether a cell of the join has one side's values.
#[derive(Default)]
struct Presence {
    /// That the side has a position along each axis.
    found: Vec<Expr>,
    /// That its values then pass.
    passes: Vec<Expr>,
    /// That its axes without a condition are at their first position. A cell that lacks this side must give one row,
    /// and not one for each of those positions.
    is_first: Vec<Expr>,
    /// The sets of axes in which it lacks a position somewhere.
    gaps: Vec<usize>,
}

impl Presence {
    /// An expression where the side is there, and else NULL.
    fn only(&self, expr: Expr) -> Result<Expr> {
        self.found
            .iter()
            .chain(&self.passes)
            .try_rfold(expr, |then, test| when(test.clone(), then).end())
    }

    /// That a cell is the first among those that differ only in where this side would be; `None` if each is.
    fn once(&self) -> Option<Expr> {
        Some(conjunction(self.found.clone())?.or(conjunction(self.is_first.clone())?))
    }
}

impl GridJoin {
    pub(super) fn bind_outer(mut self, matches: Vec<Tuples>, budget: Budget) -> Result<Slice> {
        let is_full = self.kind == JoinKind::Full;
        if is_full && !self.on_values.is_empty() {
            return decline(Declined::UncertainPartners);
        }
        let sets = matches.into_iter().map(|tuples| self.with_unmatched(tuples, budget));
        let sets = sets.collect::<Result<Vec<_>>>()?;
        let other = self.presence(OTHER, &sets)?;
        let (kept, mask) = if is_full {
            let kept = self.presence(KEPT, &sets)?;
            let mask = rows_of_full_join(&kept, &other)?;
            (kept, Vec::from_iter(mask))
        } else {
            (
                Presence::default(),
                self.sides.0[KEPT].mask.iter().cloned().chain(other.once()).collect(),
            )
        };
        let columns =
            vec![self.columns_of(KEPT, &kept, &sets)?, self.columns_of(OTHER, &other, &sets)?];
        self.finish(sets.into_iter().map(|set| set.arrangement).collect(), columns, mask, budget)
    }

    /// Adds a tuple for each position of a kept side that has none, and arranges them all.
    fn with_unmatched(&self, matched: Tuples, budget: Budget) -> Result<Tied> {
        let (sides, is_full) = (&self.sides, self.kind == JoinKind::Full);
        let unmatched = |side: usize| {
            let missing = matched.missing(sides, side, most_tuples(budget))?;
            let none = Tuples::unmatched(matched.axes_of(1 - side), missing.len);
            Result::<_>::Ok(missing.with_axes_of(none))
        };
        let mut tuples = matched.clone();
        tuples.extend(&unmatched(KEPT)?);
        let (mut tuples, only_other) =
            (tuples.sorted(sides, KEPT), is_full.then(|| unmatched(OTHER)).transpose()?);
        let arrangement = match only_other.filter(|only_other| only_other.len > 0) {
            Some(only_other) => {
                tuples.extend(&only_other);
                let place = tuples.axes_of(KEPT)[0];
                let axis = Axis::new(sides.name(place), tuples.len);
                Arrangement::listed(tuples, place, axis)
            }
            None => {
                let kept = (tuples.axes_of(KEPT).len() > 1)
                    .then(|| Arrangement::keeping_axes(sides, &tuples, KEPT, 1.0));
                kept.flatten().unwrap_or_else(|| self.arrange_as_list(tuples, [KEPT, KEPT]))
            }
        };
        Ok(Tied { arrangement, repeats: [KEPT, OTHER].map(|side| !matched.is_unique(sides, side)) })
    }

    /// Declines if a row of the opposite side has several cells that may all lack this side.
    fn presence(&mut self, side: usize, sets: &[Tied]) -> Result<Presence> {
        let is_spare = |axis: &SideAxis| {
            self.sides.extent(*axis) > 1 && !sets.iter().any(|set| set.arrangement.has(*axis))
        };
        let spare = Vec::from_iter(self.sides.free_axes(side).filter(is_spare));
        let gaps =
            sets.iter().enumerate().filter_map(|(at, set)| Some((at, set.arrangement.gap(side)?)));
        let (gaps, gap_axes): (Vec<_>, Vec<_>) = gaps.unzip();
        let passes = Vec::from_iter(self.sides.0[side].mask.iter().chain(&self.on_values).cloned());
        let repeats_beside = |gap: Option<usize>| {
            (0..sets.len()).any(|at| sets[at].repeats[1 - side] && Some(at) != gap)
        };
        if gaps.iter().any(|at| repeats_beside(Some(*at)))
            || !passes.is_empty() && (repeats_beside(None) || !spare.is_empty())
        {
            return decline(Declined::UncertainPartners);
        }
        let found =
            gap_axes.into_iter().map(|axis| self.sides.position(axis).is_not_null()).collect();
        let is_first = |axis: SideAxis| {
            let first = self.sides.positions(axis).span().start as i64;
            self.sides.position(axis).eq(lit(first))
        };
        Ok(Presence { found, passes, is_first: spare.into_iter().map(is_first).collect(), gaps })
    }

    fn columns_of(&self, side: usize, presence: &Presence, sets: &[Tied]) -> Result<Vec<Expr>> {
        let slice = &self.sides.0[side];
        let is_null_anyway = |column: &Expr| {
            slice.source_of(column).filter(|_| presence.passes.is_empty()).is_some_and(|source| {
                let axis = self.sides.index((side, source)).map(|(axis, _)| axis);
                axis.is_none_or(|axis| {
                    presence.gaps.iter().all(|at| sets[*at].arrangement.has(axis))
                })
            })
        };
        let if_there = |column: &Expr| {
            if is_null_anyway(column) { Ok(column.clone()) } else { presence.only(column.clone()) }
        };
        slice.columns.iter().map(if_there).collect()
    }
}

/// The condition that a cell is a row of a full join; `None` if each is.
fn rows_of_full_join(first: &Presence, second: &Presence) -> Result<Option<Expr>> {
    let lack_together = first.gaps.iter().any(|gap| second.gaps.iter().any(|other| gap != other));
    let is_plain = |side: &Presence| side.passes.is_empty() && side.once().is_none();
    if is_plain(first) && is_plain(second) && !lack_together {
        return Ok(None);
    }
    let row_of =
        |side: &Presence, partner: &Presence| side.only(partner.once().unwrap_or(lit(true)));
    Ok(disjunction([row_of(first, second)?, row_of(second, first)?]))
}
