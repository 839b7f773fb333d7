//! Results as rows: the keys, then `value` and `error`, or `sample` and `value`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use futures::{StreamExt, stream};

use crate::analysis::numerics::jackknife;
use crate::query::Batches;

#[derive(Clone)]
pub(super) struct Results {
    pub schema: SchemaRef,
    has_samples: bool,
    /// The columns before `value`, and the others.
    keys: Vec<Vec<i64>>,
    values: Vec<Vec<Option<f64>>>,
}

impl Results {
    /// `more` are further columns, with a value in each sample.
    pub fn new(keys: &[&str], has_samples: bool, more: &[(&str, DataType)]) -> Self {
        let keys: Vec<_> = keys
            .iter()
            .copied()
            .chain(has_samples.then_some("sample"))
            .map(|name| Field::new(name, DataType::Int32, false))
            .collect();
        let values = ["value"]
            .into_iter()
            .chain((!has_samples).then_some("error"))
            .map(|name| (name, DataType::Float64))
            .chain(more.iter().cloned());
        let values: Vec<_> =
            values.map(|(name, data_type)| Field::new(name, data_type, true)).collect();
        Self {
            has_samples,
            keys: vec![Vec::new(); keys.len()],
            values: vec![Vec::new(); values.len()],
            schema: Arc::new(Schema::new([keys, values].concat())),
        }
    }

    /// A quantity's samples, of which NaN stands for an undefined one.
    pub fn push(&mut self, keys: &[i64], samples: &[f64], more: impl Fn(usize) -> Vec<f64>) {
        for (sample, value) in
            samples.iter().enumerate().take(if self.has_samples { samples.len() } else { 1 })
        {
            self.keys
                .iter_mut()
                .zip(keys.iter().copied().chain([sample as i64]))
                .for_each(|(column, key)| column.push(key));
            let error = (!self.has_samples)
                .then(|| if value.is_nan() { f64::NAN } else { jackknife::error(&samples[1..]) });
            let row = [*value].into_iter().chain(error).chain(more(sample));
            self.values
                .iter_mut()
                .zip(row)
                .for_each(|(column, value)| column.push((!value.is_nan()).then_some(value)));
        }
    }

    pub fn finish(self) -> Result<RecordBatch> {
        let keys = self.keys.into_iter().map(|keys| Arc::new(Int64Array::from(keys)) as ArrayRef);
        let columns = keys.chain(
            self.values.into_iter().map(|values| Arc::new(Float64Array::from(values)) as ArrayRef),
        );
        let strict = CastOptions { safe: false, ..Default::default() };
        let columns = columns
            .zip(self.schema.fields())
            .map(|(column, field)| cast_with_options(&column, field.data_type(), &strict));
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?)
    }
}

pub(super) fn one_batch(rows: Result<RecordBatch>) -> Result<Batches> {
    Ok(stream::iter([Ok(rows?)]).boxed())
}
