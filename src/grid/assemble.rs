//! Builds a tile's array from the parts of chunks that it overlaps.

use std::ops::Range;

use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, UInt64Array, make_array, new_empty_array, new_null_array,
};
use datafusion::arrow::buffer::{BooleanBuffer, MutableBuffer, NullBuffer};
use datafusion::arrow::compute::{interleave, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::bit_util::{apply_bitwise_binary_op, apply_bitwise_unary_op};
use datafusion::common::Result;

use super::placement::CopyRun;
use super::{Placement, Selection};

/// What a tile may share with a chunk that holds all its cells.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sharing {
    /// Nothing, since the chunk may be a slice of a memory map.
    Nothing,
    /// The whole chunk. A part would keep the rest alive.
    WholeChunk,
    /// Any part, since the tile is used up at once.
    AnyPart,
}

/// Builds one variable's array for a tile. It holds no chunk longer than it takes to copy from it.
pub(crate) struct Assembler {
    data_type: DataType,
    cells: usize,
    /// Whether some cells come from no chunk, and are NULL.
    has_gaps: bool,
    sharing: Sharing,
    state: State,
}

enum State {
    Empty,
    /// One chunk has given the whole tile.
    Whole(ArrayRef),
    /// Numbers or booleans, and the bits of those that are not NULL.
    Flat {
        values: MutableBuffer,
        validity: Option<Vec<u8>>,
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
        Self {
            data_type,
            cells,
            has_gaps: false,
            sharing: Sharing::WholeChunk,
            state: State::Empty,
        }
    }

    pub fn with_gaps(self, has_gaps: bool) -> Self {
        Self { has_gaps, ..self }
    }

    pub fn sharing(self, sharing: Sharing) -> Self {
        Self { sharing, ..self }
    }

    fn first_state(&self, chunk: &ArrayRef, placement: &Placement) -> State {
        let may_share = |cells: &Range<usize>| match self.sharing {
            Sharing::Nothing => false,
            Sharing::WholeChunk => cells.len() == self.cells && chunk.len() == self.cells,
            Sharing::AnyPart => cells.len() == self.cells,
        };
        if let Some(cells) = placement.contiguous().filter(may_share) {
            return State::Whole(chunk.slice(cells.start, cells.len()));
        }
        let values = match self.data_type.primitive_width() {
            Some(width) => MutableBuffer::new(self.cells * width),
            None if self.data_type == DataType::Boolean => MutableBuffer::new_null(self.cells),
            None => {
                let null = self.has_gaps.then(|| new_null_array(&self.data_type, 1));
                return State::Parts {
                    parts: Vec::from_iter(null),
                    rows: vec![(0, 0); self.cells],
                };
            }
        };
        State::Flat { values, validity: self.has_gaps.then(|| vec![0; self.cells.div_ceil(8)]) }
    }

    pub fn add(&mut self, chunk: &ArrayRef, placement: &Placement) -> Result<()> {
        if let State::Empty = self.state {
            self.state = self.first_state(chunk, placement);
        }
        match (&mut self.state, self.data_type.primitive_width()) {
            (State::Flat { values, validity }, width) => {
                if let Some(width) = width {
                    let data = chunk.to_data();
                    let bytes = &data.buffers()[0][data.offset() * width..];
                    placement.write_bytes(width, bytes, values, self.cells * width);
                } else {
                    let flags = chunk.as_boolean().values();
                    placement.for_each(|run| copy_bits(run, Some(flags), values));
                }
                let nulls = chunk.nulls().filter(|nulls| nulls.null_count() > 0);
                if self.has_gaps || nulls.is_some() {
                    let all_set = || vec![u8::MAX; self.cells.div_ceil(8)];
                    let validity = validity.get_or_insert_with(all_set);
                    placement
                        .for_each(|run| copy_bits(run, nulls.map(NullBuffer::inner), validity));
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
            State::Flat { mut values, validity } => {
                if let Some(width) = self.data_type.primitive_width() {
                    values.resize(self.cells * width, 0);
                }
                let nulls = validity.map(|bits| BooleanBuffer::new(bits.into(), 0, self.cells));
                let data =
                    ArrayData::builder(self.data_type).len(self.cells).add_buffer(values.into());
                make_array(data.nulls(nulls.map(NullBuffer::new)).build()?)
            }
            State::Parts { parts, rows } => {
                interleave(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &rows)?
            }
        })
    }
}

/// Takes the values of a `part` of some cells, out of columns that have them all.
pub(crate) fn take_cells(
    columns: &[ArrayRef],
    cells: &Selection,
    part: &Selection,
) -> Result<Vec<ArrayRef>> {
    let placement = Placement::between(cells, part);
    let take = |values: &ArrayRef| {
        let mut taken = Assembler::new(values.data_type().clone(), part.cells());
        taken.add(values, &placement)?;
        taken.finish()
    };
    columns.iter().map(take).collect()
}

/// Builds a tile's columns from those of other cells, which cover it between them.
pub(crate) struct TileAssembler<'a> {
    tile: &'a Selection,
    columns: Vec<Assembler>,
}

impl<'a> TileAssembler<'a> {
    pub fn new(tile: &'a Selection) -> Self {
        Self { tile, columns: Vec::new() }
    }

    pub fn add(&mut self, columns: &[ArrayRef], cells: &Selection) -> Result<()> {
        if self.columns.is_empty() {
            let start =
                |values: &ArrayRef| Assembler::new(values.data_type().clone(), self.tile.cells());
            self.columns = columns.iter().map(start).collect();
        }
        let placement = Placement::between(cells, self.tile);
        let mut pairs = self.columns.iter_mut().zip(columns).filter(|_| placement.cells() > 0);
        pairs.try_for_each(|(column, values)| column.add(values, &placement))
    }

    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        self.columns.into_iter().map(Assembler::finish).collect()
    }
}

/// Copies a run's bits, or sets them if there is no source.
fn copy_bits(run: CopyRun, source: Option<&BooleanBuffer>, target: &mut [u8]) {
    let is_long =
        run.len >= 16 && run.target_step == 1 && (source.is_none() || run.source_step == 1);
    // Arrow's operations must end with a whole byte: they clear the bits that follow in their last one.
    let bulk = if is_long { run.len - (run.target + run.len) % 8 } else { 0 };
    match source {
        None => apply_bitwise_unary_op(target, run.target, bulk, |_| u64::MAX),
        Some(bits) => {
            let start = bits.offset() + run.source;
            apply_bitwise_binary_op(target, run.target, bits.values(), start, bulk, |_, new| new);
        }
    }
    for (from, to) in (bulk..run.len).map(|n| run.cell(n)) {
        let bit = u8::from(source.is_none_or(|bits| bits.value(from)));
        target[to / 8] = target[to / 8] & !(1 << (to % 8)) | bit << (to % 8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_bits_leaves_its_neighbours_alone() {
        let source = BooleanBuffer::collect_bool(200, |at| at % 3 == 0).slice(3, 190);
        for (start, len) in (0..17).flat_map(|start| (1..150).map(move |len| (start, len))) {
            for source in [None, Some(&source)] {
                let run = CopyRun { source: 5, source_step: 1, target: start, target_step: 1, len };
                let mut target = vec![0b1101_1011_u8; 24];
                copy_bits(run, source, &mut target);
                let expected = |at: usize| match at.checked_sub(start).filter(|n| *n < len) {
                    Some(n) => source.is_none_or(|bits| bits.value(5 + n)),
                    None => ![2, 5].contains(&(at % 8)),
                };
                let found = BooleanBuffer::new(target.into(), 0, 192);
                assert_eq!(found, BooleanBuffer::collect_bool(192, expected), "{run:?}");
            }
        }
    }
}
