//! Turns the observables of a result into what people see: texts, or values beside their errors.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, ListArray, RecordBatch, RecordBatchOptions,
    StringArray, StructArray,
};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::Result;

use super::column::{decode, has_observables, is_observable, values};

/// Replaces each observable by its text, such as `0.41620(12)`, which is how the command prints it.
///
/// # Errors
///
/// If an observable is damaged.
pub fn format_observables(rows: &RecordBatch) -> Result<RecordBatch> {
    if !rows.columns().iter().any(|column| has_observables(column.data_type())) {
        return Ok(rows.clone());
    }
    let (fields, columns) = columns_as_texts(rows.schema_ref().fields(), rows.columns())?;
    batch_like(rows, fields, columns)
}

fn retyped(field: &Field, column: &ArrayRef) -> FieldRef {
    Arc::new(field.clone().with_data_type(column.data_type().clone()))
}

fn columns_as_texts(
    fields: &[FieldRef],
    columns: &[ArrayRef],
) -> Result<(Vec<FieldRef>, Vec<ArrayRef>)> {
    let columns = columns.iter().map(as_texts).collect::<Result<Vec<_>>>()?;
    let fields = fields.iter().zip(&columns).map(|(field, column)| retyped(field, column));
    Ok((fields.collect(), columns))
}

fn as_texts(column: &ArrayRef) -> Result<ArrayRef> {
    let nulls = column.nulls().cloned();
    Ok(match column.data_type() {
        other if !has_observables(other) => column.clone(),
        DataType::List(item) => {
            let lists = column.as_list::<i32>();
            let texts = as_texts(lists.values())?;
            Arc::new(ListArray::try_new(
                retyped(item, &texts),
                lists.offsets().clone(),
                texts,
                nulls,
            )?)
        }
        outer @ DataType::Struct(fields) if !is_observable(outer) => {
            let (fields, columns) = columns_as_texts(fields, column.as_struct().columns())?;
            Arc::new(StructArray::try_new(fields.into(), columns, nulls)?)
        }
        _ => Arc::new(StringArray::from_iter(
            decode(column)?.into_iter().map(|row| Some(row?.to_string())),
        )),
    })
}

/// Replaces each column `x` of observables by `x`, their values, and `x_error`.
pub(crate) fn with_error_columns(rows: &RecordBatch) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (Vec::new(), Vec::<ArrayRef>::new());
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        if is_observable(field.data_type()) {
            let errors = decode(column)?.into_iter().map(|row| Some(row?.error()));
            let names = [field.name().clone(), format!("{}_error", field.name())];
            fields.extend(names.map(|name| Arc::new(Field::new(name, DataType::Float64, true))));
            columns.push(Arc::new(values(column)?));
            columns.push(Arc::new(Float64Array::from_iter(errors)));
        } else {
            fields.push(field.clone());
            columns.push(column.clone());
        }
    }
    format_observables(&batch_like(rows, fields, columns)?)
}

fn batch_like(
    rows: &RecordBatch,
    fields: Vec<FieldRef>,
    columns: Vec<ArrayRef>,
) -> Result<RecordBatch> {
    let schema = Schema::new_with_metadata(fields, rows.schema_ref().metadata().clone());
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(schema), columns, &options)?)
}
