//! Binds values to a statement's parameters. They go into its syntax tree or its plan, never into its text.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::{ParamValues, Result, ScalarValue, plan_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Array, Expr, FunctionArg, FunctionArgExpr, TableFactor, Value, VisitorMut,
};

use crate::query::rules::workarounds::visit;

/// The values of a statement's parameters, each with its name or its 1-based number.
pub(super) struct Parameters(Vec<(String, ScalarValue)>);

impl From<ParamValues> for Parameters {
    fn from(values: ParamValues) -> Self {
        let named: Vec<_> = match values {
            ParamValues::List(values) => {
                (1..).map(|number: usize| number.to_string()).zip(values).collect()
            }
            ParamValues::Map(values) => BTreeMap::from_iter(values).into_iter().collect(),
        };
        Self(named.into_iter().map(|(name, value)| (name, value.value)).collect())
    }
}

impl Parameters {
    /// Replaces the parameters in table functions' arguments by literals, since those functions are called
    /// during planning. Renumbers the remaining parameters, and returns their values in that order.
    pub(super) fn bind(self, statement: &mut Statement) -> Result<Vec<ScalarValue>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let (mut used, mut remaining, mut unknown) = (BTreeSet::new(), BTreeSet::new(), None);
        each_parameter(statement, |expr, id, is_argument| {
            let Some(number) = self.number(id) else { return unknown = Some(id.to_owned()) };
            used.insert(number);
            match is_argument {
                true => *expr = literal(&self.0[number].1),
                false => _ = remaining.insert(number),
            }
        });
        if let Some(id) = unknown {
            return plan_err!(
                "no value was given for the parameter {id}. Write $1, $2, ... or $name"
            );
        }
        if let Some(unused) = (0..self.0.len()).find(|number| !used.contains(number)) {
            return plan_err!(
                "a value was given for ${}, which the statement lacks",
                self.0[unused].0
            );
        }
        each_parameter(statement, |expr, id, _| {
            let before =
                remaining.iter().take_while(|number| Some(**number) != self.number(id)).count();
            *expr = Expr::value(Value::Placeholder(format!("${}", before + 1)));
        });
        Ok(remaining.into_iter().map(|number| self.0[number].1.clone()).collect())
    }

    fn number(&self, id: &str) -> Option<usize> {
        self.0.iter().position(|(name, _)| Some(name.as_str()) == id.strip_prefix('$'))
    }
}

fn literal(value: &ScalarValue) -> Expr {
    Expr::value(match value {
        _ if value.is_null() => Value::Null,
        ScalarValue::List(list) => {
            let items =
                (0..list.values().len()).map(|at| ScalarValue::try_from_array(list.values(), at));
            let elem = items.map(|item| literal(&item.unwrap_or(ScalarValue::Null))).collect();
            return Expr::Array(Array { elem, named: false });
        }
        ScalarValue::Boolean(Some(flag)) => Value::Boolean(*flag),
        _ if value.data_type().is_numeric() => Value::Number(value.to_string(), false),
        _ => Value::SingleQuotedString(value.to_string()),
    })
}

/// Calls `callback` with each parameter, its id, and whether it is an argument of a table function.
fn each_parameter(statement: &mut Statement, callback: impl FnMut(&mut Expr, &str, bool)) {
    let _ = visit(statement, &mut ParameterVisitor(callback));
}

struct ParameterVisitor<F>(F);

impl<F: FnMut(&mut Expr, &str, bool)> ParameterVisitor<F> {
    fn report_parameters(&mut self, expr: &mut Expr, is_argument: bool) {
        match expr {
            Expr::Value(placeholder) if let Value::Placeholder(id) = placeholder.value.clone() => {
                self.0(expr, &id, is_argument)
            }
            Expr::Array(list) if is_argument => {
                list.elem.iter_mut().for_each(|item| self.report_parameters(item, true))
            }
            _ => {}
        }
    }
}

impl<F: FnMut(&mut Expr, &str, bool)> VisitorMut for ParameterVisitor<F> {
    type Break = Infallible;

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Infallible> {
        let TableFactor::Table { args: Some(call), .. } = table else {
            return ControlFlow::Continue(());
        };
        for argument in &mut call.args {
            let (FunctionArg::Named { arg, .. }
            | FunctionArg::ExprNamed { arg, .. }
            | FunctionArg::Unnamed(arg)) = argument;
            if let FunctionArgExpr::Expr(expr) = arg {
                self.report_parameters(expr, true);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        self.report_parameters(expr, false);
        ControlFlow::Continue(())
    }
}
