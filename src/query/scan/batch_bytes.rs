//! Measures the memory that a batch's rows take.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};

/// The memory of a batch's own rows, which may be a slice of many more.
pub(crate) fn bytes_of(batch: &RecordBatch) -> usize {
    let of_column = |column: &ArrayRef| {
        let text = column.as_string_view_opt().map_or(0, |views| views.total_buffer_bytes_used());
        column.to_data().get_slice_memory_size().unwrap_or(0).max(text)
    };
    batch.columns().iter().map(of_column).sum()
}
