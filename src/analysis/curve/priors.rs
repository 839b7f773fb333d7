//! The priors of a curve's parameters.
//!
//! `a: '0.3(3)'` is Gaussian. `a: 'lognormal 0.3(3)'` is Gaussian in `ln(a)`, with `ln 0.3 +- 0.3 / 0.3`. The
//! name `'ln(a)'` gives that logarithm's prior directly.

use super::parameter::{ByParameter, Parameter};
use crate::analysis::fingerprint::Fingerprint;
use crate::observable::{Observable, text};

#[derive(Clone)]
pub(in crate::analysis) enum GivenPrior {
    Text(String),
    Observable(Observable),
}

pub(in crate::analysis) struct Prior {
    is_of_logarithm: bool,
    distribution: Distribution,
}

enum Distribution {
    /// Each parameter that it covers has one of its own.
    Gaussian {
        mean: f64,
        width: f64,
    },
    Observable(Observable),
}

pub(in crate::analysis) type Priors = ByParameter<Prior>;

fn within_logarithm(name: &str) -> Option<&str> {
    name.strip_prefix("ln(").or(name.strip_prefix("log("))?.strip_suffix(')')
}

impl Prior {
    fn new(name: &str, given: GivenPrior) -> Result<Self, String> {
        let is_of_logarithm = within_logarithm(name).is_some();
        let written = match given {
            GivenPrior::Text(text) => text,
            GivenPrior::Observable(prior) => {
                return Ok(Self { is_of_logarithm, distribution: Distribution::Observable(prior) });
            }
        };
        let lognormal = written.trim().strip_prefix("lognormal").filter(|_| !is_of_logarithm);
        let (mean, width) = match (text::parse(lognormal.unwrap_or(&written)), lognormal) {
            (Some((mean, width)), None) if width.is_normal() => (mean, width),
            (Some((mean, width)), Some(_)) if width.is_normal() && mean > 0.0 => {
                (mean.ln(), width / mean)
            }
            _ => {
                return Err(format!(
                    "has '{written}' for {name}. Expected a mean with a positive width, such as '0.5(5)' or '0.5 +- 0.5', or with a positive mean 'lognormal 0.5(5)'"
                ));
            }
        };
        let distribution = Distribution::Gaussian { mean, width };
        Ok(Self { is_of_logarithm: is_of_logarithm || lognormal.is_some(), distribution })
    }
}

impl Priors {
    pub fn parse(given: Vec<(String, GivenPrior)>, names: &[String]) -> Result<Self, String> {
        let entry = |(name, prior): (String, GivenPrior)| {
            Ok((within_logarithm(&name).unwrap_or(&name).to_owned(), Prior::new(&name, prior)?))
        };
        let entries = given.into_iter().map(entry).collect::<Result<Vec<_>, String>>();
        entries
            .and_then(|entries| Self::new(entries, names))
            .map_err(|cause| format!("priors {cause}"))
    }

    pub(super) fn is_of_logarithm(&self, parameter: &Parameter) -> bool {
        self.find(parameter).is_some_and(|(_, prior)| prior.is_of_logarithm)
    }

    /// The prior of a parameter or of its logarithm, in a fit to some `data`.
    pub(super) fn of(
        &self,
        parameter: &Parameter,
        data: Fingerprint,
    ) -> Result<Option<Observable>, String> {
        let Some((name, prior)) = self.find(parameter) else { return Ok(None) };
        match &prior.distribution {
            Distribution::Observable(prior) if name == parameter => Ok(Some(prior.clone())),
            Distribution::Observable(_) => Err(format!(
                "the prior of {name} is an observable, and so can be that of only one parameter. Name it with its indices, as {parameter}"
            )),
            Distribution::Gaussian { mean, width } => {
                let fit = data.with((mean.to_bits(), width.to_bits(), prior.is_of_logarithm));
                Observable::input(*mean, *width, &format!("prior of {parameter} {fit}")).map(Some)
            }
        }
    }
}
