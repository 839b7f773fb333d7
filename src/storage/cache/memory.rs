//! The one budget of `cache_bytes`, and the decoded chunks that fill what kept rows leave of it.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use lru::LruCache;
use parking_lot::Mutex;

use crate::storage::Version;

/// The memory that an entry takes besides its values.
const ENTRY_BYTES: usize = 256;

/// A digest of an array's location, metadata and decoding; and a chunk's number in that array.
pub(crate) type ChunkKey = (u128, u64);

/// A cache that drops the least recently used chunks first. Each chunk is kept with the version of the file
/// that it came from, and its reader compares that with the present one before using it. Spill stores take
/// the room for their rows from it too, and chunks, which can be decoded again, give way to them.
#[derive(Debug, Default)]
pub(crate) struct MemoryCache(Mutex<State>);

#[derive(Debug)]
struct State {
    entries: LruCache<ChunkKey, (Version, ArrayRef, Instant)>,
    capacity: usize,
    /// The bytes of chunks and rows together.
    reservation: Option<MemoryReservation>,
    /// The part of the reservation that rows hold.
    row_bytes: usize,
    /// The size of the memory pool.
    limit: usize,
}

impl Default for State {
    fn default() -> Self {
        let entries = LruCache::unbounded();
        Self { entries, capacity: 0, reservation: None, row_bytes: 0, limit: usize::MAX }
    }
}

/// Room that rows have taken, which is given back on drop.
#[derive(Debug)]
pub(crate) struct RowReservation(Arc<MemoryCache>, usize);

impl Drop for RowReservation {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.row_bytes -= self.1;
        state.reservation.iter().for_each(|reservation| reservation.shrink(self.1));
    }
}

fn size(values: &ArrayRef) -> usize {
    values.get_buffer_memory_size() + ENTRY_BYTES
}

impl State {
    /// Drops chunks until `bytes` more fit, and reserves them.
    fn make_room(&mut self, bytes: usize) -> bool {
        let Some(reservation) = &self.reservation else { return false };
        while reservation.size() + bytes > self.capacity
            || (bytes > 0 && reservation.try_grow(bytes).is_err())
        {
            match self.entries.pop_lru() {
                Some((_, (_, values, _))) => reservation.shrink(size(&values)),
                None => return false,
            }
        }
        true
    }
}

impl MemoryCache {
    /// Sets the capacity. The cache counts against the pool, and leaves three quarters of a limited pool to
    /// queries. Returns whether the capacity has just fallen below what rows hold.
    pub fn configure(&self, bytes: usize, pool: &Arc<dyn MemoryPool>) -> bool {
        let mut state = self.0.lock();
        if let MemoryLimit::Finite(limit) = pool.memory_limit() {
            state.limit = limit;
        }
        let rows_did_fit = state.row_bytes <= state.capacity;
        state.capacity = bytes.min(state.limit / 4);
        state
            .reservation
            .get_or_insert_with(|| MemoryConsumer::new("latticeql cache").register(pool));
        state.make_room(0);
        rows_did_fit && state.row_bytes > state.capacity
    }

    pub fn capacity(&self) -> usize {
        self.0.lock().capacity
    }

    /// Takes room for rows, if dropping chunks can make it.
    pub(super) fn reserve_rows(self: &Arc<Self>, bytes: usize) -> Option<RowReservation> {
        let mut state = self.0.lock();
        (state.row_bytes + bytes <= state.capacity && state.make_room(bytes)).then(|| {
            state.row_bytes += bytes;
            RowReservation(self.clone(), bytes)
        })
    }

    /// The most bytes of coordinates that a table loads. Loading them takes a few times as many.
    pub(crate) fn room_for_labels(&self) -> usize {
        (self.0.lock().limit / 3).max(16 << 20)
    }

    /// Counts a table's labels against the pool until the result is dropped. Up to 1 MiB goes uncounted.
    pub(crate) fn hold_labels(&self, bytes: usize) -> Result<Option<MemoryReservation>> {
        let reservation = self.0.lock().reservation.as_ref().map(MemoryReservation::new_empty);
        reservation
            .filter(|_| bytes > 1 << 20)
            .map(|reservation| reservation.try_grow(bytes).map(|()| reservation))
            .transpose()
    }

    /// Whether this many bytes of chunks fit beside the rows.
    pub(crate) fn can_hold(&self, bytes: usize) -> bool {
        let state = self.0.lock();
        bytes <= state.capacity.saturating_sub(state.row_bytes)
    }

    /// Drops all chunks.
    pub fn clear(&self) {
        let mut state = self.0.lock();
        state.entries.clear();
        state.reservation.iter().for_each(|taken| taken.shrink(taken.size() - state.row_bytes));
    }

    pub(crate) fn get(&self, key: ChunkKey) -> Option<(Version, ArrayRef)> {
        self.0
            .lock()
            .entries
            .get(&key)
            .map(|(version, values, _)| (version.clone(), values.clone()))
    }

    /// When a chunk came into the cache.
    pub(crate) fn time_of(&self, key: ChunkKey) -> Option<Instant> {
        self.0.lock().entries.peek(&key).map(|(.., time)| *time)
    }

    pub(crate) fn insert(
        &self,
        key: ChunkKey,
        version: &Version,
        values: &ArrayRef,
        may_evict: bool,
    ) {
        let mut state = self.0.lock();
        if let Some(((_, old, _), reservation)) =
            state.entries.pop(&key).zip(state.reservation.as_ref())
        {
            reservation.shrink(size(&old));
        }
        let taken = match &state.reservation {
            Some(reservation) if !may_evict => reservation.size(),
            _ => state.row_bytes,
        };
        if taken + size(values) <= state.capacity
            && version.is_settled()
            && state.make_room(size(values))
        {
            state.entries.put(key, (version.clone(), values.clone(), Instant::now()));
        }
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Float64Array;
    use datafusion::execution::memory_pool::UnboundedMemoryPool;

    use super::*;

    #[test]
    fn chunks_and_rows_share_one_capacity() {
        let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let old_file = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
        let version = Version::of_file(&std::fs::metadata(old_file).unwrap());
        let chunk: ArrayRef = Arc::new(Float64Array::from(vec![0.0; 100]));
        let (cache, unit) = (Arc::new(MemoryCache::default()), size(&chunk));
        let fill = || (0..8).for_each(|number| cache.insert((0, number), &version, &chunk, true));
        let chunks = || cache.0.lock().entries.len();
        cache.configure(4 * unit, &pool);
        fill();
        assert_eq!((chunks(), pool.reserved()), (4, 4 * unit));

        // Chunks give way to rows, but not to rows that would not fit anyway, and never the reverse.
        let rows = cache.reserve_rows(3 * unit).unwrap();
        assert!(cache.reserve_rows(2 * unit).is_none());
        assert_eq!((chunks(), pool.reserved()), (1, 4 * unit));
        fill();
        assert_eq!((chunks(), pool.reserved()), (1, 4 * unit));

        cache.clear();
        assert_eq!(pool.reserved(), 3 * unit);
        assert!(cache.configure(2 * unit, &pool));
        drop(rows);
        fill();
        assert_eq!((chunks(), pool.reserved()), (2, 2 * unit));
    }
}
