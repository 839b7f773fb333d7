//! Chooses each column's role in a plot (x, value, error or series) where the options do not say.
//!
//! The *keys* are the leading columns that tell the rows apart, and the value follows them.

use std::collections::HashMap;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, plan_datafusion_err, plan_err};

use super::band;
use super::figure::{PlotKind, PlotOptions};
use crate::errors::suggestion;
use crate::formats::dataset::COORDINATE_KEY;
use crate::warnings::warning;

/// A key with more values than this makes a heat map, and not a series for each.
const FEW_SERIES: usize = 8;

/// The usual names of the horizontal axis, in order of preference.
const HORIZONTAL: [&str; 6] = ["t", "lon", "longitude", "x", "time", "mc_time"];

pub(super) struct Roles {
    /// The column along the horizontal axis. `None` puts the row numbers there.
    pub x: Option<usize>,
    pub value: usize,
    pub error: Option<usize>,
    pub series: Vec<usize>,
    pub band: Option<[usize; 2]>,
    /// The column along a heat map's vertical axis.
    pub y: Option<usize>,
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

impl Roles {
    pub fn of(rows: &RecordBatch, spec: &PlotOptions) -> Result<Self> {
        let name = |at: usize| rows.schema_ref().field(at).name().to_lowercase();
        let data_type = |at: usize| rows.column(at).data_type();
        let stated = |given: &Option<String>| {
            given
                .as_deref()
                .filter(|name| *name != "none")
                .map(|name| find_column(rows, name))
                .transpose()
        };
        let (x, y, error) = (stated(&spec.x)?, stated(&spec.y)?, stated(&spec.error)?);
        let series = spec.series.iter().flatten().filter(|name| *name != "none");
        let series = series.map(|name| find_column(rows, name)).collect::<Result<Vec<_>>>()?;
        // In a heat map, y is the second key. Elsewhere it is another name for the value.
        let (y, value) = match (spec.kind, stated(&spec.value)?) {
            (Some(PlotKind::Heatmap), value) | (None, value @ Some(_)) => (y, value),
            (_, Some(_)) if y.is_some() => return plan_err!("give either y or value"),
            (_, value) => (None, value.or(y)),
        };

        let band = spec.band.as_deref().map(|name| band::columns(rows, name)).transpose()?;
        let is_taken =
            |at: &usize| series.iter().chain(band.iter().flatten()).any(|taken| taken == at);
        let is_free = |at: &usize| ![x, y, error].contains(&Some(*at)) && !is_taken(at);
        let free_columns = || (0..rows.num_columns()).filter(is_free);
        let mut numbers: Vec<_> = free_columns().filter(|&at| data_type(at).is_numeric()).collect();
        if numbers.iter().any(|&at| !is_error(&name(at))) {
            numbers.retain(|&at| !is_error(&name(at)));
        }
        let is_coordinate =
            |at: usize| rows.schema_ref().field(at).metadata().contains_key(COORDINATE_KEY);
        if numbers.iter().any(|&at| !is_coordinate(at) && data_type(at).is_floating()) {
            numbers.retain(|&at| !is_coordinate(at));
        }
        let is_usual_key = |at: usize| HORIZONTAL.contains(&name(at).as_str());
        let find_number =
            |predicate: &dyn Fn(usize) -> bool| numbers.iter().copied().find(|&at| predicate(at));
        let value = value
            .or(find_number(&|at| name(at) == "value"))
            .or(find_number(&|at| at + 1 < rows.num_columns() && is_error(&name(at + 1))))
            // As in `SELECT avg(correlation), time`.
            .or(find_number(&|at| data_type(at).is_floating() && name(at).contains('('))
                .filter(|at| free_columns().skip_while(|other| other <= at).any(is_usual_key)));
        let is_named = value.is_some();
        let Some(last) = value.or(numbers.last().copied()) else {
            return plan_err!("the result has no column of numbers to draw");
        };
        let mut keys: Vec<_> = x.into_iter().chain(y).chain(series.iter().copied()).collect();
        let (given, mut told_apart) = (keys.len(), combinations(rows, &keys)?.1);
        for column in free_columns().filter(|&at| {
            (at < last || (at > last && is_usual_key(at))) && !data_type(at).is_nested()
        }) {
            // A measured number tells all rows apart, but is a key only as the x of a curve.
            let is_measured = !is_named
                && data_type(column).is_floating()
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
        let mut found = keys.split_off(given);
        numbers.retain(|at| found.iter().all(|key| key < at));
        let value = value.or(numbers.iter().copied().find(|&at| data_type(at).is_floating()));
        let value = value.unwrap_or(last);
        if !data_type(value).is_numeric() {
            return plan_err!("column '{}' holds no numbers to draw", name(value));
        }
        let mut errors = free_columns().filter(|&at| at != value && is_error(&name(at)));
        let belongs_to_value = |at: &usize| {
            data_type(*at).is_numeric() && (*at == value + 1 || name(*at).contains(&name(value)))
        };
        let error = if spec.error.is_some() { error } else { errors.find(belongs_to_value) };

        let usual = HORIZONTAL
            .iter()
            .find_map(|usual_name| found.iter().copied().find(|&at| name(at) == *usual_name));
        let x = x
            .or(usual)
            .or(found.last().copied())
            .or(free_columns().next().filter(|first| *first < value));
        let is_unused = |at: &usize| {
            data_type(*at).is_floating()
                && ![x, error, Some(value)].contains(&Some(*at))
                && !found.contains(at)
                && !is_coordinate(*at)
        };
        let unused: Vec<_> = free_columns().filter(is_unused).map(name).collect();
        if !is_named && !unused.is_empty() {
            warning!(
                "not drawn: {}. The options y, error and series choose columns",
                unused.join(", ")
            );
        }
        found.retain(|key| Some(*key) != x);
        let is_map = |x: usize, y: usize| -> Result<bool> {
            let (across, up) = (name(x), name(y));
            let stem = |name: &str| name.trim_end_matches(char::is_numeric).to_owned();
            let is_pair = stem(&across) == stem(&up)
                || [("lon", "lat"), ("x", "y"), ("j", "i")]
                    .contains(&(across.trim_end_matches("gitude"), up.trim_end_matches("itude")));
            Ok(is_pair
                || (error.is_none() && up != "state" && combinations(rows, &[y])?.1 > FEW_SERIES))
        };
        let y = match (spec.kind, x, y, &found[..]) {
            (_, Some(_), Some(y), _) => Some(y),
            (Some(PlotKind::Heatmap), Some(_), None, [.., y]) => Some(*y),
            (None, Some(x), None, &[y])
                if spec.series.is_none() && band.is_none() && is_map(x, y)? =>
            {
                Some(y)
            }
            (Some(PlotKind::Heatmap), ..) | (_, _, Some(_), _) => {
                return plan_err!(
                    "a heat map needs two keys and a value. Name them with x, y and value"
                );
            }
            _ => None,
        };
        Ok(Self {
            x,
            value,
            error,
            series: if spec.series.is_some() { series } else { found },
            band,
            y,
        })
    }
}
