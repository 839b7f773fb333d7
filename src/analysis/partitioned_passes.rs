//! Runs the passes over an ensemble on a cluster, where each executor reads some of its bins.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Float64Type, Schema, UInt64Type};
use datafusion::common::Result;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::ensemble::Ensemble;
use super::passes::Pass;
use crate::formats::correlator::Kind;
use crate::query::partitioned_task::{PartitionedTask, Portion, Task, TaskInput};
use crate::query::{Batches, CorrelatorInput, partitioned_task};

pub(crate) const PASS: Task = Task { name: "pass", run: |share| run_partition(share).boxed() };

/// A total is as large as a bin, so a partition of fewer bins would send about as much as it reads.
const MIN_BINS_PER_TOTAL: usize = 32;

#[derive(Serialize, Deserialize)]
struct Arguments {
    pass: Pass,
    rebin: usize,
    /// For each partition, where its sums start among the whole ensemble's.
    offsets: Vec<usize>,
}

/// Opens a partition's correlators.
async fn ensemble_of(share: &TaskInput, rebin: usize) -> Result<Ensemble> {
    let input = CorrelatorInput { kind: Kind::Correlators, plan: share.inputs[0].clone() };
    Ensemble::open(share.state.clone(), input, rebin).await
}

async fn run_partition(share: TaskInput) -> Result<Batches> {
    let Arguments { pass, rebin, offsets } = share.arguments()?;
    let sums = pass.run_locally(&ensemble_of(&share, rebin).await?).await?;
    let numbers = UInt64Array::from_iter_values((offsets[share.number] as u64..).take(sums.len()));
    let columns =
        [("number", Arc::new(numbers) as ArrayRef), ("sum", Arc::new(Float64Array::from(sums)))];
    let rows = RecordBatch::try_from_iter(columns)?;
    let (len, step) = (rows.num_rows(), share.state.config().batch_size());
    Ok(stream::iter((0..len).step_by(step))
        .map(move |at| Ok(rows.slice(at, step.min(len - at))))
        .boxed())
}

/// Returns the sums of a pass; `None` unless the session runs on a cluster.
pub(super) async fn run(pass: &Pass, ensemble: &Ensemble) -> Result<Option<Vec<f64>>> {
    let Some(wanted) = partitioned_task::cluster_partitions(&ensemble.state) else {
        return Ok(None);
    };
    let (groups, rebin) = (ensemble.group_count(), ensemble.rebin);
    // A partition is an ensemble, which has two groups at least. Only a grid's bins can be read apart.
    let max_count = match pass {
        Pass::Total => ensemble.bins.len().div_ceil(MIN_BINS_PER_TOTAL).min(groups / 2),
        Pass::Project(_) => groups / 2,
    };
    let count = ensemble.bin_positions().map_or(1, |_| wanted.clamp(1, max_count));
    let first_group = |share: usize| groups * share / count;
    let part = |share: usize| match ensemble.bin_positions() {
        Some((axis, bins)) => partitioned_task::portion_of_ranks(
            bins,
            axis,
            first_group(share) * rebin..first_group(share + 1) * rebin,
        ),
        None => Portion::All,
    };
    let (stride, len) = pass.shape(ensemble);
    let arguments = Arguments {
        pass: pass.clone(),
        rebin,
        offsets: (0..count).map(|share| first_group(share) * stride).collect(),
    };
    let fields = vec![
        Field::new("number", DataType::UInt64, false),
        Field::new("sum", DataType::Float64, false),
    ];
    let (parts, schema) = ((0..count).map(part).collect(), Arc::new(Schema::new(fields)));
    let shares = PartitionedTask::new(
        &ensemble.state,
        PASS,
        arguments,
        &[&ensemble.input.plan],
        parts,
        schema,
    )?;
    let (mut batches, mut sums) = (shares.run(&ensemble.state).await?, vec![0.0; len]);
    while let Some(batch) = batches.try_next().await? {
        let numbers = batch.column(0).as_primitive::<UInt64Type>().values();
        for (number, sum) in
            numbers.iter().zip(batch.column(1).as_primitive::<Float64Type>().values())
        {
            sums[*number as usize] += sum;
        }
    }
    Ok(Some(sums))
}
