//! Names the sources of error that a fit makes up, such as its priors.
//!
//! A view that is read twice fits twice, and both results must have the same sources. Fits of other data
//! must not. So a name holds a hash of what is fitted.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::numerics::resampling::split_mix;

#[derive(Clone, Copy)]
pub(super) struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(key: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        Self(hasher.finish())
    }

    /// Of numbers in any order. Their last bits may depend on the order of a sum, and are left out.
    pub fn of_numbers(numbers: impl IntoIterator<Item = f64>) -> Self {
        let hash = |number: f64| split_mix(&mut (number.to_bits() >> 24));
        Self(numbers.into_iter().map(hash).fold(0, u64::wrapping_add))
    }

    pub fn with(self, key: impl Hash) -> Self {
        Self::of((self.0, key))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{:012x}", self.0 >> 16)
    }
}
