//! A k-d tree that finds the nearest of many points in space. It is kept in the order of one array.

pub(crate) type Point3 = [f64; 3];

const LEAF_SIZE: usize = 16;

/// The points, each with its number. The middle one of a range divides the others along one direction.
pub(crate) struct KdTree {
    points: Vec<(Point3, usize)>,
    /// The direction along which each middle point divides its range.
    directions: Vec<u8>,
}

impl KdTree {
    /// Builds the tree. Points that are not finite are left out.
    pub fn new(points: impl Iterator<Item = Point3>) -> Self {
        let mut points: Vec<_> =
            points.zip(0..).filter(|(point, _)| point.iter().all(|x| x.is_finite())).collect();
        let mut directions = vec![0; points.len()];
        divide(&mut points, &mut directions);
        Self { points, directions }
    }

    /// The distance and the number of the nearest point. Among equally near ones, the first wins.
    pub fn nearest(&self, to: Point3) -> Option<(f64, usize)> {
        self.nearest_among(to, f64::INFINITY, |_| true)
    }

    /// Like [`Self::nearest`], among the points within a distance whose numbers pass a test.
    pub fn nearest_among(
        &self,
        to: Point3,
        within: f64,
        is_allowed: impl Fn(usize) -> bool,
    ) -> Option<(f64, usize)> {
        let mut best = (within * within, usize::MAX);
        if to.iter().all(|x| x.is_finite()) {
            search(&self.points, &self.directions, to, [0.0; 3], &is_allowed, &mut best);
        }
        (best.1 != usize::MAX).then(|| (best.0.sqrt(), best.1))
    }
}

fn divide(points: &mut [(Point3, usize)], directions: &mut [u8]) {
    if points.len() <= LEAF_SIZE {
        return;
    }
    let extent = |direction: usize| {
        let sample =
            points.iter().step_by(points.len() / LEAF_SIZE).map(|(point, _)| point[direction]);
        sample.clone().fold(f64::MIN, f64::max) - sample.fold(f64::MAX, f64::min)
    };
    let widest = (0..3).max_by(|a, b| extent(*a).total_cmp(&extent(*b))).unwrap_or(0);
    let middle = points.len() / 2;
    let (below, _, above) =
        points.select_nth_unstable_by(middle, |a, b| a.0[widest].total_cmp(&b.0[widest]));
    directions[middle] = widest as u8;
    divide(below, &mut directions[..middle]);
    divide(above, &mut directions[middle + 1..]);
}

fn squared(offsets: Point3) -> f64 {
    offsets.iter().map(|x| x * x).sum()
}

/// Looks for a point nearer than `best`, which has a squared distance. `gap` leads from `to` to the box of
/// these points.
fn search(
    points: &[(Point3, usize)],
    directions: &[u8],
    to: Point3,
    gap: Point3,
    is_allowed: &impl Fn(usize) -> bool,
    best: &mut (f64, usize),
) {
    let mut consider = |(point, number): &(Point3, usize)| {
        let candidate = (squared(std::array::from_fn(|at| point[at] - to[at])), *number);
        *best = if candidate < *best && is_allowed(*number) { candidate } else { *best };
    };
    if points.len() <= LEAF_SIZE {
        return points.iter().for_each(consider);
    }
    let middle = points.len() / 2;
    consider(&points[middle]);
    let (direction, mut beyond) = (usize::from(directions[middle]), gap);
    beyond[direction] = points[middle].0[direction] - to[direction];
    let mut halves = [0..middle, middle + 1..points.len()];
    halves.rotate_left(usize::from(beyond[direction] < 0.0));
    for (half, gap) in halves.into_iter().zip([gap, beyond]) {
        if squared(gap) <= best.0 {
            search(&points[half.clone()], &directions[half], to, gap, is_allowed, best);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::{KdTree, Point3, squared};

    #[test]
    fn it_finds_what_a_look_at_every_place_finds() {
        let mut random = StdRng::seed_from_u64(1);
        for count in [1, 16, 17, 100, 3000] {
            // Few values, so that there are ties.
            let mut random_point =
                |reach: i32| [0; 3].map(|_| f64::from(random.random_range(-reach..=reach)));
            let points: Vec<Point3> = (0..count).map(|_| random_point(6)).collect();
            let tree = KdTree::new(points.iter().copied());
            assert!(count < 3000 || (0..3).all(|direction| tree.directions.contains(&direction)));
            for to in (0..200).map(|_| random_point(12)) {
                let distances = points
                    .iter()
                    .map(|point| squared([0, 1, 2].map(|at| point[at] - to[at])).sqrt());
                let all = distances.zip(0..);
                let few = all.clone().filter(|(distance, at)| *distance < 4.5 && at % 3 == 0);
                assert_eq!(tree.nearest(to), all.min_by(|a, b| a.0.total_cmp(&b.0)));
                let found = tree.nearest_among(to, 4.5, |at| at % 3 == 0);
                assert_eq!(found, few.min_by(|a, b| a.0.total_cmp(&b.0)));
            }
        }
    }
}
