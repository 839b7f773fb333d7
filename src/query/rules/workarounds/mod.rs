//! Workarounds for faults of DataFusion 55. Each file says what it works around.
//!
//! Each has a section under its name in `tests/sql/workarounds.slt`, or a test in
//! `tests/suite/workarounds.rs`, that fails without it. After an upgrade of DataFusion, take one out: if its
//! test still passes, it can go.

mod aggregate_orders;
mod base_windows;
mod changed_files;
mod changed_rows;
mod dependencies;
mod depth;
mod filter_expansion;
mod filters_above_groups;
mod float_functions;
mod float_min_max;
mod float_precision;
mod frames;
mod grouping_positions;
mod grouping_sets;
mod intervals;
mod joined_orders;
mod lone_branches;
mod lost_limits;
mod lost_orders;
mod merged_lists;
mod metadata;
mod month_frames;
mod name_clashes;
mod negation;
mod negative_zero;
mod nested_aggregates;
mod null_in_list;
mod null_keys;
mod null_offsets;
mod opaque;
mod order_keys;
mod order_positions;
mod physical;
mod power;
mod projections;
mod repeated_keys;
mod same_names;
mod scaled_intervals;
mod set_operations;
mod signed_options;
mod similar_to;
mod struct_fields;
mod subqueries;
mod syntax;
mod table_clauses;
mod table_function_scans;
mod templates;
mod try_cast;
mod tuple_starts;
mod tuple_subqueries;
mod unordered_casts;
mod using;
mod window_keys;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;

pub(crate) use self::dependencies::TrueDependencies;
pub(crate) use self::filter_expansion::stop_doubling;
pub(crate) use self::float_functions::with_float_function;
pub(crate) use self::float_min_max::TotalOrderExtreme;
pub(crate) use self::float_precision::PreciseAggregate;
pub(crate) use self::frames::check_bounds;
pub(crate) use self::grouping_sets::{with_keys_hidden, without_opaque};
pub(crate) use self::intervals::{Intervals, order_by_durations, read_texts_beside_durations};
pub(crate) use self::metadata::{disputed_keys, with_agreed_metadata};
pub(crate) use self::opaque::restated;
pub(crate) use self::order_keys::distinct_order_keys;
pub(crate) use self::physical::with_physical_workarounds;
pub(crate) use self::power::{TruncatedXor, warn_of_flags};
pub(crate) use self::scaled_intervals::scaled;
pub(crate) use self::syntax::{parse, parse_expr, visit};
pub(crate) use self::table_clauses::TableClauses;
use super::reach::Reach;
use super::rewrite::Correction;
use super::{LogicalRule, StatementRule, rewrite};
use crate::query::observables::carry;

/// Plans a statement that [`parse`] has given. Its columns have their types, also where they are observables.
pub(crate) async fn plan_statement(
    state: &SessionState,
    mut statement: Statement,
) -> Result<LogicalPlan> {
    let second_try = negation::with_products(&mut statement);
    let plan = match (using::plan_with_using(state, statement).await, second_try) {
        (Err(error), Some(statement)) if negation::is_of_negated_observable(&error) => {
            using::plan_with_using(state, statement).await
        }
        (outcome, _) => outcome,
    };
    carry(plan?)
}

/// The workarounds for an analysed plan whose expressions still have the names that other nodes know.
pub(crate) fn before_corrections(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    using::refuse_lost_keys(&plan)?;
    let steps: [&dyn Correction; 2] =
        [&repeated_keys::RepeatedKeys, &set_operations::SetOperations];
    table_function_scans::name_apart(plan)?
        .transform_data(|plan| rewrite::apply(plan, &steps))?
        .transform_data(stop_doubling)?
        .transform_data(|plan| plan.transform_up_with_subqueries(grouping_sets::hide_keys))
}

pub(crate) fn after_corrections(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    rewrite::apply(
        plan,
        &[
            &negative_zero::Zeros,
            &null_in_list::NullInList,
            &try_cast::TryCasts,
            &unordered_casts::UnorderedCasts,
            &order_keys::DistinctInOrder,
            &month_frames::MonthFrames,
            &null_offsets::NullOffsets,
            &aggregate_orders::AggregateOrders,
            &float_functions::FloatFunctions,
            &similar_to::SimilarTo,
        ],
    )
}

/// The workarounds for a plan whose types are final.
pub(crate) fn at_end_of_analysis(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    changed_rows::keep_conditions(plan)?
        .transform_data(|plan| rewrite::apply(plan, &[&subqueries::Subqueries]))
}

/// One of the optimiser's rules, preceded by the workarounds that it needs.
pub(super) fn with_workarounds(rule: LogicalRule, reach: Reach) -> Vec<LogicalRule> {
    let step = |name, rewrite| Arc::new(StatementRule { name, rewrite, reach }) as LogicalRule;
    let mut rules = Vec::new();
    rules.extend(match rule.name() {
        "simplify_expressions" => Some(step("latticeql_lists", merged_lists::keep_apart as _)),
        "optimize_projections" => Some(step("latticeql_projections", before_projections as _)),
        "extract_equijoin_predicate" => Some(step("latticeql_null_keys", null_keys::restate as _)),
        "eliminate_cross_join" => Some(step("latticeql_null_joins", null_keys::fence as _)),
        "push_down_filter" => Some(step("latticeql_lone_branches", lone_branches::qualify as _)),
        _ => None,
    });
    if dependencies::DEPENDENT_RULES.contains(&rule.name()) {
        rules.push(step("latticeql_dependencies", dependencies::drop_false as _));
    }
    rules.push(match rule.name() {
        "push_down_filter" => Arc::new(filters_above_groups::StopAtGroups { rule, reach }),
        "extract_leaf_expressions" | "push_down_leaf_projections" => {
            Arc::new(struct_fields::NotBelowJoins { rule, reach })
        }
        _ => rule,
    });
    rules
}

/// Runs after the simplifier, and before projections are merged or a grid takes over expressions.
fn before_projections(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|plan| {
        negative_zero::list_both_zeros(plan)?.transform_data(projections::rename_shadows)
    })
}

/// The workarounds that undo what DataFusion's optimiser rules may have brought about.
pub(crate) fn after_optimizing(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let work_around = |plan| {
        float_min_max::use_total_order(plan)?
            .transform_data(float_precision::substitute)?
            .transform_data(order_keys::drop_repeats)?
            .transform_data(window_keys::split)?
            .transform_data(lost_limits::restate)?
            .transform_data(joined_orders::hide_inputs)?
            .transform_data(nested_aggregates::keep_apart)?
            .transform_data(metadata::pin_inputs)
    };
    plan.transform_up_with_subqueries(work_around)?
        .transform_data(joined_orders::hide)?
        .transform_data(metadata::pin_result)
}

#[cfg(feature = "cluster")]
pub(crate) fn scalar_functions() -> Vec<Arc<datafusion::logical_expr::ScalarUDF>> {
    float_functions::all()
        .chain([opaque::function(), intervals::function(), scaled_intervals::function()])
        .chain([subqueries::IS_ONE_ROW.clone()])
        .collect()
}
