//! A mean, a minimum or a maximum in a result keeps the attributes of its variable, such as its units.
//!
//! DataFusion gives an aggregate no metadata, so a projection on top of the statement states them.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use crate::formats::zarr::{ATTRIBUTES_KEY, CALENDAR_KEY, COORDINATE_KEY, FILL_KEY};
use crate::grid::Metadata;

const KEEPING: [&str; 4] = ["avg", "min", "max", "median"];

pub(crate) fn kept(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if matches!(plan, LogicalPlan::Copy(_) | LogicalPlan::Analyze(_)) {
        return plan.map_children(kept);
    }
    let lost = |(at, field): (usize, &FieldRef)| {
        let metadata = field.metadata().is_empty().then(|| of_column(&plan, at)).flatten();
        metadata.filter(|own| own.get(ATTRIBUTES_KEY).is_some_and(|all| all != "{}"))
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

/// The metadata of the variable that a column stands for. Calendars have a rule of their own.
fn of_column(plan: &LogicalPlan, at: usize) -> Option<Metadata> {
    let own = plan.schema().fields().get(at)?.metadata();
    let passed = || Expr::Column(plan.schema().qualified_field(at).into());
    let expr = match plan {
        _ if !own.is_empty() => {
            return Some(own.clone()).filter(|_| !own.contains_key(CALENDAR_KEY));
        }
        LogicalPlan::SubqueryAlias(alias) => return of_column(&alias.input, at),
        LogicalPlan::Union(union) => {
            let all: Vec<_> = union.inputs.iter().map(|input| of_column(input, at)).collect();
            return all[0].clone().filter(|_| all.iter().all(|own| *own == all[0]));
        }
        LogicalPlan::Projection(own) => own.expr[at].clone(),
        LogicalPlan::Aggregate(own) => {
            match (at + own.aggr_expr.len()).checked_sub(own.schema.fields().len()) {
                Some(call) => own.aggr_expr[call].clone(),
                None => (*grouping_set_to_exprlist(&own.group_expr).ok()?.get(at)?).clone(),
            }
        }
        LogicalPlan::Window(own) => {
            let call = at.checked_sub(own.input.schema().fields().len());
            call.map_or_else(passed, |call| own.window_expr[call].clone())
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Join(_) => passed(),
        _ => return None,
    };
    let column = column_in(&expr)?;
    let source =
        |input: &LogicalPlan| of_column(input, input.schema().maybe_index_of_column(column)?);
    plan.inputs().into_iter().find_map(source)
}

/// The column whose units an expression has.
fn column_in(expr: &Expr) -> Option<&Column> {
    let (function, arguments) = match expr {
        Expr::Column(column) => return Some(column),
        Expr::Alias(alias) => return column_in(&alias.expr),
        Expr::Cast(cast) if cast.field.data_type().is_floating() => return column_in(&cast.expr),
        Expr::AggregateFunction(call) => (call.func.name(), &call.params.args),
        Expr::WindowFunction(call) => (call.fun.name(), &call.params.args),
        _ => return None,
    };
    column_in(arguments.first().filter(|_| KEEPING.contains(&function))?)
}
