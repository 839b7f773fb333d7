//! Exact medians and percentiles, selected from all the values of each group.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::Result;

use super::kernels::{GroupMap, Kernel, accumulate};
use super::method::{PassOutcome, Reducer, downcast};
use super::numbers::{Float, left_out};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Quantile {
    /// The middle value, or the mean of the middle two.
    Median,
    /// The quantile at a fraction from 0 to 1, on the line between the two nearest values.
    At(f64),
}

impl Quantile {
    /// Locates the quantile among `count` values, at least one. Returns the rank of the last value that is
    /// not above it, and how far it lies towards the next.
    pub(super) fn locate(self, count: usize) -> (usize, f64) {
        let place = (count - 1) as f64 * if let Self::At(fraction) = self { fraction } else { 0.5 };
        (place as usize, place.fract())
    }

    pub(super) fn between(self, low: f64, high: f64, weight: f64) -> f64 {
        match self {
            _ if weight == 0.0 || low == high => low,
            Self::Median => low.midpoint(high),
            Self::At(_) if low.is_infinite() => low + high,
            Self::At(_) => low + (high - low) * weight,
        }
    }

    fn of_keys<T: Float>(self, keys: &mut [T::Key]) -> Option<f64> {
        let (rank, weight) = self.locate(Some(keys.len()).filter(|len| *len > 0)?);
        let (low, high) = neighbours(keys, rank);
        Some(self.between(T::of_key(low), T::of_key(high.unwrap_or(low)), weight))
    }

    pub fn of(self, values: &[f64]) -> Option<f64> {
        self.of_keys::<f64>(&mut Vec::from_iter(values.iter().map(|value| value.key())))
    }
}

/// Selects the key of a rank, and the next one.
pub(super) fn neighbours<K: Copy + Ord + Into<i64>>(
    keys: &mut [K],
    rank: usize,
) -> (i64, Option<i64>) {
    let (_, key, above) = keys.select_nth_unstable(rank);
    ((*key).into(), above.iter().copied().min().map(K::into))
}

pub(super) struct QuantileReducer<T: Float> {
    wanted: Vec<Quantile>,
    sizes: Arc<[usize]>,
    parts: usize,
    keys: Vec<Vec<T::Key>>,
    /// The keys of the other parts, which are not copied until their group's turn.
    merged: Vec<Vec<Vec<T::Key>>>,
}

impl<T: Float> QuantileReducer<T> {
    pub fn new(wanted: &[Quantile], sizes: &Arc<[usize]>, parts: usize) -> Self {
        Self {
            wanted: wanted.to_vec(),
            sizes: sizes.clone(),
            parts,
            keys: vec![Vec::new(); sizes.len()],
            merged: Vec::new(),
        }
    }

    /// Reserves room for a group's keys. A part most often gets an even share of a group, or all of it, and
    /// doubling would waste memory.
    #[cold]
    fn make_room(&mut self, group: usize, more: usize) {
        let (keys, size) = (&mut self.keys[group], self.sizes[group]);
        let share = size / self.parts + size / 32 + 1;
        keys.reserve_exact(share.min(size.saturating_sub(keys.len())).max(more));
    }
}

impl<T: Float> Kernel<T> for QuantileReducer<T> {
    #[inline(always)]
    fn fold(&mut self, group: usize, values: &[T]) {
        if self.keys[group].spare_capacity_mut().len() < values.len() {
            self.make_room(group, values.len());
        }
        self.keys[group].extend(values.iter().map(|value| value.key()));
    }

    #[inline(always)]
    fn spread(&mut self, first_group: usize, values: &[T]) {
        for (group, value) in (first_group..).zip(values) {
            self.fold(group, std::slice::from_ref(value));
        }
    }
}

impl<T: Float> Reducer for QuantileReducer<T> {
    fn update(
        &mut self,
        map: &GroupMap,
        arguments: &[ArrayRef],
        mask: Option<&BooleanBuffer>,
    ) -> Result<()> {
        accumulate(self, map, T::values(&arguments[0]), left_out(arguments, mask).as_ref());
        Ok(())
    }

    fn merge(&mut self, other: Box<dyn Reducer>) -> Result<()> {
        self.merged.push(downcast::<Self>(other)?.keys);
        Ok(())
    }

    fn finish(self: Box<Self>, sizes: &[usize]) -> Result<PassOutcome> {
        let (mut columns, mut keys) = (vec![Vec::new(); self.wanted.len()], Vec::new());
        for group in 0..sizes.len() {
            keys.clone_from(&self.keys[group]);
            self.merged.iter().for_each(|part| keys.extend_from_slice(&part[group]));
            for (column, quantile) in columns.iter_mut().zip(&self.wanted) {
                column.push(quantile.of_keys::<T>(&mut keys));
            }
        }
        Ok(PassOutcome::Done(
            columns.into_iter().map(|column| Arc::new(Float64Array::from(column)) as _).collect(),
        ))
    }
}
