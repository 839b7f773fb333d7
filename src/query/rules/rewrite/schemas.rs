//! Brings a node's schema up to date with its inputs, and gives a plan's columns other names.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Fields};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Union, WriteOp};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::casts::explicit;

pub(super) fn refresh(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    match &mut plan {
        LogicalPlan::Union(Union { inputs, schema })
            if inputs.iter().any(|input| !has_types(input, schema.fields())) =>
        {
            return union(inputs.clone());
        }
        // These have fixed their types when they were planned.
        LogicalPlan::Dml(write) if matches!(write.op, WriteOp::Insert(_) | WriteOp::Update) => {
            conform(&mut write.input, write.target.schema().fields())?
        }
        LogicalPlan::RecursiveQuery(query) => {
            conform(&mut query.static_term, query.schema.fields())?;
            conform(&mut query.recursive_term, query.schema.fields())?;
        }
        _ => {}
    }
    plan.recompute_schema()
}

/// A union of one or more inputs, with the names of the first and types that suit all.
pub(crate) fn union(inputs: Vec<Arc<LogicalPlan>>) -> Result<LogicalPlan> {
    if let [only] = &inputs[..] {
        return Ok(LogicalPlan::clone(only));
    }
    let schema = inputs[0].schema().clone();
    TypeCoercionRewriter::coerce_union(Union { inputs, schema })
}

fn has_types(plan: &LogicalPlan, wanted: &Fields) -> bool {
    plan.schema()
        .fields()
        .iter()
        .zip(wanted)
        .all(|(field, target)| field.data_type() == target.data_type())
}

fn conform(plan: &mut Arc<LogicalPlan>, wanted: &Fields) -> Result<()> {
    if !has_types(plan, wanted) && plan.schema().fields().len() == wanted.len() {
        let cast =
            |(column, field): (_, &FieldRef)| explicit(Expr::Column(column), field.data_type());
        let casts = plan.schema().columns().into_iter().zip(wanted).map(cast);
        *plan = renamed_as(plan.schema(), casts, plan.clone())?.into();
    }
    Ok(())
}

/// A projection of `columns` under the names of a schema.
pub(crate) fn renamed_as(
    names: &DFSchema,
    columns: impl IntoIterator<Item = Expr>,
    input: Arc<LogicalPlan>,
) -> Result<LogicalPlan> {
    let named = names.columns().into_iter().zip(columns).map(|(name, expr)| match expr {
        Expr::Column(column) if column == name => Expr::Column(column),
        expr => expr.alias_qualified(name.relation, name.name),
    });
    Ok(LogicalPlan::Projection(Projection::try_new(named.collect(), input)?))
}

/// A plan's first columns under the names of a schema.
pub(crate) fn with_names_of(names: &DFSchema, plan: LogicalPlan) -> Result<LogicalPlan> {
    renamed_as(names, plan.schema().columns().into_iter().map(Expr::Column), Arc::new(plan))
}

/// A step of a plan on other inputs, which have the same columns.
pub(crate) fn with_inputs(step: LogicalPlan, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter();
    Ok(step.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data)
}
