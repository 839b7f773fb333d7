//! The reader of a table's stores, which fills tiles from the chunks that they touch.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::change_detector::ChangeDetector;
use super::stores::Stores;
use crate::formats::zarr::chunks::{Chunk, ChunkFetcher, StoredArray};
use crate::grid::exec::{Allowance, read_chunks};
use crate::grid::{
    Assembler, Placement, ReadRequest, Reader, RecentChunks, Selection, SharedChunks, spawned,
};
use crate::storage::{CONCURRENT_REQUESTS, Location};

pub(super) fn reader(source: Arc<Stores>, mut request: ReadRequest) -> Arc<dyn Reader> {
    let bytes = request.selection.cells().saturating_mul(source.cell_bytes(&request.variables));
    let fetcher =
        ChunkFetcher::new(source.cache.clone(), request.meter.clone()).for_pass_over(bytes);
    let (shared, watch) =
        (SharedChunks::new(false, &request), ChangeDetector::new(*source.last_checked.lock()));
    let is_remote = source.locations.iter().any(Location::is_remote);
    // The frames of two cores' windows overlap, so even one reader may be asked for a chunk twice at once.
    if is_remote && request.recent.is_none() {
        request.recent = Some(Arc::new(RecentChunks::new(request.allowance.budget)));
    }
    Arc::new(ChunkReader(Arc::new(ReaderState {
        source,
        is_remote,
        request,
        fetcher,
        shared,
        watch,
    })))
}

struct ChunkReader(Arc<ReaderState>);

struct ReaderState {
    source: Arc<Stores>,
    is_remote: bool,
    request: ReadRequest,
    fetcher: ChunkFetcher,
    /// The chunks that several tiles share, by store, variable and chunk number.
    shared: SharedChunks<(usize, usize, u64), Chunk>,
    watch: ChangeDetector,
}

/// A chunk that a tile touches.
struct ChunkRef {
    store: usize,
    variable: usize,
    /// The chunk's indices along the array's dimensions.
    indices: Vec<usize>,
}

#[async_trait]
impl Reader for ChunkReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let values = self.peek(tile).await?;
        match self.0.is_only_tile(tile) {
            true => self.0.confirm(tile, true).await?,
            false => self.confirm(tile).await?,
        }
        Ok(values)
    }

    async fn confirm(&self, cells: &Selection) -> Result<()> {
        let (state, cells) = (self.0.clone(), cells.clone());
        let check = async move { state.confirm(&cells, false).await };
        if self.0.is_remote { spawned(check).await } else { check.await }
    }

    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let reads = Vec::from_iter(
            self.0.request.variables.iter().map(|&variable| self.read_variable(tile, variable)),
        );
        if self.0.is_remote {
            return try_join_all(reads).await;
        }
        let mut arrays = Vec::with_capacity(reads.len());
        for read in reads {
            arrays.push(read.await?);
        }
        Ok(arrays)
    }
}

impl ChunkReader {
    async fn read_variable(&self, tile: &Selection, variable: usize) -> Result<ArrayRef> {
        let ReaderState { source, request, .. } = &*self.0;
        let first = source.stores[0].variables[variable].array()?;
        let data_type: DataType = first.decoding.data_type();
        let mut values = Assembler::new(data_type, tile.cells());
        let touched = self.0.chunks_touched(tile, variable);
        let (bytes, variables) = (first.chunk_bytes(), request.variables.len());
        let in_flight = request.allowance.chunks(touched.len(), bytes, variables, self.0.is_remote);
        let _held = request.meter.reserve_if_large(in_flight * bytes)?;
        let fetch = |chunk_ref: ChunkRef| {
            let (state, placement, tile_cells) =
                (self.0.clone(), self.0.placement(tile, &chunk_ref, false), tile.cells());
            async move {
                let chunk = state.chunk(&chunk_ref, placement.cells(), tile_cells).await?;
                Ok((chunk_ref, placement, chunk))
            }
        };
        let spawns = in_flight > 1 || self.0.is_remote && !self.0.is_only_tile(tile);
        let at_once = if spawns { in_flight } else { Allowance::cold_chunks(bytes) };
        let mut chunks = read_chunks(touched.into_iter().map(fetch), at_once, spawns);
        while let Some((chunk_ref, placement, chunk)) = chunks.try_next().await? {
            match chunk {
                Chunk::Values(chunk) => values.add(&chunk, &placement)?,
                Chunk::Fill(value) => {
                    values.add(&value, &self.0.placement(tile, &chunk_ref, true))?
                }
            }
        }
        let values = values.finish()?;
        // The stores of one tile may have different ranges, and then none holds for all its values.
        let mut stores = source.stores_of(tile).map(|(_, store)| store.variables[variable].array());
        if let Some(Ok(array)) = stores.next()
            && stores.all(|other| {
                other.is_ok_and(|other| other.decoding.valid_range == array.decoding.valid_range)
            })
        {
            array.decoding.check_range(&values, &array.location);
        }
        Ok(values)
    }
}

impl ReaderState {
    fn is_only_tile(&self, tile: &Selection) -> bool {
        tile.cells() == self.request.selection.cells()
    }

    /// The positions that a store covers along an axis.
    fn span(&self, store: usize, axis: usize) -> Range<usize> {
        if axis == self.source.concat_axis {
            self.source.stores[store].span.clone()
        } else {
            0..usize::MAX
        }
    }

    fn chunks_touched(&self, tile: &Selection, variable: usize) -> Vec<ChunkRef> {
        let (concat_axis, mut touched) = (&self.source.concat_axis, Vec::new());
        for (store, store_data) in self.source.stores_of(tile) {
            let stored = &store_data.variables[variable];
            let mut indices = vec![vec![0; stored.dims.iter().flatten().count()]];
            for leader in tile.free_axes() {
                // The array's dimensions that move with this axis, each with its origin and chunk length.
                let axes = || (leader..tile.rank()).filter(|&axis| tile.leader(axis) == leader);
                let moving = || {
                    axes().filter_map(|axis| {
                        Some((
                            stored.dims[axis]?,
                            self.span(store, axis).start,
                            stored.chunk_len(axis)?,
                        ))
                    })
                };
                let span = if tile.leader(*concat_axis) == leader {
                    self.span(store, *concat_axis)
                } else {
                    0..usize::MAX
                };
                let mut firsts = Vec::new();
                let mut next = span.start;
                while let Some(position) =
                    tile.positions(leader).next_from(next).filter(|position| *position < span.end)
                {
                    firsts.push(position);
                    next = moving()
                        .map(|(_, origin, len)| position + len - (position - origin) % len)
                        .min()
                        .unwrap_or(usize::MAX);
                }
                let at = |earlier: &Vec<usize>, position: usize| {
                    let mut indices = earlier.clone();
                    moving()
                        .for_each(|(dim, origin, len)| indices[dim] = (position - origin) / len);
                    indices
                };
                indices = indices
                    .iter()
                    .flat_map(|earlier| firsts.iter().map(|&position| at(earlier, position)))
                    .collect();
            }
            touched.extend(indices.into_iter().map(|indices| ChunkRef {
                store,
                variable,
                indices,
            }));
        }
        touched
    }

    /// The cells of a selection in a chunk, which is one repeated value if `is_fill`.
    fn placement(&self, selection: &Selection, chunk_ref: &ChunkRef, is_fill: bool) -> Placement {
        let stored = &self.source.stores[chunk_ref.store].variables[chunk_ref.variable];
        let chunk = stored.array.as_ref().map_or(&[][..], StoredArray::chunk_shape);
        Placement::new(selection, |axis| {
            let span = self.span(chunk_ref.store, axis);
            let Some(dim) = stored.dims[axis] else { return (span, 0) };
            let start = span.start + chunk_ref.indices[dim] * chunk[dim];
            (
                start..span.end.min(start + chunk[dim]),
                if is_fill { 0 } else { chunk[dim + 1..].iter().product() },
            )
        })
    }

    /// Fetches a chunk from which a tile of `tile_cells` cells takes `cells`, or shares it with another
    /// tile.
    async fn chunk(&self, chunk_ref: &ChunkRef, cells: usize, tile_cells: usize) -> Result<Chunk> {
        let stored = &self.source.stores[chunk_ref.store].variables[chunk_ref.variable];
        let array = stored.array()?;
        let fetch = async || {
            let fetch = self.fetcher.fetch(array, &chunk_ref.indices);
            let (chunk, file, version) = match &self.request.recent {
                Some(recent) => {
                    recent
                        .get_or_fetch(array.key_of(&chunk_ref.indices), array.chunk_bytes(), fetch)
                        .await?
                }
                None => fetch.await?,
            };
            let watched = self.source.watched(chunk_ref.store, chunk_ref.variable);
            self.watch
                .check_chunk(watched, &chunk_ref.indices, &file, version.as_ref())
                .await
                .map(|()| chunk)
        };
        let selection = &self.request.selection;
        let total = if tile_cells == selection.cells() {
            cells
        } else {
            self.placement(selection, chunk_ref, true).cells()
        };
        let key = (chunk_ref.store, chunk_ref.variable, array.chunk_number(&chunk_ref.indices));
        match self.shared.claim(key, cells, total, array.chunk_bytes()) {
            Some(shared) => shared.get_or_try_init(fetch).await.cloned(),
            None => fetch().await,
        }
    }

    async fn confirm(&self, cells: &Selection, at_once: bool) -> Result<()> {
        let mut checks = Vec::new();
        for (store, _) in self.source.stores_of(cells) {
            let arrays =
                self.request.variables.iter().map(|&variable| self.source.watched(store, variable));
            checks.extend(arrays.map(|array| self.watch.confirm(array, at_once)));
        }
        stream::iter(checks).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await
    }
}
