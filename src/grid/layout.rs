//! How stored values are arranged, and so how they are best read.

use super::Cuts;

const MAX_ATOM_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// One for each axis.
    pub cuts: Vec<Cuts>,
    /// Bytes of memory for one cell of all the variables.
    pub cell_bytes: usize,
    /// Smaller tiles waste requests.
    pub min_tile_cells: usize,
    /// Larger ones take too much memory, unless they are one atom.
    pub max_tile_cells: usize,
    /// Tiles that one thread should have in flight, to hide the wait for a remote store.
    pub tiles_in_flight: usize,
}

impl Layout {
    /// For values that are at hand in tiles of any shape.
    pub fn flat(rank: usize, cell_bytes: usize) -> Self {
        let cuts = vec![Cuts::anywhere(); rank];
        Self { cuts, cell_bytes, min_tile_cells: 1, max_tile_cells: usize::MAX, tiles_in_flight: 1 }
    }

    /// The cells of the largest box that is read whole.
    pub fn atom_cells(&self) -> usize {
        self.cuts.iter().fold(1, |cells, cuts| cells.saturating_mul(cuts.longest()))
    }

    /// Variables with different chunks share whole ones only in a large atom. This cuts through one
    /// that has more cells than their `largest` chunk, and than fit [`MAX_ATOM_BYTES`].
    pub fn limit_common_atoms(&mut self, largest: usize) {
        self.limit_atoms(largest.max(MAX_ATOM_BYTES / self.cell_bytes.max(1)));
    }

    /// Cuts through atoms, along the first axes, until one has at most so many cells.
    pub fn limit_atoms(&mut self, cells: usize) {
        for axis in 0..self.cuts.len() {
            let pieces = self.atom_cells().div_ceil(cells.max(1));
            if pieces > 1 {
                self.cuts[axis] = Cuts::segments([(0, self.cuts[axis].longest() / pieces)]);
            }
        }
    }
}
