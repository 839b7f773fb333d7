//! What one source of error contributes to an observable.

use std::sync::Arc;

use datafusion::arrow::buffer::ScalarBuffer;

use super::gamma::LEAST_MEASUREMENTS;
use super::{Configurations, ResamplingMethod};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Part {
    /// The name of the ensemble or the input.
    pub source: Arc<str>,
    pub kind: Kind,
    /// For a chain, each measurement's deviation from its replica's mean. For samples, each one's deviation
    /// from their mean. For an input, the slope by each of its numbers.
    pub deltas: ScalarBuffer<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Chain(Chain),
    Samples(ResamplingMethod),
    Input(Input),
}

/// One replica of an ensemble.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Chain {
    /// Empty if the ensemble has no replicas.
    pub replica: Arc<str>,
    pub configurations: Configurations,
    /// How far the replica's mean is above the observable's value.
    pub offset: f64,
    /// The number of bins of the files, if `mc_time` only counts them.
    pub counted: Option<i64>,
}

/// Some numbers with their covariance.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Input {
    /// Empty if they are not known.
    pub means: ScalarBuffer<f64>,
    /// Row by row, or empty for the unit matrix.
    pub covariance: ScalarBuffer<f64>,
}

impl Default for Input {
    fn default() -> Self {
        Self { means: Vec::new().into(), covariance: Vec::new().into() }
    }
}

impl Input {
    /// Whether the two are the same but for the rounding of a file.
    fn is_same(&self, other: &Self) -> bool {
        let agree = |a: &[f64], b: &[f64]| {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| (a - b).abs() <= 1e-12 * a.abs())
        };
        agree(&self.covariance, &other.covariance)
            && (self.means.is_empty() || other.means.is_empty() || agree(&self.means, &other.means))
    }
}

impl Kind {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Chain(_) => "chain",
            Self::Samples(method) => method.name(),
            Self::Input(_) => "input",
        }
    }
}

impl Part {
    pub fn chain(&self) -> Option<&Chain> {
        if let Kind::Chain(chain) = &self.kind { Some(chain) } else { None }
    }

    /// The names of the source and the replica.
    pub(super) fn key(&self) -> (&str, &str) {
        (&self.source, self.chain().map_or("", |chain| &chain.replica))
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let len = self.deltas.len();
        let is_sound = match &self.kind {
            _ if self.source.is_empty() => return Err("the name of its source is empty".to_owned()),
            Kind::Chain(_) if len < LEAST_MEASUREMENTS => {
                return Err(format!(
                    "the Gamma method needs at least {LEAST_MEASUREMENTS} measurements in each chain, found {len}"
                ));
            }
            Kind::Chain(Chain { configurations, .. }) => {
                configurations.len() == len && configurations.are_rising()
            }
            Kind::Samples(_) => len >= 2,
            Kind::Input(Input { means, covariance }) => {
                len > 0
                    && [0, len].contains(&means.len())
                    && [0, len.saturating_mul(len)].contains(&covariance.len())
            }
        };
        is_sound.then_some(()).ok_or_else(|| format!("its source '{}' is damaged", self.source))
    }

    /// Fails unless two parts of one name are of the same source.
    pub(super) fn check_same_source(&self, other: &Self) -> Result<(), String> {
        let is_same = match (&self.kind, &other.kind) {
            (Kind::Chain(_), Kind::Chain(_)) => true,
            _ if self.deltas.len() != other.deltas.len() => false,
            (Kind::Input(ours), Kind::Input(theirs)) => ours.is_same(theirs),
            (ours, theirs) => ours == theirs,
        };
        is_same.then_some(()).ok_or_else(|| {
            format!(
                "the name '{}' is given to two different inputs: {} and {}. Give each a name of its own",
                self.source,
                self.describe(),
                other.describe()
            )
        })
    }

    fn describe(&self) -> String {
        match &self.kind {
            Kind::Chain(_) => "a Markov chain".to_owned(),
            Kind::Samples(method) => format!("{} {} samples", self.deltas.len(), method.name()),
            Kind::Input(input) => match (&input.means[..], &input.covariance[..]) {
                ([mean], [variance]) => format!("{mean} +- {}", variance.sqrt()),
                (_, [variance]) => format!("a number with the error {}", variance.sqrt()),
                _ => format!("{} numbers with their covariance", self.deltas.len()),
            },
        }
    }
}
