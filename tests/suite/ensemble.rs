//! Correlator files and their rows, made from the format's description without the library.

use std::ops::Range;
use std::sync::Arc;

use latticeql::datafusion::arrow::array::{ArrayRef, Float64Array, Int32Array, RecordBatch};

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub lt: usize,
    pub nop: usize,
    pub nbl: usize,
}

/// 4 x 4 operators and 3 time slices: 48 values in a bin.
pub const SMALL: Shape = Shape { lt: 4, nop: 2, nbl: 2 };

/// `(mc_time, internal1, internal2, time)`, from 1.
pub type Cell = [usize; 4];

/// A value that spells out its indices: 2314.0 is in bin 2, at operators 3 and 1 and time 4.
pub fn spelled([bin, i, j, t]: Cell) -> f64 {
    (1000 * bin + 100 * i + 10 * j + t) as f64
}

pub fn bytes(values: impl IntoIterator<Item = f64>) -> Vec<u8> {
    values.into_iter().flat_map(f64::to_le_bytes).collect()
}

pub fn big_endian(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.chunks_mut(8).for_each(<[u8]>::reverse);
    bytes
}

impl Shape {
    pub fn operators(self) -> usize {
        self.nop * self.nbl
    }

    pub fn header(self, bins: usize) -> [f64; 9] {
        [8, 8, 8, self.lt, 3, bins, 10, self.nop, self.nbl].map(|field| field as f64)
    }

    pub fn file(self, bins: usize, values: impl IntoIterator<Item = f64>) -> Vec<u8> {
        bytes(self.header(bins).into_iter().chain(values))
    }

    pub fn cells(self, bins: Range<usize>) -> Vec<Cell> {
        let mut cells = Vec::new();
        for bin in bins {
            for i in 1..=self.operators() {
                for j in 1..=self.operators() {
                    cells.extend((1..=self.lt / 2 + 1).map(|t| [bin, i, j, t]));
                }
            }
        }
        cells
    }

    pub fn correlators(self, bins: Range<usize>, value: impl Fn(Cell) -> f64) -> Vec<u8> {
        self.file(bins.len(), self.cells(bins).into_iter().map(value))
    }

    pub fn vevs(self, bins: Range<usize>, value: impl Fn(usize, usize) -> f64) -> Vec<u8> {
        let value = &value;
        self.file(
            bins.len(),
            bins.flat_map(|bin| (1..=self.operators()).map(move |i| value(bin, i))),
        )
    }

    /// The rows that `read_correlators` should give.
    pub fn table(self, bins: Range<usize>, value: impl Fn(Cell) -> f64) -> RecordBatch {
        let cells = self.cells(bins);
        let index = |of: &dyn Fn(&Cell) -> usize| {
            Arc::new(cells.iter().map(|cell| of(cell) as i32).collect::<Int32Array>()) as ArrayRef
        };
        RecordBatch::try_from_iter([
            ("mc_time", index(&|cell| cell[0])),
            ("internal1", index(&|cell| cell[1])),
            ("internal2", index(&|cell| cell[2])),
            ("time", index(&|cell| cell[3])),
            ("blocking1", index(&|cell| (cell[1] - 1) / self.nop + 1)),
            ("operator1", index(&|cell| (cell[1] - 1) % self.nop + 1)),
            ("blocking2", index(&|cell| (cell[2] - 1) / self.nop + 1)),
            ("operator2", index(&|cell| (cell[2] - 1) % self.nop + 1)),
            ("correlation", Arc::new(cells.iter().copied().map(value).collect::<Float64Array>())),
        ])
        .unwrap()
    }
}
