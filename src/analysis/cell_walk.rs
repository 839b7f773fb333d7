//! Shows the cells of a tile to a visitor one by one, for grids whose axes or labels are in another order.

use std::collections::HashMap;

use super::ensemble::{Cell, Visitor};
use crate::grid::Selection;

/// One axis of the grid: which index it is, and the rank of each position's label.
pub(super) struct AxisRanks {
    pub axis: usize,
    /// 0 for the bin, then `i`, `j` and the time.
    pub index: usize,
    pub ranks: HashMap<usize, usize>,
}

/// Maps the order in which a grid stores its cells to that of an ensemble.
pub(super) struct CellWalk {
    /// The grid's axes, the outermost first.
    pub axes: Vec<AxisRanks>,
    pub rebin: usize,
    /// Offsets count from this `i`.
    pub first_row: usize,
    pub times: usize,
    pub row_len: usize,
}

impl CellWalk {
    pub fn visit(&self, tile: &Selection, values: &[f64], visitor: &mut impl Visitor) {
        let ranks = |axis: &AxisRanks| -> Vec<usize> {
            tile.positions(axis.axis).iter().map(|position| axis.ranks[&position]).collect()
        };
        let [a, b, c, d] = [0, 1, 2, 3].map(|depth| ranks(&self.axes[depth]));
        let depths: [usize; 4] = std::array::from_fn(|index| {
            self.axes.iter().position(|axis| axis.index == index).unwrap_or_default()
        });
        let mut runs = values.chunks(d.len());
        for a in &a {
            for b in &b {
                for (c, values) in c.iter().zip(runs.by_ref()) {
                    for (d, value) in d.iter().zip(values) {
                        let [bin, i, j, time] = depths.map(|depth| [*a, *b, *c, *d][depth]);
                        let group = if self.rebin == 1 { bin } else { bin / self.rebin };
                        let row = i - self.first_row;
                        let (offset, within) = (row * self.row_len, j * self.times + time);
                        visitor.visit_cell(
                            Cell { group, offset: offset + within, row, within, time },
                            *value,
                        );
                    }
                }
            }
        }
    }
}
