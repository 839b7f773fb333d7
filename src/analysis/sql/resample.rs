//! `resample`: samples of the mean of any measurements.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::{Result, exec_err, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use futures::FutureExt;

use super::Table;
use super::grouped::Grouped;
use super::results::{batch_of, one_batch, sample_field};
use crate::analysis::correlator_data::{Sampling, failure};
use crate::analysis::ensemble::{indices, values};
use crate::analysis::numerics::resampling::Resampling;
use crate::analysis::replicas::{self, Chains};
use crate::query::tables::by_group::{column_named, columns_named};
use crate::query::tables::functions::Arguments;

struct Resample {
    grouped: Grouped,
    sampling: Sampling,
    /// This and the next three are indices of the table's columns.
    mc_time: usize,
    replica: Option<usize>,
    weight: Option<usize>,
    observables: Vec<usize>,
    schema: SchemaRef,
}

pub(super) fn resample(state: &SessionState, mut arguments: Arguments) -> Table {
    let (sampling, weight) =
        (Sampling::take(&mut arguments)?, arguments.named.take::<String>("weight")?);
    let mut grouped = Grouped::of_call(state, arguments)?;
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
    let is_observable = |at: &usize| {
        ![Some(mc_time), replica, weight].contains(&Some(*at))
            && !grouped.by.contains(&table.fields()[*at])
    };
    let observables: Vec<_> = (0..table.fields().len()).filter(is_observable).collect();
    if let Some(other) = observables
        .iter()
        .chain(&weight)
        .map(|at| table.field(*at))
        .find(|field| !field.data_type().is_numeric())
    {
        return plan_err!(
            "resample: the column '{}' holds no numbers. Name it in by, or leave it out",
            other.name()
        );
    } else if observables.is_empty() {
        return plan_err!("resample: the table has no column to average");
    }
    let fields =
        observables.iter().map(|at| Field::new(table.field(*at).name(), DataType::Float64, true));
    let schema = Arc::new(Schema::new(
        [sample_field(&sampling)].into_iter().chain(fields).collect::<Vec<_>>(),
    ));
    grouped.find_bins(state, &sampling);
    let request = Arc::new(Resample {
        grouped: grouped.clone(),
        sampling,
        mc_time,
        replica,
        weight,
        observables,
        schema: schema.clone(),
    });
    let table = grouped.table(&schema, move |state, group, _| {
        let request = request.clone();
        async move { one_batch(request.samples(&request.grouped.rows_of(&state, &group).await?)) }
            .boxed()
    });
    Ok(Arc::new(table?))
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

    /// Computes `<w x> / <w>` in each sample.
    fn samples(&self, rows: &RecordBatch) -> Result<RecordBatch> {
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
        let mut columns =
            vec![Arc::new(Int64Array::from_iter_values(0..resampling.shown().count() as i64))
                as ArrayRef];
        for numbers in self.observables.iter().map(|at| numbers(*at)) {
            let numbers = numbers?;
            let sums = means(&|row| numbers[row]);
            let ratios = resampling
                .shown()
                .map(|sample| Some(sums[sample] / norms[sample]).filter(|ratio| ratio.is_finite()));
            columns.push(Arc::new(ratios.collect::<Float64Array>()));
        }
        batch_of(&self.schema, columns.into_iter())
    }
}
