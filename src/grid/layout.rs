//! How stored values are arranged, and so how they are best read.

use super::ChunkGrid;

const MAX_CHUNK_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// The chunk grid of each axis.
    pub chunk_grids: Vec<ChunkGrid>,
    /// Bytes of memory for one cell of all the variables.
    pub cell_bytes: usize,
    /// Tiles with fewer cells waste requests.
    pub min_tile_cells: usize,
    /// Tiles with more cells take too much memory, unless they are one chunk.
    pub max_tile_cells: usize,
    /// The bytes that even the smallest tile has in flight from remote stores; 0 if all values are local.
    pub request_bytes: usize,
    /// Whether the values are worked out from another grid's.
    pub is_derived: bool,
}

impl Layout {
    /// The layout of values that are at hand in tiles of any shape.
    pub fn flat(rank: usize, cell_bytes: usize) -> Self {
        let cuts = vec![ChunkGrid::anywhere(); rank];
        Self {
            chunk_grids: cuts,
            cell_bytes,
            min_tile_cells: 1,
            max_tile_cells: usize::MAX,
            request_bytes: 0,
            is_derived: false,
        }
    }

    pub fn is_remote(&self) -> bool {
        self.request_bytes > 0
    }

    /// The cells of the largest box that is read whole.
    pub fn chunk_cells(&self) -> usize {
        self.chunk_grids.iter().fold(1, |cells, cuts| cells.saturating_mul(cuts.longest()))
    }

    /// Makes tiles suit another layout too: along each axis, the longer chunks count.
    pub fn follow(&mut self, other: Self) {
        self.min_tile_cells = self.min_tile_cells.max(other.min_tile_cells);
        for (common, cuts) in self.chunk_grids.iter_mut().zip(other.chunk_grids) {
            if cuts.longest() > common.longest() {
                *common = cuts;
            }
        }
    }

    /// Splits the chunk that several variables have in common, which is large if their own chunks differ.
    /// It is left whole if it has no more cells than their `largest` chunk, or fits [`MAX_CHUNK_BYTES`].
    pub fn limit_common_chunks(&mut self, largest: usize) {
        self.limit_chunks(largest.max(MAX_CHUNK_BYTES / self.cell_bytes.max(1)));
    }

    /// Splits chunks along the first axes until each has at most `cells` cells.
    pub fn limit_chunks(&mut self, cells: usize) {
        for axis in 0..self.chunk_grids.len() {
            let parts = self.chunk_cells().div_ceil(cells.max(1));
            if parts > 1 {
                self.chunk_grids[axis] =
                    ChunkGrid::of_length(self.chunk_grids[axis].longest() / parts);
            }
        }
    }
}
