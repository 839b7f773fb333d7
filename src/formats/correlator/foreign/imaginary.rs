//! Warns if reading the real part of complex correlators drops a signal.
//!
//! A Hermitian matrix is the usual case: its real part alone mixes the states.

use std::collections::HashMap;

use super::MatrixElement;
use crate::storage::Location;
use crate::warnings::warning;

/// An imaginary part counts if it is so many errors from zero, and this fraction of the real part.
const ERRORS: f64 = 8.0;
const FRACTION: f64 = 0.02;

/// With fewer bins, the error itself is too uncertain.
const LEAST_BINS: f64 = 5.0;

/// The sums over bins at one separation.
#[derive(Clone, Copy, Default)]
struct Sums {
    bins: f64,
    real: f64,
    imaginary: f64,
    imaginary_squares: f64,
}

impl Sums {
    fn has_imaginary_signal(&self) -> bool {
        let mean = self.imaginary / self.bins;
        let error = ((self.imaginary_squares / self.bins - mean * mean).max(0.0)
            / (self.bins - 1.0))
            .sqrt();
        self.bins >= LEAST_BINS
            && mean.abs() > ERRORS * error
            && self.imaginary.abs() > FRACTION * self.real.abs()
    }
}

/// The sums of each element at each separation, with the first array that holds it.
#[derive(Default)]
pub(super) struct DroppedParts(HashMap<MatrixElement, (Location, Vec<Sums>)>);

impl DroppedParts {
    /// Adds an array's real and imaginary values, as `[bin][time]`.
    pub fn add(
        &mut self,
        element: &MatrixElement,
        array: &Location,
        times: usize,
        parts: [&[f64]; 2],
    ) {
        let (_, sums) =
            self.0.entry(element.clone()).or_insert_with(|| (array.clone(), Vec::new()));
        sums.resize(sums.len().max(times), Sums::default());
        for (at, (real, imaginary)) in parts[0].iter().zip(parts[1]).enumerate() {
            let sums = &mut sums[at % times];
            sums.bins += 1.0;
            sums.real += real;
            sums.imaginary += imaginary;
            sums.imaginary_squares += imaginary * imaginary;
        }
    }

    /// Looks at each element where it is largest, which has the best signal.
    pub fn warn(&self) {
        let size = |sums: &&Sums| sums.real.hypot(sums.imaginary);
        let is_lost = |sums: &[Sums]| {
            sums.iter()
                .max_by(|a, b| size(a).total_cmp(&size(b)))
                .is_some_and(Sums::has_imaginary_signal)
        };
        let lost = self.0.values().filter(|(_, sums)| is_lost(sums));
        if let Some(array) = lost.map(|(array, _)| array.to_string()).min() {
            warning!(
                "{array} has an imaginary part that is no noise, and only the real part is read. In a Hermitian matrix that mixes the states, and the masses of a GEVP come out wrong. Give its operators phases that make it real, or say part => 'real' or 'imag'"
            );
        }
    }
}
