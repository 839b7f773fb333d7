//! Finds an exact quantile in several passes, for groups that are too large to keep.
//!
//! Each pass counts the keys of a range in bins, and the bin that holds the wanted rank is the next range.
//! Once its keys are few, they are kept and selected from.

use std::marker::PhantomData;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::{Result, exec_datafusion_err};

use super::kernels::{GroupMap, Kernel, accumulate};
use super::method::{Method, PassOutcome, Reducer, downcast};
use super::numbers::{Float, left_out};
use super::quantiles::{Quantile, neighbours};

const MAX_BIN_BITS: u32 = 16;

#[derive(Clone, Debug)]
pub(crate) struct QuantileSearch {
    quantile: Quantile,
    /// The most keys that a group may keep.
    most: usize,
    /// The progress of each group; empty before the first pass.
    progress: Arc<[Progress]>,
}

#[derive(Clone, Copy, Debug)]
enum Progress {
    Open(KeyRange),
    Found(Option<f64>),
}

/// The `2^bits` keys from `low` on, of which the group has at most `count`.
#[derive(Clone, Copy, Debug)]
struct KeyRange {
    low: i64,
    bits: u32,
    count: usize,
    /// The wanted rank within the range and the next value's weight, once the values have been counted.
    place: Option<(usize, f64)>,
}

impl QuantileSearch {
    pub fn new(quantile: Quantile, most: usize) -> Self {
        Self { quantile, most, progress: Arc::default() }
    }

    pub fn bytes(&self) -> usize {
        8 * self.most
    }
}

/// What a pass has seen of one group. Keys count from the lowest of its range.
struct Histogram {
    progress: Progress,
    /// The number of keys in each bin; empty if the keys are kept.
    bins: Vec<usize>,
    bin_bits: u32,
    kept: Vec<i64>,
    /// The least key outside the range. Those below it wrap round, and so come last.
    beyond: u64,
}

impl Histogram {
    fn new(progress: Progress, most: usize) -> Self {
        let (bins, bin_bits) = match progress {
            Progress::Open(range) if range.count > most => {
                let bits = range.bits.min(most.ilog2()).min(MAX_BIN_BITS);
                (vec![0; 1 << bits], range.bits - bits)
            }
            _ => (Vec::new(), 0),
        };
        Self { progress, bins, bin_bits, kept: Vec::new(), beyond: u64::MAX }
    }

    #[inline(always)]
    fn add(&mut self, keys: impl Iterator<Item = i64>) {
        let Progress::Open(KeyRange { low, bits, .. }) = self.progress else { return };
        let (last, mut beyond) = (u64::MAX >> (64 - bits), self.beyond);
        for key in keys {
            match key.wrapping_sub(low).cast_unsigned() {
                offset if offset > last => beyond = beyond.min(offset),
                _ if self.bins.is_empty() => self.kept.push(key),
                offset => self.bins[(offset >> self.bin_bits) as usize] += 1,
            }
        }
        self.beyond = beyond;
    }

    /// Narrows the range or finds the quantile. Returns `None` if the values are not those of the last
    /// pass.
    fn advance<T: Float>(mut self, quantile: Quantile) -> Option<Progress> {
        let Progress::Open(range) = self.progress else { return Some(self.progress) };
        let count = self.kept.len() + self.bins.iter().sum::<usize>();
        let Some((mut rank, weight)) =
            range.place.or_else(|| (count > 0).then(|| quantile.locate(count)))
        else {
            return Some(Progress::Found(None));
        };
        let key = |offset: u64| range.low.wrapping_add_unsigned(offset);
        let found = |(low, high): (i64, Option<i64>)| {
            let high = T::of_key(high.unwrap_or(key(self.beyond)));
            Progress::Found(Some(quantile.between(T::of_key(low), high, weight)))
        };
        if self.bins.is_empty() {
            return (rank < count).then(|| found(neighbours(&mut self.kept, rank)));
        }
        let bin = self
            .bins
            .iter()
            .position(|in_bin| rank.checked_sub(*in_bin).map(|rest| rank = rest).is_none())?;
        let (low, count) = (key((bin as u64) << self.bin_bits), self.bins[bin]);
        if self.bin_bits > 0 {
            return Some(Progress::Open(KeyRange {
                low,
                bits: self.bin_bits,
                count,
                place: Some((rank, weight)),
            }));
        }
        let next = (bin + usize::from(rank + 1 == count)..self.bins.len())
            .find(|later_bin| self.bins[*later_bin] > 0);
        Some(found((low, next.map(|later_bin| key(later_bin as u64)))))
    }
}

pub(super) struct MultipassQuantile<T> {
    search: QuantileSearch,
    groups: Vec<Histogram>,
    of: PhantomData<T>,
}

impl<T: Float> MultipassQuantile<T> {
    pub fn new(search: &QuantileSearch, sizes: &[usize]) -> Self {
        let (low, bits) = (-1 << (T::KEY_BITS - 1), T::KEY_BITS);
        let histogram = |(group, &count): (usize, &usize)| {
            let unstarted = Progress::Open(KeyRange { low, bits, count, place: None });
            Histogram::new(search.progress.get(group).copied().unwrap_or(unstarted), search.most)
        };
        Self {
            search: search.clone(),
            groups: sizes.iter().enumerate().map(histogram).collect(),
            of: PhantomData,
        }
    }
}

impl<T: Float> Kernel<T> for MultipassQuantile<T> {
    #[inline(always)]
    fn fold(&mut self, group: usize, values: &[T]) {
        self.groups[group].add(values.iter().map(|value| value.key().into()));
    }

    #[inline(always)]
    fn spread(&mut self, first_group: usize, values: &[T]) {
        for (histogram, value) in self.groups[first_group..].iter_mut().zip(values) {
            histogram.add(std::iter::once(value.key().into()));
        }
    }
}

impl<T: Float> Reducer for MultipassQuantile<T> {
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
        for (histogram, other) in self.groups.iter_mut().zip(downcast::<Self>(other)?.groups) {
            histogram.bins.iter_mut().zip(other.bins).for_each(|(count, more)| *count += more);
            histogram.kept.extend(other.kept);
            histogram.beyond = histogram.beyond.min(other.beyond);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: &[usize]) -> Result<PassOutcome> {
        let Self { search, groups, .. } = *self;
        let progress: Option<Arc<[_]>> =
            groups.into_iter().map(|histogram| histogram.advance::<T>(search.quantile)).collect();
        let progress = progress
            .ok_or_else(|| exec_datafusion_err!("the values changed between two passes"))?;
        let found = |progress: &Progress| {
            if let Progress::Found(value) = progress { Some(*value) } else { None }
        };
        Ok(match progress.iter().map(found).collect::<Option<Float64Array>>() {
            Some(values) => PassOutcome::Done(vec![Arc::new(values)]),
            None => {
                PassOutcome::Again(Method::MultipassQuantile(QuantileSearch { progress, ..search }))
            }
        })
    }
}
