//! Reads the text of a time as numpy does.
//!
//! A date that is compared with a timestamp gets that timestamp's unit. DataFusion would turn both into nanoseconds,
//! which overflow before 1678. It would also refuse a time of day that ends with its hour or its minute.

use chrono::Utc;
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Cast, Expr, TryCast, lit};

use crate::formats::time::{SECOND, nanoseconds};
use crate::query::rules::rewrite::{Correction, Operand, Relation, Scope};

pub(crate) struct Instants;

impl Correction for Instants {
    fn operands(&self, relation: Relation, operands: &mut [Operand]) -> Result<bool> {
        let unit =
            operands.iter().filter(|operand| operand.constant().is_none()).find_map(|operand| {
                match operand.data_type() {
                    DataType::Timestamp(unit, None) if *unit != TimeUnit::Nanosecond => Some(*unit),
                    _ => None,
                }
            });
        let Some(unit) = unit.filter(|_| relation.is_comparison()) else { return Ok(false) };
        let mut changed = false;
        for operand in operands {
            if let Some(value) = operand.constant().and_then(|text| in_unit(&text, unit)) {
                operand.change(|_| lit(value))?;
                changed = true;
            }
        }
        Ok(changed)
    }

    fn expr(&self, expr: &Expr, _: &Scope) -> Result<Option<Expr>> {
        let (Expr::Cast(Cast { expr: inner, field })
        | Expr::TryCast(TryCast { expr: inner, field })) = expr
        else {
            return Ok(None);
        };
        let text =
            inner.as_literal().filter(|_| matches!(field.data_type(), DataType::Timestamp(..)));
        let Some(text) = text.and_then(|text| with_seconds(text.try_as_str()??)) else {
            return Ok(None);
        };
        Ok(Some(expr.clone().map_children(|_| Ok(Transformed::yes(lit(&text))))?.data))
    }
}

/// Completes a time such as `2021-01-15 12:30` or `2021-01-15T12`. It is `None` for any other text.
fn with_seconds(text: &str) -> Option<String> {
    let (day, clock) =
        text.split_once(['T', ' ']).filter(|(day, _)| day.len() == "2021-01-15".len())?;
    match clock.as_bytes() {
        [b'0'..=b'9', b'0'..=b'9'] => Some(format!("{day}T{clock}:00:00")),
        [_, _, b':', _, _] => Some(format!("{day}T{clock}:00")),
        _ => None,
    }
}

/// The timestamp that a text spells, if the unit can hold it.
pub(crate) fn in_unit(text: &ScalarValue, unit: TimeUnit) -> Option<ScalarValue> {
    let text = text.try_as_str()??;
    let time = string_to_datetime(&Utc, with_seconds(text).as_deref().unwrap_or(text)).ok()?;
    let instant = i128::from(time.timestamp()) * SECOND + i128::from(time.timestamp_subsec_nanos());
    let tick = nanoseconds(unit);
    let ticks = i64::try_from(instant / tick).ok().filter(|_| instant % tick == 0)?;
    ScalarValue::from(ticks).cast_to(&DataType::Timestamp(unit, None)).ok()
}
