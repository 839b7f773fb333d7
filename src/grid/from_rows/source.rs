//! The source of a grid that was made from rows. It fills tiles from pieces in which a row's number is its
//! cell's.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::placing::PlacedRows;
use super::{Pieces, PiecewiseTable, piece_of, starts_of};
use crate::grid::{
    Assembler, Axis, ChunkGrid, Layout, Pacer, Placement, ReadRequest, Reader, Selection, Sharing,
    Source,
};

#[derive(Debug)]
pub(super) struct PieceSource {
    name: String,
    pieces: Arc<dyn Pieces>,
    starts: Vec<usize>,
    /// The length and the stride of each axis.
    axes: Vec<(usize, usize)>,
    types: Vec<DataType>,
    cores: usize,
    pub is_placed: bool,
}

impl PieceSource {
    pub fn new(
        rows: &PiecewiseTable,
        placed: Option<Arc<PlacedRows>>,
        axes: &[Axis],
        fields: &[Field],
    ) -> Self {
        let is_placed = placed.is_some();
        let pieces = placed.map_or_else(|| rows.pieces.clone(), |placed| placed as _);
        let stride = |axis: usize| axes[axis + 1..].iter().map(|later| later.len).product();
        Self {
            name: format!("{}{}", if is_placed { "placed rows of " } else { "" }, rows.name),
            starts: starts_of(&*pieces),
            axes: axes
                .iter()
                .enumerate()
                .map(|(number, axis)| (axis.len, stride(number)))
                .collect(),
            types: fields.iter().map(|field| field.data_type().clone()).collect(),
            cores: rows.cores,
            pieces,
            is_placed,
        }
    }

    /// The pieces that may hold a tile's cells, in order.
    fn pieces_of(&self, cells: &Placement) -> Vec<usize> {
        let (mut pieces, mut done) = (Vec::new(), 0);
        cells.for_each(|run| {
            let last = run.source + (run.len - 1) * run.source_step;
            if last >= done {
                let (from, to) =
                    (piece_of(&self.starts, run.source.max(done)), piece_of(&self.starts, last));
                pieces.extend(from..=to);
                done = self.starts[to + 1];
            }
        });
        pieces
    }

    /// Cuts a range of rows into boxes: each has one position of some axes, a range of the next, and all of
    /// the others. Gives each box's rows and the axis of its range.
    fn boxes(&self, mut rows: Range<usize>) -> impl Iterator<Item = (Range<usize>, usize)> {
        std::iter::from_fn(move || {
            let fits = |&(_, stride): &(usize, usize)| {
                rows.start.is_multiple_of(stride) && stride <= rows.len()
            };
            let axis = self.axes.iter().position(fits)?;
            let (len, stride) = self.axes[axis];
            let end =
                rows.start + stride * (rows.len() / stride).min(len - rows.start / stride % len);
            Some((std::mem::replace(&mut rows.start, end)..end, axis))
        })
    }

    fn placement(&self, tile: &Selection, rows: &Range<usize>, ranged: usize) -> Placement {
        Placement::new(tile, |axis| {
            let (len, stride) = self.axes[axis];
            let first = rows.start / stride % len;
            let count = match axis.cmp(&ranged) {
                std::cmp::Ordering::Less => 1,
                std::cmp::Ordering::Equal => rows.len() / stride,
                std::cmp::Ordering::Greater => len,
            };
            (first..first + count, stride)
        })
    }
}

impl Source for PieceSource {
    fn name(&self) -> String {
        self.name.clone()
    }

    /// A chunk is the largest box that fits a piece.
    fn layout(&self, variables: &[usize]) -> Layout {
        let longest = self.starts.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(1);
        let cuts =
            |&(len, stride): &(usize, usize)| ChunkGrid::of_length(len.min(longest / stride));
        let bytes =
            variables.iter().map(|variable| self.types[*variable].primitive_width().unwrap_or(32));
        Layout { chunk_grids: self.axes.iter().map(cuts).collect(), ..Layout::flat(0, bytes.sum()) }
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        let room = NonZeroUsize::MIN.saturating_add((self.cores + 1) * request.variables.len());
        Ok(Arc::new(PieceReader { source: self, request, recent: Mutex::new(LruCache::new(room)) }))
    }
}

type Slot = Arc<OnceCell<ArrayRef>>;

struct PieceReader {
    source: Arc<PieceSource>,
    request: ReadRequest,
    /// The latest arrays, by piece and variable. A core's next tile mostly begins in the piece in which its
    /// last one ended.
    recent: Mutex<LruCache<(usize, usize), Slot>>,
}

#[async_trait]
impl Reader for PieceReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        self.values(tile, false).await
    }

    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        self.values(tile, true).await
    }
}

impl PieceReader {
    async fn values(&self, tile: &Selection, may_borrow: bool) -> Result<Vec<ArrayRef>> {
        let source = &*self.source;
        let cells = Placement::new(tile, |axis| (0..source.axes[axis].0, source.axes[axis].1));
        let (pieces, mut arrays) = (source.pieces_of(&cells), Vec::new());
        for &variable in &self.request.variables {
            arrays.push(match (cells.contiguous(), &pieces[..]) {
                (Some(rows), &[piece]) if rows == self.rows_of(piece) => {
                    source.pieces.read(piece, variable, &*self.request.meter).await?
                }
                (Some(rows), &[piece]) if may_borrow => self
                    .piece(piece, variable)
                    .await?
                    .slice(rows.start - source.starts[piece], rows.len()),
                _ => self.assemble(tile, &pieces, variable).await?,
            });
        }
        Ok(arrays)
    }

    fn rows_of(&self, piece: usize) -> Range<usize> {
        self.source.starts[piece]..self.source.starts[piece + 1]
    }

    async fn assemble(
        &self,
        tile: &Selection,
        pieces: &[usize],
        variable: usize,
    ) -> Result<ArrayRef> {
        let source = &*self.source;
        let mut assembler =
            Assembler::new(source.types[variable].clone(), tile.cells()).sharing(Sharing::Nothing);
        let mut pacer = Pacer::new();
        for &piece in pieces {
            let boxes = source.boxes(self.rows_of(piece));
            let placed = boxes.map(|(rows, axis)| (source.placement(tile, &rows, axis), rows));
            let placed: Vec<_> = placed.filter(|(placement, _)| placement.cells() > 0).collect();
            if !placed.is_empty() {
                let stored = self.piece(piece, variable).await?;
                for (placement, rows) in placed {
                    assembler.add(
                        &stored.slice(rows.start - source.starts[piece], rows.len()),
                        &placement,
                    )?;
                }
            }
            pacer.pace().await;
        }
        assembler.finish()
    }

    async fn piece(&self, piece: usize, variable: usize) -> Result<ArrayRef> {
        let slot = self.recent.lock().get_or_insert((piece, variable), Arc::default).clone();
        let read = || self.source.pieces.read(piece, variable, &*self.request.meter);
        slot.get_or_try_init(read).await.cloned()
    }
}
