//! A function of observables, to first order: its parts are the sums of theirs, each times its slope.

use super::{Chain, Configurations, Input, Kind, Observable, Part};
use crate::warnings::warning;

/// A part of one of the function's arguments.
struct Term<'a> {
    argument: usize,
    slope: f64,
    part: &'a Part,
}

impl Observable {
    /// The observable that has this value, and this slope by each of its arguments.
    pub fn derived<'a>(
        value: f64,
        arguments: impl IntoIterator<Item = (f64, &'a Self)>,
    ) -> Result<Self, String> {
        let mut terms = Vec::new();
        for (argument, (slope, observable)) in arguments.into_iter().enumerate() {
            terms.extend(observable.parts.iter().map(|part| Term { argument, slope, part }));
        }
        terms.sort_by(|a, b| a.part.key().cmp(&b.part.key()));
        let mut parts = Vec::new();
        for terms in terms.chunk_by(|a, b| a.part.source == b.part.source) {
            terms[1..].iter().try_for_each(|term| terms[0].part.check_same_source(term.part))?;
            match terms[0].part.kind {
                Kind::Chain(_) => parts.extend(sum_of_chains(terms)),
                _ => parts.push(sum_of_alike(terms)),
            }
        }
        Ok(Self { value, parts })
    }

    /// Fails or warns as combining these observables would.
    pub fn check_sources<'a>(observables: impl Iterator<Item = &'a Self>) -> Result<(), String> {
        Self::derived(0.0, observables.map(|observable| (0.0, observable))).map(drop)
    }
}

fn add_scaled(sums: &mut [f64], factor: f64, deltas: &[f64]) {
    sums.iter_mut().zip(deltas).for_each(|(sum, delta)| *sum += factor * delta);
}

/// Adds up parts of the same samples or the same input.
fn sum_of_alike(terms: &[Term]) -> Part {
    let mut deltas = vec![0.0; terms[0].part.deltas.len()];
    terms.iter().for_each(|term| add_scaled(&mut deltas, term.slope, &term.part.deltas));
    let knows_means =
        |part: &&Part| matches!(&part.kind, Kind::Input(Input { means, .. }) if !means.is_empty());
    let fullest = terms.iter().map(|term| term.part).find(knows_means).unwrap_or(terms[0].part);
    Part { deltas: deltas.into(), ..fullest.clone() }
}

fn with_chains<'a>(terms: &'a [Term]) -> impl Iterator<Item = (&'a Term<'a>, &'a Chain)> {
    terms.iter().filter_map(|term| Some((term, term.part.chain()?)))
}

/// Adds up parts of one ensemble, on all the configurations that any has.
///
/// A mean over fewer configurations gives each more weight. So, as in pyerrors, an argument's deviations
/// grow by the ratio of the lengths within each replica, and by that of all replicas to those that it has.
fn sum_of_chains(terms: &[Term]) -> Vec<Part> {
    warn_of_doubtful_pairs(terms);
    let all_configurations = |terms: &[Term]| {
        Configurations::union(with_chains(terms).map(|(_, chain)| &chain.configurations).collect())
    };
    let replicas = terms.chunk_by(|a, b| a.part.key() == b.part.key());
    let replicas = Vec::from_iter(replicas.map(|terms| (terms, all_configurations(terms))));
    let total: usize = replicas.iter().map(|(_, configurations)| configurations.len()).sum();
    let mut covered = std::collections::HashMap::<usize, usize>::new();
    for (terms, configurations) in &replicas {
        for term in *terms {
            *covered.entry(term.argument).or_default() += configurations.len();
        }
    }
    let sum_of_replica = |(terms, configurations): (&[Term], Configurations)| {
        let (mut deltas, mut offset, mut counted) = (vec![0.0; configurations.len()], 0.0, None);
        for (Term { argument, slope, part }, chain) in with_chains(terms) {
            let factor = slope
                * (configurations.len() as f64 / part.deltas.len() as f64)
                * (total as f64 / covered[argument] as f64);
            if part.deltas.len() == deltas.len() {
                add_scaled(&mut deltas, factor, &part.deltas);
            } else {
                let shared = configurations.shared_with(&chain.configurations);
                shared.for_each(|(to, from)| deltas[to] += factor * part.deltas[from]);
            }
            (offset, counted) = (offset + slope * chain.offset, counted.or(chain.counted));
        }
        let (source, replica) = terms[0].part.key();
        let chain = Chain { replica: replica.into(), configurations, offset, counted };
        Part { source: source.into(), kind: Kind::Chain(chain), deltas: deltas.into() }
    };
    replicas.into_iter().map(sum_of_replica).collect()
}

/// Warns if equal values of `mc_time` may be different configurations, or different ones the same.
fn warn_of_doubtful_pairs(terms: &[Term]) {
    let ((ensemble, first), (_, last)) = (terms[0].part.key(), terms[terms.len() - 1].part.key());
    if first.is_empty() && !last.is_empty() {
        warning!(
            "some observables of the ensemble '{ensemble}' name their replica and others do not, so they are taken for different chains. Name the replica in all"
        );
    }
    for replica in terms.chunk_by(|a, b| a.part.key() == b.part.key()) {
        let counts = || with_chains(replica).filter_map(|(_, chain)| chain.counted);
        if let (Some(least), Some(most)) = (counts().min(), counts().max())
            && least < most
        {
            warning!(
                "observables of the ensemble '{ensemble}' come from files of different lengths, {least} and {most} bins, whose mc_time is only a count. They are paired from the first bin on, which is right only if both begin at the same configuration. Say where each begins with mc_start and mc_step"
            );
        }
    }
}
