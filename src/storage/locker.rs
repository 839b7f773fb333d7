//! Keeps arrays in memory while there is room, and beyond that in a scratch file.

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

use super::Scratch;

/// The memory that all lockers of a session share.
#[derive(Debug, Default)]
pub(crate) struct Room {
    capacity: AtomicUsize,
    taken: OnceLock<MemoryReservation>,
}

impl Room {
    /// It counts against the pool, and takes at most a quarter of a limited one.
    pub fn configure(&self, bytes: usize, pool: &Arc<dyn MemoryPool>) {
        let most =
            if let MemoryLimit::Finite(limit) = pool.memory_limit() { limit / 4 } else { bytes };
        self.capacity.store(bytes.min(most), Ordering::Relaxed);
        self.taken.get_or_init(|| MemoryConsumer::new("latticeql kept rows").register(pool));
    }

    pub fn capacity(&self) -> usize {
        self.capacity.load(Ordering::Relaxed)
    }

    fn take(self: &Arc<Self>, bytes: usize) -> Option<Share> {
        let taken = self.taken.get().filter(|taken| taken.size() + bytes <= self.capacity())?;
        taken.try_grow(bytes).ok().map(|()| Share(self.clone(), bytes))
    }
}

#[derive(Debug)]
pub(crate) struct Share(Arc<Room>, usize);

impl Drop for Share {
    fn drop(&mut self) {
        self.0.taken.get().inspect(|taken| taken.shrink(self.1));
    }
}

/// Its file goes away with the last deposit in it.
#[derive(Debug)]
pub(crate) struct Locker {
    room: Arc<Room>,
    file: Mutex<Option<Scratch>>,
}

#[derive(Debug)]
pub(crate) enum Deposit {
    Memory { values: ArrayRef, _share: Option<Share> },
    Disk(Scratch, Range<u64>),
}

impl Locker {
    pub(super) fn new(room: Arc<Room>) -> Self {
        Self { room, file: Mutex::new(None) }
    }

    pub fn keep(&self, values: ArrayRef) -> Result<Deposit> {
        if let Some(share) = self.room.take(values.get_array_memory_size()) {
            return Ok(Deposit::Memory { values, _share: Some(share) });
        }
        let batch = RecordBatch::try_from_iter([("", values)])?;
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(&batch)?;
        let (bytes, mut slot) = (writer.into_inner()?, self.file.lock());
        let file = match &mut *slot {
            Some(file) => file,
            none => none.insert(Scratch::new()?),
        };
        let start = file.len();
        file.write_all(&bytes)?;
        Ok(Deposit::Disk(file.clone(), start..file.len()))
    }
}

impl Deposit {
    /// For an array that is about to be used up, and is not counted.
    pub fn loose(values: ArrayRef) -> Self {
        Self::Memory { values, _share: None }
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
