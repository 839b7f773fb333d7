//! Partitions and sorts the cells of one series. A *row* is a place in that order.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{SortColumn, SortOptions, cast};
use datafusion::arrow::datatypes::{DataType, Int32Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::common::utils::normalize_float_zero;

use crate::grid::reduce::numbers::{Float, NumberKind};

/// What divides a row from the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    /// Nothing: they are peers.
    None,
    Order,
    Partition,
}

/// A key as integers in the same order, one for each cell.
struct Ordinals {
    values: Vec<u64>,
    /// Whether they are below 2^33, and so fit one word together with a cell's number.
    are_narrow: bool,
    edge: Edge,
}

/// The keys of a window for some cells, of which there are fewer than 2^31.
pub(crate) struct SortKeys(Vec<Ordinals>);

impl SortKeys {
    pub fn new(partition_by: &[ArrayRef], order_by: &[SortColumn]) -> Result<Self> {
        let mut keys = Self(Vec::new());
        for key in partition_by {
            keys.add(&normalize_float_zero(key), SortOptions::default(), Edge::Partition)?;
        }
        for key in order_by {
            keys.add(&key.values, key.options.unwrap_or_default(), Edge::Order)?;
        }
        Ok(keys)
    }

    fn add(&mut self, key: &ArrayRef, options: SortOptions, edge: Edge) -> Result<()> {
        let (mut values, are_narrow) = ascending_ordinals(key, options)?;
        if options.descending {
            let greatest = if are_narrow { u32::MAX.into() } else { u64::MAX };
            values.iter_mut().for_each(|value| *value ^= greatest);
        }
        if let Some(nulls) = key.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
            let is_late = |is_valid: bool| u64::from(is_valid == options.nulls_first);
            let pairs = values.iter_mut().zip(&nulls);
            if are_narrow {
                pairs.for_each(|(value, is_valid)| {
                    *value = is_late(is_valid) << 32 | if is_valid { *value } else { 0 }
                });
            } else {
                pairs.filter(|(_, is_valid)| !is_valid).for_each(|(value, _)| *value = 0);
                let values = nulls.iter().map(is_late).collect();
                self.0.push(Ordinals { values, are_narrow: true, edge });
            }
        }
        self.0.push(Ordinals { values, are_narrow, edge });
        Ok(())
    }

    pub fn sort(&self, mut cells: Vec<u32>) -> SortedSeries {
        let mut edges = vec![Edge::None; cells.len()];
        for key in &self.0 {
            let mut start = 0;
            while start < cells.len() {
                let ties = start..run_end(&edges, start, Edge::Order);
                if ties.len() > 1 {
                    key.sort(&mut cells[ties.clone()], &mut edges[ties.clone()]);
                }
                start = ties.end;
            }
        }
        SortedSeries { cells, edges }
    }

    /// Keeps the cells that may be among the first `count` of their partition, and perhaps a few more.
    pub fn first_cells(&self, cells: impl Iterator<Item = u32>, count: usize) -> Vec<u32> {
        let Some(key) = self.0.first().filter(|key| key.edge == Edge::Order && count > 0) else {
            return cells.collect();
        };
        let (mut kept, mut limit, mut room) = (Vec::new(), u64::MAX, count.saturating_mul(4));
        let tighten = |kept: &mut Vec<(u64, u32)>| {
            let limit = kept.select_nth_unstable_by_key(count - 1, |(value, _)| *value).1.0;
            kept.retain(|(value, _)| *value <= limit);
            limit
        };
        cells.for_each(|cell| {
            let value = key.values[cell as usize];
            if value <= limit {
                kept.push((value, cell));
                if kept.len() == room {
                    limit = tighten(&mut kept);
                    room = room.max(2 * kept.len());
                }
            }
        });
        if kept.len() > count {
            tighten(&mut kept);
        }
        kept.into_iter().map(|(_, cell)| cell).collect()
    }
}

/// Integers that rise with a key's values, and whether they fit 32 bits. Those of NULLs mean nothing.
fn ascending_ordinals(key: &ArrayRef, options: SortOptions) -> Result<(Vec<u64>, bool)> {
    use DataType::{Boolean, Date32, Float32, Int8, Int16, Int32, UInt8, UInt16};
    let narrow = |key: i32| u64::from(key.cast_unsigned() ^ 1 << 31);
    Ok(match (key.data_type(), NumberKind::of(key.data_type())) {
        (Float32, _) => (f32::values(key).iter().map(|value| narrow(value.key())).collect(), true),
        (Boolean | Date32 | Int8 | Int16 | Int32 | UInt8 | UInt16, _) => {
            let keys = cast(key, &Int32)?;
            (keys.as_primitive::<Int32Type>().values().iter().copied().map(narrow).collect(), true)
        }
        (_, Some(kind)) => {
            let (bits, key) = (kind.bits(key)?, kind.key());
            (bits.iter().map(|bits| key(*bits).cast_unsigned() ^ 1 << 63).collect(), false)
        }
        _ => (ranks(key, options)?, true),
    })
}

/// The dense ranks of values of any type.
fn ranks(key: &ArrayRef, options: SortOptions) -> Result<Vec<u64>> {
    // The NULLs within a list keep their end when the caller turns the order round.
    let nulls_first = options.nulls_first != options.descending;
    let options = SortOptions { descending: false, nulls_first };
    let converter =
        RowConverter::new(vec![SortField::new_with_options(key.data_type().clone(), options)])?;
    let encoded = converter.convert_columns(std::slice::from_ref(key))?;
    let mut sorted = Vec::from_iter(encoded.iter().zip(0..));
    sorted.sort_unstable_by_key(|(value, _)| *value);
    let mut ranks = vec![0; key.len()];
    for (equal, rank) in sorted.chunk_by(|a, b| a.0 == b.0).zip(0..) {
        equal.iter().for_each(|(_, cell): &(_, usize)| ranks[*cell] = rank);
    }
    Ok(ranks)
}

impl Ordinals {
    /// Sorts cells that earlier keys do not tell apart. Those with equal keys come in the order of their numbers.
    fn sort(&self, cells: &mut [u32], edges: &mut [Edge]) {
        if self.are_narrow {
            let pack = |value: u64, cell: u32| value << 31 | u64::from(cell);
            self.sort_packed(cells, edges, pack, |both| {
                (both >> 31, both as u32 & (u32::MAX >> 1))
            });
        } else {
            let pack = |value: u64, cell: u32| u128::from(value) << 64 | u128::from(cell);
            self.sort_packed(cells, edges, pack, |both| ((both >> 64) as u64, both as u32));
        }
    }

    fn sort_packed<T: Copy + Ord>(
        &self,
        cells: &mut [u32],
        edges: &mut [Edge],
        pack: impl Fn(u64, u32) -> T,
        unpack: impl Fn(T) -> (u64, u32),
    ) {
        let mut packed =
            Vec::from_iter(cells.iter().map(|cell| pack(self.values[*cell as usize], *cell)));
        packed.sort_unstable();
        cells.iter_mut().zip(&packed).for_each(|(cell, both)| *cell = unpack(*both).1);
        for (edge, pair) in edges[1..].iter_mut().zip(packed.windows(2)) {
            *edge = if unpack(pair[0]).0 == unpack(pair[1]).0 { Edge::None } else { self.edge };
        }
    }
}

/// The next row after `start` that has at least such an edge, or the end of the rows.
fn run_end(edges: &[Edge], start: usize, least: Edge) -> usize {
    let later = &edges[start + 1..];
    start + 1 + later.iter().position(|edge| *edge >= least).unwrap_or(later.len())
}

#[derive(Clone)]
pub(crate) struct SortedSeries {
    /// The cell of each row.
    pub cells: Vec<u32>,
    edges: Vec<Edge>,
}

impl SortedSeries {
    pub fn partitions(&self) -> impl Iterator<Item = Range<usize>> {
        self.runs(0..self.cells.len(), Edge::Partition)
    }

    /// The rows of a partition, in runs with equal keys.
    pub fn peers(&self, partition: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        self.runs(partition, Edge::Order)
    }

    fn runs(&self, rows: Range<usize>, least: Edge) -> impl Iterator<Item = Range<usize>> {
        let edges = &self.edges[..rows.end];
        let from = move |start| (start < edges.len()).then(|| start..run_end(edges, start, least));
        std::iter::successors(from(rows.start), move |run| from(run.end))
    }

    /// The same order for a series whose cells are `by` further on, and of which only some may have `passed`.
    pub fn moved(&self, by: u32, passed: Option<&BooleanBuffer>) -> Self {
        let mut moved = self.clone();
        moved.cells.iter_mut().for_each(|cell| *cell += by);
        let Some(passed) = passed else { return moved };
        let (mut kept, mut edge) = (0, Edge::None);
        for row in 0..moved.cells.len() {
            let (cell, passes) = (moved.cells[row], passed.value(moved.cells[row] as usize));
            edge = edge.max(moved.edges[row]);
            (moved.cells[kept], moved.edges[kept]) = (cell, edge);
            (kept, edge) = if passes { (kept + 1, Edge::None) } else { (kept, edge) };
        }
        moved.cells.truncate(kept);
        moved.edges.truncate(kept);
        moved
    }
}
