//! Replaces each scan of a keyed table by the union of the members that the statement can need.
//!
//! This comes before all other rules, which then see each member with its own types, calendar and files.

use std::collections::HashSet;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident};
use datafusion::optimizer::AnalyzerRule;

use super::KeyedTable;
use super::filters::filters_of_inputs;
use crate::query::rules::{calendar, rewrite};

#[derive(Debug)]
pub(crate) struct ExpandKeys;

impl AnalyzerRule for ExpandKeys {
    fn name(&self) -> &str {
        "latticeql_expand_keys"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        expand(plan, options)
    }
}

/// A plan with parameters stays as it is until it has their values.
pub(crate) fn expand(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    let stop_at_keys = |step: &LogicalPlan| match KeyedTable::scanned_by(step) {
        Some(_) => Ok(TreeNodeRecursion::Stop),
        None => Ok(TreeNodeRecursion::Continue),
    };
    if plan.apply_with_subqueries(stop_at_keys)? != TreeNodeRecursion::Stop
        || !plan.get_parameter_names()?.is_empty()
    {
        return Ok(plan);
    }
    let expanded = Expansion { used: used_names(&plan)?, options }.step(plan, Vec::new())?;
    rewrite::with_new_types(expanded, &[&calendar::KnownCalendars])
}

struct Expansion<'a> {
    used: HashSet<String>,
    options: &'a ConfigOptions,
}

impl Expansion<'_> {
    /// Expands what lies beneath a step, of whose rows only those matter that pass the `filters`.
    fn step(&self, step: LogicalPlan, filters: Vec<Expr>) -> Result<LogicalPlan> {
        if let (Some(table), LogicalPlan::TableScan(scan)) = (KeyedTable::scanned_by(&step), &step)
        {
            let mut rows =
                LogicalPlanBuilder::from(table.union(&filters, &self.used, self.options)?);
            if scan.projection.is_some() {
                rows = rows.project(
                    scan.projected_schema.fields().iter().map(|field| ident(field.name())),
                )?;
            }
            return rows.alias(scan.table_name.clone())?.build();
        }
        let mut of_inputs = filters_of_inputs(&step, filters).into_iter();
        let expanded = step
            .map_subqueries(|query| self.step(query, Vec::new()).map(Transformed::yes))?
            .data
            .map_children(|input| {
                self.step(input, of_inputs.next().unwrap_or_default()).map(Transformed::yes)
            });
        Ok(expanded?.data)
    }
}

/// The names of the columns that a statement gives out or computes with. Any other is only passed on, by a `*`.
fn used_names(statement: &LogicalPlan) -> Result<HashSet<String>> {
    let mut names = HashSet::new();
    let mut add_all = |plan: &LogicalPlan| {
        names.extend(plan.schema().fields().iter().map(|field| field.name().clone()));
    };
    add_all(statement);
    let mut columns = HashSet::new();
    statement.apply_with_subqueries(|step| {
        match step {
            LogicalPlan::Copy(_)
            | LogicalPlan::Dml(_)
            | LogicalPlan::Ddl(_)
            | LogicalPlan::Analyze(_)
            | LogicalPlan::Distinct(_)
            | LogicalPlan::Subquery(_)
            | LogicalPlan::Union(_)
            | LogicalPlan::RecursiveQuery(_) => step.inputs().into_iter().for_each(&mut add_all),
            _ => {}
        }
        step.apply_expressions(|expr| {
            if !matches!((step, expr), (LogicalPlan::Projection(_), Expr::Column(_))) {
                expr.apply(|part| {
                    if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = part {
                        columns.insert(column.name.clone());
                    }
                    Ok(TreeNodeRecursion::Continue)
                })?;
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    names.extend(columns);
    Ok(names)
}
