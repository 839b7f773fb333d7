//! Simulates a small ensemble with known masses, for the demo.
//!
//! Each state is a free field in time: the periodic Gaussian chain whose two-point function is
//! `exp(-m t) + exp(-m (lt - t))`. An operator is a mix of the fields, plus a vacuum value and
//! noise of its own.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;

pub(super) const MASSES: [f64; 3] = [0.45, 0.85, 1.4];
const LT: usize = 16;
const NOP: usize = 4;
const NBL: usize = 2;
const OPERATORS: usize = NOP * NBL;
const SLICES: usize = LT / 2 + 1;
const BINS_PER_FILE: usize = 20;
const BIN_SIZE: usize = 25;
pub(super) const FILES: usize = 3;

/// Writes `corr0RPpR.dat.N` and `avac0.dat.N`.
pub(super) fn write_ensemble(folder: &Path) -> io::Result<()> {
    let mut rng = StdRng::seed_from_u64(1);
    let model: [Operator; OPERATORS] = std::array::from_fn(|_| Operator {
        vacuum: rng.random_range(0.5..1.5),
        overlaps: MASSES.map(|_| rng.sample(StandardNormal)),
    });
    let header = [16, 16, 16, LT, 3, BINS_PER_FILE, BIN_SIZE, NOP, NBL].map(|field| field as f64);
    for number in 1..=FILES {
        let (mut correlators, mut vevs) = (header.to_vec(), header.to_vec());
        for _ in 0..BINS_PER_FILE {
            let mut bin = Bin {
                correlators: [[[0.0; SLICES]; OPERATORS]; OPERATORS],
                vevs: [0.0; OPERATORS],
            };
            (0..BIN_SIZE).for_each(|_| bin.add(&configuration(&model, &mut rng)));
            correlators.extend(bin.correlators.as_flattened().as_flattened());
            vevs.extend(bin.vevs);
        }
        for (name, values) in file_names(number).iter().zip([correlators, vevs]) {
            let mut file = BufWriter::new(File::create(folder.join(name))?);
            values.iter().try_for_each(|value| file.write_all(&value.to_le_bytes()))?;
            file.flush()?;
        }
    }
    Ok(())
}

pub(super) fn file_names(number: usize) -> [String; 2] {
    [format!("corr0RPpR.dat.{number}"), format!("avac0.dat.{number}")]
}

struct Operator {
    vacuum: f64,
    overlaps: [f64; MASSES.len()],
}

fn configuration(model: &[Operator; OPERATORS], rng: &mut StdRng) -> [[f64; LT]; OPERATORS] {
    let fields = MASSES.map(|mass| {
        let noise: [f64; LT] = std::array::from_fn(|_| rng.sample(StandardNormal));
        let decay = (-mass).exp();
        let past = |t: usize| {
            (0..LT).map(|ago| decay.powi(ago as i32) * noise[(t + LT - ago) % LT]).sum::<f64>()
        };
        std::array::from_fn::<f64, LT, _>(|t| (1.0 - decay * decay).sqrt() * past(t))
    });
    model.each_ref().map(|operator| {
        std::array::from_fn(|t| {
            let signal: f64 = operator
                .overlaps
                .iter()
                .zip(&fields)
                .map(|(overlap, field)| overlap * field[t])
                .sum();
            operator.vacuum + signal + 0.3 * rng.sample::<f64, _>(StandardNormal)
        })
    })
}

/// One bin's sums over time origins and configurations, as in real files.
struct Bin {
    correlators: [[[f64; SLICES]; OPERATORS]; OPERATORS],
    vevs: [f64; OPERATORS],
}

impl Bin {
    fn add(&mut self, operators: &[[f64; LT]; OPERATORS]) {
        for (i, a) in operators.iter().enumerate() {
            self.vevs[i] += a.iter().sum::<f64>();
            for (b, sums) in operators.iter().zip(&mut self.correlators[i]) {
                for (t, sum) in sums.iter_mut().enumerate() {
                    *sum += (0..LT)
                        .map(|s| (a[s] * b[(s + t) % LT] + b[s] * a[(s + t) % LT]) / 2.0)
                        .sum::<f64>();
                }
            }
        }
    }
}
