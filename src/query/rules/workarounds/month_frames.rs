//! Works around: a frame never moves back along its order. But a month before March 30 at 18:00 is later
//! than a month before March 31 at 00:00, both being on February 28, so that rows would be lost.
//!
//! That is refused where the times are known, and else gets a warning.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::kernels::{cmp, numeric};
use datafusion::arrow::compute::sort;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFrameBound};

use crate::query::rules::rewrite::{ColumnOrigin, Correction, Scope};
use crate::warnings::warning;

const PROBLEM: &str = "a RANGE of months loses rows at a month's end if there are several times a day. \
    Give it in days, or order by date_trunc('day', ..)";

pub(super) struct MonthFrames;

impl Correction for MonthFrames {
    fn expr(&self, expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
        let Expr::WindowFunction(window) = expr else { return Ok(None) };
        let Some(key) = window.params.order_by.first() else { return Ok(None) };
        let frame = &window.params.window_frame;
        for bound in [&frame.start_bound, &frame.end_bound] {
            let (length, is_back) = match bound {
                WindowFrameBound::Preceding(length) => (length, key.asc),
                WindowFrameBound::Following(length) => (length, !key.asc),
                WindowFrameBound::CurrentRow => continue,
            };
            if matches!(length, ScalarValue::IntervalMonthDayNano(Some(span)) if span.months != 0)
                && matches!(key.expr.get_type(&scope.schema)?, DataType::Timestamp(..))
                && !is_truncated(&key.expr)
            {
                check(&scope.origins(&key.expr), length, is_back)?;
            }
        }
        Ok(None)
    }
}

fn is_truncated(key: &Expr) -> bool {
    matches!(key, Expr::ScalarFunction(call) if call.name() == "date_trunc"
    && call.args.first().and_then(Expr::as_literal).is_some_and(|unit| {
        ["day", "week", "month", "quarter", "year"].contains(&&*unit.to_string().to_lowercase())
    }))
}

fn check(origins: &[ColumnOrigin], length: &ScalarValue, is_back: bool) -> Result<()> {
    let times = if let [origin] = origins { origin.labels() } else { None };
    match times {
        Some(times) if bounds_move_back(&times, length, is_back)? => return plan_err!("{PROBLEM}"),
        Some(_) => {}
        None => warning!("{PROBLEM}"),
    }
    Ok(())
}

fn bounds_move_back(times: &ArrayRef, length: &ScalarValue, is_back: bool) -> Result<bool> {
    let shift = if is_back { numeric::sub } else { numeric::add };
    let bounds = shift(&sort(times, None)?, &length.to_scalar()?)?;
    let Some(pairs) = bounds.len().checked_sub(1) else { return Ok(false) };
    Ok(cmp::gt(&bounds.slice(0, pairs), &bounds.slice(1, pairs))?.true_count() > 0)
}
