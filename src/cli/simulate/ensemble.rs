//! Simulates one channel of an ensemble with known masses.
//!
//! Each state is a free field in time: the periodic Gaussian chain whose two-point function is
//! `exp(-m t) + exp(-m (lt - t))`. An operator is a mix of the fields, plus a vacuum value and
//! noise of its own.

use std::io;
use std::path::Path;

use rand::Rng;
use rand::rngs::StdRng;
use rand_distr::StandardNormal;

use super::lattice::BINS_PER_FILE;

const BIN_SIZE: usize = 25;

pub(super) struct Ensemble<'a> {
    pub masses: &'a [f64],
    pub lt: usize,
    pub nop: usize,
    pub nbl: usize,
    pub files: usize,
    pub channel: &'a str,
    /// The name of the VEV files. Without one, the operators have no vacuum value.
    pub vevs: Option<&'a str>,
}

struct Operator {
    vacuum: f64,
    overlaps: Vec<f64>,
}

/// One bin's sums over time origins and configurations, as in real files.
struct Bin {
    /// As `[i][j][t]`.
    correlators: Vec<f64>,
    vevs: Vec<f64>,
}

pub(super) fn noise(count: usize, rng: &mut StdRng) -> Vec<f64> {
    (0..count).map(|_| rng.sample(StandardNormal)).collect()
}

impl Ensemble<'_> {
    fn operators(&self, rng: &mut StdRng) -> Vec<Operator> {
        let operator = |_| Operator {
            vacuum: if self.vevs.is_some() { rng.random_range(0.5..1.5) } else { 0.0 },
            overlaps: noise(self.masses.len(), rng),
        };
        (0..self.nop * self.nbl).map(operator).collect()
    }

    /// The bytes of a file whose bins each have `bin_size` configurations.
    fn file(&self, bin_size: usize, values: impl Iterator<Item = f64>) -> Vec<u8> {
        let &Self { lt, nop, nbl, .. } = self;
        let header =
            [lt, lt, lt, lt, 3, BINS_PER_FILE, bin_size, nop, nbl].map(|field| field as f64);
        header.into_iter().chain(values).flat_map(f64::to_le_bytes).collect()
    }

    /// Writes the time slices of some operators, with one configuration in each bin.
    pub fn write_operators(&self, folder: &Path, rng: &mut StdRng) -> io::Result<()> {
        let model = self.operators(rng);
        let slices = (0..BINS_PER_FILE).flat_map(|_| self.configuration(&model, rng).concat());
        std::fs::create_dir_all(folder)?;
        std::fs::write(folder.join(format!("PL{}.dat", self.channel)), self.file(1, slices))
    }

    /// Writes the files of the correlators and the VEVs.
    pub fn write(&self, folder: &Path, rng: &mut StdRng) -> io::Result<()> {
        let (channel, model) = (self.channel, self.operators(rng));
        for number in 1..=self.files {
            let bins = Vec::from_iter((0..BINS_PER_FILE).map(|_| self.bin(&model, rng)));
            let write = |name: &str, values: fn(&Bin) -> &Vec<f64>| {
                let bytes = self.file(BIN_SIZE, bins.iter().flat_map(values).copied());
                std::fs::write(folder.join(format!("{name}.dat.{number}")), bytes)
            };
            write(&format!("corr{channel}"), |bin| &bin.correlators)?;
            self.vevs.map_or(Ok(()), |name| write(name, |bin| &bin.vevs))?;
        }
        Ok(())
    }

    fn bin(&self, model: &[Operator], rng: &mut StdRng) -> Bin {
        let (lt, slices) = (self.lt, self.lt / 2 + 1);
        let mut bin = Bin {
            correlators: vec![0.0; model.len().pow(2) * slices],
            vevs: vec![0.0; model.len()],
        };
        for _ in 0..BIN_SIZE {
            let operators = self.configuration(model, rng);
            for (vev, operator) in bin.vevs.iter_mut().zip(&operators) {
                *vev += operator.iter().sum::<f64>();
            }
            let pairs = operators.iter().flat_map(|a| operators.iter().map(move |b| (a, b)));
            for ((a, b), sums) in pairs.zip(bin.correlators.chunks_mut(slices)) {
                for (t, sum) in sums.iter_mut().enumerate() {
                    let product =
                        |s: usize| (a[s] * b[(s + t) % lt] + b[s] * a[(s + t) % lt]) / 2.0;
                    *sum += (0..lt).map(product).sum::<f64>();
                }
            }
        }
        bin
    }

    /// Each operator's time slices.
    fn configuration(&self, model: &[Operator], rng: &mut StdRng) -> Vec<Vec<f64>> {
        let fields = Vec::from_iter(self.masses.iter().map(|mass| self.field(*mass, rng)));
        let slices = |operator: &Operator| {
            let slice = |(t, noise): (usize, f64)| {
                let terms = operator.overlaps.iter().zip(&fields);
                let signal: f64 = terms.map(|(overlap, field)| overlap * field[t]).sum();
                operator.vacuum + signal + 0.3 * noise
            };
            noise(self.lt, rng).into_iter().enumerate().map(slice).collect()
        };
        model.iter().map(slices).collect()
    }

    fn field(&self, mass: f64, rng: &mut StdRng) -> Vec<f64> {
        let (lt, noise, decay) = (self.lt, noise(self.lt, rng), (-mass).exp());
        let past = |t: usize| {
            (0..lt).map(|ago| decay.powi(ago as i32) * noise[(t + lt - ago) % lt]).sum::<f64>()
        };
        (0..lt).map(|t| (1.0 - decay * decay).sqrt() * past(t)).collect()
    }
}
