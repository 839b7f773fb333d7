//! `resample`: the mean of any measurements, as samples or as an observable.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::{Result, exec_err, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use futures::FutureExt;

use super::Work;
use super::grouped::{Grouped, rows_of};
use super::results::{batch_of, one_batch, sample_field};
use super::shown::Shown;
use crate::analysis::correlator_data::{Sampling, failure};
use crate::analysis::ensemble::{indices, values};
use crate::analysis::named_bins::NamedBins;
use crate::analysis::numerics::resampling::Resampling;
use crate::analysis::replicas::{self, Chains};
use crate::observable::column;
use crate::query::tables::by_group::{ByGroup, column_named, columns_named};
use crate::query::tables::functions::Arguments;

struct Resample {
    grouped: Grouped,
    sampling: Sampling,
    /// This and the next three are indices of the table's columns.
    mc_time: usize,
    replica: Option<usize>,
    weight: Option<usize>,
    averaged: Vec<usize>,
    schema: SchemaRef,
}

pub(super) fn resample(state: &SessionState, mut arguments: Arguments) -> Work {
    let (sampling, weight) =
        (Sampling::take(&mut arguments)?, arguments.named.take::<String>("weight")?);
    let shown = Shown::take_obs(&mut arguments, Shown::Samples)?;
    let (ensemble, is_named) =
        (arguments.named.take::<String>("ensemble")?, shown == Shown::Observables);
    let mut grouped = Grouped::of_call(state, arguments)?;
    shown.check("resample", ensemble.as_deref(), &sampling, &grouped.plan)?;
    let table = grouped.plan.schema().inner().clone();
    let number = |column: &FieldRef| table.index_of(column.name()).ok();
    let mc_time = column_named(&table, "mc_time")
        .filter(|field| field.data_type().is_integer())
        .and_then(number);
    let mc_time = mc_time.ok_or_else(|| {
        plan_datafusion_err!("resample: the table needs a column mc_time of integers")
    })?;
    let replica = column_named(&table, "replica").and_then(number);
    let weight = columns_named(&table, &Vec::from_iter(weight), "resample: weight")?
        .first()
        .and_then(number);
    let name = column_named(&table, "ensemble").and_then(number).filter(|_| is_named);
    let is_averaged = |at: &usize| {
        ![Some(mc_time), replica, weight, name].contains(&Some(*at))
            && !grouped.by.contains(&table.fields()[*at])
    };
    let averaged: Vec<_> = (0..table.fields().len()).filter(is_averaged).collect();
    if let Some(other) = averaged
        .iter()
        .chain(&weight)
        .map(|at| table.field(*at))
        .find(|field| !field.data_type().is_numeric())
    {
        return plan_err!(
            "resample: the column '{}' holds no numbers. Name it in by, or leave it out",
            other.name()
        );
    } else if averaged.is_empty() {
        return plan_err!("resample: the table has no column to average");
    }
    let data_type = if is_named { column::data_type() } else { DataType::Float64 };
    let fields =
        averaged.iter().map(|at| Field::new(table.field(*at).name(), data_type.clone(), true));
    let sample = (!is_named).then(|| sample_field(&sampling));
    let schema = Arc::new(Schema::new(Vec::from_iter(sample.into_iter().chain(fields))));
    if !is_named {
        grouped.find_bins(state, &sampling);
    }
    let request = Arc::new(Resample {
        grouped: grouped.clone(),
        sampling,
        mc_time,
        replica,
        weight,
        averaged,
        schema: schema.clone(),
    });
    let rows = move |state: SessionState, group: ByGroup, _| {
        let (request, ensemble) = (request.clone(), ensemble.clone());
        let rows = async move {
            let samples =
                request.samples(&rows_of(&state, &group, &request.grouped.plan).await?)?;
            if !is_named {
                return one_batch(request.rows_of_samples(&samples));
            }
            let table = group.rows_of(&request.grouped.plan)?;
            let bins = NamedBins::of(&state, &table, ensemble.as_deref()).await?;
            let observable = |samples: &Vec<f64>| Ok(column::encode(&[bins.observable(samples)?]));
            let columns = samples.iter().map(observable).collect::<Result<Vec<_>, _>>();
            one_batch(batch_of(&request.schema, columns.map_err(failure)?.into_iter()))
        };
        rows.boxed()
    };
    Ok(grouped.work(&schema, Vec::new(), Box::new(rows)))
}

impl Resample {
    /// Lists the rows that are used, in the order of the analysis of correlators, so that their samples
    /// pair up.
    fn order(&self, rows: &RecordBatch) -> Result<Vec<usize>> {
        let names = self.replica.map_or(Ok(vec![String::new(); rows.num_rows()]), |at| {
            replicas::names(rows.column(at))
        })?;
        let (bins, mut seen) = (
            Vec::from_iter(names.into_iter().zip(indices(rows.column(self.mc_time))?)),
            HashSet::new(),
        );
        if let Some((_, twice)) = bins.iter().find(|bin| !seen.insert(*bin)) {
            return exec_err!(
                "mc_time {twice} has more than one row. Name the other indices in by, or GROUP BY mc_time"
            );
        }
        let order = Vec::from_iter(
            Chains::new(&bins, self.sampling.rebin)?.used.into_iter().map(|(_, row)| row),
        );
        match order.len() / self.sampling.rebin {
            count @ 0..2 => exec_err!(
                "a jackknife needs at least 2 bins, but there are {count} (with rebin => {})",
                self.sampling.rebin
            ),
            _ => Ok(order),
        }
    }

    /// Computes `<w x> / <w>` of each column in each sample.
    fn samples(&self, rows: &RecordBatch) -> Result<Vec<Vec<f64>>> {
        let (order, rebin) = (self.order(rows)?, self.sampling.rebin);
        let resampling =
            Resampling::new(order.len() / rebin, self.sampling.bootstrap).map_err(failure)?;
        let numbers = |at: usize| {
            let numbers = values(&cast(rows.column(at), &DataType::Float64)?);
            match order.iter().all(|row| numbers[*row].is_finite()) {
                true => Ok(numbers),
                false => exec_err!(
                    "'{}' holds NaN, infinity or NULL. Leave those rows out",
                    rows.schema_ref().field(at).name()
                ),
            }
        };
        let weights = self.weight.map(numbers).transpose()?;
        let weight = |row: usize| weights.as_ref().map_or(1.0, |weights| weights[row]);
        let means = |of: &dyn Fn(usize) -> f64| {
            resampling.samples(
                order.chunks(rebin).map(|bin| bin.iter().map(|row| weight(*row) * of(*row)).sum()),
            )
        };
        let norms = means(&|_| 1.0);
        let ratios = |at: &usize| {
            let numbers = numbers(*at)?;
            let sums = means(&|row| numbers[row]);
            Ok(resampling.shown().map(|sample| sums[sample] / norms[sample]).collect())
        };
        self.averaged.iter().map(ratios).collect()
    }

    fn rows_of_samples(&self, samples: &[Vec<f64>]) -> Result<RecordBatch> {
        let numbers =
            Arc::new(Int64Array::from_iter_values(0..samples[0].len() as i64)) as ArrayRef;
        let column = |samples: &Vec<f64>| {
            let finite = samples.iter().map(|sample| sample.is_finite().then_some(*sample));
            Arc::new(Float64Array::from_iter(finite)) as ArrayRef
        };
        batch_of(&self.schema, [numbers].into_iter().chain(samples.iter().map(column)))
    }
}
