//! `connected`: the matrix with the vacuum subtracted inside every sample.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use futures::{StreamExt, TryStreamExt, stream};

use super::Work;
use super::call::AnalysisCall;
use super::results::Results;
use super::shown::Shown;
use crate::analysis::correlator_data::{CorrelatorData, Sampling};
use crate::analysis::matrices::Matrices;
use crate::query::Batches;
use crate::query::tables::functions::Arguments;

/// A cell's error needs all its bins, so the matrix is taken a few rows at a time.
const SLAB_BYTES: usize = 32 << 20;

pub(super) fn connected(state: &SessionState, mut arguments: Arguments) -> Work {
    let shown = Shown::take(&mut arguments)?;
    let call = AnalysisCall::new(state, arguments, shown)?;
    let schema = empty_results(shown, &call.sampling).schema;
    call.table(&schema, move |data| async move {
        if let Some(shares) = shares::of(&data, shown)? {
            return shares.run(&data.ensemble.state).await;
        }
        let rows = 0..data.ensemble.operators.len();
        Ok(stream_matrix_rows(data, shown, rows))
    })
}

fn empty_results(shown: Shown, sampling: &Sampling) -> Results {
    Results::new(&["internal1", "internal2", "t"], shown, sampling, &[])
}

/// Streams the results for some rows of the matrix.
fn stream_matrix_rows(data: CorrelatorData, shown: Shown, rows: Range<usize>) -> Batches {
    let step = (SLAB_BYTES / (8 * data.ensemble.group_count() * data.ensemble.row_len())).max(1);
    let (end, data) = (rows.end, Arc::new(data));
    let slabs = stream::iter(rows.step_by(step))
        .then(move |first| slab(data.clone(), shown, first..end.min(first + step)));
    slabs.try_flatten().boxed()
}

async fn slab(data: Arc<CorrelatorData>, shown: Shown, rows: Range<usize>) -> Result<Batches> {
    let matrices = Matrices::load(&data, rows.clone()).await?;
    if data.options.fold && rows.start == 0 {
        matrices.check_period(&data);
    }
    let of_row = move |i: usize| {
        let (mut results, operators) =
            (empty_results(shown, &data.options.sampling), &data.ensemble.operators);
        for (j, slice) in
            (0..operators.len()).flat_map(|j| data.times.independent().map(move |slice| (j, slice)))
        {
            let samples = data.shown_samples(&matrices.element(&data, (i, j), slice));
            results.push(&[operators[i], operators[j], slice.t], &samples, |_| Vec::new());
        }
        results.finish(&data, operators.len())
    };
    Ok(stream::iter(rows).map(of_row).boxed())
}

/// On a cluster each executor takes some rows of the matrix, since a cell's error needs all its bins.
pub(crate) mod shares {
    use futures::FutureExt;

    use super::{Batches, CorrelatorData, Result, Shown, empty_results, stream_matrix_rows};
    use crate::analysis::correlator_data::DataOptions;
    use crate::formats::correlator::Kind;
    use crate::query::CorrelatorInput;
    use crate::query::partitioned_task::{
        PartitionedTask, Portion, Task, TaskInput, cluster_partitions,
    };

    pub(crate) const CONNECTED: Task = Task { name: "connected", run: |share| run(share).boxed() };

    #[derive(serde::Serialize, serde::Deserialize)]
    struct Arguments {
        recipe: DataOptions,
        shown: Shown,
        vev_norm: Option<f64>,
        shares: usize,
    }

    pub(super) fn of(data: &CorrelatorData, shown: Shown) -> Result<Option<PartitionedTask>> {
        let ensemble = &data.ensemble;
        let Some(wanted) = cluster_partitions(&ensemble.state) else { return Ok(None) };
        // Each partition of a table that is no grid would read all of it.
        let shares = ensemble.bin_positions().map_or(1, |_| wanted.min(ensemble.operators.len()));
        let (vevs, vev_norm) = data.vevs.clone().unzip();
        let inputs: Vec<_> =
            [&ensemble.input].into_iter().chain(&vevs).map(|input| &input.plan).collect();
        let arguments = Arguments { recipe: data.options.clone(), shown, vev_norm, shares };
        let schema = empty_results(shown, &data.options.sampling).schema;
        PartitionedTask::new(
            &ensemble.state,
            CONNECTED,
            arguments,
            &inputs,
            vec![Portion::All; shares],
            schema,
        )
        .map(Some)
    }

    async fn run(share: TaskInput) -> Result<Batches> {
        let Arguments { recipe, shown, vev_norm, shares } = share.arguments()?;
        let correlators =
            CorrelatorInput { kind: Kind::Correlators, plan: share.inputs[0].clone() };
        let vevs = share
            .inputs
            .get(1)
            .map(|plan| CorrelatorInput { kind: Kind::Vevs, plan: plan.clone() });
        let data = CorrelatorData::open(
            share.state.clone(),
            correlators,
            vevs.zip(vev_norm),
            false,
            recipe,
        )
        .await?;
        let [start, end] =
            [share.number, share.number + 1].map(|at| data.ensemble.operators.len() * at / shares);
        Ok(stream_matrix_rows(data, shown, start..end))
    }
}
