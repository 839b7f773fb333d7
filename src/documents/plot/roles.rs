//! Chooses each column's role in a plot (x, value, error or series) where the options do not say.
//!
//! The *keys* are the leading columns that tell the rows apart, and the value follows them.

use std::collections::HashMap;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, plan_datafusion_err, plan_err};

use super::columns::{field, is_coordinate, vertical_direction};
use super::options::{PlotKind, PlotOptions};
use super::{band, curved_grid};
use crate::errors::suggestion;
use crate::warnings::warning;

/// A key with more values than this makes a heat map, and not a series for each.
const FEW_SERIES: usize = 8;

/// The usual names of the horizontal axis, in order of preference.
const HORIZONTAL: [&str; 6] = ["t", "lon", "longitude", "x", "time", "mc_time"];

pub(super) struct Roles {
    /// The key of a chart, or the column along a heat map's horizontal axis. `None` stands for the row numbers.
    pub x: Option<usize>,
    pub value: usize,
    pub error: Option<usize>,
    pub series: Vec<usize>,
    pub band: Option<[usize; 2]>,
    /// The column along a heat map's vertical axis.
    pub y: Option<usize>,
    /// Whether a chart's key runs along the vertical axis.
    pub is_upright: bool,
}

/// Numbers the rows' combinations of some columns' values, from 0 in the order of first sight.
pub(super) fn combinations(rows: &RecordBatch, columns: &[usize]) -> Result<(Vec<usize>, usize)> {
    if columns.is_empty() {
        return Ok((vec![0; rows.num_rows()], 1));
    }
    let columns: Vec<ArrayRef> = columns.iter().map(|&at| rows.column(at).clone()).collect();
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
    let encoded = RowConverter::new(fields.collect())?.convert_columns(&columns)?;
    let mut seen = HashMap::new();
    let number = |row| {
        let next = seen.len();
        *seen.entry(row).or_insert(next)
    };
    Ok((encoded.iter().map(number).collect(), seen.len()))
}

pub(super) fn find_column(rows: &RecordBatch, name: &str) -> Result<usize> {
    let names: Vec<_> =
        rows.schema_ref().fields().iter().map(|field| field.name().as_str()).collect();
    let exact = names.iter().position(|column| *column == name);
    exact.or(names.iter().position(|column| column.eq_ignore_ascii_case(name))).ok_or_else(|| {
        let (hint, listed) = (suggestion(name, names.iter().copied()), names.join(", "));
        plan_datafusion_err!("there is no column '{name}' to draw.{hint} The columns are: {listed}")
    })
}

fn is_error(name: &str) -> bool {
    let mut words = name.split(|c: char| !c.is_alphanumeric());
    words.any(|word| ["error", "err", "stderr", "sem"].contains(&word))
}

fn lowercase_name(rows: &RecordBatch, column: usize) -> String {
    field(rows, column).name().to_lowercase()
}

fn is_floating(rows: &RecordBatch, column: usize) -> bool {
    rows.column(column).data_type().is_floating()
}

fn is_usual_key(rows: &RecordBatch, column: usize) -> bool {
    HORIZONTAL.contains(&lowercase_name(rows, column).as_str())
}

fn is_vertical(rows: &RecordBatch, column: usize) -> bool {
    vertical_direction(field(rows, column)).is_some()
}

/// The roles that are fixed before any is guessed.
struct Stated {
    x: Option<usize>,
    y: Option<usize>,
    value: Option<usize>,
    error: Option<usize>,
    series: Vec<usize>,
    band: Option<[usize; 2]>,
    is_upright: bool,
}

impl Stated {
    fn by_options(rows: &RecordBatch, spec: &PlotOptions) -> Result<Self> {
        let find = |given: &Option<String>| {
            let name = given.as_deref().filter(|name| *name != "none");
            name.map(|name| find_column(rows, name)).transpose()
        };
        let series = spec.series.iter().flatten().filter(|name| *name != "none");
        let stated = Self {
            x: find(&spec.x)?,
            y: find(&spec.y)?,
            value: find(&spec.value)?,
            error: find(&spec.error)?,
            series: series.map(|name| find_column(rows, name)).collect::<Result<_>>()?,
            band: spec.band.as_deref().map(|name| band::columns(rows, name)).transpose()?,
            is_upright: false,
        };
        let may_be_map = spec.kind.is_none_or(|kind| kind == PlotKind::Heatmap)
            && [&spec.x, &spec.y, &spec.error, &spec.band].iter().all(|name| name.is_none())
            && spec.series.is_none();
        if may_be_map && let Some((x, y)) = curved_grid::coordinates(rows)? {
            return Ok(Self { x: Some(x), y: Some(y), ..stated });
        }
        stated.with_y_resolved(rows, spec.kind)
    }

    /// In a heat map, `y` is the second key. In a chart it is the value, unless it is text, a time or a vertical
    /// coordinate: then it is the key of an upright chart, or of a heat map if `x` is no measured number either.
    fn with_y_resolved(self, rows: &RecordBatch, kind: Option<PlotKind>) -> Result<Self> {
        let is_key = |y: usize| !rows.column(y).data_type().is_numeric() || is_vertical(rows, y);
        let is_label = |x: usize| is_key(x) || is_coordinate(field(rows, x));
        match (kind, self.y, self.value) {
            (_, None, _) | (Some(PlotKind::Heatmap), ..) | (None, _, Some(_)) => Ok(self),
            (None, Some(y), None) if is_key(y) && self.x.is_some_and(is_label) => Ok(self),
            (_, _, Some(_)) => plan_err!("give either y or value"),
            (_, Some(y), None) if is_key(y) => {
                Ok(Self { x: Some(y), y: None, value: self.x, is_upright: true, ..self })
            }
            (_, y, None) => Ok(Self { y: None, value: y, ..self }),
        }
    }

    /// The columns that are no key, error or band so far.
    fn free_columns(&self, rows: &RecordBatch) -> Vec<usize> {
        let taken = [self.x, self.y, self.error].into_iter().flatten();
        let taken = taken.chain(self.series.iter().copied()).chain(self.band.into_iter().flatten());
        let taken = Vec::from_iter(taken);
        (0..rows.num_columns()).filter(|column| !taken.contains(column)).collect()
    }
}

/// The columns that could be the value. Errors and coordinates could only if nothing else can.
fn candidates(rows: &RecordBatch, free: &[usize]) -> Vec<usize> {
    let mut numbers = free.to_vec();
    numbers.retain(|&at| rows.column(at).data_type().is_numeric());
    if numbers.iter().any(|&at| !is_error(&lowercase_name(rows, at))) {
        numbers.retain(|&at| !is_error(&lowercase_name(rows, at)));
    }
    if numbers.iter().any(|&at| !is_coordinate(field(rows, at)) && is_floating(rows, at)) {
        numbers.retain(|&at| !is_coordinate(field(rows, at)));
    }
    numbers
}

/// The value, if its name or its error tells it.
fn named_value(rows: &RecordBatch, free: &[usize], candidates: &[usize]) -> Option<usize> {
    let name = |at: usize| lowercase_name(rows, at);
    let find = |is_it: &dyn Fn(usize) -> bool| candidates.iter().copied().find(|&at| is_it(at));
    let precedes_key =
        |at: &usize| free.iter().any(|other| other > at && is_usual_key(rows, *other));
    find(&|at| name(at) == "value")
        .or(find(&|at| at + 1 < rows.num_columns() && is_error(&name(at + 1))))
        // As in `SELECT avg(correlation), time`.
        .or(find(&|at| is_floating(rows, at) && name(at).contains('(')).filter(precedes_key))
}

/// The keys that tell the rows apart besides the stated ones. They come before the column `last`, or have a usual name.
fn further_keys(
    rows: &RecordBatch,
    stated: &Stated,
    last: usize,
    is_value_known: bool,
) -> Result<Vec<usize>> {
    let mut keys = Vec::from_iter(stated.x.into_iter().chain(stated.y));
    keys.extend(&stated.series);
    let (given, mut told_apart) = (keys.len(), combinations(rows, &keys)?.1);
    let may_be_key = |&at: &usize| {
        (at < last || (at > last && is_usual_key(rows, at)))
            && !rows.column(at).data_type().is_nested()
    };
    for column in stated.free_columns(rows).into_iter().filter(may_be_key) {
        // A measured number tells all rows apart, but is a key only as the x of a curve.
        let is_measured = !is_value_known
            && is_floating(rows, column)
            && !keys.is_empty()
            && combinations(rows, &[column])?.1 > rows.num_rows() / 2;
        if told_apart == rows.num_rows() || is_measured {
            break;
        }
        let count = combinations(rows, &[&keys[..], &[column]].concat())?.1;
        if count > told_apart {
            keys.push(column);
            told_apart = count;
        }
    }
    Ok(keys.split_off(given))
}

/// The column after the value or named after it, if its name says that it is an error.
fn error_of(rows: &RecordBatch, free: &[usize], value: usize) -> Option<usize> {
    free.iter().copied().find(|&at| {
        let name = lowercase_name(rows, at);
        let belongs_to_value = at == value + 1 || name.contains(&lowercase_name(rows, value));
        at != value
            && is_error(&name)
            && rows.column(at).data_type().is_numeric()
            && belongs_to_value
    })
}

/// Whether two keys are the sides of a matrix, a map or a vertical section.
fn are_sides(rows: &RecordBatch, x: usize, y: usize) -> bool {
    let (across, up) = (lowercase_name(rows, x), lowercase_name(rows, y));
    let stem = |name: &str| name.trim_end_matches(char::is_numeric).to_owned();
    let pair = (across.trim_end_matches("gitude"), up.trim_end_matches("itude"));
    let is_angle = |name: &str| ["lat", "latitude", "lon", "longitude"].contains(&name);
    stem(&across) == stem(&up)
        || [("lon", "lat"), ("x", "y"), ("j", "i")].contains(&pair)
        || (is_angle(&across) && is_vertical(rows, y))
        || (is_angle(&up) && is_vertical(rows, x))
}

impl Roles {
    pub fn of(rows: &RecordBatch, spec: &PlotOptions) -> Result<Self> {
        let stated = Stated::by_options(rows, spec)?;
        let free = stated.free_columns(rows);
        let mut candidates = candidates(rows, &free);
        let known_value = stated.value.or(named_value(rows, &free, &candidates));
        let Some(last) = known_value.or(candidates.last().copied()) else {
            return plan_err!("the result has no column of numbers to draw");
        };
        let mut keys = further_keys(rows, &stated, last, known_value.is_some())?;
        candidates.retain(|at| keys.iter().all(|key| key < at));
        let first_float = candidates.iter().copied().find(|&at| is_floating(rows, at));
        let value = known_value.or(first_float).unwrap_or(last);
        if !rows.column(value).data_type().is_numeric() {
            return plan_err!("column '{}' holds no numbers to draw", lowercase_name(rows, value));
        }
        let error = if spec.error.is_some() { stated.error } else { error_of(rows, &free, value) };

        let called =
            |name: &&str| keys.iter().copied().find(|&at| lowercase_name(rows, at) == *name);
        let x = (stated.x)
            .or(HORIZONTAL.iter().find_map(called))
            .or(keys.last().copied())
            .or(free.first().copied().filter(|first| *first < value));
        if known_value.is_none() {
            let is_drawn =
                |at: &usize| [x, error, Some(value)].contains(&Some(*at)) || keys.contains(at);
            report_undrawn(rows, free.iter().copied().filter(|at| !is_drawn(at)));
        }
        keys.retain(|key| Some(*key) != x);
        let Stated { y, band, is_upright, .. } = stated;
        let mut roles = Self { x, value, error, series: stated.series, band, y, is_upright };
        roles.y = roles.second_side(rows, spec, &keys)?;
        if spec.series.is_none() {
            roles.series = keys;
        }
        Ok(if spec.x.is_none() { roles.with_vertical_key_upright(rows, spec) } else { roles })
    }

    /// The vertical side, if the plot is a heat map. `keys` are those that have no role yet.
    fn second_side(
        &self,
        rows: &RecordBatch,
        spec: &PlotOptions,
        keys: &[usize],
    ) -> Result<Option<usize>> {
        let has_many_series = |y: usize| -> Result<bool> {
            Ok(self.error.is_none()
                && lowercase_name(rows, y) != "state"
                && combinations(rows, &[y])?.1 > FEW_SERIES)
        };
        let may_be_map =
            spec.series.is_none() && self.band.is_none() && !(self.is_upright && spec.x.is_some());
        match (spec.kind, self.x, self.y, keys) {
            (_, Some(_), Some(y), _) | (Some(PlotKind::Heatmap), Some(_), None, &[.., y]) => {
                Ok(Some(y))
            }
            (None, Some(x), None, &[y])
                if may_be_map && (are_sides(rows, x, y) || has_many_series(y)?) =>
            {
                Ok(Some(y))
            }
            (Some(PlotKind::Heatmap), ..) | (_, _, Some(_), _) => {
                plan_err!("a heat map needs two keys and a value. Name them with x, y and value")
            }
            _ => Ok(None),
        }
    }

    /// Moves a pressure, a height or a depth to the vertical axis, unless the options have put something else there.
    fn with_vertical_key_upright(self, rows: &RecordBatch, spec: &PlotOptions) -> Self {
        let belongs_upright =
            self.is_upright || (spec.y.is_none() && self.x.is_some_and(|x| is_vertical(rows, x)));
        match self.y {
            Some(_) if belongs_upright => Self { x: self.y, y: self.x, ..self },
            _ => Self { is_upright: belongs_upright, ..self },
        }
    }
}

/// Warns of measured columns that the plot does not show.
fn report_undrawn(rows: &RecordBatch, columns: impl Iterator<Item = usize>) {
    let measured = columns.filter(|&at| is_floating(rows, at) && !is_coordinate(field(rows, at)));
    let names = Vec::from_iter(measured.map(|at| lowercase_name(rows, at)));
    if !names.is_empty() {
        warning!("not drawn: {}. The options y, error and series choose columns", names.join(", "));
    }
}
