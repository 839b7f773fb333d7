//! The cache that keeps decoded chunks between statements.

use std::sync::Arc;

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
/// that it came from, and its reader compares that with the present one before using it.
#[derive(Debug, Default)]
pub(crate) struct ChunkCache(Mutex<State>);

#[derive(Debug)]
struct State {
    entries: LruCache<ChunkKey, (Version, ArrayRef)>,
    capacity: usize,
    reservation: Option<MemoryReservation>,
    /// The size of the memory pool.
    limit: usize,
}

impl Default for State {
    fn default() -> Self {
        Self { entries: LruCache::unbounded(), capacity: 0, reservation: None, limit: usize::MAX }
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
                Some((_, (_, values))) => reservation.shrink(size(&values)),
                None => return false,
            }
        }
        true
    }
}

impl ChunkCache {
    /// Sets the capacity. The cache counts against the pool, and leaves three quarters of a limited pool to
    /// queries.
    pub fn configure(&self, bytes: usize, pool: &Arc<dyn MemoryPool>) {
        let mut state = self.0.lock();
        if let MemoryLimit::Finite(limit) = pool.memory_limit() {
            state.limit = limit;
        }
        state.capacity = bytes.min(state.limit / 4);
        state
            .reservation
            .get_or_insert_with(|| MemoryConsumer::new("latticeql chunk cache").register(pool));
        state.make_room(0);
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

    pub(crate) fn can_hold(&self, bytes: usize) -> bool {
        bytes <= self.0.lock().capacity
    }

    pub fn clear(&self) {
        let mut state = self.0.lock();
        state.entries.clear();
        state.reservation.as_ref().map(MemoryReservation::free);
    }

    pub(crate) fn get(&self, key: ChunkKey) -> Option<(Version, ArrayRef)> {
        self.0.lock().entries.get(&key).cloned()
    }

    pub(crate) fn insert(
        &self,
        key: ChunkKey,
        version: &Version,
        values: &ArrayRef,
        may_evict: bool,
    ) {
        let mut state = self.0.lock();
        if let Some(((_, old), reservation)) =
            state.entries.pop(&key).zip(state.reservation.as_ref())
        {
            reservation.shrink(size(&old));
        }
        let taken =
            state.reservation.as_ref().filter(|_| !may_evict).map_or(0, MemoryReservation::size);
        if taken + size(values) <= state.capacity
            && version.is_settled()
            && state.make_room(size(values))
        {
            state.entries.put(key, (version.clone(), values.clone()));
        }
    }
}
