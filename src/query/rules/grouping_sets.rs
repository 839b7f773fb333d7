//! Rewrites an aggregate with `ROLLUP`, `CUBE` or `GROUPING SETS` into plain aggregates of a grid.
//!
//! If one set has all the keys and totals can be merged, the grid is reduced once:
//!
//! ```text
//! avg(v) FROM w GROUP BY ROLLUP (y, x)
//! merge(n, s) FROM (SELECT y, x, count(v) n, sum(v) s FROM w GROUP BY y, x) GROUP BY ROLLUP (y, x)
//! ```
//!
//! Otherwise each set gets an aggregate of its own, and the result is their `UNION ALL`.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::count::count_all;
use datafusion::logical_expr::utils::{enumerate_grouping_sets, grouping_set_to_exprlist};
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, Union, ident, lit};

use super::partial_aggregates::Partials;
use super::recognise::{recognised, shows_a_grid};
use super::rewrite::{map_named, renamed_as, with_inputs, with_names_of};
use super::workarounds::{with_keys_hidden, without_opaque};
use crate::grid::expression::is_self_contained;

/// The keys of the step that merges totals have names that begin so.
const MERGED_KEY: &str = "merged key ";

/// Whether an aggregate is the merge that this rewrite has made.
pub(super) fn is_merge(aggregate: &Aggregate) -> bool {
    let mut keys = aggregate.group_expr.iter().flat_map(Expr::column_refs);
    keys.any(|key| key.name.starts_with(MERGED_KEY))
}

/// The rewritten aggregate. `None` unless it has grouping sets, all different, over a grid.
pub(super) fn plain_aggregates(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    if !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)])
        || is_merge(aggregate)
        || !shows_a_grid(&aggregate.input)
    {
        return Ok(None);
    }
    let keys =
        Vec::from_iter(grouping_set_to_exprlist(&aggregate.group_expr)?.into_iter().cloned());
    let sets = sets_of(&aggregate.group_expr[0], &keys)?;
    let input = Arc::new(with_keys_shown(&aggregate.input)?);
    let repeats = (1..sets.len()).any(|number| sets[..number].contains(&sets[number]));
    if sets.is_empty() || repeats || !keys.iter().all(is_self_contained) {
        return Ok(None);
    }
    let finest = Aggregate::try_new(input, keys, aggregate.aggr_expr.clone())?;
    match Partials::of(&finest).filter(|_| sets.iter().any(|set| !set.contains(&false))) {
        Some(partials) => merged(aggregate, &finest, partials),
        None => union_of_sets(aggregate, &finest, &sets),
    }
    .map(Some)
}

/// For each set, which of the keys it has.
fn sets_of(sets: &Expr, keys: &[Expr]) -> Result<Vec<Vec<bool>>> {
    let listed = match sets {
        Expr::GroupingSet(GroupingSet::GroupingSets(sets)) => sets.clone(),
        // Sets are enumerated only if there are several expressions to combine.
        _ => match &enumerate_grouping_sets(vec![sets.clone(), no_keys()])?[..] {
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => sets.clone(),
            _ => Vec::new(),
        },
    };
    Ok(listed.iter().map(|set| keys.iter().map(|key| set.contains(key)).collect()).collect())
}

fn no_keys() -> Expr {
    Expr::GroupingSet(GroupingSet::GroupingSets(vec![Vec::new()]))
}

/// Undoes the workaround that hides the keys of grouping sets, which plain groups do not need.
fn with_keys_shown(input: &LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::TableScan(_) = input {
        return Ok(input.clone());
    }
    let below = with_keys_shown(input.inputs()[0])?;
    let shown =
        map_named(with_inputs(input.clone(), vec![below])?, |expr| Ok(without_opaque(expr)))?;
    Ok(shown.data)
}

fn merged(whole: &Aggregate, finest: &Aggregate, partials: Partials) -> Result<LogicalPlan> {
    let totals = partials.of_part(finest.input.clone())?;
    let totals = with_names_of(&Partials::names_for(&totals)?, recognised(totals)?.data)?;
    let keys = Vec::from_iter(
        totals.schema().columns().into_iter().take(finest.group_expr.len()).map(Expr::Column),
    );
    let input = with_keys_hidden(Arc::new(totals), &keys, MERGED_KEY)?;
    // The keys first appear in the same order as in the original, which numbers its sets by that.
    let hidden = |key: Expr| {
        let number = finest.group_expr.iter().position(|known| *known == key);
        Ok(Transformed::yes(number.map_or(key, |number| ident(format!("{MERGED_KEY}{number}")))))
    };
    let sets = whole.group_expr[0].clone().map_children(hidden)?.data;
    let merge = Aggregate::try_new(Arc::new(input), vec![sets], partials.into_merges())?;
    with_names_of(&whole.schema, LogicalPlan::Aggregate(merge))
}

fn union_of_sets(whole: &Aggregate, finest: &Aggregate, sets: &[Vec<bool>]) -> Result<LogicalPlan> {
    let (keys, fields) = (&finest.group_expr, whole.schema.fields());
    let of_set = |set: &Vec<bool>| {
        let in_set = Vec::from_iter(
            keys.iter().zip(set).filter(|(_, has)| **has).map(|(key, _)| key.clone()),
        );
        let mut calls = finest.aggr_expr.clone();
        calls.extend((in_set.is_empty() && calls.is_empty()).then(count_all));
        let groups =
            LogicalPlan::Aggregate(Aggregate::try_new(finest.input.clone(), in_set, calls)?);
        let groups = recognised(groups)?.data;
        let (mut made, mut columns) =
            (groups.schema().columns().into_iter().map(Expr::Column), Vec::new());
        for (has, field) in set.iter().zip(fields) {
            let null = lit(ScalarValue::try_new_null(field.data_type())?);
            columns.push(if *has { made.next().unwrap_or(null) } else { null });
        }
        let id = set.iter().fold(0_u64, |id, has| id << 1 | u64::from(!has));
        columns.push(lit(ScalarValue::from(id).cast_to(fields[keys.len()].data_type())?));
        renamed_as(&whole.schema, columns.into_iter().chain(made), Arc::new(groups)).map(Arc::new)
    };
    let mut branches = sets.iter().map(of_set).collect::<Result<Vec<_>>>()?;
    match branches.len() {
        1 => Ok(Arc::unwrap_or_clone(branches.remove(0))),
        _ => with_names_of(
            &whole.schema,
            LogicalPlan::Union(Union::try_new_with_loose_types(branches)?),
        ),
    }
}
