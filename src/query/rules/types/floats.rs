//! Rounds a number that is compared with a `Float32` to a `Float32`.
//!
//! DataFusion would widen the `Float32` instead, and then `lat = 0.1` misses the label that prints
//! as 0.1. Two stored or computed values of our own tables are compared exactly.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, lit};

use crate::formats::dataset::COORDINATE_KEY;
use crate::query::rules::reach::is_our_table;
use crate::query::rules::rewrite::casts::explicit;
use crate::query::rules::rewrite::{ColumnOrigin, Correction, Operand, Relation};
use crate::warnings::warning;

pub(crate) struct SinglePrecision;

impl Correction for SinglePrecision {
    fn operands(&self, relation: Relation, operands: &mut [Operand]) -> Result<bool> {
        let Some(single) = operands.iter().find(|operand| is_single(operand)) else {
            return Ok(false);
        };
        if !operands.iter().any(is_wide) {
            return Ok(false);
        }
        let single = single.origins();
        match relation {
            _ if relation.is_comparison() => narrow(relation, &single, operands),
            Relation::UnionColumn => widen_labels(operands),
            Relation::Either
                if operands
                    .iter()
                    .filter(|operand| is_wide(operand))
                    .all(|operand| may_stand_for_single(operand, &single)) =>
            {
                widen_labels(operands)
            }
            _ => Ok(false),
        }
    }
}

fn is_single(operand: &Operand) -> bool {
    *operand.data_type() == DataType::Float32
}

fn is_wide(operand: &Operand) -> bool {
    *operand.data_type() == DataType::Float64 || operand.data_type().is_decimal()
}

/// The name of the coordinate that a value is.
fn coordinate(origins: &[ColumnOrigin]) -> Option<&String> {
    let is_label = |origin: &ColumnOrigin| {
        !origin.path.is_computed && origin.field.metadata().contains_key(COORDINATE_KEY)
    };
    origins.first().filter(|_| origins.iter().all(is_label)).map(|origin| origin.field.name())
}

/// Whether a wide value may stand for the `Float32` that prints like it: it is in the statement
/// itself, in someone else's table, or the same coordinate in another store.
fn may_stand_for_single(wide: &Operand, single: &[ColumnOrigin]) -> bool {
    let is_ours = |origin: &ColumnOrigin| origin.table.as_deref().is_some_and(is_our_table);
    let origins = wide.origins();
    let is_cast = matches!(wide.expr, Expr::Cast(_));
    (origins.is_empty() && !is_cast)
        || (!origins.is_empty() && !origins.iter().any(is_ours) && single.iter().any(is_ours))
        || coordinate(&origins).is_some_and(|name| coordinate(single) == Some(name))
}

fn narrow(relation: Relation, single: &[ColumnOrigin], operands: &mut [Operand]) -> Result<bool> {
    let mut changed = false;
    for wide in operands.iter_mut().filter(|operand| is_wide(operand)) {
        match wide.constant() {
            Some(value) => {
                let Some(value) = rounded(&value) else { continue };
                wide.change(|_| lit(value))?;
            }
            None if may_stand_for_single(wide, single) => {
                wide.change(|expr| explicit(expr, &DataType::Float32))?
            }
            None => {
                if let (Some(name), Expr::Column(other)) = (coordinate(single), &wide.expr)
                    && relation.is_equality()
                {
                    warning!(
                        "'{name}' is Float32 and '{0}' is not, so labels that print alike may differ. To match those, write CAST({0} AS REAL)",
                        other.name
                    );
                }
                continue;
            }
        }
        changed = true;
    }
    Ok(changed)
}

/// Turns each `Float32` label that joins a column of doubles into the double that prints like it.
fn widen_labels(operands: &mut [Operand]) -> Result<bool> {
    let mut changed = false;
    for label in operands
        .iter_mut()
        .filter(|operand| is_single(operand) && coordinate(&operand.origins()).is_some())
    {
        label.change(|expr| explicit(explicit(expr, &DataType::Utf8), &DataType::Float64))?;
        changed = true;
    }
    Ok(changed)
}

/// The nearest `Float32`, unless the number is beyond their range.
pub(crate) fn rounded(value: &ScalarValue) -> Option<ScalarValue> {
    let wide = Some(value).filter(|value| value.data_type().is_numeric() || value.is_null())?;
    let ScalarValue::Float64(wide) = wide.cast_to(&DataType::Float64).ok()? else { return None };
    let fits = |wide: f64| {
        let narrow = wide as f32;
        narrow.is_finite() == wide.is_finite() && (narrow == 0.0) == (wide == 0.0)
    };
    wide.is_none_or(fits).then(|| ScalarValue::Float32(wide.map(|wide| wide as f32)))
}
