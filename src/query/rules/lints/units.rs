//! Warns where one quantity in two units is added, subtracted, compared or put into one column.
//!
//! Units are free text, so only the usual spellings of those that get mixed up are known.

use datafusion::common::Result;
use datafusion::logical_expr::{Expr, Operator};

use crate::query::rules::attributes::metadata_of;
use crate::query::rules::rewrite::{Correction, Operand, Relation, Scope};
use crate::warnings::warning;

/// For each quantity, its units, each with its spellings as [`plain_spelling`] gives them.
const QUANTITIES: [&[&[&str]]; 7] = [
    &[
        &["k", "kelvin", "degk", "degreek", "degreesk", "degreeskelvin"],
        &["c", "°c", "degc", "celsius", "degreec", "degreesc", "degreecelsius", "degreescelsius"],
        &["f", "°f", "degf", "fahrenheit", "degreef", "degreesf", "degreesfahrenheit"],
    ],
    &[&["pa", "pascal", "pascals"], &["hpa", "mb", "mbar", "millibar", "millibars"], &["kpa"]],
    &[&["m", "meter", "meters", "metre", "metres"], &["cm"], &["mm", "kgm-2", "kg/m2"], &["km"]],
    &[&["ms-1", "m/s"], &["cms-1", "cm/s"], &["kmh-1", "km/h"], &["kt", "knot", "knots"]],
    &[
        &["kgm-2s-1", "kg/m2/s", "mms-1", "mm/s"],
        &["mmh-1", "mm/h", "mm/hr", "mm/hour"],
        &["mmd-1", "mmday-1", "mm/d", "mm/day"],
    ],
    &[&["1", "(0-1)", "fraction"], &["%", "percent"]],
    &[&["kgkg-1", "kg/kg"], &["gkg-1", "g/kg"]],
];

pub(crate) struct MixedUnits;

impl Correction for MixedUnits {
    fn operands(&self, _: Relation, operands: &mut [Operand]) -> Result<bool> {
        if operands.iter().filter(|operand| operand.data_type().is_numeric()).count() > 1 {
            warn(operands.iter().filter_map(|operand| units_of(&operand.expr, operand.scope)));
        }
        Ok(false)
    }

    fn expr(&self, expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
        if let Expr::BinaryExpr(sum) = expr
            && matches!(sum.op, Operator::Plus | Operator::Minus)
        {
            warn([&sum.left, &sum.right].into_iter().filter_map(|term| units_of(term, scope)));
        }
        Ok(None)
    }
}

struct Units {
    written: String,
    quantity: usize,
    unit: usize,
}

fn units_of(value: &Expr, scope: &Scope) -> Option<Units> {
    let written = metadata_of(value, scope.inputs())?.remove("units")?;
    let spelling = plain_spelling(&written);
    let (quantity, unit) = QUANTITIES.iter().enumerate().find_map(|(quantity, units)| {
        Some((quantity, units.iter().position(|spellings| spellings.contains(&spelling.as_str()))?))
    })?;
    Some(Units { written, quantity, unit })
}

fn plain_spelling(units: &str) -> String {
    units.to_lowercase().replace([' ', '_', '*', '^', '.'], "")
}

fn warn(mut values: impl Iterator<Item = Units>) {
    let Some(first) = values.next() else { return };
    if let Some(other) =
        values.find(|other| other.quantity == first.quantity && other.unit != first.unit)
    {
        warning!(
            "a value in '{}' meets one in '{}'. Convert one of them first, in brackets, as in a - (b + 273.15)",
            first.written,
            other.written
        );
    }
}
