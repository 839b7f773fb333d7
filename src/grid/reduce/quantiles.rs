//! Exact medians and percentiles, selected from all the values of each group.

use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;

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
    pub fn locate(self, count: usize) -> (usize, f64) {
        let place = (count - 1) as f64 * if let Self::At(fraction) = self { fraction } else { 0.5 };
        (place as usize, place.fract())
    }

    pub fn between(self, low: f64, high: f64, weight: f64) -> f64 {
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

/// So many consecutive groups make a *band*, whose keys from one row of cells are stored side by side. That writes to
/// far fewer places than a list for each group.
const BAND: usize = 16;

/// Fewer keys than this are not worth another thread.
const MIN_THREAD_KEYS: usize = 1 << 20;

/// The keys that one part has collected.
struct Keys<K> {
    of_groups: Vec<Vec<K>>,
    of_bands: Vec<Vec<[K; BAND]>>,
}

pub(super) struct QuantileReducer<T: Float> {
    wanted: Vec<Quantile>,
    sizes: Arc<[usize]>,
    parts: usize,
    keys: Keys<T::Key>,
    /// Whether rows go to bands. With NULLs they would go there in part, and take room twice.
    uses_bands: bool,
    /// The keys of the other parts, which are not copied until their group's turn.
    merged: Vec<Keys<T::Key>>,
}

/// Reserves room for more of a group's `size` keys. One of several `parts` most often gets an even share of a group,
/// or all of it, and doubling would waste memory.
#[cold]
fn make_room<K>(keys: &mut Vec<K>, more: usize, size: usize, parts: usize) {
    let share = size / parts + size / 32 + 1;
    keys.reserve_exact(share.min(size.saturating_sub(keys.len())).max(more));
}

impl<T: Float> QuantileReducer<T> {
    pub fn new(wanted: &[Quantile], sizes: &Arc<[usize]>, parts: usize) -> Self {
        let keys = Keys {
            of_groups: vec![Vec::new(); sizes.len()],
            of_bands: vec![Vec::new(); sizes.len().div_ceil(BAND)],
        };
        Self {
            wanted: wanted.to_vec(),
            sizes: sizes.clone(),
            parts,
            keys,
            uses_bands: true,
            merged: Vec::new(),
        }
    }

    #[inline(always)]
    fn spread_singly(&mut self, first_group: usize, values: &[T]) {
        for (group, value) in (first_group..).zip(values) {
            self.fold(group, std::slice::from_ref(value));
        }
    }

    /// The quantiles of some groups, one group after the other.
    fn quantiles(&self, groups: Range<usize>) -> Vec<Option<f64>> {
        let (mut quantiles, mut keys) = (Vec::new(), Vec::new());
        for group in groups {
            keys.clear();
            for part in self.merged.iter().chain([&self.keys]) {
                keys.extend_from_slice(&part.of_groups[group]);
                keys.extend(part.of_bands[group / BAND].iter().map(|row| row[group % BAND]));
            }
            quantiles.extend(self.wanted.iter().map(|quantile| quantile.of_keys::<T>(&mut keys)));
        }
        quantiles
    }
}

impl<T: Float> Kernel<T> for QuantileReducer<T> {
    #[inline(always)]
    fn fold(&mut self, group: usize, values: &[T]) {
        let keys = &mut self.keys.of_groups[group];
        if keys.spare_capacity_mut().len() < values.len() {
            make_room(keys, values.len(), self.sizes[group], self.parts);
        }
        keys.extend(values.iter().map(|value| value.key()));
    }

    #[inline(always)]
    fn spread(&mut self, first_group: usize, values: &[T]) {
        let first_band = first_group.div_ceil(BAND);
        let Some((head, rest)) =
            values.split_at_checked(first_band * BAND - first_group).filter(|_| self.uses_bands)
        else {
            return self.spread_singly(first_group, values);
        };
        let (rows, tail) = rest.as_chunks::<BAND>();
        self.spread_singly(first_group, head);
        for (band, row) in (first_band..).zip(rows) {
            let keys = &mut self.keys.of_bands[band];
            if keys.spare_capacity_mut().is_empty() {
                make_room(keys, 1, self.sizes[band * BAND], self.parts);
            }
            keys.push(row.map(T::key));
        }
        self.spread_singly((first_band + rows.len()) * BAND, tail);
    }
}

impl<T: Float> Reducer for QuantileReducer<T> {
    fn update(
        &mut self,
        map: &GroupMap,
        arguments: &[ArrayRef],
        mask: Option<&BooleanBuffer>,
    ) -> Result<()> {
        let nulls = left_out(arguments, mask);
        self.uses_bands &= nulls.is_none();
        accumulate(self, map, T::values(&arguments[0]), nulls.as_ref());
        Ok(())
    }

    fn merge(&mut self, other: Box<dyn Reducer>) -> Result<()> {
        self.merged.push(downcast::<Self>(other)?.keys);
        Ok(())
    }

    /// Selecting is most of the work, so it gets as many threads as have collected the keys.
    fn finish(self: Box<Self>, sizes: &[usize]) -> Result<PassOutcome> {
        let threads = self.parts.min(sizes.iter().sum::<usize>() / MIN_THREAD_KEYS).max(1);
        let share = |thread: usize| {
            self.quantiles(sizes.len() * thread / threads..sizes.len() * (thread + 1) / threads)
        };
        let quantiles = thread::scope(|scope| {
            let start = |thread| thread::Builder::new().spawn_scoped(scope, move || share(thread));
            let others = (1..threads).map(start).collect::<Result<Vec<_>, _>>()?;
            let mut quantiles = share(0);
            for other in others {
                quantiles.extend(other.join().unwrap_or_else(|panic| resume_unwind(panic)));
            }
            Result::<_>::Ok(quantiles)
        })?;
        let column = |number| {
            let values = quantiles.iter().skip(number).step_by(self.wanted.len());
            Arc::new(Float64Array::from_iter(values)) as ArrayRef
        };
        Ok(PassOutcome::Done((0..self.wanted.len()).map(column).collect()))
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{AsArray, Float32Array};
    use datafusion::arrow::datatypes::Float64Type;
    use rand::prelude::*;

    use super::*;

    /// Gives a reducer rows that begin at any group, and notes each group's values.
    fn add_rows(
        reducer: &mut QuantileReducer<f32>,
        of_groups: &mut [Vec<f32>],
        random: &mut StdRng,
    ) {
        for _ in 0..20 {
            let first = random.random_range(0..of_groups.len());
            let row_len = random.random_range(1..=of_groups.len() - first);
            let row = Float32Array::from_iter(
                (0..row_len).map(|_| Some(random.random()).filter(|_| random.random_bool(0.999))),
            );
            of_groups[first..]
                .iter_mut()
                .zip(&row)
                .for_each(|(values, value)| values.extend(value));
            let map = GroupMap { row_len, spread: true, groups: vec![first] };
            reducer.update(&map, &[Arc::new(row)], None).unwrap();
        }
    }

    #[test]
    fn bands_and_threads_give_the_medians_of_sorted_lists() {
        let mut banded = 0;
        for seed in 0..50 {
            let random = &mut StdRng::seed_from_u64(seed);
            let mut of_groups = vec![Vec::new(); random.random_range(1..100)];
            let sizes = Arc::from(vec![40; of_groups.len()]);
            let [mut first, mut second] = [(); 2]
                .map(|()| Box::new(QuantileReducer::<f32>::new(&[Quantile::Median], &sizes, 2)));
            add_rows(&mut first, &mut of_groups, random);
            add_rows(&mut second, &mut of_groups, random);
            banded += first.keys.of_bands.iter().map(Vec::len).sum::<usize>();
            first.merge(second).unwrap();

            // Groups that are said to be so large get a second thread.
            let PassOutcome::Done(columns) =
                first.finish(&vec![MIN_THREAD_KEYS; sizes.len()]).unwrap()
            else {
                panic!("one pass is enough")
            };
            let expected = of_groups.into_iter().map(|mut values| {
                values.sort_by(f32::total_cmp);
                let upper = *values.get(values.len() / 2)?;
                Some((f64::from(values[(values.len() - 1) / 2]) + f64::from(upper)) / 2.0)
            });
            assert!(columns[0].as_primitive::<Float64Type>().iter().eq(expected), "seed {seed}");
        }
        assert!(banded > 100, "{banded}");
    }
}
