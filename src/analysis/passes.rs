//! The two passes over an ensemble's values, each of which gives a list of sums.

use std::sync::Arc;

use datafusion::common::Result;

use super::ensemble::{Cell, Ensemble, Visitor};
use crate::grid::Meter;
use crate::query::scan::meter::StatementMeter;

/// The most bytes that the threads' own copies of the sums take.
const MAX_SUM_BYTES: usize = 64 << 20;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(super) enum Pass {
    /// Sums over all bins, as `[i][j][t]`.
    Total,
    /// Sums of `v' C(t) v` as `[group][state][t]`, with each state's vector as `[i][t]`.
    Project(Arc<Vec<Vec<f64>>>),
}

impl Pass {
    /// The step from one group's sums to the next, and the number of all sums.
    pub fn shape(&self, ensemble: &Ensemble) -> (usize, usize) {
        match self {
            Self::Total => (0, ensemble.operators.len() * ensemble.row_len()),
            Self::Project(vectors) => {
                let stride = vectors.len() * ensemble.times.len();
                (stride, ensemble.group_count() * stride)
            }
        }
    }

    /// Runs the pass, on the cluster if the session has one.
    pub async fn run(&self, ensemble: &Ensemble) -> Result<Vec<f64>> {
        if let Some(sums) = super::partitioned_passes::run(self, ensemble).await? {
            return Ok(sums);
        }
        self.run_locally(ensemble).await
    }

    pub async fn run_locally(&self, ensemble: &Ensemble) -> Result<Vec<f64>> {
        let (rows, (stride, len)) = (0..ensemble.operators.len(), self.shape(ensemble));
        let threads = (MAX_SUM_BYTES / (8 * len))
            .clamp(1, ensemble.state.config().target_partitions().max(1));
        let _held =
            StatementMeter::new(&ensemble.state, None).reserve_if_large(8 * len * threads)?;
        match self {
            Self::Total => {
                ensemble.visit(rows, threads, || Sums { sums: vec![0.0; len], stride }).await
            }
            Self::Project(vectors) => {
                let row = vec![0.0; ensemble.times.len()];
                let new_visitor = || Projection {
                    vectors: vectors.clone(),
                    row: row.clone(),
                    sums: vec![0.0; len],
                };
                ensemble.visit(rows, threads, new_visitor).await
            }
        }
    }
}

/// A visitor that adds up all bins; or, with a `stride`, each group by itself.
pub(super) struct Sums {
    pub sums: Vec<f64>,
    pub stride: usize,
}

impl Visitor for Sums {
    fn into_sums(self) -> Vec<f64> {
        self.sums
    }

    fn visit(&mut self, group: usize, offset: usize, values: &[f64]) {
        self.sums[group * self.stride + offset..]
            .iter_mut()
            .zip(values)
            .for_each(|(sum, value)| *sum += value);
    }

    #[inline]
    fn visit_cell(&mut self, cell: Cell, value: f64) {
        self.sums[cell.group * self.stride + cell.offset] += value;
    }
}

/// A visitor that projects each bin on the states' vectors.
struct Projection {
    /// Each state's vector, as `[i][t]`.
    vectors: Arc<Vec<Vec<f64>>>,
    row: Vec<f64>,
    /// The projections, as `[group][state][t]`.
    sums: Vec<f64>,
}

impl Visitor for Projection {
    fn into_sums(self) -> Vec<f64> {
        self.sums
    }

    #[inline]
    fn visit_cell(&mut self, Cell { group, row, within, time, .. }: Cell, value: f64) {
        let (slices, states) = (self.row.len(), self.vectors.len());
        for (state, vector) in self.vectors.iter().enumerate() {
            self.sums[(group * states + state) * slices + time] +=
                vector[row * slices + time] * vector[within] * value;
        }
    }

    fn visit(&mut self, group: usize, offset: usize, values: &[f64]) {
        let (slices, row_len) = (self.row.len(), self.vectors[0].len());
        let sums = self.sums[group * self.vectors.len() * slices..].chunks_mut(slices);
        for (vector, sums) in self.vectors.iter().zip(sums) {
            for (left, values) in
                vector.chunks(slices).skip(offset / row_len).zip(values.chunks(row_len))
            {
                self.row.fill(0.0);
                for (right, values) in vector.chunks_exact(slices).zip(values.chunks_exact(slices))
                {
                    self.row
                        .iter_mut()
                        .zip(right)
                        .zip(values)
                        .for_each(|((sum, right), value)| *sum += right * value);
                }
                sums.iter_mut()
                    .zip(left)
                    .zip(&self.row)
                    .for_each(|((sum, left), row)| *sum += left * row);
            }
        }
    }
}
