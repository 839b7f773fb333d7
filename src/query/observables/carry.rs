//! Gives each operator and function that has an observable among its arguments the version that carries
//! errors, or refuses it. Every other stand-in becomes its original again.
//!
//! `sqrt(x) * 2` becomes `obs_multiply_2(obs_sqrt_1(x), 2)`, and `CASE WHEN c THEN x ELSE 0 END` becomes
//! `CASE WHEN c THEN x ELSE obs(0) END`.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::logical_expr::expr::{ScalarFunction, WindowFunction};
use datafusion::logical_expr::{
    AggregateUDF, BinaryExpr, Case, Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast,
    WindowFunctionDefinition,
};
use datafusion::optimizer::AnalyzerRule;

use super::ADVICE;
use super::combining::Combining;
use super::functions::{ObservableFunction, carrying, constructor, formatter, value_reader};
use super::stand_ins::{AggregateStandIn, ScalarStandIn};
use crate::observable::Operation;
use crate::observable::column::is_observable;
use crate::query::rules::rewrite::{self, Correction, Scope, replaced};
use crate::warnings::warning;

/// The rule, which must come before DataFusion's type coercion.
#[derive(Debug)]
pub(crate) struct Carry;

impl AnalyzerRule for Carry {
    fn name(&self) -> &str {
        "latticeql_observables"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        carry(plan)
    }
}

impl Correction for Carry {
    fn expr(&self, expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
        carried(expr, &scope.schema)
    }
}

pub(crate) fn carry(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    let Contents { has_observables, has_stand_ins } = Contents::of(&plan)?;
    if has_observables {
        plan = rewrite::apply(plan, &[&Carry])?.data;
    }
    if !has_stand_ins {
        return Ok(plan);
    }
    let restore = |step: LogicalPlan| match step {
        LogicalPlan::Values(_) => {
            step.map_expressions(|expr| carried_expr(expr, &DFSchema::empty()))
        }
        _ => step.map_expressions(|expr| expr.transform_up(|part| Ok(with_original(part)))),
    };
    Ok(plan.transform_up_with_subqueries(restore)?.data)
}

/// As [`carry`], for an expression by itself.
pub(crate) fn carried_expr(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| {
        let new = carried(&part, schema)?;
        replaced(part, new).transform_data(|part| Ok(with_original(part)))
    })
}

#[derive(Default)]
struct Contents {
    has_observables: bool,
    has_stand_ins: bool,
}

impl Contents {
    fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut found = Self::default();
        plan.apply_with_subqueries(|step| {
            let mut fields = step.schema().fields().iter();
            found.has_observables |= fields.any(|field| is_observable(field.data_type()));
            step.apply_expressions(|expr| expr.apply(|part| Ok(found.note(part))))
        })?;
        Ok(found)
    }

    fn note(&mut self, expr: &Expr) -> TreeNodeRecursion {
        if let Expr::ScalarFunction(call) = expr {
            self.has_observables |= call.func.inner().is::<ObservableFunction>();
            self.has_stand_ins |= call.func.inner().is::<ScalarStandIn>();
        } else if let Some((function, _)) = aggregate_call(expr) {
            self.has_stand_ins |= function.inner().is::<AggregateStandIn>();
        }
        TreeNodeRecursion::Continue
    }
}

fn aggregate_call(expr: &Expr) -> Option<(&Arc<AggregateUDF>, &[Expr])> {
    match expr {
        Expr::AggregateFunction(call) => Some((&call.func, &call.params.args)),
        Expr::WindowFunction(call) => match &call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => Some((function, &call.params.args)),
            WindowFunctionDefinition::WindowUDF(_) => None,
        },
        _ => None,
    }
}

fn with_aggregate(mut expr: Expr, function: Arc<AggregateUDF>) -> Expr {
    match &mut expr {
        Expr::AggregateFunction(call) => call.func = function,
        Expr::WindowFunction(call) => call.fun = WindowFunctionDefinition::AggregateUDF(function),
        _ => {}
    }
    expr
}

fn with_original(mut expr: Expr) -> Transformed<Expr> {
    if let Expr::ScalarFunction(call) = &mut expr
        && let Some(stand_in) = call.func.inner().downcast_ref::<ScalarStandIn>()
    {
        call.func = stand_in.original.clone();
        return Transformed::yes(expr);
    }
    let stand_in = aggregate_call(&expr)
        .and_then(|(function, _)| function.inner().downcast_ref::<AggregateStandIn>());
    match stand_in.map(|stand_in| stand_in.original.clone()) {
        Some(original) => Transformed::yes(with_aggregate(expr, original)),
        None => Transformed::no(expr),
    }
}

/// An operator on observables has become a function by now, so long chains of operators cost nothing.
fn gives_observable(expr: &Expr, schema: &DFSchema) -> bool {
    !matches!(expr, Expr::BinaryExpr(_))
        && expr.get_type(schema).is_ok_and(|data_type| is_observable(&data_type))
}

fn refuse<T>(what: &str) -> Result<T> {
    plan_err!("{what} needs a number, and got an observable. {ADVICE}")
}

/// A fit's model divides without rounding, so `m ^ (3 / 2)` is easily written here too.
fn warn_of_cut_fraction(operand: &Expr) {
    if let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right }) = operand
        && let Some(ScalarValue::Int64(Some(above))) = left.as_literal()
        && let Some(ScalarValue::Int64(Some(below))) = right.as_literal()
        && above.checked_rem(*below).is_some_and(|rest| rest != 0)
    {
        warning!(
            "in SQL, {above} / {below} is cut to a whole number. For the fraction, write {above}.0 / {below}"
        );
    }
}

fn apply_operation(written: &str, operands: Vec<Expr>) -> Result<Expr> {
    operands.iter().for_each(warn_of_cut_fraction);
    match Operation::find(written, operands.len()) {
        Some(operation) => Ok(carrying(operation).call(operands)),
        None => refuse(written),
    }
}

/// An operator that carries errors, if an operand is an observable.
pub(super) fn carried_operator(
    symbol: &str,
    operands: [&Expr; 2],
    schema: &DFSchema,
) -> Result<Option<Expr>> {
    let has_observable = operands.iter().any(|operand| gives_observable(operand, schema));
    has_observable.then(|| apply_operation(symbol, operands.map(Expr::clone).into())).transpose()
}

/// What to put in the place of an expression whose own parts have been carried.
fn carried(expr: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let is_carrier = |expr: &Expr| gives_observable(expr, schema);
    Ok(match expr {
        Expr::BinaryExpr(BinaryExpr {
            op: Operator::IsDistinctFrom | Operator::IsNotDistinctFrom,
            ..
        }) => None,
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            carried_operator(&op.to_string(), [left, right], schema)?
        }
        Expr::Negative(operand) if is_carrier(operand) => {
            Some(apply_operation("-", vec![Expr::clone(operand)])?)
        }
        Expr::ScalarFunction(call) if call.args.iter().any(is_carrier) => {
            carried_call(call, schema)?
        }
        Expr::Case(case) if case.expr.as_deref().is_some_and(is_carrier) => refuse("CASE")?,
        Expr::Case(case) => carried_case(case, schema),
        Expr::Between(test)
            if [&test.expr, &test.low, &test.high].iter().any(|e| is_carrier(e)) =>
        {
            refuse("BETWEEN")?
        }
        Expr::InList(test) if is_carrier(&test.expr) => refuse("IN")?,
        Expr::InSubquery(test) if is_carrier(&test.expr) => refuse("IN")?,
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })
            if is_carrier(expr) =>
        {
            match field.data_type() {
                to if is_observable(to) => None,
                to if to.is_string() => {
                    Some(formatter().call(vec![Expr::clone(expr)]).cast_to(to, schema)?)
                }
                to => refuse(&format!("a cast to {to}"))?,
            }
        }
        Expr::WindowFunction(call)
            if call.params.order_by.iter().any(|key| is_carrier(&key.expr)) =>
        {
            let mut call = call.clone();
            for key in call.params.order_by.iter_mut().filter(|key| is_carrier(&key.expr)) {
                key.expr = value_reader().call(vec![key.expr.clone()]);
            }
            let by_value = Expr::WindowFunction(call);
            Some(carried(&by_value, schema)?.unwrap_or(by_value))
        }
        Expr::WindowFunction(call) if lacks_observable_default(call, schema) => {
            let mut call = call.clone();
            call.params.args[2] = as_observable(&call.params.args[2], schema);
            Some(Expr::WindowFunction(call))
        }
        _ => match aggregate_call(expr) {
            Some((function, [argument])) if is_carrier(argument) => combining(function)
                .map(|combining| with_aggregate(expr.clone(), combining.function().into())),
            _ => None,
        },
    })
}

/// Whether a call is like `lag(x, 1, 0)`.
fn lacks_observable_default(call: &WindowFunction, schema: &DFSchema) -> bool {
    matches!(&call.params.args[..], [shifted, _, default] if ["lag", "lead"].contains(&call.fun.name())
        && gives_observable(shifted, schema)
        && !gives_observable(default, schema))
}

fn combining(function: &AggregateUDF) -> Option<Combining> {
    let inner = function.inner();
    let is_datafusions = inner.is::<AggregateStandIn>() || inner.is::<Min>() || inner.is::<Max>();
    Combining::ALL.into_iter().find(|ours| is_datafusions && ours.name() == function.name())
}

fn as_observable(expr: &Expr, schema: &DFSchema) -> Expr {
    if gives_observable(expr, schema) {
        expr.clone()
    } else {
        constructor().call(vec![expr.clone()])
    }
}

fn carried_call(call: &ScalarFunction, schema: &DFSchema) -> Result<Option<Expr>> {
    let Some(ScalarStandIn { original, .. }) = call.func.inner().downcast_ref() else {
        return Ok(None);
    };
    if Operation::all().iter().any(|operation| operation.name == original.name()) {
        return apply_operation(original.name(), call.args.clone()).map(Some);
    }
    // The others choose among their arguments, and structs are ordered by their first field.
    Ok(Some(original.call(call.args.iter().map(|choice| as_observable(choice, schema)).collect())))
}

fn carried_case(case: &Case, schema: &DFSchema) -> Option<Expr> {
    let results = || case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
    let observables = results().filter(|result| gives_observable(result, schema)).count();
    if observables == 0 || observables == results().count() {
        return None;
    }
    let mut case = case.clone();
    for result in case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr) {
        **result = as_observable(result, schema);
    }
    Some(Expr::Case(case))
}
