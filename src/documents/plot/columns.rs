//! Reads a result's columns for drawing: their numbers, their titles and their directions.

use std::collections::HashMap;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Float64Type, TimeUnit};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, plan_err};

use super::axis::{Unit, label};
use crate::formats::dataset::{CALENDAR_KEY, COORDINATE_KEY};
use crate::formats::time::{Calendar, SECOND};
use crate::warnings::warning;

const PRESSURE_UNITS: [&str; 9] =
    ["pa", "hpa", "kpa", "mb", "mbar", "millibar", "millibars", "dbar", "decibar"];

/// The usual names of coordinates that grow towards the ground or the bottom of the sea.
const DOWNWARD_NAMES: [&str; 4] = ["plev", "pressure_level", "isobaricinhpa", "depth"];

/// The way in which a vertical coordinate grows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Up,
    Down,
}

pub(super) fn field(rows: &RecordBatch, column: usize) -> &Field {
    rows.schema_ref().field(column)
}

pub(super) fn name(rows: &RecordBatch, column: usize) -> &str {
    field(rows, column).name()
}

pub(super) fn is_coordinate(field: &Field) -> bool {
    field.metadata().contains_key(COORDINATE_KEY)
}

/// A column's name with its units, which CF writes as `1` if there are none.
pub(super) fn title(rows: &RecordBatch, column: usize) -> String {
    let units = field(rows, column).metadata().get("units").map(|units| units.trim());
    match units.filter(|units| !["", "1"].contains(units)) {
        Some(units) => format!("{} [{units}]", name(rows, column)),
        None => name(rows, column).to_owned(),
    }
}

/// The direction of a vertical coordinate, which CF tells by the attribute `positive` or by units of pressure.
/// Fluxes have that attribute too, and the surface pressure those units, so a variable that is no coordinate has none.
pub(super) fn vertical_direction(field: &Field) -> Option<Direction> {
    let attribute = |name: &str| {
        let text = field.metadata().get(name).filter(|_| is_coordinate(field));
        text.map(|text| text.trim().to_lowercase())
    };
    let is_pressure = attribute("units").is_some_and(|units| PRESSURE_UNITS.contains(&&*units));
    let has_usual_name = DOWNWARD_NAMES.contains(&field.name().to_lowercase().as_str())
        && (is_coordinate(field) || field.metadata().is_empty());
    match attribute("positive").as_deref() {
        _ if !field.data_type().is_numeric() => None,
        Some("down") => Some(Direction::Down),
        _ if is_pressure => Some(Direction::Down),
        Some("up") => Some(Direction::Up),
        _ => has_usual_name.then_some(Direction::Down),
    }
}

/// A column as numbers, with NaN for NULL.
pub(super) fn numbers(rows: &RecordBatch, column: usize) -> Result<(Vec<f64>, Unit)> {
    let values = rows.column(column);
    Ok(match values.data_type() {
        data_type if data_type.is_integer() => (floats(values, 1.0)?, Unit::Whole),
        data_type if data_type.is_numeric() => (floats(values, 1.0)?, Unit::Real),
        DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 => {
            let ticks = cast(values, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
            (floats(&cast(&ticks, &DataType::Int64)?, 1e6)?, Unit::Time(Calendar::Proleptic))
        }
        _ => {
            let (numbers, names) = categories(values)?;
            match field(rows, column).metadata().get(CALENDAR_KEY) {
                Some(calendar) => model_dates(&numbers, &names, calendar),
                None => (numbers, Unit::Names(names)),
            }
        }
    })
}

fn floats(values: &ArrayRef, divisor: f64) -> Result<Vec<f64>> {
    let floats = cast(values, &DataType::Float64)?;
    let floats = floats.as_primitive::<Float64Type>().iter();
    Ok(floats.map(|value| value.unwrap_or(f64::NAN) / divisor).collect())
}

/// Numbers the distinct values in the order of first sight. Gives each row's number, and each number's text.
fn categories(values: &ArrayRef) -> Result<(Vec<f64>, Vec<String>)> {
    let (mut names, mut seen) = (Vec::new(), HashMap::new());
    let number = |row| {
        let name = label(&array_value_to_string(values, row)?);
        Ok(*seen.entry(name).or_insert_with_key(|name| {
            names.push(name.clone());
            (names.len() - 1) as f64
        }))
    };
    Ok(((0..values.len()).map(number).collect::<Result<_>>()?, names))
}

/// Turns the categories of a model calendar's dates into seconds. The column may mix several calendars.
fn model_dates(numbers: &[f64], dates: &[String], calendar: &str) -> (Vec<f64>, Unit) {
    let calendar = Calendar::parse(calendar).unwrap_or(Calendar::OF_ALL_DATES);
    let seconds = |date: &String| {
        calendar.instant(date).map_or(f64::NAN, |instant| instant as f64 / SECOND as f64)
    };
    let seconds = Vec::from_iter(dates.iter().map(seconds));
    (numbers.iter().map(|number| seconds[*number as usize]).collect(), Unit::Time(calendar))
}

pub(super) fn can_show(value: f64, is_log: bool) -> bool {
    value.is_finite() && (value > 0.0 || !is_log)
}

pub(super) fn report_left_out(shown: usize, rows: usize, is_log: bool) -> Result<()> {
    let cause = if is_log { "NULL, not finite or not positive" } else { "NULL or not finite" };
    if shown == 0 {
        return plan_err!("there is nothing to draw: every row is {cause}");
    } else if shown < rows {
        warning!("not drawn, being {cause}: {} of {rows} rows", rows - shown);
    }
    Ok(())
}
