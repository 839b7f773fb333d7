//! Reads `priors => {gap: '0.5(5)', amplitude: '1(1)'}`.

use std::collections::BTreeMap;

use crate::analysis::numerics::exponentials::{Gaussian, Priors};
use crate::errors::suggestion;

const NAMES: [&str; 2] = ["gap", "amplitude"];

/// Parses `0.5(5)`, `1.2(1.0)`, `3(1)e-4` or `0.5 +- 0.5`.
fn gaussian(text: &str) -> Option<Gaussian> {
    let number = |text: &str| text.trim().parse::<f64>().ok().filter(|number| number.is_finite());
    let (mean, width) = match text.split_once("+-").or(text.split_once('±')) {
        Some((mean, width)) => (number(mean)?, number(width)?),
        None => {
            let (mean, (width, exponent)) = text
                .split_once('(')
                .and_then(|(mean, rest)| Some((mean.trim(), rest.split_once(')')?)))?;
            let decimals = mean
                .split_once('.')
                .filter(|_| !width.contains('.'))
                .map_or(0, |(_, fraction)| fraction.len());
            let is_bare = exponent.trim().is_empty() || exponent.starts_with(['e', 'E']);
            let scale = number(&format!("1{exponent}"))
                .filter(|_| is_bare && !mean.contains(['e', 'E']))?;
            (number(mean)? * scale, number(&format!("{}e-{decimals}", width.trim()))? * scale)
        }
    };
    (width.is_normal() && width > 0.0).then_some(Gaussian { mean, width })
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
