//! `date_part('season', ..)` and `days_in_month`, which DataFusion lacks.
//!
//! Both are written out in terms of other functions on dates, and so hold in every calendar. DataFusion asks for a
//! call's type before any rule runs, so its `date_part` has a stand-in until then.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_err, internal_err, plan_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::functions::datetime::{date_part, date_trunc, make_date};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    Case, ColumnarValue, Documentation, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use crate::query::rules::rewrite::{Correction, Scope};

const DAYS_IN_MONTH: &str = "days_in_month";

/// Leaves a host's own functions of these names alone.
pub(crate) fn register(state: &mut SessionState) -> Result<()> {
    let original = date_part();
    if state.scalar_functions().get(original.name()) == Some(&original) {
        state.register_udf(Arc::new(DatePart(original).into()))?;
    }
    if !state.scalar_functions().contains_key(DAYS_IN_MONTH) {
        state
            .register_udf(Arc::new(DaysInMonth(Signature::any(1, Volatility::Immutable)).into()))?;
    }
    Ok(())
}

/// What a call of one of these functions stands for.
pub(crate) fn written_out(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    match &call.args[..] {
        [date] if call.func.inner().is::<DaysInMonth>() => Some(days_in_month(date, schema)),
        arguments if call.func.inner().is::<DatePart>() => Some(part(arguments, schema)),
        _ => None,
    }
}

/// Writes the calls out in a view, which no rule has seen yet.
pub(crate) struct FurtherParts;

impl Correction for FurtherParts {
    fn expr(&self, expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
        Ok(written_out(expr, &scope.schema))
    }
}

fn is_named(part: Option<&ScalarValue>, name: &str) -> bool {
    part.and_then(|part| part.try_as_str()?).is_some_and(|part| part.eq_ignore_ascii_case(name))
}

fn part(arguments: &[Expr], schema: &DFSchema) -> Expr {
    match arguments {
        [part, date] if is_named(part.as_literal(), "season") => season(date),
        [part, date] if is_named(part.as_literal(), DAYS_IN_MONTH) => days_in_month(date, schema),
        _ => date_part().call(arguments.to_vec()),
    }
}

/// The initials of the date's three months, as xarray names a season.
fn season(date: &Expr) -> Expr {
    let month = date_part().call(vec![lit("month"), date.clone()]);
    let seasons = (0..).zip(["DJF", "MAM", "JJA", "SON"]);
    let branches = seasons.map(|(number, name)| (lit(number).into(), lit(name).into()));
    Expr::Case(Case::new(Some((month % lit(12) / lit(3)).into()), branches.collect(), None))
}

/// The number of the last day of the date's month.
fn days_in_month(date: &Expr, schema: &DFSchema) -> Expr {
    let part = |name| date_part().call(vec![lit(name), date.clone()]);
    let first_day = match date.get_type(schema) {
        // For these types `date_trunc` counts in nanoseconds, which end in 2262.
        Ok(DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)) => {
            make_date().call(vec![part("year"), part("month"), lit(1)])
        }
        _ => date_trunc().call(vec![lit("month"), date.clone()]),
    };
    let span = |months, days| lit(ScalarValue::new_interval_mdn(months, days, 0));
    date_part().call(vec![lit("day"), first_day + span(1, 0) - span(0, 1)])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DatePart(Arc<ScalarUDF>);

impl ScalarUDFImpl for DatePart {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of date_part follows from its part")
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        match is_named(call.scalar_arguments.first().copied().flatten(), "season") {
            true => Ok(Field::new(self.name(), DataType::Utf8, true).into()),
            false => self.0.return_field_from_args(call),
        }
    }

    fn simplify(
        &self,
        arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        Ok(ExprSimplifyResult::Simplified(part(&arguments, context.schema())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(call)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DaysInMonth(Signature);

impl ScalarUDFImpl for DaysInMonth {
    fn name(&self) -> &str {
        DAYS_IN_MONTH
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match &arguments[0] {
            DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 | DataType::Null => {
                Ok(DataType::Int32)
            }
            text if text.is_string() => Ok(DataType::Int32),
            other => plan_err!("{DAYS_IN_MONTH} takes a date or a timestamp, and not {other}"),
        }
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        exec_err!("{DAYS_IN_MONTH} works only within a query")
    }
}
