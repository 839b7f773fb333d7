//! A weighted sum of the cells that a join has picked from one grid, as in regridding or smoothing.
//!
//! The grid's axes are multiplied by sparse matrices, one after the other. A box of 3 by 3 neighbours so costs 6
//! additions and not 9, and no cell is copied for each of its uses.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use futures::TryStreamExt;
use futures::future::try_join_all;
use parking_lot::Mutex;

use super::sparse_piece::{Piece, Term, multiply};
use super::{Factor, ProductReader, TermSums, Totals};
use crate::grid::exec::kernels::numbers::filled;
use crate::grid::exec::{Access, Driver};
use crate::grid::ops::Reduction;
use crate::grid::reduce::Grouping;
use crate::grid::reduce::numbers::{Float, map_floats};
use crate::grid::{
    ChunkGrid, Grid, Layout, Overlap, Placement, Positions, RankedPositions, ReadRequest,
    Selection, Tiling, spawned,
};

/// The input is read in tiles of at least about this many cells.
const TILE_CELLS: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    /// The number of a cell of the matrix's input axes, and of a group of its output axes, each in C order.
    pub source: usize,
    pub group: usize,
    pub weight: f64,
}

#[derive(Debug)]
pub(crate) struct SparseMatrix {
    pub input_axes: Range<usize>,
    pub output_axes: Range<usize>,
    /// Sorted by their groups.
    pub entries: Vec<Entry>,
}

#[derive(Debug)]
pub(crate) struct SparseProduct {
    input: Arc<Grid>,
    factor: Factor,
    /// They cover all axes of the input and of the groups, in order.
    matrices: Vec<SparseMatrix>,
    variables: Vec<usize>,
    tiling: Tiling,
}

impl SparseProduct {
    pub fn new(
        input: Arc<Grid>,
        cells: Selection,
        factor: Factor,
        matrices: Vec<SparseMatrix>,
    ) -> Self {
        let variables = factor.variables(&input);
        let tiling = Tiling::new(cells, &input.layout(&variables), TILE_CELLS);
        Self { input, factor, matrices, variables, tiling }
    }

    /// Each input axis of a matrix with an entry's position along it, the last axis first.
    fn positions(
        &self,
        matrix: &SparseMatrix,
        entry: &Entry,
    ) -> impl Iterator<Item = (usize, usize)> {
        matrix.input_axes.clone().rev().scan(entry.source, |rest, axis| {
            let len = self.input.axes()[axis].len;
            Some((axis, std::mem::replace(rest, *rest / len) % len))
        })
    }

    fn tile_of(&self, matrix: &SparseMatrix, entry: &Entry) -> usize {
        self.positions(matrix, entry)
            .map(|(axis, position)| self.tiling.number_along(axis, position))
            .sum()
    }

    pub(super) fn layout(&self, grouping: &Grouping) -> Layout {
        let request_bytes = self.input.layout(&self.variables).request_bytes;
        let mut layout = Layout { request_bytes, ..Layout::flat(grouping.axes.len(), 24) };
        for matrix in &self.matrices {
            for axis in matrix.output_axes.clone() {
                let count = grouping.axes[axis].sizes().len();
                layout.chunk_grids[axis] = match matrix.output_axes.len() {
                    1 => ChunkGrid::of_groups(&self.reaches(matrix), count, Overlap::Slight),
                    _ => ChunkGrid::of_length(count),
                };
            }
        }
        layout
    }

    /// For each of the input's tiles along a matrix's axes, the range of groups that it contributes to.
    fn reaches(&self, matrix: &SparseMatrix) -> Vec<Range<usize>> {
        let mut reaches = BTreeMap::new();
        for entry in &matrix.entries {
            reaches.entry(self.tile_of(matrix, entry)).or_insert(entry.group..0).end =
                entry.group + 1;
        }
        reaches.into_values().collect()
    }

    /// Divides the entries of some groups by the input's tiles.
    fn pieces(&self, matrix: &SparseMatrix, groups: &[usize]) -> Vec<Arc<Piece>> {
        let mut of_tiles = BTreeMap::<usize, Vec<(usize, Entry)>>::new();
        let mut rest = &matrix.entries[..];
        for (target, group) in groups.iter().enumerate() {
            rest = &rest[rest.partition_point(|entry| entry.group < *group)..];
            for entry in rest.iter().take_while(|entry| entry.group == *group) {
                of_tiles.entry(self.tile_of(matrix, entry)).or_default().push((target, *entry));
            }
        }
        of_tiles
            .into_iter()
            .map(|(tile, entries)| Arc::new(self.piece(matrix, tile, &entries)))
            .collect()
    }

    /// A piece reads its whole tile, so that no chunk is kept for cells that are never asked for.
    fn piece(&self, matrix: &SparseMatrix, tile: usize, entries: &[(usize, Entry)]) -> Piece {
        let (first, tile) = (matrix.input_axes.start, self.tiling.tile(tile));
        let positions =
            Vec::from_iter(matrix.input_axes.clone().map(|axis| tile.positions(axis).clone()));
        let ranked = Vec::from_iter(positions.iter().map(RankedPositions::new));
        let term = |(target, entry): &(usize, Entry)| {
            let place = |(source, stride): (usize, usize), (axis, position): (usize, usize)| {
                let ranked = &ranked[axis - first];
                (
                    source + ranked.rank(position).unwrap_or_default() * stride,
                    stride * ranked.positions.len(),
                )
            };
            let (source, _) = self.positions(matrix, entry).fold((0, 1), place);
            Term { source, target: *target, weight: entry.weight }
        };
        let terms = entries.iter().map(term).collect();
        Piece::new(positions, terms)
    }

    pub(super) fn reader(
        self: &Arc<Self>,
        reduction: &Arc<Reduction>,
        request: &ReadRequest,
    ) -> Result<Arc<dyn ProductReader>> {
        let (selection, variables) = (self.tiling.selection().clone(), self.variables.clone());
        let stored = ReadRequest { selection, variables, ..request.clone() };
        let threads = request.allowance.threads;
        Ok(Arc::new(SparseReader {
            input: Driver::new(&self.input, stored, &self.tiling, threads, Access::Peek)?,
            last_pieces: self.matrices.iter().map(|_| Mutex::default()).collect(),
            product: self.clone(),
            reduction: reduction.clone(),
            threads,
        }))
    }
}

/// One piece of each matrix. Together they read one tile of the input.
type Pieces = Vec<Arc<Piece>>;

struct SparseReader {
    product: Arc<SparseProduct>,
    reduction: Arc<Reduction>,
    input: Driver,
    threads: usize,
    /// For each matrix, the groups of the latest tile and their pieces. Neighbouring tiles mostly differ in one matrix.
    last_pieces: Vec<Mutex<(Vec<Positions>, Pieces)>>,
}

#[async_trait]
impl ProductReader for SparseReader {
    async fn totals(self: Arc<Self>, groups: &Selection) -> Result<Totals> {
        let (mut tiles, mut shape) = (vec![Pieces::new()], Vec::new());
        for (number, matrix) in self.product.matrices.iter().enumerate() {
            let pieces = self.pieces(number, groups);
            let longer = |head: &Pieces, piece| head.iter().chain([piece]).cloned().collect();
            tiles = tiles
                .iter()
                .flat_map(|head| pieces.iter().map(|piece| longer(head, piece)))
                .collect();
            shape.push(Positions::from(
                0..matrix.output_axes.clone().map(|axis| groups.extent(axis)).product(),
            ));
        }
        let (shape, share) = (Selection::new(shape), tiles.len().div_ceil(self.threads).max(4));
        let parts = tiles
            .chunks(share)
            .map(|tiles| spawned(self.clone().add_up(tiles.to_vec(), shape.clone())));
        let sums = try_join_all(Vec::from_iter(parts)).await?.into_iter().reduce(TermSums::merge);
        Ok(Totals::Terms(sums.unwrap_or_else(|| TermSums::new(groups.cells()))))
    }
}

impl SparseReader {
    fn pieces(&self, number: usize, groups: &Selection) -> Pieces {
        let (matrix, mut last) = (&self.product.matrices[number], self.last_pieces[number].lock());
        let wanted =
            Vec::from_iter(matrix.output_axes.clone().map(|axis| groups.positions(axis).clone()));
        if last.0 != wanted {
            let counts = &self.reduction.grouping.axes[matrix.output_axes.clone()];
            let stride = |at: usize| {
                counts[at + 1..].iter().map(|groups| groups.sizes().len()).product::<usize>()
            };
            let numbers =
                Selection::new(wanted.clone()).sum_over_axes(|at, _, group| group * stride(at));
            *last = (wanted, self.product.pieces(matrix, &numbers));
        }
        last.1.clone()
    }

    /// The totals from some tiles of the input. `shape` has one axis for each matrix, with the ranks of its groups.
    async fn add_up(self: Arc<Self>, tiles: Vec<Pieces>, shape: Selection) -> Result<TermSums> {
        let SparseProduct { input, factor, variables, .. } = &*self.product;
        let cells_of = |pieces: &Pieces| {
            Selection::new(pieces.iter().flat_map(|piece| piece.positions.clone()).collect())
        };
        let mut read = self.input.tiles(Vec::from_iter(tiles.iter().map(cells_of)).into_iter());
        let (mut totals, mut tiles) = (TermSums::new(0), tiles.iter());
        while let Some((tile, pieces)) = read.try_next().await?.zip(tiles.next()) {
            let TermSums { sums, missing } =
                multiplied(&factor.evaluate(&tile.block(input, variables))?, pieces);
            self.input.reader.confirm(&tile.cells).await?;
            if totals.sums.is_empty() && sums.len() == shape.cells() {
                totals = TermSums { sums, missing };
                continue;
            }
            totals.sums.resize(shape.cells(), 0.0);
            let targets =
                Selection::new(pieces.iter().map(|piece| piece.targets.clone().into()).collect());
            let add = |totals: &mut [f64], more: &[f64]| {
                Placement::between(&targets, &shape)
                    .for_each(|run| run.cells().for_each(|(from, to)| totals[to] += more[from]));
            };
            add(&mut totals.sums, &sums);
            missing.into_iter().for_each(|missing| add(totals.missing(), &missing));
        }
        Ok(totals)
    }
}

/// Multiplies a tile's values by the pieces, and its NULLs by the pieces without their weights.
fn multiplied(values: &ArrayRef, pieces: &Pieces) -> TermSums {
    let weighted = |piece: &Piece| piece.weights.clone();
    let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) else {
        let sums = match values.data_type() {
            DataType::Float32 => through(f32::values(values), pieces, weighted),
            _ => through(f64::values(values), pieces, weighted),
        };
        return TermSums { sums, missing: None };
    };
    let values = filled(&map_floats(values, |value| value), nulls.inner(), |value| value, 0.0);
    let are_null = filled(&values, nulls.inner(), |_| 0.0, 1.0_f32);
    let missing = through(&are_null, pieces, |piece| vec![1.0; piece.weights.len()]);
    TermSums { sums: through(&values, pieces, weighted), missing: Some(missing) }
}

fn through<T: Copy + Into<f64>>(
    values: &[T],
    pieces: &Pieces,
    weights: impl Fn(&Piece) -> Vec<f64>,
) -> Vec<f64> {
    let mut products: Option<Vec<f64>> = None;
    for (number, piece) in pieces.iter().enumerate().filter(|(_, piece)| !piece.is_identity()) {
        let inner = pieces[number + 1..].iter().map(|later| later.sources()).product();
        products = Some(match &products {
            Some(products) => multiply(piece, &weights(piece), products, inner),
            None => multiply(piece, &weights(piece), values, inner),
        });
    }
    products.unwrap_or_else(|| values.iter().map(|value| (*value).into()).collect())
}
