//! Simulates the demo's lattice files: one ensemble, and a study of four with a known continuum limit.

use std::io;
use std::path::Path;

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::ensemble::Ensemble;
use super::flow::Flow;
use super::mesons;

pub(in crate::cli) const MASSES: [f64; 3] = [0.45, 0.85, 1.4];

/// Each ensemble of the study: its name, its lattice's length, and its flow scale `t0 / a^2`.
const STUDY: [(&str, usize, f64); 4] =
    [("A", 10, 1.9), ("B", 12, 2.7), ("C", 14, 3.9), ("D", 16, 5.5)];

/// Each channel: its name, `m * sqrt(t0)` in the continuum, and the name of its VEV files.
const CHANNELS: [(&str, f64, Option<&str>); 2] =
    [("0RPpR", 1.2, Some("avac0")), ("2RPpR", 1.7, None)];

/// A mass differs from its continuum value by this fraction of `a^2 / t0`.
const LATTICE_ARTEFACT: f64 = -0.3;

pub(super) const BINS_PER_FILE: usize = 20;

pub(super) fn write(folder: &Path) -> io::Result<()> {
    let mut rng = StdRng::seed_from_u64(1);
    let single = Ensemble {
        masses: &MASSES,
        lt: 16,
        nop: 4,
        nbl: 2,
        files: 3,
        channel: "0RPpR",
        vevs: Some("avac0"),
    };
    single.write(folder, &mut rng)?;
    for (name, lt, t0) in STUDY {
        let folder = folder.join("glue").join(name);
        std::fs::create_dir_all(&folder)?;
        for (channel, continuum, vevs) in CHANNELS {
            let mass = continuum * (1.0 + LATTICE_ARTEFACT / t0) / t0.sqrt();
            let masses = &[mass, 2.0 * mass];
            Ensemble { masses, lt, nop: 3, nbl: 1, files: 2, channel, vevs }
                .write(&folder, &mut rng)?;
        }
        Flow { length: lt, t0, files: 2 }.write(&folder, &mut rng)?;
    }
    single.write_operators(&folder.join("operators"), &mut rng)?;
    mesons::write(&folder.join("mesons.txt"), &mut rng)
}
