//! Collects each group's measurements along one Markov chain, and makes an observable of their mean.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::Result;

use super::kernels::GroupMap;
use super::method::{PassOutcome, Reducer, downcast};
use crate::errors::problem;
use crate::observable::{Observable, Series, column, split_name};

/// The constant arguments of `obs_mean`. The others are the value and `mc_time`, which is never NULL.
#[derive(Debug)]
pub(crate) struct ChainName {
    pub ensemble: String,
    pub replica: String,
    pub counted: Option<i64>,
}

pub(super) struct ChainMeans {
    name: Arc<ChainName>,
    groups: Vec<Series>,
}

impl ChainMeans {
    pub fn new(name: &Arc<ChainName>, sizes: &[usize], parts: usize) -> Self {
        let groups = sizes.iter().map(|size| Series::with_capacity(size.div_ceil(parts)));
        Self { name: name.clone(), groups: groups.collect() }
    }
}

/// The step of `mc_time` from row to row, if it is even and each row has one value.
fn even_steps(times: &[i64], row_len: usize) -> Option<i64> {
    let step = times.get(row_len).map_or(Some(1), |second| second.checked_sub(times[0]))?;
    let is_expected = |(row, number): (&[i64], i64)| {
        let expected = times[0].wrapping_add(step.wrapping_mul(number));
        row.iter().fold(0, |differences, time| differences | (time ^ expected)) == 0
    };
    times.chunks(row_len).zip(0..).all(is_expected).then_some(step)
}

impl Reducer for ChainMeans {
    fn update(
        &mut self,
        map: &GroupMap,
        arguments: &[ArrayRef],
        mask: Option<&BooleanBuffer>,
    ) -> Result<()> {
        let (values, times) =
            (cast(&arguments[0], &DataType::Float64)?, cast(&arguments[1], &DataType::Int64)?);
        let passing =
            NullBuffer::union(values.nulls(), mask.cloned().map(NullBuffer::new).as_ref());
        let (values, times) = (
            values.as_primitive::<Float64Type>().values(),
            times.as_primitive::<Int64Type>().values(),
        );
        let mut first = 0;
        for rows in map.groups.chunk_by(usize::eq) {
            let (cells, group) = (first..first + rows.len() * map.row_len, rows[0]);
            let (values, times) = (&values[cells.clone()], &times[cells.clone()]);
            match even_steps(times, map.row_len).filter(|_| map.spread && passing.is_none()) {
                // Each chain gets all its values at once.
                Some(step) => {
                    for (at, series) in self.groups[group..][..map.row_len].iter_mut().enumerate() {
                        let column = (0..rows.len()).map(|row| values[row * map.row_len + at]);
                        series.extend(times[0], step, column);
                    }
                }
                None => {
                    let passes = |at: &usize| {
                        passing.as_ref().is_none_or(|passing| passing.is_valid(first + at))
                    };
                    for at in (0..cells.len()).filter(passes) {
                        let offset = if map.spread { at % map.row_len } else { 0 };
                        self.groups[group + offset].push(times[at], values[at]);
                    }
                }
            }
            first = cells.end;
        }
        Ok(())
    }

    fn merge(&mut self, other: Box<dyn Reducer>) -> Result<()> {
        let later = downcast::<Self>(other)?.groups;
        self.groups.iter_mut().zip(later).for_each(|(series, later)| series.append(later));
        Ok(())
    }

    fn finish(self: Box<Self>, _: &[usize]) -> Result<PassOutcome> {
        let (ensemble, replica) = split_name(&self.name.ensemble, &self.name.replica);
        let mean = |series| Observable::mean_of(ensemble, [(replica, series)], self.name.counted);
        let means = self.groups.into_iter().map(mean).collect::<Result<Vec<_>, _>>();
        let means = means.map_err(|cause| problem("obs_mean", cause))?;
        Ok(PassOutcome::Done(vec![column::encode(&means)]))
    }
}
