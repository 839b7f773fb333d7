//! The part of a sparse matrix that reads one tile of the input, arranged for the processor's vectors.

use std::ops::Range;

use multiversion::multiversion;

use crate::grid::Positions;

/// An entry, with its places among the piece's positions and among a tile's groups.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub source: usize,
    pub target: usize,
    pub weight: f64,
}

/// Terms with consecutive sources.
struct Run {
    source: usize,
    target: usize,
    len: usize,
}

pub(super) struct Piece {
    /// The positions that it reads along each of the matrix's input axes.
    pub positions: Vec<Positions>,
    pub targets: Range<usize>,
    runs: Vec<Run>,
    /// Whether a run's targets are consecutive too, as in a band. Otherwise they are all the same.
    are_diagonal: bool,
    pub weights: Vec<f64>,
}

fn runs_of(terms: &[Term], step: usize) -> impl Iterator<Item = &[Term]> {
    terms.chunk_by(move |term, next| {
        next.source == term.source + 1 && next.target == term.target + step
    })
}

impl Piece {
    /// Takes at least one term, sorted by their targets.
    pub fn new(positions: Vec<Positions>, mut terms: Vec<Term>) -> Self {
        let targets = terms[0].target..terms[terms.len() - 1].target + 1;
        let mut by_diagonal = terms.clone();
        by_diagonal.sort_by_key(|term| term.source.wrapping_sub(term.target));
        let are_diagonal = runs_of(&by_diagonal, 1).count() <= runs_of(&terms, 0).count();
        if are_diagonal {
            terms = by_diagonal;
        }
        let run = |run: &[Term]| Run {
            source: run[0].source,
            target: run[0].target - targets.start,
            len: run.len(),
        };
        Self {
            runs: runs_of(&terms, are_diagonal.into()).map(run).collect(),
            weights: terms.iter().map(|term| term.weight).collect(),
            positions,
            targets,
            are_diagonal,
        }
    }

    pub fn sources(&self) -> usize {
        self.positions.iter().map(Positions::len).product()
    }

    pub fn is_identity(&self) -> bool {
        matches!(self.runs[..], [Run { len, .. }] if len == self.sources() && len == self.targets.len())
            && self.weights.iter().all(|weight| *weight == 1.0)
    }
}

/// Multiplies a box of values by a piece with these weights, along its axes. `inner` cells come after those.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn multiply<T: Copy + Into<f64>>(
    piece: &Piece,
    weights: &[f64],
    values: &[T],
    inner: usize,
) -> Vec<f64> {
    let (sources, targets) = (piece.sources() * inner, piece.targets.len() * inner);
    let mut products = Vec::with_capacity(values.len() / sources * targets);
    for values in values.chunks_exact(sources) {
        let start = products.len();
        products.resize(start + targets, 0.0);
        let (sums, mut weights) = (&mut products[start..], weights);
        for run in &piece.runs {
            let (of_run, later) = weights.split_at(run.len);
            let (values, sums) =
                (&values[run.source * inner..][..run.len * inner], &mut sums[run.target * inner..]);
            match (inner, piece.are_diagonal) {
                (1, true) => {
                    for ((sum, value), weight) in sums.iter_mut().zip(values).zip(of_run) {
                        *sum += (*value).into() * weight;
                    }
                }
                (1, false) => sums[0] += dot(values, of_run),
                (_, is_diagonal) => {
                    for (step, (values, weight)) in
                        values.chunks_exact(inner).zip(of_run).enumerate()
                    {
                        let sums = &mut sums[if is_diagonal { step * inner } else { 0 }..];
                        for (sum, value) in sums.iter_mut().zip(values) {
                            *sum += (*value).into() * weight;
                        }
                    }
                }
            }
            weights = later;
        }
    }
    products
}

#[inline(always)]
fn dot<T: Copy + Into<f64>>(values: &[T], weights: &[f64]) -> f64 {
    let ((values, last_values), (weights, last_weights)) =
        (values.as_chunks::<4>(), weights.as_chunks::<4>());
    let mut lanes = [0.0; 4];
    for (values, weights) in values.iter().zip(weights) {
        for lane in 0..4 {
            lanes[lane] += values[lane].into() * weights[lane];
        }
    }
    let mut sum = (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
    for (value, weight) in last_values.iter().zip(last_weights) {
        sum += (*value).into() * weight;
    }
    sum
}
