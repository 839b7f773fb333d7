//! Labels: what an index column shows at each position of its axis.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, Int32Array, Int64Array, UInt64Array, make_comparator,
};
use datafusion::arrow::compute::{SortOptions, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use super::Positions;

/// The labels of one index column.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Labels {
    /// Computed labels, so that an axis of any length costs nothing.
    Sequence(Sequence),
    /// One label for each position, and their order.
    Array(ArrayRef, Option<Trend>),
}

/// The integers `start + step * (position / repeat % period)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sequence {
    pub start: i64,
    pub step: i64,
    pub repeat: usize,
    pub period: Option<usize>,
    /// Whether the labels are `Int64`. Otherwise they are `Int32`, and the maker has checked that they fit.
    pub wide: bool,
}

/// An order that holds along a whole axis. Labels with a NULL have none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Trend {
    pub descending: bool,
    /// Whether no label repeats.
    pub strict: bool,
}

impl Sequence {
    /// 1, 2, 3, ... as `Int32`.
    pub const FROM_ONE: Self = Self { start: 1, step: 1, repeat: 1, period: None, wide: false };

    pub fn at(&self, position: usize) -> i64 {
        let count = if self.repeat == 1 { position } else { position / self.repeat };
        self.start + self.step * self.period.map_or(count, |period| count % period) as i64
    }
}

impl Labels {
    /// 0, 1, 2, ... as `Int64`.
    pub const POSITIONS: Self =
        Self::Sequence(Sequence { start: 0, wide: true, ..Sequence::FROM_ONE });

    pub fn from_array(array: ArrayRef) -> Self {
        let trend = trend_of(&array);
        Self::Array(array, trend)
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Sequence(Sequence { wide: true, .. }) => DataType::Int64,
            Self::Sequence(_) => DataType::Int32,
            Self::Array(array, _) => array.data_type().clone(),
        }
    }

    pub fn trend(&self) -> Option<Trend> {
        match self {
            Self::Sequence(Sequence { period: Some(_), .. }) => None,
            Self::Sequence(sequence) => Some(Trend {
                descending: sequence.step < 0,
                strict: sequence.repeat == 1 && sequence.step != 0,
            }),
            Self::Array(_, trend) => *trend,
        }
    }

    /// The labels of an axis that has only some of the `len` positions.
    pub fn select(&self, positions: &Positions, len: usize) -> Result<Self> {
        if positions.len() == len {
            Ok(self.clone())
        } else {
            self.take(positions).map(Self::from_array)
        }
    }

    pub fn take(&self, positions: &Positions) -> Result<ArrayRef> {
        Ok(match (self, positions.runs()) {
            (Self::Sequence(sequence), runs) if sequence.wide => {
                Arc::new(Int64Array::from(map_runs(runs, |position| sequence.at(position))))
            }
            (Self::Sequence(sequence), runs) => {
                Arc::new(Int32Array::from(map_runs(runs, |position| sequence.at(position) as i32)))
            }
            (Self::Array(array, _), [run]) => array.slice(run.start, run.len()),
            (Self::Array(array, _), runs) => {
                take(array, &UInt64Array::from(map_runs(runs, |position| position as u64)), None)?
            }
        })
    }
}

fn map_runs<T>(runs: &[std::ops::Range<usize>], label: impl Fn(usize) -> T) -> Vec<T> {
    let mut labels = Vec::new();
    runs.iter().for_each(|run| labels.extend(run.clone().map(&label)));
    labels
}

fn trend_of(array: &ArrayRef) -> Option<Trend> {
    if array.logical_null_count() > 0 || array.data_type().is_nested() {
        return None;
    }
    let compare = make_comparator(array, array, SortOptions::default()).ok()?;
    let (mut rises, mut falls, mut repeats) = (false, false, false);
    for position in 1..array.len() {
        match compare(position - 1, position) {
            Ordering::Less => rises = true,
            Ordering::Greater => falls = true,
            Ordering::Equal => repeats = true,
        }
        if rises && falls {
            return None;
        }
    }
    Some(Trend { descending: falls, strict: !repeats })
}

/// Finds a label among rising labels. They mostly count up in ones, which saves the search.
#[inline]
pub(crate) fn position_of(labels: &[i64], label: i64) -> Option<usize> {
    let guess = usize::try_from(label.wrapping_sub(labels[0]))
        .ok()
        .filter(|&at| labels.get(at) == Some(&label));
    guess.or_else(|| labels.binary_search(&label).ok())
}
