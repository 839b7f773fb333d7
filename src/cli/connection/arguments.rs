//! The values of a statement's parameters. They go into its syntax tree or its plan, and never into its text.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Array, Expr, FunctionArg, FunctionArgExpr, TableFactor, Value, VisitorMut,
};

use crate::query::rules::guards::visit;

/// Each value with its name or its number from 1.
#[derive(Debug, Default)]
pub struct Arguments(pub Vec<(String, ScalarValue)>);

impl Arguments {
    /// Table functions are called while a statement is planned, so their arguments become literals. The
    /// other parameters are numbered again, for the values that this gives.
    pub(super) fn bind(self, statement: &mut Statement) -> Result<Vec<ScalarValue>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let (mut used, mut left, mut unknown) = (BTreeSet::new(), BTreeSet::new(), None);
        each_parameter(statement, |expr, id, is_argument| {
            let Some(number) = self.number(id) else { return unknown = Some(id.to_owned()) };
            used.insert(number);
            match is_argument {
                true => *expr = literal(&self.0[number].1),
                false => _ = left.insert(number),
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
            let before = left.iter().take_while(|own| Some(**own) != self.number(id)).count();
            *expr = Expr::value(Value::Placeholder(format!("${}", before + 1)));
        });
        Ok(left.into_iter().map(|number| self.0[number].1.clone()).collect())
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

/// Shows each with its id, and whether it is an argument of a table function.
fn each_parameter(statement: &mut Statement, show: impl FnMut(&mut Expr, &str, bool)) {
    let _ = visit(statement, &mut Parameters(show));
}

struct Parameters<F>(F);

impl<F: FnMut(&mut Expr, &str, bool)> Parameters<F> {
    fn show(&mut self, expr: &mut Expr, is_argument: bool) {
        match expr {
            Expr::Value(own) if let Value::Placeholder(id) = own.value.clone() => {
                self.0(expr, &id, is_argument)
            }
            Expr::Array(list) if is_argument => {
                list.elem.iter_mut().for_each(|item| self.show(item, true))
            }
            _ => {}
        }
    }
}

impl<F: FnMut(&mut Expr, &str, bool)> VisitorMut for Parameters<F> {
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
                self.show(expr, true);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        self.show(expr, false);
        ControlFlow::Continue(())
    }
}
