//! The numbers of the configurations on which something was measured.

use std::cmp::Ordering;

use datafusion::arrow::buffer::ScalarBuffer;

/// Rising values of `mc_time`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Configurations {
    Even { first: i64, step: i64, len: usize },
    Listed(ScalarBuffer<i64>),
}

impl Configurations {
    /// Takes numbers that rise strictly.
    pub fn new(numbers: Vec<i64>) -> Self {
        let mut steps = numbers.windows(2).map(|pair| pair[1].checked_sub(pair[0]));
        match steps.next().flatten() {
            Some(step) if steps.all(|other| other == Some(step)) => {
                Self::Even { first: numbers[0], step, len: numbers.len() }
            }
            _ => Self::Listed(numbers.into()),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Even { len, .. } => *len,
            Self::Listed(numbers) => numbers.len(),
        }
    }

    pub fn at(&self, position: usize) -> i64 {
        match self {
            Self::Even { first, step, .. } => {
                first.wrapping_add(step.wrapping_mul(position as i64))
            }
            Self::Listed(numbers) => numbers[position],
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = i64> + Clone {
        (0..self.len()).map(|position| self.at(position))
    }

    pub(super) fn are_rising(&self) -> bool {
        match self {
            Self::Even { first, step, len } => {
                let span = step.checked_mul(len.saturating_sub(1) as i64);
                *step > 0 && span.and_then(|span| span.checked_add(*first)).is_some()
            }
            Self::Listed(numbers) => numbers.is_sorted_by(|a, b| a < b),
        }
    }

    pub(super) fn least_step(&self) -> u64 {
        match self {
            Self::Even { step, .. } => step.unsigned_abs(),
            Self::Listed(numbers) => {
                numbers.windows(2).map(|pair| pair[1].abs_diff(pair[0])).min().unwrap_or(1)
            }
        }
    }

    /// Those that any of the lists has. There is one list at least.
    pub(super) fn union(mut lists: Vec<&Self>) -> Self {
        lists.dedup();
        if let [only] = lists[..] {
            return only.clone();
        }
        let mut numbers = Vec::from_iter(lists.iter().flat_map(|list| list.iter()));
        numbers.sort();
        numbers.dedup();
        Self::new(numbers)
    }

    /// The positions, here and in `other`, of each configuration that both have.
    pub(super) fn shared_with<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (usize, usize)> + 'a {
        let (mut here, mut there) = (0, 0);
        std::iter::from_fn(move || {
            while here < self.len() && there < other.len() {
                match self.at(here).cmp(&other.at(there)) {
                    Ordering::Less => here += 1,
                    Ordering::Greater => there += 1,
                    Ordering::Equal => {
                        (here, there) = (here + 1, there + 1);
                        return Some((here - 1, there - 1));
                    }
                }
            }
            None
        })
    }
}
