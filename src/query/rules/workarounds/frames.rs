//! Works around three faults in a frame's bounds: a bare number counts months along dates, a negative
//! length is a panic, and a huge count of rows wraps round.

use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFrameBound};

const MAX_ROWS: u64 = u64::MAX >> 2;

/// Checks a window's bounds before coercion, while a `RANGE` is still text. Says whether it has changed
/// one.
pub(crate) fn check_bounds(expr: &mut Expr, schema: &DFSchema) -> Result<bool> {
    let Expr::WindowFunction(window) = expr else { return Ok(false) };
    let key = window.params.order_by.first().and_then(|key| key.expr.get_type(schema).ok());
    let (frame, mut changed) = (&mut window.params.window_frame, false);
    for bound in [&mut frame.start_bound, &mut frame.end_bound] {
        let (WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset)) = bound
        else {
            continue;
        };
        match offset {
            ScalarValue::UInt64(Some(rows)) if *rows > MAX_ROWS => {
                (*rows, changed) = (MAX_ROWS, true)
            }
            ScalarValue::Utf8(Some(length)) if length.trim_start().starts_with('-') => {
                return plan_err!(
                    "a frame cannot reach '{length}' far. Swap PRECEDING and FOLLOWING"
                );
            }
            ScalarValue::Utf8(Some(length))
                if key.as_ref().is_some_and(|data_type| data_type.is_temporal())
                    && length.parse::<f64>().is_ok_and(|number| number != 0.0) =>
            {
                return plan_err!("a RANGE of times needs a unit, as in INTERVAL '{length} days'");
            }
            _ => {}
        }
    }
    Ok(changed)
}
