//! Keeps a chunk that several tiles need until the last of them has taken its cells, so that it is
//! decoded once even with the cache off.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::chunks::Chunk;
use crate::grid::Meter;

/// Beyond this, or a third of the memory limit, a chunk is decoded again rather than kept.
const MAX_SHARED_BYTES: usize = 256 << 20;

/// A store, a variable and a chunk's number.
pub(super) type Key = (usize, usize, u64);

#[derive(Default)]
pub(super) struct SharedChunks(Mutex<State>);

#[derive(Default)]
struct State {
    entries: HashMap<Key, Entry>,
    bytes: usize,
}

struct Entry {
    chunk: Arc<OnceCell<Chunk>>,
    /// The cells that tiles have still to take.
    awaited: usize,
    _reservation: Option<MemoryReservation>,
}

impl SharedChunks {
    /// Takes `cells` of the `total` that the statement needs from a chunk. `None` if there is no
    /// room to keep it.
    pub fn claim(
        &self,
        key: Key,
        cells: usize,
        total: usize,
        bytes: usize,
        meter: &dyn Meter,
    ) -> Option<Arc<OnceCell<Chunk>>> {
        let (mut state, room) = (self.0.lock(), MAX_SHARED_BYTES.min(meter.memory_limit() / 3));
        let mut entry = match state.entries.remove(&key) {
            Some(entry) => entry,
            None if state.bytes + bytes > room.max(bytes) => return None,
            None => {
                let reservation = meter.reserve(bytes).ok()?;
                state.bytes += bytes;
                Entry { chunk: Arc::default(), awaited: total, _reservation: reservation }
            }
        };
        entry.awaited = entry.awaited.saturating_sub(cells);
        let chunk = entry.chunk.clone();
        match entry.awaited {
            0 => state.bytes -= bytes,
            _ => drop(state.entries.insert(key, entry)),
        }
        Some(chunk)
    }
}
