//! Keeps the last objects that a server sent whole when it was asked for a range, so that it does so once.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;

use super::Version;

/// The largest object that is fetched whole for a part of it, and the most bytes that are kept.
pub(super) const MAX_UNRANGED_BYTES: u64 = 64 << 20;

/// An object that was just written may change again without a new version, and is kept only so long.
const UNSETTLED_TIME: Duration = Duration::from_secs(1);

struct Kept {
    key: String,
    object: (Bytes, Version),
    since: Instant,
}

static KEPT: Mutex<VecDeque<Kept>> = Mutex::new(VecDeque::new());

pub(super) fn get(key: impl FnOnce() -> String) -> Option<(Bytes, Version)> {
    let mut kept = KEPT.lock();
    kept.retain(|kept| kept.object.1.is_settled() || kept.since.elapsed() < UNSETTLED_TIME);
    let key = (!kept.is_empty()).then(key)?;
    kept.iter().find(|kept| kept.key == key).map(|kept| kept.object.clone())
}

pub(super) fn put(key: String, object: (Bytes, Version)) {
    let (mut kept, mut bytes) = (KEPT.lock(), 0);
    kept.retain(|kept| kept.key != key);
    kept.push_front(Kept { key, object, since: Instant::now() });
    kept.retain(|kept| {
        bytes += kept.object.1.size;
        bytes <= MAX_UNRANGED_BYTES
    });
}
