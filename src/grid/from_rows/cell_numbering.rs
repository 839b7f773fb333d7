//! Converts between a cell's positions along the axes and its number in C order.

use datafusion::common::{Result, exec_err};

pub(crate) struct CellNumbering {
    /// The number of cells.
    pub count: usize,
    /// The stride and the length of each axis.
    axes: Vec<(usize, usize)>,
}

impl CellNumbering {
    /// Fails if there are too many cells to count, so that no cell's number overflows.
    pub fn new(lens: impl IntoIterator<Item = usize>) -> Result<Self> {
        let (mut axes, mut count) = (Vec::from_iter(lens.into_iter().map(|len| (0, len))), 1_usize);
        for (stride, len) in axes.iter_mut().rev() {
            let Some(product) = count.checked_mul(*len) else {
                return exec_err!(
                    "these dimensions span more than 2^64 cells. Are they all dimensions, and not values?"
                );
            };
            (*stride, count) = (count, product);
        }
        Ok(Self { count, axes })
    }

    pub fn stride(&self, axis: usize) -> usize {
        self.axes[axis].0
    }

    pub fn cell(&self, positions: impl IntoIterator<Item = usize>) -> usize {
        positions.into_iter().zip(&self.axes).map(|(position, axis)| position * axis.0).sum()
    }

    pub fn position(&self, cell: usize, axis: usize) -> usize {
        cell / self.axes[axis].0 % self.axes[axis].1
    }
}
