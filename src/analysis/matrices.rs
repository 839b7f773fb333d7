//! Holds some rows of every bin's matrix in memory, for work that is not linear in them.

use std::ops::Range;

use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use super::correlator_data::CorrelatorData;
use super::ensemble::require_finite;
use super::passes::Sums;
use super::timeslices::Timeslice;
use super::warnings;
use crate::grid::Meter;
use crate::query::scan::meter::StatementMeter;

pub(super) struct Matrices {
    /// The sums over each group of bins, as `[group][i][j][t]`.
    sums: Vec<f64>,
    rows: Range<usize>,
    _held: Option<MemoryReservation>,
}

impl Matrices {
    pub async fn load(data: &CorrelatorData, rows: Range<usize>) -> Result<Self> {
        let ensemble = &data.ensemble;
        let (stride, groups) = (rows.len() * ensemble.row_len(), ensemble.group_count());
        let held =
            StatementMeter::new(&ensemble.state, None).reserve_if_large(8 * groups * stride)?;
        let sums = ensemble
            .visit(rows.clone(), 1, || Sums { sums: vec![0.0; groups * stride], stride })
            .await?;
        require_finite(sums.iter(), "correlators")?;
        Ok(Self { sums, rows, _held: held })
    }

    pub async fn whole(data: &CorrelatorData) -> Result<Self> {
        Self::load(data, 0..data.ensemble.operators.len()).await
    }

    fn sum(&self, data: &CorrelatorData, group: usize, (i, j): (usize, usize), at: usize) -> f64 {
        let row = group * self.rows.len() + i - self.rows.start;
        self.sums[row * data.ensemble.row_len() + j * data.ensemble.times.len() + at]
    }

    /// The samples of an element, less the vacuum.
    pub fn element(
        &self,
        data: &CorrelatorData,
        element: (usize, usize),
        slice: &Timeslice,
    ) -> Vec<f64> {
        slice.samples(|at| data.connected(element, |group| self.sum(data, group, element, at)))
    }

    /// The samples of the mean of an element and its transpose.
    pub fn symmetric(
        &self,
        data: &CorrelatorData,
        (i, j): (usize, usize),
        slice: &Timeslice,
    ) -> Vec<f64> {
        let mean = |group, at| {
            (self.sum(data, group, (i, j), at) + self.sum(data, group, (j, i), at)) / 2.0
        };
        slice.samples(|at| data.connected((i, j), |group| mean(group, at)))
    }

    /// Warns if the first diagonal element of these rows does not have the period `lt`.
    pub fn check_period(&self, data: &CorrelatorData) {
        let first = (self.rows.start, self.rows.start);
        warnings::check_period(data, |at| {
            Some(data.connected(first, |group| self.sum(data, group, first, at)))
        });
    }
}
