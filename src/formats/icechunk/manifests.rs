//! Looks chunks up in a repository's manifests. A manifest is read when a chunk within its extents is first wanted.

use std::sync::Arc;

use datafusion::common::Result;
use icechunk_format::format_constants::FileTypeBin;
use icechunk_format::manifest::{ChunkPayload, Manifest, ManifestRef};
use icechunk_format::{ChunkIndices, IcechunkFormatErrorKind, ManifestId, NodeId};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::file::{self, MetadataFile, guarded};
use crate::storage::{Location, Storage};

/// The manifests that were used last are kept up to this size.
const KEPT_BYTES: usize = 64 << 20;

/// So many are kept whatever their size, since a statement needs one for each array that it reads.
const MIN_KEPT: usize = 8;

type Slot = Arc<OnceCell<MetadataFile<Manifest>>>;

pub(super) struct Manifests {
    folder: Location,
    storage: Storage,
    recent: Mutex<LruCache<ManifestId, Slot>>,
}

impl Manifests {
    pub fn new(root: &Location, storage: &Storage) -> Self {
        let recent = Mutex::new(LruCache::unbounded());
        Self { folder: root.child("manifests"), storage: storage.clone(), recent }
    }

    /// Where an array has a chunk. `None` if that was never written.
    pub async fn find(
        &self,
        (array, manifests): (&NodeId, &[ManifestRef]),
        indices: Vec<u32>,
    ) -> Result<Option<ChunkPayload>> {
        let Some(covering) = manifests.iter().find(|manifest| manifest.extents.contains(&indices))
        else {
            return Ok(None);
        };
        let id = &covering.object_id;
        let slot = self.recent.lock().get_or_insert_ref(id, Slot::default).clone();
        let MetadataFile { content, location, .. } = slot.get_or_try_init(|| self.read(id)).await?;
        let indices = ChunkIndices(indices);
        let found = guarded(location, || match content.get_chunk_payload(array, &indices) {
            Err(error)
                if matches!(
                    error.kind,
                    IcechunkFormatErrorKind::ChunkCoordinatesNotFound { .. }
                ) =>
            {
                Ok(None)
            }
            found => found.map(Some),
        })?;
        // Otherwise every chunk of the array would pass for one that was never written.
        if found.is_none() && content.arrays().all(|listed| listed != *array) {
            return Err(
                location.problem("is damaged: it lacks an array that the snapshot looks for in it")
            );
        }
        Ok(found)
    }

    async fn read(&self, id: &ManifestId) -> Result<MetadataFile<Manifest>> {
        self.forget_oldest();
        let (location, parse) =
            (self.folder.child(&id.to_string()), |_, buffer| Manifest::from_buffer(buffer));
        match file::read(location.clone(), &self.storage, FileTypeBin::Manifest, parse).await? {
            None => Err(location
                .problem("this manifest is missing, so the chunks that it lists cannot be found")),
            Some(file) if file.content.id() != *id => {
                Err(location.problem("holds another manifest"))
            }
            Some(file) => Ok(file),
        }
    }

    fn forget_oldest(&self) {
        let size = |slot: &Slot| slot.get().map_or(0, |file| file.held.size());
        let mut recent = self.recent.lock();
        let mut total: usize = recent.iter().map(|(_, slot)| size(slot)).sum();
        while total > KEPT_BYTES
            && recent.len() > MIN_KEPT
            && let Some((_, oldest)) = recent.pop_lru()
        {
            total = total.saturating_sub(size(&oldest));
        }
    }
}
