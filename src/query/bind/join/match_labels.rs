//! Finds the combinations of positions whose labels meet a join's conditions.
//!
//! This is a join of the axes alone. They are added a few at a time, through a hash table where an
//! equality allows it or a search where an inequality does, and each condition is applied as soon as its axes are there.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::Result;
use datafusion::common::utils::normalize_float_zero;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::bands::{Band, List};
use super::sides::{SideAxis, Sides};
use super::tuples::{TupleExpr, Tuples};
use crate::grid::expression::passing;
use crate::grid::{Pacer, connected_sets};
use crate::query::bind::{Declined, decline};

/// Pairs are tried `PAIRS_PER_BATCH` at a time, and no more than `MAX_CANDIDATES` in all.
const PAIRS_PER_BATCH: usize = 1 << 15;
const MAX_CANDIDATES: usize = 1 << 28;

/// A join condition that uses labels only.
pub(crate) struct LabelCondition {
    pub expr: Expr,
    pub axes: Vec<SideAxis>,
}

type Candidates = (Vec<u32>, Vec<usize>, Vec<Range<usize>>);

pub(crate) struct Matcher<'a> {
    pub sides: &'a Sides,
    pub props: &'a ExecutionProps,
    pub max_tuples: usize,
}

impl Matcher<'_> {
    /// The tuples, on all the conditions' axes, that meet the conditions.
    pub async fn matches(&self, mut pending: Vec<&LabelCondition>) -> Result<Tuples> {
        let mut tuples = Tuples::all(self.sides, &[], 1)?;
        for axes in self.steps(&pending) {
            let is_there = |axis: &SideAxis| axes.contains(axis) || tuples.axes.contains(axis);
            let ready: Vec<_> =
                pending.extract_if(.., |condition| condition.axes.iter().all(is_there)).collect();
            tuples = self
                .extend(&tuples, &Tuples::all(self.sides, &axes, self.max_tuples)?, &ready)
                .await?;
        }
        Ok(tuples)
    }

    /// The order in which axes are added: sets of one side's axes that a condition needs together, those of
    /// the smaller side first.
    fn steps(&self, conditions: &[&LabelCondition]) -> Vec<Vec<SideAxis>> {
        let of_side = |side: usize| {
            let axes_on_side = |condition: &&LabelCondition| {
                condition.axes.iter().copied().filter(|axis| axis.side == side).collect()
            };
            connected_sets(conditions.iter().map(axes_on_side))
        };
        let mut steps = [of_side(0), of_side(1)];
        steps.sort_by_key(|sets| {
            sets.iter().flatten().map(|axis| self.sides.extent(*axis)).product::<usize>()
        });
        steps.concat()
    }

    /// The pairs of an old and a new tuple that meet some conditions.
    async fn extend(
        &self,
        old: &Tuples,
        new: &Tuples,
        conditions: &[&LabelCondition],
    ) -> Result<Tuples> {
        let (members, partners) = self.partners(old, new, conditions)?;
        if partners.iter().map(ExactSizeIterator::len).sum::<usize>() > MAX_CANDIDATES {
            return decline(Declined::TooManyMatches);
        }
        let tests = conditions
            .iter()
            .map(|condition| TupleExpr::new(self.sides, &condition.expr, self.props));
        let tests = tests.collect::<Result<Vec<_>>>()?;
        let (mut found, mut pacer) = (old.take(&[]).with_axes_of(new.take(&[])), Pacer::new());
        let (mut olds, mut news) = (Vec::new(), Vec::new());
        for (row, range) in partners.into_iter().enumerate() {
            news.extend(&members[range]);
            olds.resize(news.len(), row as u32);
            if news.len() >= PAIRS_PER_BATCH || row + 1 == old.len {
                found.extend(&tuples_passing(
                    old.take(&olds).with_axes_of(new.take(&news)),
                    &tests,
                )?);
                if found.len > self.max_tuples {
                    return decline(Declined::TooManyMatches);
                }
                (olds, news) = (Vec::new(), Vec::new());
                pacer.pace().await;
            }
        }
        Ok(found)
    }

    /// The new tuples in some order, and for each old one a range of them that holds all its partners.
    fn partners(
        &self,
        old: &Tuples,
        new: &Tuples,
        conditions: &[&LabelCondition],
    ) -> Result<(Vec<u32>, Vec<Range<usize>>)> {
        let (mut members, classes, mut ranges) = self.with_equal_keys(old, new, conditions)?;
        let evaluate = |expr: &Expr, list: List| {
            let tuples = if matches!(list, List::Old) { old } else { new };
            let is_there =
                self.sides.axes_of(expr).ok()??.iter().all(|axis| tuples.axes.contains(axis));
            TupleExpr::new(self.sides, Some(expr).filter(|_| is_there)?, self.props)
                .ok()?
                .evaluate(tuples)
                .ok()
        };
        let ties_both = |condition: &&&LabelCondition| {
            condition.axes.iter().any(|axis| old.axes.contains(axis))
        };
        let bands = conditions
            .iter()
            .filter(ties_both)
            .filter_map(|condition| Band::of(&condition.expr, &evaluate));
        for (number, band) in bands.enumerate() {
            let key = |new: &u32| (classes[*new as usize], band.keys[*new as usize]);
            if number == 0 {
                members.sort_by(|a, b| key(a).partial_cmp(&key(b)).unwrap_or(Ordering::Equal));
            }
            if members.is_sorted_by_key(key) {
                ranges
                    .iter_mut()
                    .enumerate()
                    .for_each(|(old, range)| band.narrow(old, &members, range));
            }
        }
        Ok((members, ranges))
    }

    /// The new tuples in the order of their classes of equal keys, the class of each, and for each old tuple the
    /// range of those that have its keys.
    fn with_equal_keys(
        &self,
        old: &Tuples,
        new: &Tuples,
        conditions: &[&LabelCondition],
    ) -> Result<Candidates> {
        let (mut old_keys, mut new_keys) = (Vec::new(), Vec::new());
        for condition in conditions {
            if let Some((old_key, new_key)) = self.key(&condition.expr, old, new)? {
                old_keys.push(old_key);
                new_keys.push(new_key);
            }
        }
        let mut members: Vec<_> = (0..new.len as u32).collect();
        if new_keys.is_empty() {
            return Ok((members, vec![0; new.len], vec![0..new.len; old.len]));
        }
        let fields = new_keys.iter().map(|key| Field::new("key", key.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let (mut keys, mut of_new, mut of_old) =
            (new_group_values(schema, &GroupOrdering::None)?, Vec::new(), Vec::new());
        keys.intern(&new_keys, &mut of_new)?;
        keys.intern(&old_keys, &mut of_old)?;

        members.sort_by_key(|row| of_new[*row as usize]);
        let mut starts = vec![0; keys.len() + 1];
        of_new.iter().for_each(|key| starts[key + 1] += 1);
        (0..keys.len()).for_each(|key| starts[key + 1] += starts[key]);
        Ok((members, of_new, of_old.into_iter().map(|key| starts[key]..starts[key + 1]).collect()))
    }

    /// The values of an equality's operands, if one is of the old tuples and one of the new.
    fn key(
        &self,
        condition: &Expr,
        old: &Tuples,
        new: &Tuples,
    ) -> Result<Option<(ArrayRef, ArrayRef)>> {
        let Some((a, b)) = operands_of_equality(condition) else { return Ok(None) };
        let is_of = |expr: &Expr, tuples: &Tuples| {
            let axes = self.sides.axes_of(expr).ok().flatten().unwrap_or_default();
            !axes.is_empty() && axes.iter().all(|axis| tuples.axes.contains(axis))
        };
        let Some((a, b)) =
            [(a, b), (b, a)].into_iter().find(|(a, b)| is_of(a, old) && is_of(b, new))
        else {
            return Ok(None);
        };
        let value = |expr, tuples| {
            TupleExpr::new(self.sides, expr, self.props)?
                .evaluate(tuples)
                .map(|values| normalize_float_zero(&values))
        };
        let (a, b) = (value(a, old)?, value(b, new)?);
        Ok((a.data_type() == b.data_type() && !a.data_type().is_nested()).then_some((a, b)))
    }
}

pub(crate) fn operands_of_equality(condition: &Expr) -> Option<(&Expr, &Expr)> {
    match condition {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Eq | Operator::IsNotDistinctFrom,
            right,
        }) => Some((left, right)),
        _ => None,
    }
}

fn tuples_passing(mut tuples: Tuples, tests: &[TupleExpr]) -> Result<Tuples> {
    for test in tests {
        let passes = passing(&test.evaluate(&tuples)?)?;
        if passes.has_false() {
            tuples = tuples.take(&Vec::from_iter(passes.values().set_indices_u32()));
        }
    }
    Ok(tuples)
}
