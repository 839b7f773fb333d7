//! A queue that knows the total of what it holds, at the cost of three additions for each entry.

use std::ops::Range;

use multiversion::multiversion;

/// A total under an associative operation.
pub(crate) trait Total: Copy + Send + Sync + 'static {
    const NONE: Self;

    fn and(self, later: Self) -> Self;
}

macro_rules! total {
    ($($type:ty: $none:expr, $and:expr;)*) => {$(
        impl Total for $type {
            const NONE: Self = $none;

            #[inline(always)]
            fn and(self, later: Self) -> Self {
                $and(self, later)
            }
        }
    )*};
}

total! {
    f64: 0.0, std::ops::Add::add;
    i64: 0, i64::wrapping_add;
    u32: 0, u32::wrapping_add;
}

impl<A: Total, B: Total> Total for (A, B) {
    const NONE: Self = (A::NONE, B::NONE);

    fn and(self, later: Self) -> Self {
        (self.0.and(later.0), self.1.and(later.1))
    }
}

/// The count, the mean and the spread of some values, from which their variance follows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spread {
    pub count: f64,
    mean: f64,
    /// The sum of the squared distances from the mean.
    pub squares: f64,
}

impl Spread {
    pub fn of_one(value: f64) -> Self {
        Self { count: 1.0, mean: value, squares: if value.is_finite() { 0.0 } else { f64::NAN } }
    }
}

impl Total for Spread {
    const NONE: Self = Self { count: 0.0, mean: 0.0, squares: 0.0 };

    /// Chan, Golub and LeVeque's pairwise update.
    #[inline(always)]
    fn and(self, later: Self) -> Self {
        let (count, distance) = (self.count + later.count, later.mean - self.mean);
        let weight = later.count / count.max(1.0);
        let squares = self.squares + later.squares + distance * (distance * (self.count * weight));
        Self { count, mean: self.mean + distance * weight, squares }
    }
}

/// A queue with a running total. Each entry is a row of `lanes` values.
#[derive(Debug)]
pub(crate) struct Queue<T> {
    lanes: usize,
    /// Whether entries will be popped. Otherwise none need be kept.
    forgets: bool,
    /// The entries from row `head` on, in a ring, so that a new one goes where the cache has just been.
    ring: Vec<T>,
    head: usize,
    len: usize,
    /// The number of *older* entries, at the front. Each is the total of itself and of the older ones after
    /// it.
    older: usize,
    /// The total of the other entries, which are stored as they came.
    total: Vec<T>,
}

impl<T: Total> Queue<T> {
    pub fn new(lanes: usize, forgets: bool) -> Self {
        let total = vec![T::NONE; lanes];
        Self { lanes, forgets, ring: Vec::new(), head: 0, len: 0, older: 0, total }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        (self.ring.capacity() + self.lanes) * size_of::<T>()
    }

    /// A queue with as many entries, which are all 1.
    pub fn counting(&self) -> Queue<u32> {
        let ring = vec![1; if self.forgets { self.len * self.lanes } else { 0 }];
        let total = vec![self.len as u32; self.lanes];
        Queue { len: self.len, ring, total, ..Queue::new(self.lanes, self.forgets) }
    }

    /// Where an entry lies in the ring.
    fn row(&self, entry: usize) -> Range<usize> {
        let start = (self.head + entry) * self.lanes;
        let start = start.checked_sub(self.ring.len()).unwrap_or(start);
        start..start + self.lanes
    }

    pub fn push(&mut self, row: &[T]) {
        if self.forgets {
            if self.len * self.lanes == self.ring.len() {
                self.grow();
            }
            let place = self.row(self.len);
            add_and_keep(&mut self.total, row, &mut self.ring[place]);
        } else {
            add_to(&mut self.total, row);
        }
        self.len += 1;
    }

    /// Enlarges the ring. If it must be rotated for that, it grows by enough to make that rare.
    #[cold]
    fn grow(&mut self) {
        let more = if self.head == 0 { 1 } else { self.len / 8 + 1 };
        self.ring.rotate_left(std::mem::take(&mut self.head) * self.lanes);
        self.ring.resize((self.len + more) * self.lanes, T::NONE);
    }

    pub fn pop(&mut self) {
        if self.older == 0 {
            self.age();
        }
        let is_last = (self.head + 1) * self.lanes == self.ring.len();
        self.head = if is_last { 0 } else { self.head + 1 };
        (self.older, self.len) = (self.older - 1, self.len - 1);
    }

    /// Makes all entries older ones. It skips the first, which is about to go.
    fn age(&mut self) {
        for entry in (2..self.len).rev() {
            let rows = [self.row(entry - 1), self.row(entry)];
            if let Ok([earlier, later]) = self.ring.get_disjoint_mut(rows) {
                add_to(earlier, later);
            }
        }
        self.total.fill(T::NONE);
        self.older = self.len;
    }

    pub fn clear(&mut self) {
        self.total.fill(T::NONE);
        (self.head, self.len, self.older) = (0, 0, 0);
    }

    pub fn append_totals(&self, totals: &mut Vec<T>) {
        match self.older {
            0 => totals.extend_from_slice(&self.total),
            _ => append_sums(totals, &self.ring[self.row(0)], &self.total),
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn add_to<T: Total>(totals: &mut [T], later: &[T]) {
    totals.iter_mut().zip(later).for_each(|(total, later)| *total = total.and(*later));
}

#[multiversion(targets("x86_64+avx2"))]
fn add_and_keep<T: Total>(totals: &mut [T], later: &[T], kept: &mut [T]) {
    for ((total, later), kept) in totals.iter_mut().zip(later).zip(kept) {
        (*total, *kept) = (total.and(*later), *later);
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn append_sums<T: Total>(sums: &mut Vec<T>, earlier: &[T], later: &[T]) {
    sums.extend(earlier.iter().zip(later).map(|(earlier, later)| earlier.and(*later)));
}
