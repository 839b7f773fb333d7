//! Builds a tile's array from pieces of chunks.

use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, UInt64Array, make_array, new_empty_array,
};
use datafusion::arrow::buffer::{MutableBuffer, NullBuffer};
use datafusion::arrow::compute::{interleave, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use super::Placement;

/// Holds no chunk longer than it takes to copy its piece.
pub(crate) struct Assembler {
    data_type: DataType,
    cells: usize,
    state: State,
}

enum State {
    Empty,
    /// One chunk is the whole tile.
    Whole(ArrayRef),
    Primitive {
        values: MutableBuffer,
        is_valid: Option<Vec<bool>>,
    },
    /// For each cell, its piece and its row in that.
    Pieces {
        pieces: Vec<ArrayRef>,
        rows: Vec<(usize, usize)>,
    },
}

impl Assembler {
    pub fn new(data_type: DataType, cells: usize) -> Self {
        Self { data_type, cells, state: State::Empty }
    }

    pub fn add(&mut self, chunk: &ArrayRef, placement: &Placement) -> Result<()> {
        let width = self.data_type.primitive_width();
        if let State::Empty = self.state {
            self.state = match width {
                _ if placement.contiguous() == Some(0..self.cells) && chunk.len() == self.cells => {
                    State::Whole(chunk.clone())
                }
                Some(width) => State::Primitive {
                    values: MutableBuffer::from_len_zeroed(self.cells * width),
                    is_valid: None,
                },
                None => State::Pieces { pieces: Vec::new(), rows: vec![(0, 0); self.cells] },
            };
        }
        match (&mut self.state, width) {
            (State::Primitive { values, is_valid }, Some(width)) => {
                let data = chunk.to_data();
                placement.copy_bytes(width, &data.buffers()[0][data.offset() * width..], values);
                if let Some(nulls) = chunk.nulls().filter(|nulls| nulls.null_count() > 0) {
                    let is_valid = is_valid.get_or_insert_with(|| vec![true; self.cells]);
                    placement.for_each(|run| {
                        run.cells().for_each(|(from, to)| is_valid[to] = nulls.is_valid(from))
                    });
                }
            }
            (State::Pieces { pieces, rows }, _) => {
                let mut taken = Vec::with_capacity(placement.cells());
                placement.for_each(|run| {
                    for (from, to) in run.cells() {
                        rows[to] = (pieces.len(), taken.len());
                        taken.push(from as u64);
                    }
                });
                pieces.push(take(chunk, &UInt64Array::from(taken), None)?);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn finish(self) -> Result<ArrayRef> {
        Ok(match self.state {
            State::Empty => new_empty_array(&self.data_type),
            State::Whole(chunk) => chunk,
            State::Primitive { values, is_valid } => {
                let data =
                    ArrayData::builder(self.data_type).len(self.cells).add_buffer(values.into());
                make_array(data.nulls(is_valid.map(NullBuffer::from)).build()?)
            }
            State::Pieces { pieces, rows } => {
                interleave(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &rows)?
            }
        })
    }
}
