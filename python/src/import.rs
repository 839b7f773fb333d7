//! Reads another library's rows into memory.

use std::sync::Arc;

use latticeql::datafusion::arrow::array::{
    ArrayData, ArrayRef, RecordBatch, RecordBatchOptions, StructArray, make_array,
};
use latticeql::datafusion::arrow::datatypes::{DataType, Fields, SchemaRef};
use latticeql::datafusion::arrow::error::ArrowError;

use crate::ffi::ImportedStream;

/// pandas notes a frame's types and index under this key. They would be forced on any result's columns of
/// the same names.
const PANDAS_KEY: &str = "pandas";

pub fn rows(mut stream: ImportedStream) -> Result<(SchemaRef, Vec<RecordBatch>), ArrowError> {
    let mut schema = stream.schema()?;
    schema.metadata.remove(PANDAS_KEY);
    let (schema, mut batches) = (Arc::new(schema), Vec::new());
    while let Some(rows) = stream.next_rows(schema.fields())? {
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let (_, columns, _) = struct_of(&rows, schema.fields())?.into_parts();
        batches.push(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?);
    }
    Ok((schema, batches))
}

/// Builds the members whole, and then takes the struct's slice of each.
fn struct_of(data: &ArrayData, fields: &Fields) -> Result<StructArray, ArrowError> {
    let member = |member: &ArrayData| -> Result<ArrayRef, ArrowError> {
        let whole = match member.data_type() {
            DataType::Struct(fields) => Arc::new(struct_of(member, fields)?),
            _ => make_array(member.clone()),
        };
        Ok(whole.slice(data.offset(), data.len()))
    };
    let members = data.child_data().iter().map(member).collect::<Result<_, _>>()?;
    StructArray::try_new_with_length(fields.clone(), members, data.nulls().cloned(), data.len())
}
