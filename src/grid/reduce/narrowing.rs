//! An exact quantile of groups that are too large to keep.
//!
//! Each pass counts the keys of a *stretch* in bins, and the bin that holds the wanted rank is the next
//! stretch. Once its keys are few, they are kept and selected from.

use std::marker::PhantomData;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::{Result, exec_datafusion_err};

use super::kernels::{GroupMap, Kernel, accumulate};
use super::method::{Method, Outcome, Reducer, downcast};
use super::numbers::{Float, left_out};
use super::quantiles::{Quantile, neighbours};

const MAX_BIN_BITS: u32 = 16;

#[derive(Clone, Debug)]
pub(crate) struct Search {
    quantile: Quantile,
    /// The keys that a group may keep.
    most: usize,
    /// For each group; empty before the first pass.
    progress: Arc<[Progress]>,
}

#[derive(Clone, Copy, Debug)]
enum Progress {
    Open(Stretch),
    Found(Option<f64>),
}

/// The `2^bits` keys from `low` on, of which the group has at most `count`.
#[derive(Clone, Copy, Debug)]
struct Stretch {
    low: i64,
    bits: u32,
    count: usize,
    /// The rank within it and the next value's weight, once the values have been counted.
    place: Option<(usize, f64)>,
}

impl Search {
    pub fn new(quantile: Quantile, most: usize) -> Self {
        Self { quantile, most, progress: Arc::default() }
    }

    pub fn bytes(&self) -> usize {
        8 * self.most
    }
}

/// What a pass has seen of one group. Keys count from the stretch's lowest.
struct Seen {
    progress: Progress,
    /// Empty if the keys are kept.
    bins: Vec<usize>,
    bin_bits: u32,
    kept: Vec<i64>,
    /// The least outside the stretch. Those below it wrap round, and so come last.
    beyond: u64,
}

impl Seen {
    fn new(progress: Progress, most: usize) -> Self {
        let (bins, bin_bits) = match progress {
            Progress::Open(own) if own.count > most => {
                let bits = own.bits.min(most.ilog2()).min(MAX_BIN_BITS);
                (vec![0; 1 << bits], own.bits - bits)
            }
            _ => (Vec::new(), 0),
        };
        Self { progress, bins, bin_bits, kept: Vec::new(), beyond: u64::MAX }
    }

    #[inline(always)]
    fn add(&mut self, keys: impl Iterator<Item = i64>) {
        let Progress::Open(Stretch { low, bits, .. }) = self.progress else { return };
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

    /// `None` if the values are not those of the last pass.
    fn advance<T: Float>(mut self, quantile: Quantile) -> Option<Progress> {
        let Progress::Open(stretch) = self.progress else { return Some(self.progress) };
        let count = self.kept.len() + self.bins.iter().sum::<usize>();
        let Some((mut rank, weight)) =
            stretch.place.or_else(|| (count > 0).then(|| quantile.place(count)))
        else {
            return Some(Progress::Found(None));
        };
        let key = |offset: u64| stretch.low.wrapping_add_unsigned(offset);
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
            .position(|own| rank.checked_sub(*own).map(|rest| rank = rest).is_none())?;
        let (low, count) = (key((bin as u64) << self.bin_bits), self.bins[bin]);
        if self.bin_bits > 0 {
            return Some(Progress::Open(Stretch {
                low,
                bits: self.bin_bits,
                count,
                place: Some((rank, weight)),
            }));
        }
        let next =
            (bin + usize::from(rank + 1 == count)..self.bins.len()).find(|own| self.bins[*own] > 0);
        Some(found((low, next.map(|own| key(own as u64)))))
    }
}

pub(super) struct Narrowing<T> {
    search: Search,
    groups: Vec<Seen>,
    of: PhantomData<T>,
}

impl<T: Float> Narrowing<T> {
    pub fn new(search: &Search, sizes: &[usize]) -> Self {
        let (low, bits) = (-1 << (T::KEY_BITS - 1), T::KEY_BITS);
        let seen = |(group, &count): (usize, &usize)| {
            let all = Progress::Open(Stretch { low, bits, count, place: None });
            Seen::new(search.progress.get(group).copied().unwrap_or(all), search.most)
        };
        Self {
            search: search.clone(),
            groups: sizes.iter().enumerate().map(seen).collect(),
            of: PhantomData,
        }
    }
}

impl<T: Float> Kernel<T> for Narrowing<T> {
    #[inline(always)]
    fn fold(&mut self, group: usize, values: &[T]) {
        self.groups[group].add(values.iter().map(|value| value.key().into()));
    }

    #[inline(always)]
    fn spread(&mut self, first_group: usize, values: &[T]) {
        for (seen, value) in self.groups[first_group..].iter_mut().zip(values) {
            seen.add(std::iter::once(value.key().into()));
        }
    }
}

impl<T: Float> Reducer for Narrowing<T> {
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
        for (ours, theirs) in self.groups.iter_mut().zip(downcast::<Self>(other)?.groups) {
            ours.bins.iter_mut().zip(theirs.bins).for_each(|(ours, theirs)| *ours += theirs);
            ours.kept.extend(theirs.kept);
            ours.beyond = ours.beyond.min(theirs.beyond);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: &[usize]) -> Result<Outcome> {
        let Self { search, groups, .. } = *self;
        let progress: Option<Arc<[_]>> =
            groups.into_iter().map(|own| own.advance::<T>(search.quantile)).collect();
        let progress = progress
            .ok_or_else(|| exec_datafusion_err!("the values changed between two passes"))?;
        let found =
            |own: &Progress| if let Progress::Found(value) = own { Some(*value) } else { None };
        Ok(match progress.iter().map(found).collect::<Option<Float64Array>>() {
            Some(values) => Outcome::Done(vec![Arc::new(values)]),
            None => Outcome::Again(Method::Narrowing(Search { progress, ..search })),
        })
    }
}
