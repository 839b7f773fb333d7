//! Simulates the correlators of a pion and a kaon with known decay constants, as gvar's text.
//!
//! A state adds `Z^2 / (2 m) * (exp(-m t) + exp(-m (lt - t)))` to the correlator of the pseudoscalar density, and
//! the decay constant is `f = (m_1 + m_2) Z / m^2` for the quark masses `m_1` and `m_2`.

use std::io;
use std::path::Path;

use rand::rngs::StdRng;

use super::ensemble::noise;

const LT: usize = 32;
const CONFIGURATIONS: usize = 200;

/// The first excited state lies this much higher, and has the ground state's amplitude.
const GAP: f64 = 0.9;

struct Meson {
    tag: &'static str,
    mass: f64,
    decay_constant: f64,
    /// The sum of its two quarks' masses.
    quark_masses: f64,
}

const MESONS: [Meson; 2] = [
    Meson { tag: "pion", mass: 0.25, decay_constant: 0.065, quark_masses: 0.02 },
    Meson { tag: "kaon", mass: 0.4, decay_constant: 0.078, quark_masses: 0.05 },
];

impl Meson {
    fn correlator(&self, t: usize) -> f64 {
        let overlap = self.decay_constant * self.mass.powi(2) / self.quark_masses;
        let state =
            |energy: f64| libm::exp(-energy * t as f64) + libm::exp(-energy * (LT - t) as f64);
        overlap.powi(2) / (2.0 * self.mass) * (state(self.mass) + state(self.mass + GAP))
    }
}

pub(super) fn write(path: &Path, rng: &mut StdRng) -> io::Result<()> {
    let mut text = String::new();
    for _ in 0..CONFIGURATIONS {
        // Both mesons are measured on this configuration, so they fluctuate together.
        let shared = noise(2, rng);
        for meson in &MESONS {
            text += meson.tag;
            for (t, own) in noise(LT, rng).into_iter().enumerate() {
                let distance = t.min(LT - t) as f64;
                let factor = 1.0 + 0.1 * shared[0] + 0.01 * distance * shared[1] + 0.03 * own;
                text += &format!(" {:.6e}", meson.correlator(t) * factor);
            }
            text.push('\n');
        }
    }
    std::fs::write(path, text)
}
