//! The abscissae that have errors. The true value of each is one more unknown of the fit, which its measured
//! value holds in place as a prior would. That is a total least squares.

use super::binding::MAX_UNKNOWNS;
use crate::analysis::numerics::weights::weighted_sum;
use crate::analysis::spectrum::Tried;
use crate::observable::{Observable, dot};

pub(super) struct Abscissae {
    pub measured: Vec<Observable>,
    /// The numbers of those that are unknowns.
    pub free: Vec<usize>,
    /// For each, its slopes by the free ones that it moves with. It has none if it is exact.
    pub slopes: Vec<Vec<(usize, f64)>>,
}

impl Abscissae {
    /// In a `correlated` fit, one that follows from others is no unknown of its own. With `x = t * a` for one
    /// lattice spacing `a`, the covariance of the abscissae would be singular.
    pub fn new(measured: Vec<Observable>, correlated: bool) -> Tried<Self> {
        let (mut free, mut slopes, mut basis) = (Vec::<usize>::new(), Vec::new(), Basis::default());
        for (at, abscissa) in measured.iter().enumerate() {
            let variance = abscissa.plain_covariance(abscissa)?;
            let others = free.iter().filter(|_| correlated);
            let covariances = others.map(|other| abscissa.plain_covariance(&measured[*other]));
            slopes.push(match basis.express(&covariances.collect::<Tried<Vec<_>>>()?, variance) {
                Some(combination) => {
                    combination.into_iter().enumerate().filter(|(_, slope)| *slope != 0.0).collect()
                }
                None if free.len() == MAX_UNKNOWNS => {
                    return Err(format!("more than {MAX_UNKNOWNS} abscissae have errors"));
                }
                None => {
                    free.push(at);
                    vec![(free.len() - 1, 1.0)]
                }
            });
        }
        Ok(Self { measured, free, slopes })
    }

    /// The values of all, from those of the free ones.
    pub fn values<'a>(&'a self, free: &'a [f64]) -> impl Iterator<Item = f64> + 'a {
        let shift =
            |(at, slope): &(usize, f64)| slope * (free[*at] - self.measured[self.free[*at]].value);
        let moved = self.measured.iter().zip(&self.slopes);
        moved.map(move |(measured, slopes)| measured.value + slopes.iter().map(shift).sum::<f64>())
    }
}

/// Independent combinations of the free abscissae, each of variance 1, made by Gram and Schmidt's method.
#[derive(Default)]
struct Basis(Vec<Vec<f64>>);

impl Basis {
    /// The combination of the free abscissae that a new one equals, given its covariances with them. If there is
    /// none, it is added.
    fn express(&mut self, covariances: &[f64], variance: f64) -> Option<Vec<f64>> {
        let along = Vec::from_iter(self.0.iter().map(|vector| dot(vector, covariances)));
        let (combination, rest) = (weighted_sum(&self.0, &along), variance - dot(&along, &along));
        if rest <= 1e-10 * variance {
            return Some(combination);
        }
        self.0.iter_mut().for_each(|vector| vector.push(0.0));
        let remainder = combination.iter().map(|slope| -slope).chain([1.0]);
        self.0.push(remainder.map(|slope| slope / rest.sqrt()).collect());
        None
    }
}
