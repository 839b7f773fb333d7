//! Lets several uses of a variable, such as a value and its `lag`, share the fetching and decoding of a chunk.
//!
//! Each use has a reader of its own, and they come to a chunk at about the same time.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::Budget;

/// The most chunks that are kept, however small they are.
const MAX_CHUNKS: usize = 128;

/// An array's identity, and a chunk's number in it.
type Key = (u128, u64);
type Slot = Arc<OnceCell<Box<dyn Any + Send + Sync>>>;

pub(crate) struct RecentChunks {
    room: usize,
    /// The chunks with their bytes, the newest first.
    entries: Mutex<VecDeque<(Key, usize, Slot)>>,
}

impl RecentChunks {
    pub fn new(budget: Budget) -> Self {
        Self { room: budget.recent_chunks(), entries: Mutex::default() }
    }

    pub async fn get_or_fetch<V: Any + Clone + Send + Sync>(
        &self,
        key: Key,
        bytes: usize,
        fetch: impl Future<Output = Result<V>>,
    ) -> Result<V> {
        let slot = self.slot(key, bytes.max(self.room / MAX_CHUNKS));
        let boxed =
            || async { fetch.await.map(|chunk| Box::new(chunk) as Box<dyn Any + Send + Sync>) };
        let chunk = slot.get_or_try_init(boxed).await?.downcast_ref::<V>().cloned();
        chunk.ok_or_else(|| internal_datafusion_err!("two kinds of chunk have one key"))
    }

    /// A chunk that is still being fetched takes no room here, and always stays.
    fn slot(&self, key: Key, bytes: usize) -> Slot {
        let (mut entries, mut taken) = (self.entries.lock(), 0);
        if let Some((.., slot)) = entries.iter().find(|(known, ..)| *known == key) {
            return slot.clone();
        }
        entries.retain(|(_, bytes, slot)| {
            let is_in_use = Arc::strong_count(slot) > 1;
            taken += if is_in_use { 0 } else { *bytes };
            is_in_use || taken <= self.room
        });
        let slot = Slot::default();
        entries.push_front((key, bytes, slot.clone()));
        slot
    }
}
