//! Fills tiles from the chunks that they touch.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::chunks::{Chunk, Fetcher, StoredArray};
use super::stores::Stores;
use super::watch::Watch;
use crate::grid::Assembler;
use crate::grid::{Kept, Pacer, Placement, Reader, Request, Selection, spawned};
use crate::storage::CONCURRENT_REQUESTS;

/// The most bytes of chunks that one tile has in flight.
pub(super) const MAX_BYTES_IN_FLIGHT: usize = 32 << 20;

/// The same for a tile that one core reads from a local disk.
const COLD_BYTES_IN_FLIGHT: usize = 1 << 20;

pub(super) fn reader(source: Arc<Stores>, request: Request) -> Arc<dyn Reader> {
    let bytes = request.selection.cells().saturating_mul(source.cell_bytes(&request.variables));
    let fetcher = Fetcher::new(source.cache.clone(), request.meter.clone()).for_pass_over(bytes);
    let (shared, watch) =
        (Kept::new(false, request.meter.clone()), Watch::new(*source.seen.lock()));
    Arc::new(ChunkReader(Arc::new(Statement { source, request, fetcher, shared, watch })))
}

struct ChunkReader(Arc<Statement>);

struct Statement {
    source: Arc<Stores>,
    request: Request,
    fetcher: Fetcher,
    /// By store, variable and chunk number.
    shared: Kept<(usize, usize, u64), Chunk>,
    watch: Watch,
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
        let values = self.peek(tile).await?;
        self.0.confirm(tile, tile.cells() == self.0.request.selection.cells()).await?;
        Ok(values)
    }

    async fn confirm(&self, cells: &Selection) -> Result<()> {
        self.0.confirm(cells, false).await
    }

    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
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
        let fetch = |piece: Piece| {
            let (statement, placement, tile_cells) =
                (self.0.clone(), self.0.placement(tile, &piece, false), tile.cells());
            async move {
                let chunk = statement.chunk(&piece, placement.cells(), tile_cells).await?;
                Ok((piece, placement, chunk))
            }
        };
        let (pieces, mut pacer) = (stream::iter(pieces).map(fetch), Pacer::new());
        let mut chunks = if in_flight == 1 {
            // The next chunk is begun only while this one waits for the disk.
            pieces
                .buffer_unordered((COLD_BYTES_IN_FLIGHT / first.chunk_bytes()).clamp(1, 8))
                .left_stream()
        } else {
            // Each chunk is a task of its own, so that chunks are decoded on all cores.
            pieces.map(spawned).buffer_unordered(in_flight).right_stream()
        };
        while let Some((piece, placement, chunk)) = chunks.try_next().await? {
            match chunk {
                Chunk::Values(chunk) => values.add(&chunk, &placement)?,
                Chunk::Fill(value) => values.add(&value, &self.0.placement(tile, &piece, true))?,
            }
            pacer.pace().await;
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
        let (joined, mut pieces) = (&self.source.joined, Vec::new());
        for (store, own) in self.source.stores_of(tile) {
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
    fn placement(&self, selection: &Selection, piece: &Piece, is_fill: bool) -> Placement {
        let stored = &self.source.stores[piece.store].variables[piece.variable];
        let chunk = stored.array.as_ref().map_or(&[][..], StoredArray::chunk);
        Placement::new(selection, |axis| {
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
        let fetch = async || {
            let (chunk, file, version) = self.fetcher.fetch(array, &piece.indices).await?;
            let watched = self.source.watched(piece.store, piece.variable);
            self.watch.note(watched, &piece.indices, &file, version.as_ref()).await.map(|()| chunk)
        };
        let selection = &self.request.selection;
        let total = if tile_cells == selection.cells() {
            cells
        } else {
            self.placement(selection, piece, true).cells()
        };
        let key = (piece.store, piece.variable, array.number(&piece.indices));
        match self.shared.claim(key, cells, total, array.chunk_bytes()) {
            Some(shared) => shared.get_or_try_init(fetch).await.cloned(),
            None => fetch().await,
        }
    }

    async fn confirm(&self, cells: &Selection, at_once: bool) -> Result<()> {
        let mut checks = Vec::new();
        for (store, _) in self.source.stores_of(cells) {
            let arrays = self.request.variables.iter().map(|&own| self.source.watched(store, own));
            checks.extend(arrays.map(|array| self.watch.confirm(array, at_once)));
        }
        stream::iter(checks).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await
    }
}
