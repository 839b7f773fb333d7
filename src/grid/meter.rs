//! Counts a statement's work and memory.

use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

/// What `EXPLAIN ANALYZE` counts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Counter {
    BytesRead,
    ChunksRead,
    ChunksAbsent,
    CacheHits,
    /// What rechunking has written to scratch files.
    BytesSpilled,
    /// This and the next two count a cluster's job: the rows that its stages have passed on, the result's
    /// size, and the executors that held it.
    #[cfg(feature = "cluster")]
    RowsShuffled,
    #[cfg(feature = "cluster")]
    ResultBytes,
    #[cfg(feature = "cluster")]
    Executors,
    /// The counters from here on are for benchmarks and progress, and do not show in plans.
    RowsScanned,
    /// Work is counted in cells, or for text in lines of a typical length.
    WorkPlanned,
    WorkDone,
}

impl Counter {
    pub const COUNT: usize = Self::WorkDone as usize + 1;

    /// The counters that an executor reports.
    #[cfg(feature = "cluster")]
    pub const OF_READING: [Self; 4] =
        [Self::BytesRead, Self::ChunksRead, Self::ChunksAbsent, Self::CacheHits];

    pub fn name(self) -> Option<&'static str> {
        let names = [
            "bytes_read",
            "chunks_read",
            "chunks_absent",
            "cache_hits",
            "bytes_spilled",
            "rows_shuffled",
            "result_bytes",
            "executors",
        ];
        names[..Self::RowsScanned as usize].get(self as usize).copied()
    }
}

/// Where a reader reports its work.
pub(crate) trait Meter: Send + Sync {
    fn add(&self, counter: Counter, amount: usize);

    /// Takes memory from the pool until the result is dropped.
    fn reserve(&self, _bytes: usize) -> Result<Option<MemoryReservation>> {
        Ok(None)
    }

    /// Reserves only large buffers: like DataFusion's own operators, it leaves those of about a batch's
    /// size uncounted.
    fn reserve_if_large(&self, bytes: usize) -> Result<Option<MemoryReservation>> {
        if bytes < 1 << 20 { Ok(None) } else { self.reserve(bytes) }
    }
}

/// A meter that counts nothing, for reading that is no part of a plan.
pub(crate) struct Unmetered;

impl Meter for Unmetered {
    fn add(&self, _: Counter, _: usize) {}
}
