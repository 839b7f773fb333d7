//! Makes columns of the properties of features.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, RecordBatchOptions, StringArray,
};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::Result;
use serde_json::Value;

use crate::formats::json::{self, Object};

/// A column for each name that any feature has, in the order in which they first appear.
pub(super) fn columns(features: &[Object]) -> Result<RecordBatch> {
    let mut seen = HashSet::new();
    let names = features.iter().flat_map(Object::keys).filter(|name| seen.insert(*name));
    let (fields, columns): (Vec<_>, Vec<_>) = names
        .map(|name| {
            let values =
                features.iter().map(|feature| feature.get(name).filter(|it| !it.is_null()));
            let values = column(&Vec::from_iter(values));
            (Field::new(name, values.data_type().clone(), true), values)
        })
        .unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(features.len()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

/// Values of several kinds become text.
fn column(values: &[Option<&Value>]) -> ArrayRef {
    let present = || values.iter().flatten();
    let all =
        |is_kind: fn(&Value) -> bool| present().count() > 0 && present().all(|it| is_kind(it));
    if all(Value::is_i64) {
        Arc::new(Int64Array::from_iter(values.iter().map(|value| value.and_then(Value::as_i64))))
    } else if all(Value::is_number) {
        Arc::new(Float64Array::from_iter(values.iter().map(|value| value.and_then(Value::as_f64))))
    } else if all(Value::is_boolean) {
        Arc::new(BooleanArray::from_iter(values.iter().map(|value| value.and_then(Value::as_bool))))
    } else {
        Arc::new(StringArray::from_iter(values.iter().map(|value| value.map(json::text))))
    }
}

/// Features without any property are told apart by a column `feature`, which counts from 1.
pub(super) fn numbered_if_none(properties: RecordBatch) -> Result<RecordBatch> {
    if properties.num_columns() > 0 {
        return Ok(properties);
    }
    let numbers = Int64Array::from_iter_values(1..=properties.num_rows() as i64);
    Ok(RecordBatch::try_from_iter([("feature", Arc::new(numbers) as ArrayRef)])?)
}
