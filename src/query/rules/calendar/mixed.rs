//! Dates whose calendar differs from row to row, or is not known until a keyed table has been expanded.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, lit};

use super::calendar_of;
use super::calls::{arithmetic, calendar};
use super::operations::Operation;
use crate::formats::dataset::CALENDAR_KEY;
use crate::formats::time::Calendar;
use crate::query::rules::rewrite::casts::as_written;
use crate::query::rules::rewrite::{Correction, Scope};

/// Stands in for a calendar's name in a column whose dates come from several calendars.
pub(super) const MIXED: &str = "mixed";

/// A column that promises no particular model calendar.
pub(crate) fn in_any_calendar(field: &Field) -> Field {
    let mut field = field.clone();
    if calendar_of(&field).is_some() {
        field.metadata_mut().insert(CALENDAR_KEY.to_owned(), MIXED.to_owned());
    }
    field
}

/// Whether some columns are all dates, and not all of one calendar.
pub(crate) fn have_mixed_calendars<'a>(
    mut fields: impl Iterator<Item = &'a Field> + Clone,
) -> bool {
    let mut calendars = fields.clone().map(|field| calendar_of(field).map(Calendar::parse));
    let first = calendars.next().flatten();
    calendars.any(|other| other != first)
        && fields.all(|field| {
            calendar_of(field).is_some() || matches!(field.data_type(), DataType::Timestamp(..))
        })
}

/// Dates as text that can stand beside those of any other calendar.
pub(crate) fn as_mixed_dates(dates: Expr) -> Expr {
    Operation::Text.call(MIXED, [dates])
}

/// Plans the arithmetic on dates again, once their types and calendars are known.
pub(crate) struct KnownCalendars;

impl Correction for KnownCalendars {
    fn expr(&self, expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
        let schema = &scope.schema;
        Ok(match expr {
            Expr::BinaryExpr(binary) if matches!(binary.op, Operator::Plus | Operator::Minus) => {
                let [left, right] =
                    [&binary.left, &binary.right].map(|side| as_written(side, schema));
                arithmetic(&left, binary.op, &right, schema)
            }
            Expr::ScalarFunction(call) if let Some(operation) = Operation::of(expr) => {
                let is_spelling =
                    matches!(operation, Operation::Text | Operation::Key | Operation::Unkey);
                let of_date = |date: &Expr| match date.get_type(schema) {
                    Ok(DataType::Timestamp(..)) => Some(Calendar::Proleptic.name().to_owned()),
                    _ => calendar(date, schema),
                };
                let mut calendars = call.args[1..].iter().filter_map(of_date);
                let known = calendars.next().filter(|first| calendars.all(|other| other == *first));
                let known = known
                    .filter(|name| !is_spelling && name != MIXED && call.args[0] == lit(MIXED));
                known.map(|name| operation.call(&name, call.args[1..].to_vec()))
            }
            _ => None,
        })
    }
}
