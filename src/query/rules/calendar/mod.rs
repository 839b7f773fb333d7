//! Dates of model calendars, which are text with a calendar in their metadata.
//!
//! DataFusion would read them as Gregorian timestamps: day 60 of a year without leap days becomes
//! day 61, and February 30 an error. So date functions, arithmetic and comparisons are replaced by
//! [`function`]s on the text. Those that give a date give text of the same calendar.

mod calls;
mod comparisons;
mod format;
mod function;
mod mixed;
mod operations;
pub(super) mod parts;

use datafusion::arrow::datatypes::Field;
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};

pub(crate) use self::calls::arithmetic;
pub(crate) use self::comparisons::{plain_label, sorts_as_text};
#[cfg(feature = "cluster")]
pub(crate) use self::function::functions;
pub(crate) use self::mixed::{
    KnownCalendars, as_mixed_dates, have_mixed_calendars, in_any_calendar,
};
use super::rewrite::{Correction, Operand, Relation, Scope};
use crate::formats::dataset::CALENDAR_KEY;

pub(crate) struct Calendars;

impl Correction for Calendars {
    fn operands(&self, relation: Relation, operands: &mut [Operand]) -> Result<bool> {
        comparisons::align(relation, operands)
    }

    fn expr(&self, expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
        calls::replace(expr, scope)
    }

    fn node(&self, plan: &LogicalPlan, scope: &Scope) -> Result<Option<LogicalPlan>> {
        calls::keep_through_aggregates(plan, scope)
    }
}

/// The name of a column's calendar.
pub(crate) fn calendar_of(field: &Field) -> Option<&str> {
    field.metadata().get(CALENDAR_KEY).filter(|_| field.data_type().is_string()).map(String::as_str)
}
