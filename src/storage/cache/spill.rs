//! A spill store: keeps arrays in memory while its budget allows, and beyond that in a scratch file.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, internal_datafusion_err};
use parking_lot::Mutex;

use super::memory::{MemoryCache, RowReservation};
use crate::storage::ScratchFile;

/// Stores arrays in memory or in one scratch file, which goes away with the last array in it.
#[derive(Debug)]
pub(crate) struct SpillStore {
    budget: Arc<MemoryCache>,
    file: Mutex<Option<ScratchFile>>,
}

#[derive(Debug)]
pub(crate) enum SpillableArray {
    Memory { values: ArrayRef, _reservation: Option<RowReservation> },
    Disk(ScratchFile, Range<u64>),
}

impl SpillStore {
    pub(crate) fn new(budget: Arc<MemoryCache>) -> Self {
        Self { budget, file: Mutex::new(None) }
    }

    pub fn store(&self, values: ArrayRef) -> Result<SpillableArray> {
        if let Some(reservation) = self.budget.reserve_rows(values.get_array_memory_size()) {
            return Ok(SpillableArray::Memory { values, _reservation: Some(reservation) });
        }
        match &mut *self.file.lock() {
            Some(file) => SpillableArray::on_disk(values, file),
            none => SpillableArray::on_disk(values, none.insert(ScratchFile::new()?)),
        }
    }
}

impl SpillableArray {
    /// Writes an array at the end of a file.
    pub fn on_disk(mut values: ArrayRef, file: &mut ScratchFile) -> Result<Self> {
        // Views would bring along all the texts of the array that they were taken from.
        if let Some(texts) = values.as_string_view_opt() {
            values = Arc::new(texts.gc());
        }
        let (batch, start) = (RecordBatch::try_from_iter([("", values)])?, file.len());
        let mut writer = StreamWriter::try_new_buffered(file.clone(), batch.schema_ref())?;
        writer.write(&batch)?;
        writer.into_inner()?.flush()?;
        Ok(Self::Disk(file.clone(), start..file.len()))
    }

    /// Wraps an array that is about to be used up, without counting it against the budget.
    pub fn uncounted(values: ArrayRef) -> Self {
        Self::Memory { values, _reservation: None }
    }

    pub fn get(&self) -> Result<ArrayRef> {
        match self {
            Self::Memory { values, .. } => Ok(values.clone()),
            Self::Disk(file, range) => {
                let batch = StreamReader::try_new(file.reader(range.clone()), None)?.next();
                let batch =
                    batch.ok_or_else(|| internal_datafusion_err!("a kept array is lost"))?;
                Ok(batch?.column(0).clone())
            }
        }
    }
}
