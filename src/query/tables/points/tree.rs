//! The nearest of many places in space: a k-d tree, kept in the order of one array.

pub(super) type Spot = [f64; 3];

const LEAF: usize = 16;

/// Each place with its number. The middle one of a range divides the others along one direction.
pub(super) struct Tree {
    places: Vec<(Spot, usize)>,
    /// For a middle place, that direction.
    directions: Vec<u8>,
}

impl Tree {
    /// Those that are not finite are left out.
    pub fn new(places: impl Iterator<Item = Spot>) -> Self {
        let mut places: Vec<_> =
            places.zip(0..).filter(|(own, _)| own.iter().all(|x| x.is_finite())).collect();
        let mut directions = vec![0; places.len()];
        divide(&mut places, &mut directions);
        Self { places, directions }
    }

    /// Its distance and its number. Among equally near ones, the first.
    pub fn nearest(&self, to: Spot) -> Option<(f64, usize)> {
        let mut best = (f64::INFINITY, usize::MAX);
        if to.iter().all(|x| x.is_finite()) {
            search(&self.places, &self.directions, to, [0.0; 3], &mut best);
        }
        (best.1 != usize::MAX).then(|| (best.0.sqrt(), best.1))
    }
}

fn divide(places: &mut [(Spot, usize)], directions: &mut [u8]) {
    if places.len() <= LEAF {
        return;
    }
    let extent = |direction: usize| {
        let sample = places.iter().step_by(places.len() / LEAF).map(|(own, _)| own[direction]);
        sample.clone().fold(f64::MIN, f64::max) - sample.fold(f64::MAX, f64::min)
    };
    let widest = (0..3).max_by(|a, b| extent(*a).total_cmp(&extent(*b))).unwrap_or(0);
    let middle = places.len() / 2;
    let (below, _, above) =
        places.select_nth_unstable_by(middle, |a, b| a.0[widest].total_cmp(&b.0[widest]));
    directions[middle] = widest as u8;
    divide(below, &mut directions[..middle]);
    divide(above, &mut directions[middle + 1..]);
}

fn squared(offsets: Spot) -> f64 {
    offsets.iter().map(|x| x * x).sum()
}

/// `gap` leads from `to` to the box of these places. `best` has a squared distance.
fn search(
    places: &[(Spot, usize)],
    directions: &[u8],
    to: Spot,
    gap: Spot,
    best: &mut (f64, usize),
) {
    let mut consider = |(place, number): &(Spot, usize)| {
        let own = (squared(std::array::from_fn(|at| place[at] - to[at])), *number);
        *best = if own < *best { own } else { *best };
    };
    if places.len() <= LEAF {
        return places.iter().for_each(consider);
    }
    let middle = places.len() / 2;
    consider(&places[middle]);
    let (direction, mut beyond) = (usize::from(directions[middle]), gap);
    beyond[direction] = places[middle].0[direction] - to[direction];
    let mut halves = [0..middle, middle + 1..places.len()];
    halves.rotate_left(usize::from(beyond[direction] < 0.0));
    for (half, gap) in halves.into_iter().zip([gap, beyond]) {
        if squared(gap) <= best.0 {
            search(&places[half.clone()], &directions[half], to, gap, best);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::{Spot, Tree, squared};

    #[test]
    fn it_finds_what_a_look_at_every_place_finds() {
        let mut random = StdRng::seed_from_u64(1);
        for count in [1, 16, 17, 100, 3000] {
            // Few values, so that there are ties.
            let mut spot =
                |reach: i32| [0; 3].map(|_| f64::from(random.random_range(-reach..=reach)));
            let places: Vec<Spot> = (0..count).map(|_| spot(6)).collect();
            let tree = Tree::new(places.iter().copied());
            assert!(count < 3000 || (0..3).all(|own| tree.directions.contains(&own)));
            for to in (0..200).map(|_| spot(12)) {
                let distances =
                    places.iter().map(|own| squared([0, 1, 2].map(|at| own[at] - to[at])).sqrt());
                assert_eq!(tree.nearest(to), distances.zip(0..).min_by(|a, b| a.0.total_cmp(&b.0)));
            }
        }
    }
}
