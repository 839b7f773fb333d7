//! How a state's correlator depends on the separation.

use serde::{Deserialize, Serialize};

/// The time dependence `exp(-E t) + image * exp(-E (lt - t))`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Model {
    Cosh,
    Sinh,
    Exp,
}

impl Model {
    pub fn image(self) -> f64 {
        match self {
            Self::Cosh => 1.0,
            Self::Sinh => -1.0,
            Self::Exp => 0.0,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub model: Model,
    /// The period, which `Exp` does not use.
    pub lt: f64,
}

impl Shape {
    /// The curve times `exp(E origin)`, and its derivative by `E`.
    pub fn at(self, energy: f64, t: f64, origin: f64) -> [f64; 2] {
        let (near, far) = (t - origin, self.lt - t - origin);
        let direct = (-energy * near).exp();
        let image =
            if self.model == Model::Exp { 0.0 } else { self.model.image() * (-energy * far).exp() };
        [direct + image, -near * direct - far * image]
    }

    /// The distance of `t` from the source or its image, whichever is nearer.
    pub fn distance(self, t: f64) -> f64 {
        if self.model == Model::Exp { t } else { t.min(self.lt - t) }
    }

    pub fn sign(self, t: f64) -> f64 {
        if self.distance(t) < t { self.model.image() } else { 1.0 }
    }
}
