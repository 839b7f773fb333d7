//! A queue that knows the total of what it holds, at the cost of three additions for each entry.

/// Under an associative operation.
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
    (): (), |(), ()| ();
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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Spread {
    pub count: f64,
    mean: f64,
    /// Of the distances from the mean.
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

/// Each entry is a row of so many lanes.
#[derive(Debug)]
pub(crate) struct Queue<T> {
    lanes: usize,
    /// Unset if no entry will be popped, and none need be kept.
    forgets: bool,
    len: usize,
    /// For each of the older entries from `head` on, the total of it and of those after it here.
    front: Vec<T>,
    head: usize,
    /// The newer entries, and their total.
    back: Vec<T>,
    total: Vec<T>,
}

impl<T: Total> Queue<T> {
    pub fn new(lanes: usize, forgets: bool) -> Self {
        Self {
            lanes,
            forgets,
            len: 0,
            front: Vec::new(),
            head: 0,
            back: Vec::new(),
            total: vec![T::NONE; lanes],
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        (self.front.capacity() + self.back.capacity() + self.lanes) * size_of::<T>()
    }

    /// A queue with as many entries, which are all 1.
    pub fn counting(&self) -> Queue<u32> {
        let back = vec![1; if self.forgets { self.len * self.lanes } else { 0 }];
        Queue {
            len: self.len,
            back,
            total: vec![self.len as u32; self.lanes],
            ..Queue::new(self.lanes, self.forgets)
        }
    }

    pub fn push(&mut self, row: &[T]) {
        self.total.iter_mut().zip(row).for_each(|(total, own)| *total = total.and(*own));
        if self.forgets {
            self.back.extend_from_slice(row);
        }
        self.len += 1;
    }

    pub fn pop(&mut self) {
        if self.head == self.front.len() {
            self.turn();
        }
        (self.head, self.len) = (self.head + self.lanes, self.len - 1);
    }

    /// Makes the back the front.
    fn turn(&mut self) {
        std::mem::swap(&mut self.front, &mut self.back);
        let mut rows = self.front.chunks_exact_mut(self.lanes).rev();
        let mut later = rows.next().unwrap_or_default();
        for row in rows {
            row.iter_mut().zip(&*later).for_each(|(own, later)| *own = own.and(*later));
            later = row;
        }
        self.back.clear();
        self.total.fill(T::NONE);
        self.head = 0;
    }

    pub fn clear(&mut self) {
        self.back.clear();
        self.total.fill(T::NONE);
        (self.head, self.len) = (self.front.len(), 0);
    }

    pub fn append_totals(&self, totals: &mut Vec<T>) {
        match &self.front[self.head..] {
            [] => totals.extend_from_slice(&self.total),
            older => {
                totals.extend(older.iter().zip(&self.total).map(|(older, own)| older.and(*own)))
            }
        }
    }
}
