//! Builds the rows of a result: the keys, then `value` and `error`, or `sample` and `value`, or `value` as an
//! observable.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use futures::{StreamExt, stream};

use super::shown::Shown;
use crate::analysis::correlator_data::{CorrelatorData, Sampling, failure};
use crate::analysis::named_bins::NamedBins;
use crate::analysis::sample_kinds::SERIES_KEY;
use crate::grid::Metadata;
use crate::observable::ResamplingMethod;
use crate::observable::{Observable, column};
use crate::query::Batches;

#[derive(Clone)]
pub(super) struct Results {
    pub schema: SchemaRef,
    shown: Shown,
    method: ResamplingMethod,
    /// The columns before `value`, and the other numbers.
    keys: Vec<Vec<i64>>,
    values: Vec<Vec<Option<f64>>>,
    problems: Option<Vec<Option<String>>>,
    /// The errors that autocorrelation would change; `None` if the call has chosen its own.
    open_errors: Option<Vec<OpenError>>,
    observables: Vec<OpenObservable>,
}

/// Where an observable is among the values, and what it will be made of.
#[derive(Clone)]
struct OpenObservable {
    column: usize,
    row: usize,
    /// The jackknife's, the full ensemble's first.
    samples: Vec<f64>,
    /// A zero with the errors that the samples do not show.
    unsampled: Option<Observable>,
}

/// Where an error is among the values, and the jackknife samples that it comes from.
#[derive(Clone)]
struct OpenError {
    column: usize,
    row: usize,
    samples: Vec<f64>,
}

pub(super) fn sample_field(sampling: &Sampling) -> Field {
    Field::new("sample", DataType::Int32, false).with_metadata(sampling.metadata())
}

impl Results {
    /// Starts a result without rows. `more` are further columns, with a value in each sample.
    pub fn new(keys: &[&str], shown: Shown, sampling: &Sampling, more: &[&str]) -> Self {
        let key = |name: &&str| {
            Field::new(
                *name,
                if *name == "oscillating" { DataType::Boolean } else { DataType::Int32 },
                false,
            )
        };
        let keys: Vec<_> = keys
            .iter()
            .map(key)
            .chain((shown == Shown::Samples).then(|| sample_field(sampling)))
            .collect();
        let value = |name: &str| {
            let data_type = match name {
                "dof" => DataType::Int32,
                "value" | "amplitude" if shown == Shown::Observables => column::data_type(),
                _ => DataType::Float64,
            };
            let field = Field::new(name, data_type, true);
            let is_of_series = name == "error" && keys.iter().any(|key| key.name() == "t");
            field.with_metadata(Metadata::from_iter(
                is_of_series.then(|| (SERIES_KEY.to_owned(), true.to_string())),
            ))
        };
        let values = ["value"]
            .into_iter()
            .chain((shown == Shown::Errors).then_some("error"))
            .chain(more.iter().copied());
        let values: Vec<_> = values.map(value).collect();
        Self {
            shown,
            observables: Vec::new(),
            method: if sampling.bootstrap.is_some() {
                ResamplingMethod::Bootstrap
            } else {
                ResamplingMethod::Jackknife
            },
            keys: vec![Vec::new(); keys.len()],
            values: vec![Vec::new(); values.len()],
            problems: None,
            open_errors: (sampling.is_default && shown == Shown::Errors).then(Vec::new),
            schema: Arc::new(Schema::new([keys, values].concat())),
        }
    }

    /// Adds a last column `problem`, with which a failure is a row and no error.
    pub fn with_problems(self) -> Self {
        let fields = self.schema.fields().iter().cloned().chain([Arc::new(Field::new(
            "problem",
            DataType::Utf8,
            true,
        ))]);
        Self {
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            problems: Some(Vec::new()),
            ..self
        }
    }

    /// Computes the error from the full ensemble's value and the samples that are shown.
    pub fn error(&self, samples: &[f64]) -> f64 {
        if samples[0].is_nan() { f64::NAN } else { self.method.error(&samples[1..]) }
    }

    /// Adds a quantity's rows from its samples, of which NaN stands for an undefined one.
    pub fn push(&mut self, keys: &[i64], samples: &[f64], more: impl Fn(usize) -> Vec<f64>) {
        self.push_with_error(keys, samples, self.error(samples), more);
    }

    pub fn push_with_error(
        &mut self,
        keys: &[i64],
        samples: &[f64],
        error: f64,
        more: impl Fn(usize) -> Vec<f64>,
    ) {
        let error = (self.shown == Shown::Errors).then_some(error);
        let row = |sample: usize| [samples[sample]].into_iter().chain(error).chain(more(sample));
        for sample in 0..if self.shown == Shown::Samples { samples.len() } else { 1 } {
            self.push_row(keys, sample, row(sample), None);
        }
        for column in self.observable_columns() {
            let samples = (0..samples.len()).filter_map(|sample| row(sample).nth(column)).collect();
            let row = self.values[0].len() - 1;
            self.observables.push(OpenObservable { column, row, samples, unsampled: None });
        }
        self.note_samples("error", samples);
    }

    /// The numbers of the columns of observables among the values.
    fn observable_columns(&self) -> Vec<usize> {
        let fields = self.schema.fields()[self.keys.len()..].iter().enumerate();
        fields
            .filter(|(_, field)| column::is_observable(field.data_type()))
            .map(|(at, _)| at)
            .collect()
    }

    /// Gives the observables of the last row the errors that their samples do not show.
    pub fn add_unsampled(&mut self, errors: [Observable; 2]) {
        let first = self.observables.len() - self.observable_columns().len();
        let open = self.observables[first..].iter_mut();
        open.zip(errors).for_each(|(open, errors)| open.unsampled = Some(errors));
    }

    /// Notes the samples behind an error in the last row, the full ensemble's first.
    pub fn note_samples(&mut self, error: &str, samples: &[f64]) {
        if let (Some(open), Ok(column), [_, samples @ ..]) =
            (&mut self.open_errors, self.schema.index_of(error), samples)
            && !samples.is_empty()
        {
            let (column, row) = (column - self.keys.len(), self.values[0].len() - 1);
            open.push(OpenError { column, row, samples: samples.to_vec() });
        }
    }

    /// Puts the Gamma method's variance in the place of the jackknife's in every error, if any quantity is
    /// autocorrelated. What priors add to an error stays.
    fn follow_autocorrelation(&mut self, data: &CorrelatorData, parts: usize) {
        let open = self.open_errors.take().unwrap_or_default();
        let quantities = Vec::from_iter(open.iter().map(|error| &error.samples[..]));
        if !data.is_autocorrelated(&quantities, parts) {
            return;
        }
        for (OpenError { column, row, samples }, gamma) in
            open.iter().zip(data.gamma_errors(&quantities))
        {
            if let (Some(error), Some(gamma)) = (&mut self.values[*column][*row], gamma) {
                let rest = error.powi(2) - ResamplingMethod::Jackknife.error(samples).powi(2);
                *error = (gamma.powi(2) + rest.max(0.0)).sqrt();
            }
        }
    }

    pub fn push_failure(&mut self, keys: &[i64], problem: &str) -> Result<()> {
        self.problems.as_ref().ok_or_else(|| failure(problem.to_owned()))?;
        self.push_row(keys, 0, std::iter::repeat(f64::NAN), Some(problem.to_owned()));
        Ok(())
    }

    fn push_row(
        &mut self,
        keys: &[i64],
        sample: usize,
        values: impl Iterator<Item = f64>,
        problem: Option<String>,
    ) {
        self.keys
            .iter_mut()
            .zip(keys.iter().copied().chain([sample as i64]))
            .for_each(|(column, key)| column.push(key));
        self.values
            .iter_mut()
            .zip(values)
            .for_each(|(column, value)| column.push((!value.is_nan()).then_some(value)));
        if let Some(problems) = &mut self.problems {
            problems.push(problem);
        }
    }

    /// Gives the rows, which are one of `parts` such results of the data.
    pub fn finish(mut self, data: &CorrelatorData, parts: usize) -> Result<RecordBatch> {
        self.follow_autocorrelation(data, parts);
        self.into_rows(data.options.named_bins.as_ref())
    }

    /// `bins` are needed unless all rows of observables are failures.
    pub fn into_rows(self, bins: Option<&NamedBins>) -> Result<RecordBatch> {
        let numbers = |values: &Vec<_>| Arc::new(Float64Array::from_iter(values)) as ArrayRef;
        let mut values = Vec::from_iter(self.values.iter().map(numbers));
        for at in self.observable_columns() {
            let mut rows = vec![None; values[at].len()];
            for (open, bins) in self
                .observables
                .iter()
                .filter(|open| open.column == at)
                .zip(bins.into_iter().cycle())
            {
                rows[open.row] = open.observable(bins).map_err(failure)?;
            }
            values[at] = column::encode(&rows);
        }
        let keys = self.keys.into_iter().map(|keys| Arc::new(Int64Array::from(keys)) as ArrayRef);
        let problems =
            self.problems.map(|problems| Arc::new(StringArray::from(problems)) as ArrayRef);
        batch_of(&self.schema, keys.chain(values).chain(problems))
    }
}

impl OpenObservable {
    fn observable(&self, bins: &NamedBins) -> Result<Option<Observable>, String> {
        match (bins.observable(&self.samples)?, &self.unsampled) {
            (Some(sampled), Some(rest)) => {
                Observable::derived(sampled.value, [(1.0, &sampled), (1.0, rest)]).map(Some)
            }
            (sampled, _) => Ok(sampled),
        }
    }
}

/// Makes a batch, with the columns cast to the schema's types.
pub(super) fn batch_of(
    schema: &SchemaRef,
    columns: impl Iterator<Item = ArrayRef>,
) -> Result<RecordBatch> {
    let strict = CastOptions { safe: false, ..Default::default() };
    let columns = columns
        .zip(schema.fields())
        .map(|(column, field)| cast_with_options(&column, field.data_type(), &strict));
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)
}

pub(super) fn one_batch(rows: Result<RecordBatch>) -> Result<Batches> {
    Ok(stream::iter([Ok(rows?)]).boxed())
}
