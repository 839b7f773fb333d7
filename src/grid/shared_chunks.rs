//! Keeps a chunk that several tiles share until the last of them has taken its cells, so that it is made
//! once even with the cache off.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{Meter, ReadRequest};

pub(crate) struct SharedChunks<K, V> {
    /// Beyond this many bytes, a value is made again rather than kept.
    room: usize,
    meter: Arc<dyn Meter>,
    state: Mutex<State<K, V>>,
}

struct State<K, V> {
    entries: HashMap<K, Entry<V>>,
    bytes: usize,
}

struct Entry<V> {
    value: Arc<OnceCell<V>>,
    /// The cells that tiles have still to take.
    awaited: usize,
    _reservation: Option<MemoryReservation>,
}

impl<K: Hash + Eq, V> SharedChunks<K, V> {
    pub fn new(is_costly: bool, request: &ReadRequest) -> Self {
        let state = Mutex::new(State { entries: HashMap::new(), bytes: 0 });
        Self {
            room: request.allowance.budget.shared_chunks(is_costly),
            meter: request.meter.clone(),
            state,
        }
    }

    /// Takes `cells` of the `total` that the statement needs from a value, and returns the value's slot.
    /// Returns `None` if no other tile needs it, or there is no room.
    pub fn claim(
        &self,
        key: K,
        cells: usize,
        total: usize,
        bytes: usize,
    ) -> Option<Arc<OnceCell<V>>> {
        if cells >= total {
            return None;
        }
        let mut state = self.state.lock();
        let mut entry = match state.entries.remove(&key) {
            Some(entry) => entry,
            None if state.bytes + bytes > self.room.max(bytes) => return None,
            None => {
                let reservation = self.meter.reserve(bytes).ok()?;
                state.bytes += bytes;
                Entry { value: Arc::default(), awaited: total, _reservation: reservation }
            }
        };
        entry.awaited = entry.awaited.saturating_sub(cells);
        let value = entry.value.clone();
        match entry.awaited {
            0 => state.bytes -= bytes,
            _ => drop(state.entries.insert(key, entry)),
        }
        Some(value)
    }
}
