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
use crate::analysis::spectrum::Sums;
use crate::analysis::vacuum::Vacuum;
use crate::grid::Meter;
use crate::query::Batches;
use crate::query::functions::Arguments;
use crate::query::meter::StatementMeter;

/// A cell's error needs all its bins, so the matrix is taken a few rows at a time.
const SLAB_BYTES: usize = 32 << 20;

pub(super) fn connected(
    state: &SessionState,
    mut arguments: Arguments,
) -> Result<Arc<dyn TableProvider>> {
    let empty = Results::new(
        &["internal1", "internal2", "t"],
        arguments.named.take("samples")?.unwrap_or(false),
        &[],
    );
    Ok(Call::new(state, arguments)?.table(empty.schema.clone(), move |ensemble, vacuum| {
        let (n, step) = (
            ensemble.operators.len(),
            (SLAB_BYTES / (8 * ensemble.groups() * ensemble.row_len())).max(1),
        );
        let shared = Arc::new((ensemble, vacuum, empty.clone()));
        let slabs = stream::iter((0..n).step_by(step))
            .then(move |first| slab(shared.clone(), first..n.min(first + step)));
        std::future::ready(Ok(slabs.try_flatten().boxed()))
    }))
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
        .await?
        .swap_remove(0)
        .sums;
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
