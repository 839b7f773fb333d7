//! Plans calls of our table functions.

use datafusion::common::{DFSchema, Result, TableReference, plan_err};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, ObjectName, TableFactor, TableFunctionArgs,
};

use super::NamedArgsFunction;
use super::arguments::encode;
use crate::query::observables::{carried_expr, carry};
use crate::query::tables::unnamed::scan_source;

#[derive(Debug)]
pub(super) struct CallPlanner {
    pub functions: Vec<NamedArgsFunction>,
}

impl RelationPlanner for CallPlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let original = |relation| Ok(RelationPlanning::Original(Box::new(relation)));
        let TableFactor::Table { name, alias, args: Some(args), .. } = &relation else {
            return original(relation);
        };
        let [part] = &name.0[..] else { return original(relation) };
        let called = part.as_ident().map(|ident| ident.value.to_lowercase()).unwrap_or_default();
        let Some(function) = self.functions.iter().find(|function| function.name == called) else {
            return original(relation);
        };

        let mut exprs = Vec::new();
        for argument in &args.args {
            let (name, value) = match argument {
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
                | FunctionArg::ExprNamed {
                    name: ast::Expr::Identifier(name),
                    arg: FunctionArgExpr::Expr(value),
                    ..
                } => (Some(name), value),
                // `lt = 32` is how other engines spell it.
                FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::BinaryOp {
                    left,
                    op: ast::BinaryOperator::Eq,
                    right,
                })) if let ast::Expr::Identifier(name) = left.as_ref() => {
                    (Some(name), right.as_ref())
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (None, value),
                _ => return plan_err!("{called}: expected a value, or name => value"),
            };
            exprs.extend(name.map(|name| encode::name(&name.value)));
            let may_be_table = name.map_or(function.takes_tables, |name| {
                function.named_tables.contains(&name.value.to_lowercase().as_str())
            });
            exprs.push(match may_be_table {
                true => table_or_value(&called, value, &relation, context)?,
                false => constant(&called, value, context)?,
            });
        }
        let source = context.context_provider().get_table_function_source(function.name, exprs)?;
        let plan = scan_source(function.name, source)?
            .alias(TableReference::bare(function.name))?
            .build()?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.clone()))))
    }
}

fn constant(
    function: &str,
    value: &ast::Expr,
    context: &mut dyn RelationPlannerContext,
) -> Result<Expr> {
    if let ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_) = value {
        return plan_err!(
            "{function}: expected a value, found the name {value}. Paths and other text go in single quotes"
        );
    }
    let no_columns = DFSchema::empty();
    Ok(carried_expr(context.sql_to_expr(value.clone(), &no_columns)?, &no_columns)?.data)
}

fn table_or_value(
    function: &str,
    value: &ast::Expr,
    call: &TableFactor,
    context: &mut dyn RelationPlannerContext,
) -> Result<Expr> {
    let table_name = match value {
        ast::Expr::Identifier(ident) => ObjectName::from(vec![ident.clone()]),
        ast::Expr::CompoundIdentifier(idents) => ObjectName::from(idents.clone()),
        ast::Expr::Nested(inner) => return table_or_value(function, inner, call, context),
        ast::Expr::Subquery(query) => {
            let derived = TableFactor::Derived {
                lateral: false,
                subquery: query.clone(),
                alias: None,
                sample: None,
            };
            return context.plan(derived).and_then(carry).map(encode::plan);
        }
        ast::Expr::Function(inner) if let Some(table) = as_table_function(inner, call, context) => {
            return context.plan(table).and_then(carry).map(encode::plan);
        }
        _ => return constant(function, value, context),
    };
    let mut table = call.clone();
    if let TableFactor::Table { name, alias, args, .. } = &mut table {
        (*name, *alias, *args) = (table_name.clone(), None, None);
    }
    // The SQL planner knows the CTEs, but of the session's tables only those named after a FROM.
    match context.plan(table) {
        Ok(plan) => carry(plan).map(encode::plan),
        Err(_) => Ok(encode::table(&context.object_name_to_table_reference(table_name)?)),
    }
}

/// A call within the arguments of an `outer` one as a table, unless it is a call of a scalar function.
fn as_table_function(
    call: &ast::Function,
    outer: &TableFactor,
    context: &dyn RelationPlannerContext,
) -> Option<TableFactor> {
    let ast::FunctionArguments::List(list) = &call.args else { return None };
    let is_scalar = context
        .context_provider()
        .get_function_meta(&call.name.to_string().to_lowercase())
        .is_some();
    let mut table = Some(outer.clone()).filter(|_| !is_scalar)?;
    if let TableFactor::Table { name, alias, args, .. } = &mut table {
        let arguments = TableFunctionArgs { args: list.args.clone(), settings: None };
        (*name, *alias, *args) = (call.name.clone(), None, Some(arguments));
    }
    Some(table)
}
