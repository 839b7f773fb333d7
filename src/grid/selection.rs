//! A part of a grid: some positions along each axis.

use super::Positions;

/// The cells at every combination of the selected positions, in C order.
///
/// An axis may be *tied* to an earlier one, its leader. It then always stands at the leader's
/// position and adds no cells of its own: that is a diagonal.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Selection {
    /// The positions along each axis. A tied axis has none here.
    positions: Vec<Positions>,
    leaders: Vec<usize>,
}

impl Selection {
    pub fn new(positions: Vec<Positions>) -> Self {
        let leaders = (0..positions.len()).collect();
        Self { positions, leaders }
    }

    pub fn rank(&self) -> usize {
        self.leaders.len()
    }

    /// The axis that sets this one's position: itself, unless it is tied.
    pub fn leader(&self, axis: usize) -> usize {
        self.leaders[axis]
    }

    pub fn is_tied(&self, axis: usize) -> bool {
        self.leaders[axis] != axis
    }

    /// The axes that are not tied.
    pub fn free_axes(&self) -> impl DoubleEndedIterator<Item = usize> + '_ {
        (0..self.rank()).filter(|&axis| !self.is_tied(axis))
    }

    pub fn positions(&self, axis: usize) -> &Positions {
        &self.positions[self.leaders[axis]]
    }

    /// By how much the axis multiplies the number of cells.
    pub fn extent(&self, axis: usize) -> usize {
        if self.is_tied(axis) { 1 } else { self.positions[axis].len() }
    }

    pub fn cells(&self) -> usize {
        self.cells_from(0)
    }

    /// The number of cells at one position of all the axes before `axis`.
    pub fn cells_from(&self, axis: usize) -> usize {
        (axis..self.rank()).map(|axis| self.extent(axis)).product()
    }

    pub fn set(&mut self, axis: usize, positions: Positions) {
        self.positions[self.leaders[axis]] = positions;
    }

    pub fn restrict(&mut self, axis: usize, positions: &Positions) {
        self.set(axis, self.positions(axis).intersect(positions));
    }

    /// A selection with the same ties and other positions along each free axis.
    pub fn map(&self, mut positions: impl FnMut(usize, &Positions) -> Positions) -> Self {
        let of_axis = |axis| match self.is_tied(axis) {
            true => Positions::default(),
            false => positions(axis, &self.positions[axis]),
        };
        Self { positions: (0..self.rank()).map(of_axis).collect(), leaders: self.leaders.clone() }
    }

    /// Keeps the cells where two axes stand at the same position.
    pub fn tie(&mut self, a: usize, b: usize) {
        let (a, b) = (self.leaders[a], self.leaders[b]);
        let (leader, follower) = (a.min(b), a.max(b));
        if leader != follower {
            let positions = std::mem::take(&mut self.positions[follower]);
            self.restrict(leader, &positions);
            self.leaders
                .iter_mut()
                .filter(|axis| **axis == follower)
                .for_each(|axis| *axis = leader);
        }
    }

    /// The smallest selection without ties that has these cells.
    pub fn untied(&self) -> Self {
        Self::new((0..self.rank()).map(|axis| self.positions(axis).clone()).collect())
    }

    /// Keeps only the first position of each free axis before and after some axes. Also gives the number of
    /// consecutive cells that each of the remaining cells stands for.
    pub fn spanning(&self, axes: impl Iterator<Item = usize> + Clone) -> (Self, usize) {
        let leaders = axes.map(|axis| self.leader(axis));
        let span = leaders.clone().min().unwrap_or(0)..leaders.max().map_or(0, |last| last + 1);
        (self.along(|axis| span.contains(&axis)), self.cells_from(span.end))
    }

    /// Keeps only the first position of each free axis but some.
    pub fn along(&self, is_kept: impl Fn(usize) -> bool) -> Self {
        self.map(|axis, all| if is_kept(axis) { all.clone() } else { all.first_from(0, 1) })
    }

    /// The offsets of the cells that [`Self::along`] keeps, among all cells.
    pub fn offsets_along(&self, is_kept: impl Fn(usize) -> bool) -> Vec<usize> {
        let strides = Vec::from_iter((0..self.rank()).map(|axis| self.cells_from(axis + 1)));
        self.along(is_kept).sum_over_axes(|axis, rank, _| rank * strides[axis])
    }

    /// For each cell, the sum of one term from each free axis, which follows from the axis, the rank and the position.
    pub fn sum_over_axes(&self, term: impl Fn(usize, usize, usize) -> usize) -> Vec<usize> {
        self.free_axes().fold(vec![0], |outer, axis| {
            let positions = self.positions(axis).iter().enumerate();
            sums(
                &outer,
                &Vec::from_iter(positions.map(|(rank, position)| term(axis, rank, position))),
            )
        })
    }

    /// Shrinks to the smallest selection that still starts with the same `cells` cells.
    pub fn truncate(&mut self, cells: usize) {
        if cells >= self.cells() {
            return;
        }
        for axis in self.free_axes().collect::<Vec<_>>() {
            let needed = cells.div_ceil(self.cells_from(axis + 1));
            self.set(axis, self.positions(axis).first_from(0, needed));
            if needed != 1 {
                break;
            }
        }
    }
}

/// The sum of each outer with each inner offset, in C order.
pub(crate) fn sums(outer: &[usize], inner: &[usize]) -> Vec<usize> {
    if let [inner] = inner {
        return outer.iter().map(|outer| outer + inner).collect();
    }
    let mut sums = Vec::with_capacity(outer.len() * inner.len());
    outer.iter().for_each(|outer| sums.extend(inner.iter().map(|inner| outer + inner)));
    sums
}
