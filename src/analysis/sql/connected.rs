//! `connected`: the matrix with the vacuum subtracted inside every jackknife sample.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use futures::{StreamExt, TryStreamExt, stream};

use super::call::Call;
use super::results::Results;
use crate::analysis::ensemble::{Ensemble, require_finite};
use crate::analysis::numerics::jackknife;
use crate::analysis::passes::Sums;
use crate::analysis::vacuum::Vacuum;
use crate::grid::Meter;
use crate::query::Batches;
use crate::query::scan::meter::StatementMeter;
use crate::query::tables::functions::Arguments;

/// A cell's error needs all its bins, so the matrix is taken a few rows at a time.
const SLAB_BYTES: usize = 32 << 20;

pub(super) fn connected(
    state: &SessionState,
    mut arguments: Arguments,
) -> Result<Arc<dyn TableProvider>> {
    let samples = arguments.named.take("samples")?.unwrap_or(false);
    let call = Call::new(state, arguments)?;
    let vevs = call.vevs.clone();
    Ok(call.table(no_rows(samples).schema, move |ensemble, vacuum| {
        let vevs = vevs.clone();
        async move {
            if let Some(shares) = shares::of(&ensemble, vevs, samples)? {
                return shares.run(&ensemble.state).await;
            }
            let rows = 0..ensemble.operators.len();
            Ok(of_rows(ensemble, vacuum, samples, rows))
        }
    }))
}

fn no_rows(samples: bool) -> Results {
    Results::new(&["internal1", "internal2", "t"], samples, &[])
}

/// The results for some rows of the matrix.
fn of_rows(
    ensemble: Ensemble,
    vacuum: Vacuum,
    samples: bool,
    rows: std::ops::Range<usize>,
) -> Batches {
    let (end, step) =
        (rows.end, (SLAB_BYTES / (8 * ensemble.groups() * ensemble.row_len())).max(1));
    let shared = Arc::new((ensemble, vacuum, no_rows(samples)));
    let slabs = stream::iter(rows.step_by(step))
        .then(move |first| slab(shared.clone(), first..end.min(first + step)));
    slabs.try_flatten().boxed()
}

async fn slab(
    shared: Arc<(Ensemble, Vacuum, Results)>,
    rows: std::ops::Range<usize>,
) -> Result<Batches> {
    let ensemble = &shared.0;
    let (n, stride, groups) =
        (ensemble.operators.len(), rows.len() * ensemble.row_len(), ensemble.groups());
    let held = StatementMeter::new(&ensemble.state, None).reserve_if_large(8 * groups * stride)?;
    let sums = ensemble
        .visit(rows.clone(), 1, || Sums { sums: vec![0.0; groups * stride], stride })
        .await?;
    require_finite(sums.iter(), "correlators")?;
    let all = rows.clone();
    let of_row = move |i: usize| {
        let ((ensemble, vacuum, empty), _held) = (&*shared, &held);
        let mut results = empty.clone();
        for (cell, (j, time)) in ((i - rows.start) * ensemble.row_len()..)
            .zip((0..n).flat_map(|j| ensemble.times.iter().map(move |time| (j, time))))
        {
            let mut samples = jackknife::samples(
                (0..groups).map(|group| sums[group * stride + cell] / ensemble.rebin as f64),
            );
            samples
                .iter_mut()
                .zip(vacuum.0[i].iter().zip(&vacuum.0[j]))
                .for_each(|(sample, (a, b))| *sample -= a * b);
            results.push(
                &[ensemble.operators[i], ensemble.operators[j], time - 1],
                &samples,
                |_| Vec::new(),
            );
        }
        results.finish()
    };
    Ok(stream::iter(all).map(of_row).boxed())
}

/// On a cluster each executor takes some rows of the matrix, since a cell's error needs all its bins.
pub(crate) mod shares {
    use futures::FutureExt;

    use super::{Batches, Ensemble, Result, Vacuum, no_rows, of_rows};
    use crate::analysis::shares::ensemble_of;
    use crate::formats::correlator::Kind;
    use crate::query::Input;
    use crate::query::shares::{Portion, Share, Shares, Task, wanted};

    pub(crate) const CONNECTED: Task = Task { name: "connected", run: |share| run(share).boxed() };

    #[derive(serde::Serialize, serde::Deserialize)]
    struct Arguments {
        rebin: usize,
        samples: bool,
        vev_norm: Option<f64>,
        shares: usize,
    }

    pub(super) fn of(
        ensemble: &Ensemble,
        vevs: Option<(Input, f64)>,
        samples: bool,
    ) -> Result<Option<Shares>> {
        let Some(wanted) = wanted(&ensemble.state) else { return Ok(None) };
        // Each share of a table that is no grid would read all of it.
        let shares = ensemble.bin_positions().map_or(1, |_| wanted.min(ensemble.operators.len()));
        let (vevs, vev_norm) = vevs.unzip();
        let inputs: Vec<_> =
            [&ensemble.input].into_iter().chain(&vevs).map(|input| &input.plan).collect();
        let arguments = Arguments { rebin: ensemble.rebin, samples, vev_norm, shares };
        Shares::new(
            &ensemble.state,
            CONNECTED,
            arguments,
            &inputs,
            vec![Portion::All; shares],
            no_rows(samples).schema,
        )
        .map(Some)
    }

    async fn run(share: Share) -> Result<Batches> {
        let Arguments { rebin, samples, vev_norm, shares } = share.arguments()?;
        let ensemble = ensemble_of(&share, rebin).await?;
        let vevs = share.inputs.get(1).map(|plan| Input { kind: Kind::Vevs, plan: plan.clone() });
        let vacuum = Vacuum::load(&ensemble, vevs.zip(vev_norm).as_ref(), false).await?;
        let [start, end] =
            [share.number, share.number + 1].map(|at| ensemble.operators.len() * at / shares);
        Ok(of_rows(ensemble, vacuum, samples, start..end))
    }
}
