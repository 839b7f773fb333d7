//! A spill store: keeps arrays in memory while its budget allows, and beyond that in a scratch file.

use std::io::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use parking_lot::Mutex;

use crate::storage::ScratchFile;

/// The memory budget that all spill stores of a session share.
#[derive(Debug, Default)]
pub(crate) struct SpillBudget {
    capacity: AtomicUsize,
    taken: OnceLock<MemoryReservation>,
}

impl SpillBudget {
    /// Sets the budget, which counts against the pool and takes at most a quarter of a limited one.
    pub fn configure(&self, bytes: usize, pool: &Arc<dyn MemoryPool>) {
        let limit_bytes =
            if let MemoryLimit::Finite(limit) = pool.memory_limit() { limit / 4 } else { bytes };
        self.capacity.store(bytes.min(limit_bytes), Ordering::Relaxed);
        self.taken.get_or_init(|| MemoryConsumer::new("latticeql kept rows").register(pool));
    }

    pub fn capacity(&self) -> usize {
        self.capacity.load(Ordering::Relaxed)
    }

    fn take(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        let taken = self.taken.get().filter(|taken| taken.size() + bytes <= self.capacity())?;
        taken.try_grow(bytes).ok().map(|()| Reservation(self.clone(), bytes))
    }
}

/// Bytes taken from the budget, which are given back on drop.
#[derive(Debug)]
pub(crate) struct Reservation(Arc<SpillBudget>, usize);

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.taken.get().inspect(|taken| taken.shrink(self.1));
    }
}

/// Stores arrays in memory or in one scratch file, which goes away with the last array in it.
#[derive(Debug)]
pub(crate) struct SpillStore {
    budget: Arc<SpillBudget>,
    file: Mutex<Option<ScratchFile>>,
}

#[derive(Debug)]
pub(crate) enum SpillableArray {
    Memory { values: ArrayRef, _reservation: Option<Reservation> },
    Disk(ScratchFile, Range<u64>),
}

impl SpillStore {
    pub(crate) fn new(budget: Arc<SpillBudget>) -> Self {
        Self { budget, file: Mutex::new(None) }
    }

    pub fn store(&self, values: ArrayRef) -> Result<SpillableArray> {
        if let Some(reservation) = self.budget.take(values.get_array_memory_size()) {
            return Ok(SpillableArray::Memory { values, _reservation: Some(reservation) });
        }
        let batch = RecordBatch::try_from_iter([("", values)])?;
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(&batch)?;
        let (bytes, mut slot) = (writer.into_inner()?, self.file.lock());
        let file = match &mut *slot {
            Some(file) => file,
            none => none.insert(ScratchFile::new()?),
        };
        let start = file.len();
        file.write_all(&bytes)?;
        Ok(SpillableArray::Disk(file.clone(), start..file.len()))
    }
}

impl SpillableArray {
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
