//! Observables: numbers that carry their dependence on every source of error.
//!
//! A source is a Markov chain, a set of resamples, or a named input. An observable has a [`Part`] for each,
//! and a function of observables adds those parts up with its slopes ([`combine`]). The error is worked out
//! last ([`uncertainty`]). So values of one ensemble pair up by configuration, and all others are
//! independent.
//!
//! [`measurements`] makes observables, [`column`] is their Arrow type, and [`text`] prints and parses them.
//! An error is the text of a message.

pub(crate) mod column;
mod combine;
mod configurations;
pub(crate) mod gamma;
mod measurements;
mod operations;
mod part;
mod resampling_method;
pub(crate) mod shown;
pub(crate) mod text;
mod uncertainty;

pub(crate) use self::configurations::Configurations;
pub(crate) use self::measurements::{Series, split_name};
pub(crate) use self::operations::Operation;
pub(crate) use self::part::{Chain, Input, Kind, Part};
pub(crate) use self::resampling_method::ResamplingMethod;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Observable {
    pub value: f64,
    /// One for each source and replica, sorted by their names.
    parts: Vec<Part>,
}

impl Observable {
    /// Fails if the parts contradict each other.
    pub fn new(value: f64, mut parts: Vec<Part>) -> Result<Self, String> {
        parts.sort_by(|a, b| a.key().cmp(&b.key()));
        parts.iter().try_for_each(Part::check)?;
        let is_repeated = |pair: &&[Part]| {
            let are_chains = pair.iter().all(|part| part.chain().is_some());
            pair[0].key() == pair[1].key() || (pair[0].source == pair[1].source && !are_chains)
        };
        match parts.windows(2).find(is_repeated) {
            Some(pair) => Err(format!("it has the source '{}' twice", pair[0].source)),
            None => Ok(Self { value, parts }),
        }
    }

    pub fn exact(value: f64) -> Self {
        Self { value, parts: Vec::new() }
    }

    /// A number from elsewhere, such as a physical mass. Inputs of one name are the same number.
    pub fn input(value: f64, error: f64, name: &str) -> Result<Self, String> {
        if !value.is_finite() || !error.is_finite() || error < 0.0 {
            return Err(format!(
                "'{name}' is {value} with the error {error}. Both must be finite, and the error not negative"
            ));
        }
        let input = Input { means: vec![value].into(), covariance: vec![error * error].into() };
        let part = Part { source: name.into(), kind: Kind::Input(input), deltas: vec![1.0].into() };
        Self::new(value, vec![part])
    }

    /// A zero that depends with these slopes on independent numbers of variance 1.
    pub fn noise(name: &str, slopes: Vec<f64>) -> Self {
        if slopes.iter().all(|slope| *slope == 0.0) {
            return Self::exact(0.0);
        }
        let kind = Kind::Input(Input::default());
        Self { value: 0.0, parts: vec![Part { source: name.into(), kind, deltas: slopes.into() }] }
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// The parts of each source. Only a chain has several: one for each replica.
    pub fn sources(&self) -> impl Iterator<Item = &[Part]> {
        self.parts.chunk_by(|a, b| a.source == b.source)
    }
}

/// The sum of products, in lanes that the compiler makes vectors of.
pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let len = a.len().min(b.len());
    let ((a, a_rest), (b, b_rest)) = (a[..len].as_chunks::<8>(), b[..len].as_chunks::<8>());
    let mut lanes = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        lanes = std::array::from_fn(|lane| lanes[lane] + a[lane] * b[lane]);
    }
    lanes.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

/// The mean, summed in lanes as in [`dot`].
fn mean(values: &[f64]) -> f64 {
    let (whole, rest) = values.as_chunks::<8>();
    let add = |lanes: [f64; 8], more: &[f64; 8]| std::array::from_fn(|at| lanes[at] + more[at]);
    whole.iter().fold([0.0; 8], add).iter().chain(rest).sum::<f64>() / values.len() as f64
}
