//! Lets a mean, a minimum or a maximum in a result keep the attributes of its variable, such as its units.
//!
//! DataFusion gives an aggregate no metadata, so a projection on top of the statement states them.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use crate::formats::dataset::{ATTRIBUTES_KEY, CALENDAR_KEY, COORDINATE_KEY, FILL_KEY};
use crate::grid::Metadata;

const KEEP_UNITS: [&str; 5] = ["avg", "weighted_avg", "min", "max", "median"];

pub(crate) fn restore_attributes(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if matches!(plan, LogicalPlan::Copy(_) | LogicalPlan::Analyze(_)) {
        return plan.map_children(restore_attributes);
    }
    let lost = |(at, field): (usize, &FieldRef)| {
        let metadata = field.metadata().is_empty().then(|| source_metadata(&plan, at)).flatten();
        metadata.filter(|metadata| {
            metadata.get(ATTRIBUTES_KEY).is_some_and(|attributes| attributes != "{}")
        })
    };
    let lost: Vec<_> = plan.schema().fields().iter().enumerate().map(lost).collect();
    if lost.iter().all(Option::is_none) {
        return Ok(Transformed::no(plan));
    }
    let restored = |(column, lost): (Column, Option<Metadata>)| match lost {
        None => Expr::Column(column),
        Some(mut metadata) => {
            metadata.retain(|key, _| ![COORDINATE_KEY, FILL_KEY].contains(&key.as_str()));
            let (table, name) = (column.relation.clone(), column.name.clone());
            Expr::Column(column).alias_qualified_with_metadata(table, name, Some(metadata.into()))
        }
    };
    let columns = plan.schema().columns().into_iter().zip(lost).map(restored).collect();
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, plan.into())?)))
}

/// The metadata of the variable that a column stands for. `None` for dates of a model calendar, which have
/// a separate rule.
fn source_metadata(plan: &LogicalPlan, at: usize) -> Option<Metadata> {
    let metadata = plan.schema().fields().get(at)?.metadata();
    let passed = || Expr::Column(plan.schema().qualified_field(at).into());
    let expr = match plan {
        _ if !metadata.is_empty() => {
            return Some(metadata.clone()).filter(|_| !metadata.contains_key(CALENDAR_KEY));
        }
        LogicalPlan::SubqueryAlias(alias) => return source_metadata(&alias.input, at),
        LogicalPlan::Union(union) => {
            let branches: Vec<_> =
                union.inputs.iter().map(|input| source_metadata(input, at)).collect();
            return branches[0]
                .clone()
                .filter(|_| branches.iter().all(|branch| *branch == branches[0]));
        }
        LogicalPlan::Projection(projection) => projection.expr[at].clone(),
        LogicalPlan::Aggregate(aggregate) => {
            match (at + aggregate.aggr_expr.len()).checked_sub(aggregate.schema.fields().len()) {
                Some(call) => aggregate.aggr_expr[call].clone(),
                None => (*grouping_set_to_exprlist(&aggregate.group_expr).ok()?.get(at)?).clone(),
            }
        }
        LogicalPlan::Window(window) => {
            let call = at.checked_sub(window.input.schema().fields().len());
            call.map_or_else(passed, |call| window.window_expr[call].clone())
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Join(_) => passed(),
        _ => return None,
    };
    metadata_of(&expr, plan.inputs())
}

/// The metadata of the variable whose units an expression on some inputs has.
pub(crate) fn metadata_of<'a>(
    expr: &Expr,
    inputs: impl IntoIterator<Item = &'a LogicalPlan>,
) -> Option<Metadata> {
    let column = units_column(expr)?;
    let source =
        |input: &LogicalPlan| source_metadata(input, input.schema().maybe_index_of_column(column)?);
    inputs.into_iter().find_map(source)
}

/// The column whose units an expression has.
fn units_column(expr: &Expr) -> Option<&Column> {
    let (function, arguments) = match expr {
        Expr::Column(column) => return Some(column),
        Expr::Alias(alias) => return units_column(&alias.expr),
        Expr::Cast(cast) if cast.field.data_type().is_floating() => {
            return units_column(&cast.expr);
        }
        Expr::AggregateFunction(call) => (call.func.name(), &call.params.args),
        Expr::WindowFunction(call) => (call.fun.name(), &call.params.args),
        _ => return None,
    };
    units_column(arguments.first().filter(|_| KEEP_UNITS.contains(&function))?)
}
