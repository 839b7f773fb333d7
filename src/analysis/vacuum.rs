//! The vacuum's part of a correlator, `<V_i> <V_j> / vev_norm`, from a table of VEVs.

use datafusion::common::{Result, exec_err};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;

use super::ensemble::{Ensemble, indices, require_finite, values};
use super::numerics::resampling::Resampling;
use crate::grid::position_of;
use crate::query::CorrelatorInput;

/// For each operator, the samples of `<V> / sqrt(vev_norm)`: zeros if there are no VEVs.
pub(super) struct Vacuum(pub Vec<Vec<f64>>);

impl Vacuum {
    /// Reads and resamples the VEVs. With `must_match`, they may have no other bins than the correlators.
    pub async fn load(
        ensemble: &Ensemble,
        resampling: &Resampling,
        vevs: Option<&(CorrelatorInput, f64)>,
        must_match: bool,
    ) -> Result<Self> {
        let Ensemble { bins, operators, rebin, .. } = ensemble;
        let Some((vevs, norm)) = vevs else {
            return Ok(Self(vec![vec![0.0; resampling.len()]; operators.len()]));
        };
        let frame = DataFrame::new(ensemble.state.clone(), vevs.plan.clone())
            .select_columns(&["mc_time", "internal", "vac_exp"])?;
        let (mut batches, mut cells) =
            (frame.execute_stream().await?, vec![None; operators.len() * bins.len()]);
        while let Some(batch) = batches.try_next().await? {
            for ((mc_time, internal), value) in indices(batch.column(0))?
                .into_iter()
                .zip(indices(batch.column(1))?)
                .zip(values(batch.column(2)).iter())
            {
                match (position_of(bins, mc_time), position_of(operators, internal)) {
                    (None, _) if must_match => {
                        return exec_err!(
                            "the VEVs have a bin mc_time={mc_time} that the correlators lack. Give both the same bins"
                        );
                    }
                    (Some(bin), Some(i))
                        if cells[i * bins.len() + bin].replace(*value).is_some() =>
                    {
                        return exec_err!(
                            "there is a duplicate VEV at mc_time={mc_time}, internal={internal}. violations('unique_vev_index', ...) lists them"
                        );
                    }
                    _ => {}
                }
            }
        }
        if let Some(cell) = cells.iter().position(Option::is_none) {
            let (mc_time, internal) = (bins[cell % bins.len()], operators[cell / bins.len()]);
            return exec_err!(
                "the VEV at mc_time={mc_time}, internal={internal} is missing. The VEVs must cover the correlators' bins and operators"
            );
        }
        let cells: Vec<_> = cells.into_iter().flatten().collect();
        require_finite(cells.iter(), "VEVs")?;
        let samples = |bins: &[f64]| {
            resampling.samples(
                bins.chunks_exact(*rebin)
                    .map(|group| group.iter().sum::<f64>() / *rebin as f64 / norm.sqrt()),
            )
        };
        Ok(Self(cells.chunks(bins.len()).map(samples).collect()))
    }
}
