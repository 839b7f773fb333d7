//! Reads `priors => {gap: '0.5(5)', amplitude: '1(1)'}`.

use std::collections::BTreeMap;

use crate::analysis::numerics::exponentials::{Gaussian, Priors};
use crate::errors::suggestion;
use crate::observable::text;

const NAMES: [&str; 2] = ["gap", "amplitude"];

fn gaussian(text: &str) -> Option<Gaussian> {
    let (mean, width) = text::parse(text)?;
    width.is_normal().then_some(Gaussian { mean, width })
}

pub(super) fn parse(given: BTreeMap<String, String>) -> Result<Priors, String> {
    let mut priors = Priors::default();
    for (name, text) in given {
        let malformed = || {
            format!(
                "the prior '{text}' of {name} is malformed. Expected a mean with a positive width, such as '0.5(5)' or '0.5 +- 0.5'"
            )
        };
        match (name.to_lowercase().as_str(), gaussian(&text).ok_or_else(malformed)) {
            ("amplitude", prior) => priors.amplitude = Some(prior?),
            ("gap", Ok(Gaussian { mean, width })) if mean > 0.0 => {
                priors.gap = Some(Gaussian { mean: mean.ln(), width: width / mean })
            }
            ("gap", prior) => {
                return Err(prior.err().unwrap_or(format!(
                    "the prior '{text}' of gap must be positive, since it is log-normal"
                )));
            }
            _ => {
                return Err(format!(
                    "priors names '{name}'.{} It takes gap and amplitude",
                    suggestion(&name, NAMES)
                ));
            }
        }
    }
    Ok(priors)
}
