//! Hooks our corrections into each stage of DataFusion's planning.
//!
//! | Stage | What happens |
//! |---|---|
//! | SQL to plan | Operators get their true types, so that a statement's schema is known early. Views are corrected |
//! | Before coercion | Stated casts are marked. Keyed tables become unions of their members |
//! | After coercion | Lints; attributes; calendars; types; workarounds |
//! | Each pass of the optimiser | Workarounds; steps that give a grid are recognised |

pub(crate) mod attributes;
pub(crate) mod calendar;
mod grouping_sets;
pub(crate) mod lints;
pub(crate) mod merge_functions;
pub(crate) mod partial_aggregates;
pub(crate) mod reach;
mod recognise;
mod recognise_rows;
pub(crate) mod rewrite;
pub(crate) mod types;
mod union_aggregates;
pub(crate) mod unoptimized;
pub(crate) mod workarounds;

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannedRelation, PlannerResult, RawBinaryExpr, RelationPlanner,
    RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::optimizer::{AnalyzerRule, Optimizer, OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, TableFactor};

use self::reach::Reach;
pub(crate) use self::recognise::union_as_grid;
use self::rewrite::casts;
use self::types::{floats, instants, integers};
use super::bind::view::only_table;

type LogicalRule = Arc<dyn OptimizerRule + Send + Sync>;

pub(crate) fn register(state: &mut SessionState, reach: Reach) -> Result<()> {
    calendar::parts::register(state)?;
    let corrections = Arc::new(Corrections(reach));
    state.register_expr_planner(corrections.clone())?;
    state.register_relation_planner(corrections.clone())?;
    state.register_relation_planner(Arc::new(workarounds::TableClauses(reach)))?;
    state.register_relation_planner(Arc::new(workarounds::TrueDependencies(reach)))?;
    state.register_function_rewrite(corrections.clone())?;
    state.add_analyzer_rule(corrections);
    Ok(())
}

/// A session's optimiser rules with ours among them, since some must come before a rule of DataFusion's.
pub(crate) fn with_our_optimizers(existing: &[LogicalRule], reach: Reach) -> Vec<LogicalRule> {
    let mut rules: Vec<_> = existing
        .iter()
        .flat_map(|rule| workarounds::with_workarounds(rule.clone(), reach))
        .collect();
    rules.push(Arc::new(recognise_rows::RowScans(reach)));
    rules.push(Arc::new(recognise::Recognise));
    rules.push(Arc::new(StatementRule {
        name: "latticeql_workarounds",
        rewrite: workarounds::after_optimizing,
        reach,
    }));
    rules
}

/// Optimises a recognised step that runs on rows after all. It was recognised in the optimiser's first
/// pass, and the later ones did not see into it.
pub(crate) fn optimize_again(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    // A new `__common_expr_1` would be mistaken for one that the plan has.
    state.execution_props().alias_generator.update_min_id(1 << 20);
    let rules = state
        .optimizers()
        .iter()
        .filter(|rule| ![recognise_rows::NAME, recognise::NAME].contains(&rule.name()));
    Optimizer::with_rules(rules.cloned().collect()).optimize(plan, state, |_, _| {})
}

/// Plans an input or a subquery of a recognised step.
pub(crate) async fn plan_again(
    plan: &LogicalPlan,
    state: &SessionState,
) -> Result<Arc<dyn ExecutionPlan>> {
    let plan = if only_table(plan).is_some() {
        plan.clone()
    } else {
        optimize_again(plan.clone(), state)?
    };
    state.query_planner().create_physical_plan(&plan, state).await
}

/// The functions that corrections put into plans. No statement can call them.
#[cfg(feature = "cluster")]
pub(crate) fn scalar_functions() -> Vec<Arc<datafusion::logical_expr::ScalarUDF>> {
    [calendar::functions(), workarounds::scalar_functions()].concat()
}

#[derive(Debug)]
struct Corrections(Reach);

fn correct_types(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    rewrite::apply(
        plan,
        &[
            &lints::IntegerRatios,
            &lints::MixedUnits,
            &lints::UnmatchedLabels,
            &calendar::Calendars,
            &floats::SinglePrecision,
            &instants::Instants,
            &integers::WideArithmetic,
            &workarounds::Intervals,
            &workarounds::TruncatedXor,
            &lints::WeightedRatios,
        ],
    )
}

fn coerced(
    plan: Transformed<LogicalPlan>,
    options: &ConfigOptions,
) -> Result<Transformed<LogicalPlan>> {
    match plan.transformed {
        true => plan.map_data(|plan| TypeCoercion::new().analyze(plan, options)),
        false => Ok(plan),
    }
}

impl AnalyzerRule for Corrections {
    fn name(&self) -> &str {
        "latticeql_corrections"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        if !self.0.covers(&plan) {
            return Ok(plan);
        }
        lints::warn(&plan)?;
        correct(attributes::restore_attributes(plan)?.data, options)
    }
}

fn correct(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    let typed = workarounds::before_corrections(plan)?.transform_data(correct_types)?;
    let corrected = workarounds::after_corrections(coerced(typed, options)?.data)?;
    let joined = workarounds::at_end_of_analysis(coerced(corrected, options)?.data)?;
    Ok(coerced(joined, options)?.data)
}

/// A plan as it will be after type coercion and our corrections.
pub(crate) fn corrected(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    correct(TypeCoercion::new().analyze(plan, options)?, options)
}

impl FunctionRewrite for Corrections {
    fn name(&self) -> &str {
        "latticeql_before_coercion"
    }

    fn rewrite(
        &self,
        mut expr: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        if let Some(written_out) = calendar::parts::written_out(&expr, schema) {
            return Ok(Transformed::yes(written_out));
        }
        casts::mark(&mut expr);
        let is_covered = || self.0.covers_columns(schema.as_arrow());
        let changed = match &mut expr {
            Expr::WindowFunction(_) if is_covered() => {
                workarounds::order_by_durations(&mut expr, schema)
                    | workarounds::check_bounds(&mut expr, schema)?
            }
            Expr::Between(test) if is_covered() => {
                let operands = vec![&mut *test.expr, &mut test.low, &mut test.high];
                workarounds::read_texts_beside_durations(operands, schema)
            }
            Expr::InList(test) if is_covered() => {
                let operands = [&mut *test.expr].into_iter().chain(&mut test.list).collect();
                workarounds::read_texts_beside_durations(operands, schema)
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expr, changed))
    }
}

impl ExprPlanner for Corrections {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        casts::mark(&mut raw.left);
        casts::mark(&mut raw.right);
        if !self.0.covers_columns(schema.as_arrow()) {
            return Ok(PlannerResult::Original(raw));
        }
        let op = match raw.op {
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            BinaryOperator::Modulo => Operator::Modulo,
            BinaryOperator::PGExp => {
                workarounds::warn_of_flags([&raw.left, &raw.right], schema);
                return Ok(PlannerResult::Original(raw));
            }
            BinaryOperator::Eq
            | BinaryOperator::NotEq
            | BinaryOperator::Lt
            | BinaryOperator::LtEq
            | BinaryOperator::Gt
            | BinaryOperator::GtEq => {
                workarounds::read_texts_beside_durations(
                    vec![&mut raw.left, &mut raw.right],
                    schema,
                );
                return Ok(PlannerResult::Original(raw));
            }
            _ => return Ok(PlannerResult::Original(raw)),
        };
        let planned = integers::widened(&raw.left, op, &raw.right, schema)
            .or_else(|| integers::signed_with_unsigned(&raw.left, op, &raw.right, schema))
            .or_else(|| calendar::arithmetic(&raw.left, op, &raw.right, schema))
            .or_else(|| workarounds::scaled(&raw.left, op, &raw.right, schema));
        Ok(planned.map_or(PlannerResult::Original(raw), PlannerResult::Planned))
    }
}

/// A view was coerced when it was made. It is corrected as it enters a statement, before its casts
/// would all be marked as stated.
impl RelationPlanner for Corrections {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        // Planning the view calls this again.
        let seen = ast::Expr::Identifier("latticeql: corrected".into());
        let TableFactor::Table { name, args: None, with_hints, .. } = &mut relation else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let table = context.object_name_to_table_reference(name.clone());
        let source = table.and_then(|table| context.context_provider().get_table_source(table));
        let is_our_view = source
            .is_ok_and(|source| source.get_logical_plan().is_some_and(|view| self.0.covers(&view)));
        if !is_our_view || with_hints.contains(&seen) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        with_hints.push(seen);
        let plan = rewrite::apply(context.plan(relation)?, &[&calendar::parts::FurtherParts])?;
        let plan = correct_types(plan.data)?.data;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

/// An optimiser rule that applies a function to each whole statement within our reach.
#[derive(Debug)]
struct StatementRule {
    name: &'static str,
    rewrite: fn(LogicalPlan) -> Result<Transformed<LogicalPlan>>,
    reach: Reach,
}

impl OptimizerRule for StatementRule {
    fn name(&self) -> &str {
        self.name
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if self.reach.covers(&plan) { (self.rewrite)(plan) } else { Ok(Transformed::no(plan)) }
    }
}
