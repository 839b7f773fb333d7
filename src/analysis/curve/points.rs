//! Reads a table as points whose values are observables. They may be that already, or have an `error` each,
//! or come in samples.

use std::collections::HashMap;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::{Result, exec_datafusion_err, exec_err};

use super::binding::rows_at;
use super::formula::Formula;
use super::samples::Samples;
use crate::analysis::correlator_data::failure;
use crate::analysis::fingerprint::Fingerprint;
use crate::observable::column::{self, decode};
use crate::observable::{Observable, ResamplingMethod};
use crate::query::tables::by_group::column_named;

/// Where a table has its errors.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::analysis) enum Errors {
    Observables,
    Column,
    Samples(ResamplingMethod),
}

pub(super) struct Points {
    /// Has a row for each point.
    pub rows: RecordBatch,
    pub values: Vec<Observable>,
    pub samples: Option<Samples>,
}

pub(in crate::analysis) fn column<'a>(rows: &'a RecordBatch, name: &str) -> Option<&'a ArrayRef> {
    rows.column_by_name(column_named(rows.schema_ref(), name)?.name())
}

fn required<'a>(rows: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    column(rows, name).ok_or_else(|| exec_datafusion_err!("the points have no column '{name}'"))
}

/// The values of a column of numbers or observables.
pub(super) fn numbers(rows: &RecordBatch, name: &str) -> Result<Vec<f64>> {
    let numbers = column::values(required(rows, name)?)?;
    let finite = numbers.iter().map(|number| number.filter(|number| number.is_finite()));
    finite.collect::<Option<_>>().ok_or_else(|| {
        exec_datafusion_err!("a point's '{name}' is NULL or not finite. Leave that point out")
    })
}

impl Points {
    pub fn read(rows: &RecordBatch, formula: &Formula, errors: Errors) -> Result<Self> {
        let (rows, samples) = match errors {
            Errors::Samples(method) => {
                let samples = Samples::read(rows, method)?;
                (samples.as_observables(rows, &formula.variables)?, Some(samples))
            }
            _ => (sorted_by_value(rows)?, None),
        };
        let values = match errors {
            Errors::Column => independent_values(&rows)?,
            _ => decode(required(&rows, "value")?)?.into_iter().flatten().collect(),
        };
        Ok(Self { rows, values, samples })
    }
}

/// The modes of `svdcut` are a source of error, so they must not depend on the order of the rows.
fn sorted_by_value(rows: &RecordBatch) -> Result<RecordBatch> {
    let values = numbers(rows, "value")?;
    let mut order = Vec::from_iter(0..values.len());
    order.sort_by(|a, b| values[*a].total_cmp(&values[*b]));
    rows_at(rows, &order)
}

/// Makes each row an input. It is named after its value and its error, so that it is the same input in another fit.
fn independent_values(rows: &RecordBatch) -> Result<Vec<Observable>> {
    let (values, errors) = (numbers(rows, "value")?, numbers(rows, "error")?);
    if errors.iter().any(|error| *error < 0.0) {
        return exec_err!("a point's error is negative");
    }
    let mut copies = HashMap::<_, usize>::new();
    let input = |(value, error): (f64, f64)| {
        let bits = (value.to_bits(), error.to_bits());
        let copy = *copies.entry(bits).and_modify(|copy| *copy += 1).or_default();
        Observable::input(value, error, &format!("point {}", Fingerprint::of((bits, copy))))
    };
    values.into_iter().zip(errors).map(input).collect::<Result<_, _>>().map_err(failure)
}
