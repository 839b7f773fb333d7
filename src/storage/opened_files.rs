//! A record of the local files that a session has opened, so that a benchmark can make them cold.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Location;

/// A table that keeps memory maps of its files between statements.
pub(crate) trait KeepsMaps: Debug + Send + Sync {
    fn drop_maps(&self);
}

/// The files and sources that were opened. Nothing is recorded until [`Self::start_recording`] is called.
#[derive(Debug, Default)]
pub(crate) struct OpenedFiles(Mutex<Option<Record>>);

#[derive(Debug, Default)]
struct Record {
    paths: BTreeSet<PathBuf>,
    sources: Vec<Weak<dyn KeepsMaps>>,
}

impl OpenedFiles {
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn start_recording(&self) {
        self.0.lock().get_or_insert_default();
    }

    pub(super) fn add_locations<'a>(&self, locations: impl Iterator<Item = &'a Location>) {
        if let Some(record) = &mut *self.0.lock() {
            record.paths.extend(locations.filter_map(Location::local_path).map(PathBuf::from));
        }
    }

    pub fn add_source(&self, source: &Arc<dyn KeepsMaps>) {
        if let Some(record) = &mut *self.0.lock() {
            record.sources.retain(|source| source.strong_count() > 0);
            record.sources.push(Arc::downgrade(source));
        }
    }

    /// Drops the tables' memory maps, whose pages could not be evicted, and lists the files and stores.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn release(&self) -> Vec<PathBuf> {
        let Some(record) = &*self.0.lock() else { return Vec::new() };
        record.sources.iter().filter_map(Weak::upgrade).for_each(|source| source.drop_maps());
        record.paths.iter().cloned().collect()
    }
}
