//! The errors and covariances of observables. Sources are independent, so their variances add.

use std::cmp::Ordering;

use super::gamma::{self, Estimate, Replica};
use super::{Chain, Input, Kind, Observable, Part, dot};

/// What one source contributes to an error.
pub(crate) struct Contribution<'a> {
    pub source: &'a str,
    pub error: f64,
    /// `None` unless the source is a chain.
    pub tau_int: Option<f64>,
}

impl Observable {
    pub fn error(&self) -> f64 {
        self.budget().fold(0.0, |sum, source| sum + source.error.powi(2)).sqrt()
    }

    pub fn budget(&self) -> impl Iterator<Item = Contribution<'_>> {
        self.sources().map(contribution)
    }

    /// The covariance, whose diagonal is the square of [`Self::error`]. For a chain it is the correlation
    /// at lag 0 times the two errors, as in pyerrors.
    pub fn covariance(&self, other: &Self) -> Result<f64, String> {
        self.sum_over_shared_sources(other, |a, b| match a[0].kind {
            Kind::Chain(_) => correlation(a, b) * contribution(a).error * contribution(b).error,
            _ => plain_covariance(a, b),
        })
    }

    /// The covariance if no chain had any autocorrelation. Any matrix of these is positive.
    pub fn plain_covariance(&self, other: &Self) -> Result<f64, String> {
        self.sum_over_shared_sources(other, plain_covariance)
    }

    fn sum_over_shared_sources(
        &self,
        other: &Self,
        term: impl Fn(&[Part], &[Part]) -> f64,
    ) -> Result<f64, String> {
        let (mut ours, mut theirs) = (self.sources().peekable(), other.sources().peekable());
        let mut sum = 0.0;
        while let (Some(&a), Some(&b)) = (ours.peek(), theirs.peek()) {
            let order = a[0].source.cmp(&b[0].source);
            if order == Ordering::Equal {
                a[0].check_same_source(&b[0])?;
                sum += term(a, b);
            }
            if order == Ordering::Greater {
                theirs.next()
            } else {
                ours.next()
            };
        }
        Ok(sum)
    }
}

fn replicas(parts: &[Part]) -> impl Iterator<Item = (&Chain, &[f64])> {
    parts.iter().filter_map(|part| Some((part.chain()?, &part.deltas[..])))
}

fn contribution(parts: &[Part]) -> Contribution<'_> {
    let source = &parts[0].source;
    if parts[0].chain().is_none() {
        let error = plain_covariance(parts, parts).abs().sqrt();
        return Contribution { source, error, tau_int: None };
    }
    let chains = replicas(parts)
        .map(|(chain, deltas)| Replica { configurations: &chain.configurations, deltas });
    let Estimate { error, tau_int } = gamma::estimate(&Vec::from_iter(chains));
    Contribution { source, error, tau_int: Some(tau_int) }
}

fn measurements(parts: &[Part]) -> f64 {
    parts.iter().map(|part| part.deltas.len() as f64).sum()
}

/// The covariance from two observables' parts of one source, without autocorrelation.
fn plain_covariance(a: &[Part], b: &[Part]) -> f64 {
    let (left, right) = (&a[0].deltas[..], &b[0].deltas[..]);
    match &a[0].kind {
        Kind::Chain(_) => {
            let products: f64 = shared_deltas(a, b).map(|[a, b]| dot(&a, &b)).sum();
            let [of_a, of_b] = [a, b].map(measurements).map(|n| n * (n - 1.0));
            products / (of_a * of_b).sqrt()
        }
        Kind::Samples(method) => method.factor(left.len()) * dot(left, right),
        Kind::Input(Input { covariance, .. }) if covariance.is_empty() => dot(left, right),
        Kind::Input(Input { covariance, .. }) => covariance
            .chunks(left.len())
            .zip(left)
            .map(|(row, slope)| slope * dot(row, right))
            .sum(),
    }
}

/// The correlation of two means of one ensemble: that of the measurements on the configurations that both
/// have, times the share of those configurations.
fn correlation(a: &[Part], b: &[Part]) -> f64 {
    let (mut products, mut norms, mut shared) = (0.0, 0.0, 0.0);
    for [a, b] in shared_deltas(a, b) {
        products += dot(&a, &b);
        norms += dot(&a, &a).sqrt() * dot(&b, &b).sqrt();
        shared += a.len() as f64;
    }
    let share = shared / (measurements(a) * measurements(b)).sqrt();
    if products == 0.0 { 0.0 } else { products / norms * share }
}

/// For each replica that both have, their deviations on the configurations that both have.
fn shared_deltas<'a>(
    a: &'a [Part],
    b: &'a [Part],
) -> impl Iterator<Item = [std::borrow::Cow<'a, [f64]>; 2]> {
    replicas(a).filter_map(|(ours, left)| {
        let (theirs, right) = replicas(b).find(|(theirs, _)| theirs.replica == ours.replica)?;
        if ours.configurations == theirs.configurations {
            return Some([left.into(), right.into()]);
        }
        let shared = ours.configurations.shared_with(&theirs.configurations);
        let (left, right): (Vec<_>, Vec<_>) =
            shared.map(|(here, there)| (left[here], right[there])).unzip();
        Some([left.into(), right.into()])
    })
}
