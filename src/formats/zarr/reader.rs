//! Fills tiles from the chunks that they touch.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::assemble::Assembler;
use super::chunks::{Chunk, Fetcher, StoredArray};
use super::dataset::{Dataset, Member};
use super::hierarchy::Witness;
use super::sharing::SharedChunks;
use super::{ChunkCache, ZarrOptions, table};
use crate::formats::storage::{CONCURRENT_REQUESTS, Place};
use crate::grid::{
    Axis, Counter, Cuts, Grid, Layout, Pacer, Reader, Request, Selection, Source, Window, spawned,
};

/// The most bytes of chunks that one tile has in flight.
const MAX_BYTES_IN_FLIGHT: usize = 32 << 20;

/// The stores of one table.
#[derive(Debug)]
pub(crate) struct Stores {
    pub(super) stores: Vec<Store>,
    /// The axis along which they follow each other.
    pub joined: usize,
    pub rank: usize,
    pub places: Vec<Place>,
    pub options: ZarrOptions,
    pub cache: Arc<ChunkCache>,
}

#[derive(Debug)]
pub(super) struct Store {
    /// Its positions along the joined axis.
    pub span: Range<usize>,
    pub variables: Vec<Variable>,
    pub dataset: Dataset,
}

/// One store's part of a value column.
#[derive(Debug)]
pub(super) struct Variable {
    place: Place,
    array: Result<StoredArray, String>,
    /// The array's dimension along each axis of the grid; `None` where it is repeated.
    dims: Vec<Option<usize>>,
    witness: Option<Witness>,
}

impl Variable {
    pub fn new(member: &Member, axes: &[Axis]) -> Self {
        let mut dims: Vec<_> =
            axes.iter().map(|axis| member.dims.iter().position(|dim| *dim == axis.name)).collect();
        dims.resize(axes.len().max(1), None);
        Self {
            place: member.place.clone(),
            array: member.array_with(Clone::clone),
            dims,
            witness: member.witness.clone(),
        }
    }

    fn array(&self) -> Result<&StoredArray> {
        self.array
            .as_ref()
            .map_err(|cause| self.place.problem(format!("{cause}. The other columns can be read")))
    }

    fn chunk_len(&self, axis: usize) -> Option<usize> {
        Some(self.array.as_ref().ok()?.chunking.chunk[self.dims[axis]?])
    }
}

#[cfg(feature = "cluster")]
impl Stores {
    /// Each store with a digest of the versions of its metadata and coordinates.
    pub fn identities(&self) -> Vec<(Place, String)> {
        use md5::{Digest, Md5};
        let digest = |store: &Store| {
            let witnesses = store.dataset.witnesses.lock();
            let line = |(place, version): &Witness| {
                Some(format!("{place} {}\n", version.as_ref()?.identity()))
            };
            let lines: std::collections::BTreeSet<_> = witnesses.iter().filter_map(line).collect();
            format!("{:x}", Md5::digest(lines.into_iter().collect::<String>()))
        };
        self.places.iter().cloned().zip(self.stores.iter().map(digest)).collect()
    }
}

#[async_trait]
impl Source for Stores {
    fn name(&self) -> String {
        Place::describe(&self.places)
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        let longest = |store: &Store, axis| {
            variables.iter().filter_map(|&v| store.variables[v].chunk_len(axis)).max().unwrap_or(1)
        };
        let cuts = (0..self.rank).map(|axis| match axis == self.joined {
            true => Cuts::segments(
                self.stores.iter().map(|store| (store.span.start, longest(store, axis))),
            ),
            false => Cuts::segments([(
                0,
                self.stores.iter().map(|store| longest(store, axis)).max().unwrap_or(1),
            )]),
        });
        let arrays = variables
            .iter()
            .filter_map(|&variable| self.stores[0].variables[variable].array.as_ref().ok());
        let cell_bytes =
            arrays.map(|array| array.decoding.data_type().primitive_width().unwrap_or(32)).sum();
        let mut layout =
            Layout { cuts: cuts.collect(), cell_bytes, min_tile_cells: 1, tiles_in_flight: 1 };
        if self.places.iter().any(Place::is_remote) {
            let chunk_cells = layout
                .cuts
                .iter()
                .fold(CONCURRENT_REQUESTS, |cells, cuts| cells.saturating_mul(cuts.longest()));
            layout.min_tile_cells = chunk_cells.min(MAX_BYTES_IN_FLIGHT / 4 / cell_bytes.max(1));
            layout.tiles_in_flight = 2;
        }
        layout
    }

    async fn refresh(&self) -> Result<Option<Grid>> {
        let witnesses: Vec<_> =
            self.stores.iter().flat_map(|store| store.dataset.witnesses.lock().clone()).collect();
        let is_unchanged = |(place, version): Witness| async move {
            let was_settled = version.as_ref().is_none_or(|version| version.is_settled());
            Result::<_>::Ok(was_settled && place.version().await? == version)
        };
        let checks =
            stream::iter(witnesses).map(is_unchanged).buffer_unordered(CONCURRENT_REQUESTS);
        if checks.try_all(std::future::ready).await? {
            return Ok(None);
        }
        table::open(self.places.clone(), &self.options, self.cache.clone()).await.map(Some)
    }

    fn varies(&self, variable: usize, axis: usize) -> bool {
        (axis == self.joined && self.stores.len() > 1)
            || self.stores.iter().any(|store| store.variables[variable].dims[axis].is_some())
    }

    fn repeats(&self, variable: usize, axis: usize) -> bool {
        self.stores.iter().any(|store| {
            store.variables[variable].dims[axis].is_none()
                && (axis != self.joined || store.span.len() > 1)
        })
    }

    fn reader(self: Arc<Self>, request: Request) -> Result<Arc<dyn Reader>> {
        for store in &self.stores {
            request
                .variables
                .iter()
                .try_for_each(|&variable| store.variables[variable].array().map(drop))?;
        }
        request.meter.add(Counter::ChunksRead, 0);
        request.meter.add(Counter::CacheHits, 0);
        let fetcher = Fetcher::new(self.cache.clone(), request.meter.clone());
        let (shared, verified) = Default::default();
        Ok(Arc::new(ChunkReader(Arc::new(Statement {
            source: self,
            request,
            fetcher,
            shared,
            verified,
        }))))
    }
}

struct ChunkReader(Arc<Statement>);

struct Statement {
    source: Arc<Stores>,
    request: Request,
    fetcher: Fetcher,
    shared: SharedChunks,
    /// The stores and variables whose metadata has been looked at again.
    verified: Mutex<Vec<(usize, usize)>>,
}

/// A chunk that a tile touches.
struct Piece {
    store: usize,
    variable: usize,
    /// Along the array's dimensions.
    indices: Vec<usize>,
}

#[async_trait]
impl Reader for ChunkReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let mut arrays = Vec::with_capacity(self.0.request.variables.len());
        for &variable in &self.0.request.variables {
            arrays.push(self.read_variable(tile, variable).await?);
        }
        Ok(arrays)
    }
}

impl ChunkReader {
    async fn read_variable(&self, tile: &Selection, variable: usize) -> Result<ArrayRef> {
        let Statement { source, request, .. } = &*self.0;
        let first = source.stores[0].variables[variable].array()?;
        let data_type: DataType = first.decoding.data_type();
        let mut values = Assembler::new(data_type, tile.cells());
        let pieces = self.0.pieces(tile, variable);
        let is_remote = first.place.is_remote();
        let in_flight = if is_remote { CONCURRENT_REQUESTS } else { request.threads };
        let in_flight = in_flight
            .min(pieces.len())
            .min((MAX_BYTES_IN_FLIGHT / first.chunk_bytes()).max(request.threads))
            .max(1);
        let _held = request.meter.reserve_if_large(in_flight * first.chunk_bytes())?;
        let mut add = |piece: &Piece, window: Window, chunk: Chunk| match chunk {
            Chunk::Values(chunk) => values.add(&chunk, &window),
            Chunk::Fill(value) => values.add(&value, &self.0.window(tile, piece, true)),
        };
        if in_flight == 1 {
            let mut pacer = Pacer::new();
            for piece in pieces {
                let window = self.0.window(tile, &piece, false);
                let chunk = self.0.chunk(&piece, window.cells(), tile.cells()).await?;
                add(&piece, window, chunk)?;
                pacer.pace().await;
            }
        } else {
            // Each chunk is a task of its own, so that chunks are decoded on all cores.
            let spawn = |piece: Piece| {
                let (statement, window, tile_cells) =
                    (self.0.clone(), self.0.window(tile, &piece, false), tile.cells());
                let task = async move {
                    statement
                        .chunk(&piece, window.cells(), tile_cells)
                        .await
                        .map(|chunk| (piece, window, chunk))
                };
                spawned(task)
            };
            let mut chunks = stream::iter(pieces).map(spawn).buffer_unordered(in_flight);
            while let Some(done) = chunks.next().await {
                let (piece, window, chunk) = done?;
                add(&piece, window, chunk)?;
            }
        }
        values.finish()
    }
}

impl Statement {
    /// The positions that a store covers along an axis.
    fn span(&self, store: usize, axis: usize) -> Range<usize> {
        if axis == self.source.joined {
            self.source.stores[store].span.clone()
        } else {
            0..usize::MAX
        }
    }

    fn pieces(&self, tile: &Selection, variable: usize) -> Vec<Piece> {
        let Stores { stores, joined, .. } = &*self.source;
        let touched = tile.positions(*joined).span();
        let mut pieces = Vec::new();
        let first = stores.partition_point(|store| store.span.end <= touched.start);
        for (store, own) in stores
            .iter()
            .enumerate()
            .skip(first)
            .take_while(|(_, own)| own.span.start < touched.end)
        {
            let stored = &own.variables[variable];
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
                let span = if tile.leader(*joined) == leader {
                    self.span(store, *joined)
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
            pieces.extend(indices.into_iter().map(|indices| Piece { store, variable, indices }));
        }
        pieces
    }

    /// The cells of a selection in a chunk, which is one repeated value if `is_fill`.
    fn window(&self, selection: &Selection, piece: &Piece, is_fill: bool) -> Window {
        let stored = &self.source.stores[piece.store].variables[piece.variable];
        let chunk = stored.array.as_ref().map_or(&[][..], StoredArray::chunk);
        Window::new(selection, |axis| {
            let span = self.span(piece.store, axis);
            let Some(dim) = stored.dims[axis] else { return (span, 0) };
            let start = span.start + piece.indices[dim] * chunk[dim];
            (
                start..span.end.min(start + chunk[dim]),
                if is_fill { 0 } else { chunk[dim + 1..].iter().product() },
            )
        })
    }

    /// A chunk from which a tile of `tile_cells` cells takes `cells`.
    async fn chunk(&self, piece: &Piece, cells: usize, tile_cells: usize) -> Result<Chunk> {
        let stored = &self.source.stores[piece.store].variables[piece.variable];
        let array = stored.array()?;
        self.verify(piece, stored).await?;
        let fetch =
            async || self.fetcher.fetch(array, &piece.indices).await.map(|(chunk, ..)| chunk);
        let selection = &self.request.selection;
        let total = if tile_cells == selection.cells() {
            cells
        } else {
            self.window(selection, piece, true).cells()
        };
        let key = (piece.store, piece.variable, array.number(&piece.indices));
        match (cells < total)
            .then(|| {
                self.shared.claim(key, cells, total, array.chunk_bytes(), &*self.request.meter)
            })
            .flatten()
        {
            Some(shared) => shared.get_or_try_init(fetch).await.cloned(),
            None => fetch().await,
        }
    }

    /// A plan may run long after it was made. Were the store gone by then, all its chunks would
    /// pass for unwritten ones.
    async fn verify(&self, piece: &Piece, stored: &Variable) -> Result<()> {
        let key = (piece.store, piece.variable);
        let Some((place, version)) =
            stored.witness.as_ref().filter(|(place, _)| !place.is_remote())
        else {
            return Ok(());
        };
        if !self.verified.lock().contains(&key) {
            if place.version().await? != *version {
                return Err(stored.place.problem(
                    "was changed or removed after the statement was planned. Run it again",
                ));
            }
            self.verified.lock().push(key);
        }
        Ok(())
    }
}
