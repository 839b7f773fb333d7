//! Finds the labels next to a point on one axis, which may be a circle of longitudes.

/// The degrees of a full circle.
pub(crate) const TURN: f64 = 360.0;

/// The ranks of a point's two neighbours. On a label, or without interpolation, they are the same.
#[derive(Clone, Copy)]
pub(crate) struct Neighbours {
    pub near: usize,
    pub far: usize,
    /// The weight of `far`.
    pub weight: f64,
}

impl Neighbours {
    pub fn only(rank: usize) -> Self {
        Self { near: rank, far: rank, weight: 0.0 }
    }
}

pub(crate) struct AxisIndex {
    /// Each label with its rank, rising. Unless a circle ends where it began, its last comes again before them, and
    /// its first after.
    nodes: Vec<(f64, usize)>,
    /// For a circle, its least and its greatest label.
    circle: Option<(f64, f64)>,
    /// On a circle that the grid does not close, the width of the gap that is no cell.
    outside: Option<f64>,
    is_single_precision: bool,
}

impl AxisIndex {
    /// Fails with the rank of a label that repeats. A circle may end where it began.
    pub fn new(
        labels: Vec<f64>,
        is_longitude: bool,
        is_single_precision: bool,
    ) -> Result<Self, usize> {
        let mut nodes: Vec<_> =
            labels.into_iter().zip(0..).filter(|(label, _)| label.is_finite()).collect();
        nodes.sort_by(|a, b| a.0.total_cmp(&b.0));
        nodes
            .windows(2)
            .find(|pair| pair[0].0 == pair[1].0)
            .map_or(Ok(()), |pair| Err(pair[0].1))?;
        let (Some(&first), true) = (nodes.first(), is_longitude) else {
            return Ok(Self { nodes, circle: None, outside: None, is_single_precision });
        };
        let last = nodes[nodes.len() - 1];
        let circle = Some((first.0, last.0));
        if last.0 >= first.0 + TURN {
            return Ok(Self { nodes, circle, outside: None, is_single_precision });
        }
        let nodes = [&[(last.0 - TURN, last.1)], &nodes[..], &[(first.0 + TURN, first.1)]].concat();
        let mut gaps: Vec<_> = nodes[1..].windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
        gaps.sort_by(|a, b| b.total_cmp(a));
        let outside =
            Some(gaps[0]).filter(|widest| gaps.get(1).is_none_or(|next| *widest > 1.5 * next));
        Ok(Self { nodes, circle, outside, is_single_precision })
    }

    /// The least and the greatest label, unless the axis is a circle.
    pub fn ends(&self) -> Option<(f64, f64)> {
        Some((self.nodes.first()?.0, self.nodes.last()?.0)).filter(|_| self.circle.is_none())
    }

    pub fn find(&self, mut at: f64, is_interpolated: bool, tolerance: f64) -> Option<Neighbours> {
        if let Some((first, _)) =
            self.circle.filter(|(first, last)| !(*first..=*last).contains(&at))
        {
            // A point that only rounding puts before the first label stays there.
            let rounding =
                if self.is_single_precision { f64::from(f32::EPSILON) * first.abs() } else { 0.0 };
            at -= TURN * ((at - first + rounding) / TURN).floor();
        }
        let above = self.nodes.partition_point(|(label, _)| *label < at);
        let (below, above) =
            (above.checked_sub(1).map(|index| self.nodes[index]), self.nodes.get(above).copied());
        // The 0.1 of a point is the 0.1 of a single-precision axis.
        let rounded = if self.is_single_precision { f64::from(at as f32) } else { at };
        let distance = |node: Option<(f64, usize)>| {
            node.map_or(f64::INFINITY, |node| (node.0 - rounded).abs())
        };
        // As in pandas, the larger label wins a tie.
        let (near, far) =
            if distance(below) < distance(above) { (below, above) } else { (above, below) };
        let (label, rank) = near.filter(|_| at.is_finite() && distance(near) <= tolerance)?;
        if !is_interpolated || distance(near) == 0.0 {
            return Some(Neighbours::only(rank));
        }
        let (other, far) =
            far.filter(|node| self.outside.is_none_or(|gap| (node.0 - label).abs() < 0.99 * gap))?;
        Some(Neighbours { near: rank, far, weight: (at - label) / (other - label) })
    }
}
