//! The stores of one table, as the source of its grid.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::change_detector::WatchedArray;
use super::dimension_sets::DimensionSet;
use super::open::Dataset;
use super::options::ZarrOptions;
use super::{table, tile_reader};
use crate::formats::icechunk::Checkout;
use crate::formats::netcdf;
use crate::formats::zarr::chunks::StoredArray;
use crate::formats::zarr::hierarchy::FileVersion;
use crate::grid::exec::MIN_REQUEST_BYTES;
use crate::grid::{
    Axis, ChunkGrid, Counter, Grid, Layout, ReadRequest, Reader, Roll, Selection, Source,
};
use crate::storage::{CONCURRENT_REQUESTS, Location, MemoryCache, Storage, VersionStamp, stamp_of};

/// The stores of one table.
#[derive(Debug)]
pub(crate) struct Stores {
    pub stores: Vec<Store>,
    /// The concat axis, along which the stores follow each other.
    pub concat_axis: usize,
    /// For each variable, whether it is known to be the same in all stores.
    pub(super) is_constant: Vec<bool>,
    pub(super) roll: Option<Roll>,
    pub rank: usize,
    pub locations: Vec<Location>,
    pub options: ZarrOptions,
    pub cache: Arc<MemoryCache>,
    pub(super) storage: Storage,
    /// When the stores were last seen to be as they are described here.
    pub(super) last_checked: Mutex<SystemTime>,
    pub(super) _labels: Option<MemoryReservation>,
}

#[derive(Debug)]
pub(crate) struct Store {
    /// The store's positions along the concat axis.
    pub span: Range<usize>,
    pub variables: Vec<Variable>,
    pub dataset: Dataset,
}

/// One store's part of a value column.
#[derive(Debug)]
pub(crate) struct Variable {
    location: Location,
    pub array: Result<StoredArray, String>,
    /// The array's dimension along each axis of the grid; `None` where it is repeated.
    pub dims: Vec<Option<usize>>,
    /// The array's number among its dataset's members.
    member: usize,
}

impl Variable {
    pub fn new(dataset: &Dataset, number: usize, axes: &[Axis]) -> Self {
        let member = &dataset.members[number];
        let mut dims: Vec<_> =
            axes.iter().map(|axis| member.dims.iter().position(|dim| *dim == axis.name)).collect();
        dims.resize(axes.len().max(1), None);
        Self {
            location: member.location.clone(),
            array: member.array_with(Clone::clone),
            dims,
            member: number,
        }
    }

    pub fn array(&self) -> Result<&StoredArray> {
        self.array.as_ref().map_err(|cause| {
            self.location.problem(format!("{cause}. The other columns can be read"))
        })
    }

    pub fn chunk_len(&self, axis: usize) -> Option<usize> {
        Some(self.array.as_ref().ok()?.chunking.chunk[self.dims[axis]?])
    }
}

impl Stores {
    /// The arrays and groups of the stores that are no columns.
    pub fn left_out(&self) -> Vec<String> {
        let Dataset { left_out, groups, .. } = &self.stores[0].dataset;
        let arrays = left_out.iter().map(|array| array.name().to_owned());
        arrays.chain(groups.iter().map(|group| format!("{group}/"))).collect()
    }

    /// The sets of dimensions in the first store's group, also beyond the table's columns.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn dimension_sets(&self) -> Vec<DimensionSet> {
        self.stores[0].dataset.sets()
    }

    /// The paths of the groups within the first store's group.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn groups(&self) -> &[String] {
        &self.stores[0].dataset.groups
    }

    /// The name of the stores' format, in one word.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn format(&self) -> &'static str {
        let root = &self.stores[0].dataset.top;
        match root.container() {
            Some(container) if container.kind() == netcdf::KIND => "netcdf",
            _ if Checkout::of(root).is_some() => "icechunk",
            _ => "zarr",
        }
    }

    /// Where a position along an axis is stored. A rolled axis of longitudes begins elsewhere.
    pub fn stored_position(&self, axis: usize, position: usize) -> usize {
        self.roll
            .filter(|roll| roll.axis == axis)
            .map_or(position, |roll| (position + roll.by) % roll.len)
    }

    /// The stores that hold some cells, with their numbers.
    pub(super) fn stores_of(
        &self,
        cells: &Selection,
    ) -> impl Iterator<Item = (usize, &Store)> + Send {
        let touched = cells.positions(self.concat_axis).span();
        let first = self.stores.partition_point(|store| store.span.end <= touched.start);
        let later = self.stores.iter().enumerate().skip(first);
        later.take_while(move |(_, store)| store.span.start < touched.end)
    }

    pub(super) fn watched(&self, store: usize, variable: usize) -> WatchedArray<'_> {
        let Store { dataset, variables, .. } = &self.stores[store];
        WatchedArray {
            key: (store, variable),
            dataset,
            member: &dataset.members[variables[variable].member],
        }
    }

    /// The arrays of these variables in the first store, as far as they can be read.
    fn arrays(&self, variables: &[usize]) -> impl Iterator<Item = &StoredArray> {
        variables
            .iter()
            .filter_map(|variable| self.stores[0].variables[*variable].array.as_ref().ok())
    }

    pub(super) fn cell_bytes(&self, variables: &[usize]) -> usize {
        self.arrays(variables).map(StoredArray::cell_bytes).sum()
    }

    /// A stamp that changes with any chunk of a variable. A store that cannot be listed has none.
    pub async fn stamp(&self, variable: usize) -> Result<VersionStamp> {
        let mut files = Vec::new();
        for store in &self.stores {
            let Ok(matches) = store.variables[variable].location.matches("**/*").await else {
                return Ok(None);
            };
            files.extend(
                matches.into_iter().filter(|file| !file.local_path().is_some_and(Path::is_dir)),
            );
        }
        stamp_of(files).await
    }

    fn checkouts(&self) -> impl Iterator<Item = (&Location, &Checkout)> {
        let datasets = self.stores.iter().map(|store| &store.dataset);
        datasets.filter_map(|dataset| Some((&dataset.location, Checkout::of(&dataset.top)?)))
    }

    async fn has_current_snapshots(&self, storage: &Storage) -> Result<bool> {
        let checks =
            Vec::from_iter(self.checkouts().map(|(_, checkout)| checkout.is_current(storage)));
        stream::iter(checks).buffer_unordered(CONCURRENT_REQUESTS).try_all(std::future::ready).await
    }

    /// The options with which another process opens just these stores, wherever their branches have moved by then.
    #[cfg(feature = "cluster")]
    pub fn pinned_options(&self) -> ZarrOptions {
        let pins = self
            .checkouts()
            .map(|(root, checkout)| (root.full_path(), checkout.snapshot.to_string()));
        ZarrOptions { pinned_snapshots: pins.collect(), ..self.options.clone() }
    }

    /// Each store with a digest of the versions of its metadata and coordinates.
    pub fn identities(&self) -> Vec<(Location, String)> {
        use md5::{Digest, Md5};
        let digest = |store: &Store| {
            let file_versions = store.dataset.file_versions.lock();
            let line = |(location, version): &FileVersion| {
                Some(format!("{location} {}\n", version.as_ref()?.identity()))
            };
            let lines: std::collections::BTreeSet<_> =
                file_versions.iter().filter_map(line).collect();
            format!("{:x}", Md5::digest(lines.into_iter().collect::<String>()))
        };
        self.locations.iter().cloned().zip(self.stores.iter().map(digest)).collect()
    }
}

#[async_trait]
impl Source for Stores {
    fn name(&self) -> String {
        Location::describe(&self.locations)
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        let longest = |store: &Store, axis| {
            variables.iter().filter_map(|&v| store.variables[v].chunk_len(axis)).max().unwrap_or(1)
        };
        let cuts = (0..self.rank).map(|axis| match axis == self.concat_axis {
            true => ChunkGrid::segments(
                self.stores.iter().map(|store| (store.span.start, longest(store, axis))),
            ),
            false => ChunkGrid::segments([(
                0,
                self.stores.iter().map(|store| longest(store, axis)).max().unwrap_or(1),
            )]),
        });
        let arrays = self.arrays(variables);
        let cell_bytes = self.cell_bytes(variables);
        let largest = arrays.map(|array| array.chunk_shape().iter().product()).max().unwrap_or(1);
        let mut layout = Layout { chunk_grids: cuts.collect(), ..Layout::flat(0, cell_bytes) };
        layout.limit_common_chunks(largest);
        if self.locations.iter().any(Location::is_remote) {
            let request = |array: &StoredArray| array.chunk_bytes().max(MIN_REQUEST_BYTES);
            layout.request_bytes = self.arrays(variables).map(request).sum();
        }
        self.roll.into_iter().fold(layout, |layout, roll| roll.layout(layout))
    }

    async fn refresh(&self, start: Option<SystemTime>) -> Result<Option<Grid>> {
        let (now, storage) =
            (SystemTime::now(), Storage { statement_start: start, ..self.storage.clone() });
        let file_versions: Vec<_> = self
            .stores
            .iter()
            .flat_map(|store| store.dataset.file_versions.lock().clone())
            .collect();
        let is_unchanged = |(location, version): FileVersion| async move {
            let was_settled = version.as_ref().is_none_or(|version| version.is_settled());
            Result::<_>::Ok(was_settled && location.version().await? == version)
        };
        let checks =
            stream::iter(file_versions).map(is_unchanged).buffer_unordered(CONCURRENT_REQUESTS);
        let is_in_place = |store: &Store| {
            store.dataset.members.iter().all(|member| member.location.folder_id() == member.folder)
        };
        if self.has_current_snapshots(&storage).await?
            && checks.try_all(std::future::ready).await?
            && self.stores.iter().all(is_in_place)
        {
            *self.last_checked.lock() = now;
            return Ok(None);
        }
        table::open(self.locations.clone(), &self.options, self.cache.clone(), &storage)
            .await
            .map(Some)
    }

    fn varies(&self, variable: usize, axis: usize) -> bool {
        (axis == self.concat_axis && self.stores.len() > 1 && !self.is_constant[variable])
            || self.stores.iter().any(|store| store.variables[variable].dims[axis].is_some())
    }

    fn repeats(&self, variable: usize, axis: usize) -> bool {
        self.stores.iter().any(|store| {
            store.variables[variable].dims[axis].is_none()
                && (axis != self.concat_axis || store.span.len() > 1)
        })
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        for store in &self.stores {
            request
                .variables
                .iter()
                .try_for_each(|&variable| store.variables[variable].array().map(drop))?;
        }
        request.meter.add(Counter::ChunksRead, 0);
        request.meter.add(Counter::CacheHits, 0);
        Ok(match self.roll {
            Some(roll) => roll.reader(request, |stored| tile_reader::reader(self, stored)),
            None => tile_reader::reader(self, request),
        })
    }
}
