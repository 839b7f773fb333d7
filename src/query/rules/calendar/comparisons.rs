//! Gives dates that are compared or combined one spelling, and an order that holds for any year.
//!
//! Dates are compared as they are written, so a bound need not be a day of the calendar.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, lit};

use super::calendar_of;
use super::mixed::MIXED;
use super::operations::{Dates, Operation, is_bound, no_bound};
use crate::formats::time::Calendar;
use crate::query::rules::rewrite::{Operand, Relation};

pub(super) fn align(relation: Relation, operands: &mut [Operand]) -> Result<bool> {
    let mut changed = false;
    for operand in operands.iter_mut().filter(|_| relation.is_comparison()) {
        changed |= look_through_cast(operand)?;
    }
    let Some(calendar) = shared_calendar(operands) else { return Ok(changed) };
    let is_date = |operand: &Operand| {
        operand.data_type().is_string()
            || matches!(
                operand.data_type(),
                DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 | DataType::Null
            )
    };
    let stays_text =
        |operand: &Operand| operand.data_type().is_string() || operand.origins().is_empty();
    if relation == Relation::Distinct
        || !operands.iter().all(is_date)
        || (relation.is_choice() && !operands.iter().all(stays_text))
    {
        return Ok(changed);
    }
    for operand in operands.iter_mut().filter(|_| relation.is_comparison()) {
        changed |= require_date(operand, &calendar)?;
    }
    let is_ordered = matches!(relation, Relation::Ordered | Relation::Key { .. });
    let needs_keys = is_ordered && !operands.iter().all(has_four_digit_years);
    for operand in operands {
        let is_aligned = is_canonical(operand)
            && (!relation.is_choice() || calendar_of(&operand.field) == Some(&calendar));
        let value = operand.constant();
        let spelt = value.as_ref().and_then(plain_label).filter(|_| relation.is_comparison());
        match spelt {
            _ if needs_keys => {
                operand.change(|expr| Operation::Key.call(&calendar, [value.map_or(expr, lit)]))?
            }
            Some(label) => operand.change(|_| lit(label))?,
            None if is_aligned => continue,
            None => {
                operand.change(|expr| Operation::Text.call(&calendar, [value.map_or(expr, lit)]))?
            }
        }
        changed = true;
    }
    Ok(changed)
}

/// Refuses a text that is compared with dates and is none: a constant at once, and a column as it is read.
fn require_date(operand: &mut Operand, calendar: &str) -> Result<bool> {
    match operand.constant() {
        Some(value) if !is_bound(&value) => plan_err!("{}", no_bound(&value)),
        None if operand.data_type().is_string()
            && calendar_of(&operand.field).is_none()
            && Operation::of(&operand.expr).is_none() =>
        {
            operand.change(|expr| Operation::Bound.call(calendar, [expr])).map(|()| true)
        }
        _ => Ok(false),
    }
}

/// Replaces a cast of a model date, so that `CAST(time AS DATE) = '2000-03-01'` does not fail on the
/// February 30 in the column.
fn look_through_cast(operand: &mut Operand) -> Result<bool> {
    let Expr::Cast(cast) = &operand.expr else { return Ok(false) };
    let unit = match cast.field.data_type() {
        DataType::Date32 => Some("day"),
        DataType::Timestamp(_, None) => None,
        _ => return Ok(false),
    };
    let inner = Operand::new(&cast.expr, operand.scope)?;
    let Some(calendar) = calendar_of(&inner.field) else { return Ok(false) };
    operand.change(|_| match unit {
        Some(unit) => Operation::Trunc.call(calendar, [inner.expr.clone(), lit(unit)]),
        None => inner.expr.clone(),
    })?;
    Ok(true)
}

/// The operands' calendar, [`MIXED`] if they have several, or `None` if they have none.
pub(super) fn shared_calendar(operands: &[Operand]) -> Option<String> {
    let mut names = operands.iter().filter_map(|operand| calendar_of(&operand.field));
    let first = names.next()?;
    let is_shared = names.all(|name| Calendar::parse(name) == Calendar::parse(first));
    Some(if is_shared { first } else { MIXED }.to_owned())
}

/// Whether the text is known to be spelt as we spell dates.
fn is_canonical(operand: &Operand) -> bool {
    let is_stored = || {
        let origins = operand.origins();
        !origins.is_empty()
            && origins
                .iter()
                .all(|origin| !origin.path.is_computed && calendar_of(&origin.field).is_some())
    };
    calendar_of(&operand.field).is_some() && (Operation::of(&operand.expr).is_some() || is_stored())
}

/// Whether all of an operand's dates have years of four digits, so that they sort as text.
pub(super) fn has_four_digit_years(operand: &Operand) -> bool {
    match operand.constant() {
        Some(value) => value.is_null() || plain_label(&value).is_some(),
        None => {
            is_canonical(operand)
                && operand
                    .origins()
                    .iter()
                    .all(|origin| origin.labels().is_some_and(|labels| sorts_as_text(&labels)))
        }
    }
}

pub(crate) fn sorts_as_text(labels: &ArrayRef) -> bool {
    let has_four_digits = |label: &str| label.find('-') == Some(4);
    labels.as_string_opt::<i32>().is_some_and(|labels| labels.iter().flatten().all(has_four_digits))
}

/// A date as our text, if its year has four digits and no time zone moves it.
pub(crate) fn plain_label(value: &ScalarValue) -> Option<ScalarValue> {
    let label = |calendar: &str| Dates::new(&calendar.into()).label(value);
    let date =
        label("360_day").filter(|date| is_bound(value) && (0..10_000).contains(&date.year))?;
    (label("all_leap") == Some(date) && label("noleap") == Some(date))
        .then(|| date.to_string().into())
}
