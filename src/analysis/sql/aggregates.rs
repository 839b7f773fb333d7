//! `jackknife_error`, `gamma_error` and `tau_int`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, ListArray};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};

use crate::analysis::numerics::{gamma, jackknife};
use crate::errors::problem;

/// Each value after its sample's number or its Monte Carlo time.
type Series = Vec<(i64, Option<f64>)>;
type Finish = fn(Series) -> Result<Option<f64>, String>;

pub(crate) fn aggregates() -> [AggregateUDF; 3] {
    let aggregate = |name: &'static str, finish: Finish| {
        let types = vec![DataType::Float64, DataType::Int64];
        let state = types.iter().map(|item| DataType::new_list(item.clone(), true)).collect();
        let new = move |_: datafusion::logical_expr::function::AccumulatorArgs| {
            Ok(Box::new(Collector { name, finish, series: Series::new() }) as _)
        };
        create_udaf(
            name,
            types,
            Arc::new(DataType::Float64),
            Volatility::Immutable,
            Arc::new(new),
            Arc::new(state),
        )
    };
    [
        aggregate("jackknife_error", jackknife_error),
        aggregate("gamma_error", |series| Ok(of_chain(series)?.map(|estimate| estimate.error))),
        aggregate("tau_int", |series| Ok(of_chain(series)?.map(|estimate| estimate.tau_int))),
    ]
}

fn jackknife_error(mut series: Series) -> Result<Option<f64>, String> {
    series.retain(|(sample, _)| *sample != 0);
    series.sort_by_key(|(sample, _)| *sample);
    match (1..).zip(&series).find(|(expected, (sample, _))| expected != sample) {
        Some((_, (sample, _))) if *sample < 0 => Err(format!("sample {sample} is negative")),
        Some((expected, (sample, _))) if *sample < expected => Err(format!(
            "sample {sample} is repeated. Reduce to one value for each sample first, with GROUP BY sample"
        )),
        Some((expected, _)) => Err(format!(
            "sample {expected} is missing. Keep every sample, with NULL where its value is undefined"
        )),
        None if series.len() == 1 => {
            Err("sample 2 is missing: a jackknife has at least two".to_owned())
        }
        None => Ok(series
            .into_iter()
            .map(|(_, value)| value)
            .collect::<Option<Vec<_>>>()
            .filter(|all| !all.is_empty())
            .map(|all| jackknife::error(&all))),
    }
}

/// A NULL is a gap in the chain.
fn of_chain(series: Series) -> Result<Option<gamma::Estimate>, String> {
    let chain: Vec<_> =
        series.into_iter().filter_map(|(time, value)| Some((time, value?))).collect();
    (!chain.is_empty()).then(|| gamma::estimate(chain)).transpose()
}

#[derive(Debug)]
struct Collector {
    name: &'static str,
    finish: Finish,
    series: Series,
}

impl Accumulator for Collector {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for (value, label) in columns[0]
            .as_primitive::<Float64Type>()
            .iter()
            .zip(columns[1].as_primitive::<Int64Type>())
        {
            self.series.push((
                label.ok_or_else(|| problem(self.name, "its second argument is NULL"))?,
                value,
            ));
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values = ListArray::from_iter_primitive::<Float64Type, _, _>([Some(
            self.series.iter().map(|(_, value)| *value),
        )]);
        let labels = ListArray::from_iter_primitive::<Int64Type, _, _>([Some(
            self.series.iter().map(|(label, _)| Some(*label)),
        )]);
        Ok([values, labels].map(|list| ScalarValue::List(Arc::new(list))).into())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let lists = states[0].as_list::<i32>().iter().zip(states[1].as_list::<i32>().iter());
        lists
            .filter_map(|(values, labels)| Some([values?, labels?]))
            .try_for_each(|columns| self.update_batch(&columns))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        (self.finish)(self.series.clone())
            .map(ScalarValue::Float64)
            .map_err(|cause| problem(self.name, cause))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.series.capacity() * size_of::<(i64, Option<f64>)>()
    }
}
