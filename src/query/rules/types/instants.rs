//! Gives a date that is compared with a timestamp that timestamp's unit.
//!
//! DataFusion would turn both into nanoseconds, which overflow before 1678.

use chrono::Utc;
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::lit;

use crate::formats::time::{SECOND, nanoseconds};
use crate::query::rules::rewrite::{Correction, Operand, Relation};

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
}

/// The timestamp that a text spells, if the unit can hold it.
pub(crate) fn in_unit(text: &ScalarValue, unit: TimeUnit) -> Option<ScalarValue> {
    let time = string_to_datetime(&Utc, text.try_as_str()??).ok()?;
    let instant = i128::from(time.timestamp()) * SECOND + i128::from(time.timestamp_subsec_nanos());
    let tick = nanoseconds(unit);
    let ticks = i64::try_from(instant / tick).ok().filter(|_| instant % tick == 0)?;
    ScalarValue::from(ticks).cast_to(&DataType::Timestamp(unit, None)).ok()
}
