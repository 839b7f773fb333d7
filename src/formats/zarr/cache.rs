//! Decoded chunks, kept between statements.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use lru::LruCache;
use parking_lot::Mutex;

use crate::formats::storage::Version;

/// What an entry takes besides its values.
const ENTRY_BYTES: usize = 256;

/// A digest of an array's place, metadata and decoding; and a chunk's number in it.
pub(super) type Key = (u128, u64);

/// Drops the least recently used chunks first. Each chunk is kept with the version of the file that
/// it came from, and its reader compares that with the present one before using it.
#[derive(Debug, Default)]
pub(crate) struct ChunkCache(Mutex<State>);

#[derive(Debug)]
struct State {
    entries: LruCache<Key, (Version, ArrayRef)>,
    capacity: usize,
    reservation: Option<MemoryReservation>,
}

impl Default for State {
    fn default() -> Self {
        Self { entries: LruCache::unbounded(), capacity: 0, reservation: None }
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
    /// The cache counts against the pool, and leaves three quarters of a limited one to queries.
    pub fn configure(&self, bytes: usize, pool: &Arc<dyn MemoryPool>) {
        let mut state = self.0.lock();
        state.capacity = if let MemoryLimit::Finite(limit) = pool.memory_limit() {
            bytes.min(limit / 4)
        } else {
            bytes
        };
        state
            .reservation
            .get_or_insert_with(|| MemoryConsumer::new("latticeql chunk cache").register(pool));
        state.make_room(0);
    }

    pub fn clear(&self) {
        let mut state = self.0.lock();
        state.entries.clear();
        state.reservation.as_ref().map(MemoryReservation::free);
    }

    pub(super) fn get(&self, key: Key) -> Option<(Version, ArrayRef)> {
        self.0.lock().entries.get(&key).cloned()
    }

    pub(super) fn insert(&self, key: Key, version: &Version, values: &ArrayRef) {
        let mut state = self.0.lock();
        if let Some(((_, old), reservation)) =
            state.entries.pop(&key).zip(state.reservation.as_ref())
        {
            reservation.shrink(size(&old));
        }
        if size(values) <= state.capacity && version.is_settled() && state.make_room(size(values)) {
            state.entries.put(key, (version.clone(), values.clone()));
        }
    }
}
