//! Simulates measurements of the gradient flow with a known scale `t0`, in openQCD's format, and the chain's log.
//!
//! The header has `dn`, `nn`, `tmax` and `eps`. A record has its trajectory, and then the plaquette action, the clover
//! action and the charge as `[nn + 1][tmax]`, each summed over a time slice.

use std::io;
use std::path::Path;

use rand::Rng;
use rand::rngs::StdRng;
use rand_distr::StandardNormal;

use super::lattice::BINS_PER_FILE;

/// The flow time of step `i` is `i * DN * EPS`, up to `i = NN`.
const DN: usize = 10;
const NN: usize = 36;
const EPS: f64 = 0.02;

pub(super) struct Flow {
    /// The lattice's length in each direction.
    pub length: usize,
    pub t0: f64,
    pub files: usize,
}

impl Flow {
    pub fn write(&self, folder: &Path, rng: &mut StdRng) -> io::Result<()> {
        let mut normal = || rng.sample::<f64, _>(StandardNormal);
        let (mut fluctuation, mut log) = (0.0, "# trajectory plaquette\n".to_owned());
        for number in 1..=self.files {
            let header = [DN, NN, self.length].map(|field| (field as i32).to_le_bytes());
            let mut bytes = [header.as_flattened(), &EPS.to_le_bytes()].concat();
            for trajectory in (1..=BINS_PER_FILE).map(|count| (number - 1) * BINS_PER_FILE + count)
            {
                // The chain remembers its last configuration.
                fluctuation = 0.5 * fluctuation + 0.02 * normal();
                let slices =
                    Vec::from_iter((0..self.length).map(|_| 1.0 + fluctuation + 0.03 * normal()));
                log += &format!("{trajectory} {:.6}\n", 0.59 - 0.01 * fluctuation);
                bytes.extend((trajectory as i32).to_le_bytes());
                for (factor, mean) in [(1.1, 0.0), (1.0, 0.0), (0.01, 1.0)] {
                    for action in (0..=NN).map(|step| self.action((step * DN) as f64 * EPS)) {
                        bytes.extend(
                            slices
                                .iter()
                                .flat_map(|slice| (factor * action * (slice - mean)).to_le_bytes()),
                        );
                    }
                }
            }
            std::fs::write(folder.join(format!("run{number}.ms.dat")), bytes)?;
        }
        std::fs::write(folder.join("hmc.log"), log)
    }

    /// The mean action of a time slice. Its density `E` has `t^2 E = 0.3` at `t0`.
    fn action(&self, t: f64) -> f64 {
        let density = 0.3 * 1.05 / (self.t0 * (t + 0.05 * self.t0));
        density * self.length.pow(3) as f64
    }
}
