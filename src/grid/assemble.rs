//! Builds a tile's array from the parts of chunks that it overlaps.

use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, UInt64Array, make_array, new_empty_array, new_null_array,
};
use datafusion::arrow::buffer::{Buffer, MutableBuffer, NullBuffer};
use datafusion::arrow::compute::{interleave, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::bit_iterator::BitSliceIterator;
use datafusion::common::Result;

use super::Placement;
use super::exec::kernels::numbers::find;
use super::placement::CopyRun;

/// Builds one variable's array for a tile. It holds no chunk longer than it takes to copy from it.
pub(crate) struct Assembler {
    data_type: DataType,
    cells: usize,
    /// Whether some cells come from no chunk, and are NULL.
    has_gaps: bool,
    /// Whether a chunk that is the whole tile is copied too, since it may be a slice of a memory map.
    copies: bool,
    state: State,
}

enum State {
    Empty,
    /// One chunk has given the whole tile.
    Whole(ArrayRef),
    Primitive {
        values: MutableBuffer,
        is_valid: Option<Vec<bool>>,
    },
    /// Values of no fixed width: those taken from each chunk, and for each cell its array and its row
    /// there.
    Parts {
        parts: Vec<ArrayRef>,
        rows: Vec<(usize, usize)>,
    },
}

impl Assembler {
    pub fn new(data_type: DataType, cells: usize) -> Self {
        Self { data_type, cells, has_gaps: false, copies: false, state: State::Empty }
    }

    pub fn with_gaps(self, has_gaps: bool) -> Self {
        Self { has_gaps, ..self }
    }

    pub fn copying(self, copies: bool) -> Self {
        Self { copies, ..self }
    }

    pub fn add(&mut self, chunk: &ArrayRef, placement: &Placement) -> Result<()> {
        let width = self.data_type.primitive_width();
        if let State::Empty = self.state {
            self.state = match width {
                _ if !self.copies
                    && placement.contiguous() == Some(0..self.cells)
                    && chunk.len() == self.cells =>
                {
                    State::Whole(chunk.clone())
                }
                Some(width @ (4 | 8))
                    if placement.cells() == self.cells && chunk.null_count() == 0 =>
                {
                    let data = chunk.to_data();
                    let values = match width {
                        4 => Buffer::from_vec(placement.gather::<u32>(data.buffer(0))),
                        _ => Buffer::from_vec(placement.gather::<u64>(data.buffer(0))),
                    };
                    let data = ArrayData::builder(self.data_type.clone()).len(self.cells);
                    State::Whole(make_array(data.add_buffer(values).build()?))
                }
                Some(width) => State::Primitive {
                    values: MutableBuffer::from_len_zeroed(self.cells * width),
                    is_valid: self.has_gaps.then(|| vec![false; self.cells]),
                },
                None => State::Parts {
                    parts: Vec::from_iter(
                        self.has_gaps.then(|| new_null_array(&self.data_type, 1)),
                    ),
                    rows: vec![(0, 0); self.cells],
                },
            };
        }
        match (&mut self.state, width) {
            (State::Primitive { values, is_valid }, Some(width)) => {
                let data = chunk.to_data();
                placement.copy_bytes(width, &data.buffers()[0][data.offset() * width..], values);
                if self.has_gaps || chunk.null_count() > 0 {
                    let is_valid = is_valid.get_or_insert_with(|| vec![true; self.cells]);
                    placement.for_each(|run| copy_validity(run, chunk.nulls(), is_valid));
                }
            }
            (State::Parts { parts, rows }, _) => {
                let mut taken = Vec::with_capacity(placement.cells());
                placement.for_each(|run| {
                    for (from, to) in run.cells() {
                        rows[to] = (parts.len(), taken.len());
                        taken.push(from as u64);
                    }
                });
                parts.push(take(chunk, &UInt64Array::from(taken), None)?);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn finish(self) -> Result<ArrayRef> {
        Ok(match self.state {
            State::Empty if self.has_gaps => new_null_array(&self.data_type, self.cells),
            State::Empty => new_empty_array(&self.data_type),
            State::Whole(chunk) => chunk,
            State::Primitive { values, is_valid } => {
                let data =
                    ArrayData::builder(self.data_type).len(self.cells).add_buffer(values.into());
                let are_null = is_valid.and_then(|is_valid| find(&is_valid, |is_valid| !is_valid));
                make_array(
                    data.nulls(are_null.map(|are_null| NullBuffer::new(!&are_null))).build()?,
                )
            }
            State::Parts { parts, rows } => {
                interleave(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &rows)?
            }
        })
    }
}

fn copy_validity(run: CopyRun, nulls: Option<&NullBuffer>, is_valid: &mut [bool]) {
    match nulls {
        None if run.target_step == 1 => is_valid[run.target..][..run.len].fill(true),
        Some(nulls) if run.is_contiguous() && run.len >= 64 => {
            let is_valid = &mut is_valid[run.target..][..run.len];
            is_valid.fill(false);
            for (start, end) in
                BitSliceIterator::new(nulls.validity(), nulls.offset() + run.source, run.len)
            {
                is_valid[start..end].fill(true);
            }
        }
        _ => run
            .cells()
            .for_each(|(from, to)| is_valid[to] = nulls.is_none_or(|nulls| nulls.is_valid(from))),
    }
}
