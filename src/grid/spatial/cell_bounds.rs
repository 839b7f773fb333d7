//! Where the cells of one axis begin and end, and which of them overlap a stretch of it.

use super::TURN;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AxisKind {
    /// In degrees.
    Latitude,
    /// In degrees, on a circle.
    Longitude,
    Plain,
}

impl AxisKind {
    /// A stretch's share in an area or a length. On a sphere, that of latitudes is the difference of their sines.
    pub fn measure(self, [low, high]: [f64; 2]) -> f64 {
        match self {
            Self::Latitude => {
                let [middle, half] = [high + low, high - low].map(|sum| (sum / 2.0).to_radians());
                2.0 * middle.cos() * half.sin()
            }
            Self::Longitude => (high - low).to_radians(),
            Self::Plain => high - low,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct CellBounds {
    pub kind: AxisKind,
    /// The lower and the upper end of each cell. They are NaN for a cell without a label.
    pub cells: Vec<[f64; 2]>,
}

impl CellBounds {
    /// Takes bounds that a file states, in either order. A longitude's may lie a turn away from its label.
    pub fn stated(kind: AxisKind, labels: &[f64], pairs: &[[f64; 2]]) -> Self {
        let cell = |(label, &[a, b]): (&f64, &[f64; 2])| {
            let beside = |end: f64| end - TURN * ((end - label) / TURN).round();
            let [a, b] = match kind {
                AxisKind::Latitude => [a, b].map(|end| end.clamp(-90.0, 90.0)),
                AxisKind::Longitude if (a - b).abs() < TURN => [a, b].map(beside),
                _ => [a, b],
            };
            if b < a { [b, a] } else { [a, b] }
        };
        let mut cells = Vec::from_iter(labels.iter().zip(pairs).map(cell));
        // A column that is repeated at the other end shares its place with its twin.
        let ends = cells.iter().flatten().copied();
        let (west, east) = (ends.clone().fold(f64::MAX, f64::min), ends.fold(f64::MIN, f64::max));
        if kind == AxisKind::Longitude && east - west > TURN {
            let start = (west + east - TURN) / 2.0;
            cells.iter_mut().flatten().for_each(|end| *end = end.clamp(start, start + TURN));
        }
        Self { kind, cells }
    }

    /// Lets each cell end halfway to its neighbour. An outermost cell reaches as far outwards as inwards, and on to
    /// a pole if no further label would fit before that.
    pub fn halfway(kind: AxisKind, labels: &[f64]) -> Self {
        let nodes = in_rising_order(kind, labels);
        let mut cells = vec![[f64::NAN; 2]; labels.len()];
        let Some([start, end]) = outer_ends(kind, &nodes) else { return Self { kind, cells } };
        let between =
            nodes.windows(2).map(|pair| ((pair[0].0 + pair[1].0) / 2.0).clamp(start, end));
        let edges = Vec::from_iter([start].into_iter().chain(between).chain([end]));
        for ((_, rank), ends) in nodes.iter().zip(edges.windows(2)) {
            cells[*rank] = [ends[0], ends[1]];
        }
        Self { kind, cells }
    }

    /// Fails with the rank of a cell that lies within another.
    pub fn index(&self) -> Result<CellIndex, usize> {
        let is_known = |(ends, _): &([f64; 2], usize)| ends.iter().all(|end| end.is_finite());
        let mut sorted = Vec::from_iter(self.cells.iter().copied().zip(0..).filter(is_known));
        sorted.sort_by(|(a, _), (b, _)| a[0].total_cmp(&b[0]).then(a[1].total_cmp(&b[1])));
        match sorted.windows(2).find(|pair| pair[1].0[1] < pair[0].0[1]) {
            Some(pair) => Err(pair[1].1),
            None => Ok(CellIndex { is_periodic: self.kind == AxisKind::Longitude, sorted }),
        }
    }
}

/// Each label with its rank. Longitudes that do not close the circle begin after their widest gap.
fn in_rising_order(kind: AxisKind, labels: &[f64]) -> Vec<(f64, usize)> {
    let mut nodes =
        Vec::from_iter(labels.iter().copied().zip(0..).filter(|node| node.0.is_finite()));
    nodes.sort_by(|a, b| a.0.total_cmp(&b.0));
    if let (AxisKind::Longitude, [first, .., last]) = (kind, &nodes[..]) {
        let (gap, closing) = (|at: usize| nodes[at].0 - nodes[at - 1].0, first.0 + TURN - last.0);
        let widest = (1..nodes.len()).max_by(|a, b| gap(*a).total_cmp(&gap(*b))).unwrap_or(1);
        if closing > 0.0 && gap(widest) > 1.5 * closing {
            nodes[..widest].iter_mut().for_each(|node| node.0 += TURN);
            nodes.rotate_left(widest);
        }
    }
    nodes
}

fn outer_ends(kind: AxisKind, nodes: &[(f64, usize)]) -> Option<[f64; 2]> {
    let (first, last) = (nodes.first()?.0, nodes.last()?.0);
    let [first_step, last_step] = match nodes.len() {
        1 => [0.0; 2],
        len => [nodes[1].0 - first, last - nodes[len - 2].0],
    };
    let (start, end) = (first - first_step / 2.0, last + last_step / 2.0);
    let closing = first + TURN - last;
    Some(match kind {
        AxisKind::Latitude => [
            if first + 90.0 < 0.99 * first_step { -90.0 } else { start },
            if 90.0 - last < 0.99 * last_step { 90.0 } else { end },
        ],
        AxisKind::Longitude if closing <= 1.5 * first_step.max(last_step) => {
            [first - closing / 2.0, first - closing / 2.0 + TURN]
        }
        _ => [start, end],
    })
}

/// The cells of an axis, to be searched by their ends.
pub(crate) struct CellIndex {
    is_periodic: bool,
    /// Each cell's ends and its rank. Both ends rise.
    pub(super) sorted: Vec<([f64; 2], usize)>,
}

impl CellIndex {
    /// The rank of each cell that touches a stretch, and the part of the stretch that lies in it.
    pub fn overlapping(&self, [low, high]: [f64; 2]) -> impl Iterator<Item = (usize, [f64; 2])> {
        let within = move |shift: f64| {
            let first = self.sorted.partition_point(|(ends, _)| ends[1] + shift < low);
            let cells = self.sorted[first..].iter();
            cells.take_while(move |(ends, _)| ends[0] + shift <= high).map(move |(ends, rank)| {
                (*rank, [low.max(ends[0] + shift), high.min(ends[1] + shift)])
            })
        };
        self.turns([low, high]).map(|turns| f64::from(turns) * TURN).flat_map(within)
    }

    /// The numbers of turns by which the cells are moved to meet a stretch.
    fn turns(&self, [low, high]: [f64; 2]) -> std::ops::RangeInclusive<i8> {
        match self.sorted.first().zip(self.sorted.last()).filter(|_| self.is_periodic) {
            Some(((first, _), (last, _))) => {
                ((low - last[1]) / TURN).ceil() as i8..=((high - first[0]) / TURN).floor() as i8
            }
            None => 0..=0,
        }
    }

    /// Whether a place is no farther than `slack` from a cell.
    pub fn covers(&self, at: f64, slack: f64) -> bool {
        at.is_finite() && self.overlapping([at - slack, at + slack]).next().is_some()
    }
}
