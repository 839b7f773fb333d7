//! Gives a literal the type of the Zarr column that it is compared with.
//!
//! DataFusion would widen the column instead. Then `lat = 0.1` misses the `Float32` that prints as
//! 0.1, and a date turns the column into nanoseconds, which overflow before 1678. This is about
//! results and not speed, so no setting turns it off.

use chrono::Utc;
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ExprSchema, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, Operator, lit};

use crate::formats::zarr::{ATTRIBUTES_KEY, CALENDAR_KEY};

/// A function rewrite, because those are the only rules that can be added before type coercion.
#[derive(Debug)]
pub(crate) struct NarrowLiterals;

impl FunctionRewrite for NarrowLiterals {
    fn name(&self) -> &str {
        "latticeql_narrow_literals"
    }

    fn rewrite(
        &self,
        mut expr: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        let mut changed = false;
        let mut narrow = |column: &Expr, other: &mut Expr| {
            let field =
                column.try_as_col().and_then(|column| schema.field_from_column(column).ok());
            let field = field.filter(|field| field.metadata().contains_key(ATTRIBUTES_KEY));
            if let Some(value) = field.and_then(|field| narrowed(&constant(other)?, field)) {
                (*other, changed) = (lit(value), true);
            }
        };
        match &mut expr {
            Expr::BinaryExpr(binary) if is_comparison(binary.op) => {
                narrow(&binary.left, &mut binary.right);
                narrow(&binary.right, &mut binary.left);
            }
            Expr::Between(between) => {
                narrow(&between.expr, &mut between.low);
                narrow(&between.expr, &mut between.high);
            }
            Expr::InList(list) => list.list.iter_mut().for_each(|item| narrow(&list.expr, item)),
            Expr::Case(case) => {
                if let Some(operand) = &case.expr {
                    case.when_then_expr.iter_mut().for_each(|(when, _)| narrow(operand, when));
                }
            }
            _ => {}
        }
        Ok(Transformed::new_transformed(expr, changed))
    }
}

fn is_comparison(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// A literal as it was written: `TIMESTAMP '1500-01-01'` is still its text.
fn constant(expr: &Expr) -> Option<ScalarValue> {
    match expr {
        Expr::Literal(value, _) => Some(value.clone()),
        Expr::Negative(inner) => constant(inner)?.arithmetic_negate().ok(),
        Expr::Cast(cast) => {
            let text = constant(&cast.expr)?.try_as_str()??.to_owned();
            match cast.field.data_type() {
                DataType::Timestamp(TimeUnit::Nanosecond, None) => Some(text.into()),
                DataType::Date32 if text.len() == "1500-01-01".len() => Some(text.into()),
                _ => None,
            }
        }
        _ => None,
    }
}

/// The value in the column's own type, where leaving that to DataFusion would go wrong.
pub(crate) fn narrowed(value: &ScalarValue, column: &Field) -> Option<ScalarValue> {
    match column.data_type() {
        DataType::Float32 if value.data_type().is_numeric() && !value.data_type().is_integer() => {
            let ScalarValue::Float64(Some(wide)) = value.cast_to(&DataType::Float64).ok()? else {
                return None;
            };
            let narrow = wide as f32;
            (narrow.is_finite() == wide.is_finite() && (narrow == 0.0) == (wide == 0.0))
                .then(|| narrow.into())
        }
        DataType::Timestamp(unit, None) => {
            let time = string_to_datetime(&Utc, value.try_as_str()??).ok()?;
            let nanoseconds = i128::from(time.timestamp()) * 1_000_000_000
                + i128::from(time.timestamp_subsec_nanos());
            let ticks = |tick: i128| {
                i64::try_from(nanoseconds / tick).ok().filter(|_| nanoseconds % tick == 0).map(Some)
            };
            Some(match unit {
                TimeUnit::Second => ScalarValue::TimestampSecond(ticks(1_000_000_000)?, None),
                TimeUnit::Millisecond => ScalarValue::TimestampMillisecond(ticks(1_000_000)?, None),
                TimeUnit::Microsecond => ScalarValue::TimestampMicrosecond(ticks(1000)?, None),
                TimeUnit::Nanosecond => return None,
            })
        }
        // Dates of other calendars are text, in which a date alone would sort before its own midnight.
        DataType::Utf8 if column.metadata().contains_key(CALENDAR_KEY) => {
            let text = value.try_as_str()??.replacen(' ', "T", 1);
            let rest = "0000-00-00T00:00:00"
                .get(text.len()..)
                .filter(|rest| [9, 3, 0].contains(&rest.len()))?;
            Some(ScalarValue::from(text + rest))
        }
        _ => None,
    }
}
