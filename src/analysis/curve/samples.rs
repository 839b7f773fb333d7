//! Points that come in samples, which pair up by their numbers within an `ensemble`.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, DynComparator, RecordBatch, make_comparator};
use datafusion::arrow::compute::{SortOptions, partition};
use datafusion::arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_datafusion_err};

use super::binding::rows_at;
use super::points::{self, column};
use crate::analysis::correlator_data::failure;
use crate::analysis::ensemble::indices;
use crate::observable::column::encode;
use crate::observable::{Observable, ResamplingMethod, Series};

pub(super) struct Samples {
    pub method: ResamplingMethod,
    pub ensembles: Vec<SampledEnsemble>,
    /// Of all rows of the table.
    values: Vec<f64>,
}

pub(super) struct SampledEnsemble {
    /// The prefix of messages about it.
    pub whose: String,
    pub points: usize,
    /// The rows of each point in sample 0, then in sample 1, and so on.
    rows: Vec<usize>,
}

impl SampledEnsemble {
    /// The number of samples beside sample 0.
    pub fn count(&self) -> usize {
        self.rows.len() / self.points - 1
    }
}

/// The rows of each ensemble, after the prefix of messages about it.
pub(in crate::analysis) fn rows_by_ensemble(
    rows: &RecordBatch,
) -> Result<Vec<(String, Vec<usize>)>> {
    let Some(names) = column(rows, "ensemble") else {
        return Ok(vec![(String::new(), (0..rows.num_rows()).collect())]);
    };
    let mut ensembles = BTreeMap::<_, Vec<_>>::new();
    for run in partition(std::slice::from_ref(names))?.ranges() {
        ensembles.entry(array_value_to_string(names, run.start)?).or_default().extend(run);
    }
    Ok(ensembles.into_iter().map(|(name, rows)| (format!("ensemble={name}: "), rows)).collect())
}

fn comparator(column: &ArrayRef) -> Result<DynComparator> {
    Ok(make_comparator(column, column, SortOptions::default())?)
}

impl Samples {
    pub fn read(rows: &RecordBatch, method: ResamplingMethod) -> Result<Self> {
        let values = points::numbers(rows, "value")?;
        let numbers = column(rows, "sample").map_or(Ok(Vec::new()), indices)?;
        let others = rows.schema_ref().fields().iter().zip(rows.columns());
        let others = others.filter(|(field, _)| !field.name().eq_ignore_ascii_case("value"));
        let others = others.map(|(_, column)| comparator(column)).collect::<Result<Vec<_>>>()?;
        let mut ensembles = Vec::new();
        for (whose, mut rows) in
            rows_by_ensemble(rows)?.into_iter().filter(|(_, rows)| !rows.is_empty())
        {
            let points = pair_samples(&mut rows, &numbers, &others);
            let points = points.map_err(|cause| exec_datafusion_err!("{whose}{cause}"))?;
            ensembles.push(SampledEnsemble { whose, points, rows });
        }
        Ok(Self { method, ensembles, values })
    }

    /// The rows of all points: in one sample of one ensemble, if given, and otherwise in sample 0.
    fn rows(&self, varied: Option<(usize, usize)>) -> impl Iterator<Item = usize> {
        self.ensembles.iter().enumerate().flat_map(move |(at, ensemble)| {
            let sample = varied.filter(|varied| varied.0 == at).map_or(0, |varied| varied.1);
            ensemble.rows[sample * ensemble.points..][..ensemble.points].iter().copied()
        })
    }

    pub fn values(&self, varied: (usize, usize)) -> impl Iterator<Item = f64> {
        self.rows(Some(varied)).map(|row| self.values[row])
    }

    /// The table with one row for each point. Its `value`, and each of the `variables` that differs from sample to
    /// sample, holds observables, whose sources are the numbers of the ensembles.
    pub fn as_observables(
        &self,
        table: &RecordBatch,
        variables: &[FieldRef],
    ) -> Result<RecordBatch> {
        let central = rows_at(table, &Vec::from_iter(self.rows(None)))?;
        let (mut fields, mut columns) =
            (table.schema_ref().fields().to_vec(), central.columns().to_vec());
        for (at, field) in fields.iter_mut().enumerate() {
            let is_used = variables.iter().any(|variable| variable.name() == field.name());
            if field.name().eq_ignore_ascii_case("value")
                || (is_used && self.varies(table.column(at))?)
            {
                columns[at] = encode(&self.observables(&points::numbers(table, field.name())?)?);
                *field = Arc::new(Field::new(field.name(), columns[at].data_type().clone(), true));
            }
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }

    fn varies(&self, column: &ArrayRef) -> Result<bool> {
        let (compare, ensembles) = (comparator(column)?, self.ensembles.iter());
        let mut pairs = ensembles
            .flat_map(|ensemble| ensemble.rows.iter().zip(&ensemble.rows[ensemble.points..]));
        Ok(pairs.any(|(a, b)| compare(*a, *b).is_ne()))
    }

    fn observables(&self, values: &[f64]) -> Result<Vec<Option<Observable>>> {
        let mut points = Vec::new();
        for (at, ensemble) in self.ensembles.iter().enumerate() {
            for point in 0..ensemble.points {
                let rows = || ensemble.rows[point..].iter().step_by(ensemble.points);
                let (mut samples, central) =
                    (Series::with_capacity(ensemble.count() + 1), values[ensemble.rows[point]]);
                (0..).zip(rows()).for_each(|(sample, row)| samples.push(sample, values[*row]));
                points.push(Some(match rows().all(|row| values[*row] == central) {
                    true => Observable::exact(central),
                    false => Observable::of_samples(&at.to_string(), self.method, samples)
                        .map_err(failure)?,
                }));
            }
        }
        Ok(points)
    }

    /// The prefix of messages about a point.
    pub fn whose(&self, point: usize) -> &str {
        let each = self
            .ensembles
            .iter()
            .flat_map(|ensemble| std::iter::repeat_n(&ensemble.whose, ensemble.points));
        each.map(String::as_str).nth(point).unwrap_or_default()
    }
}

/// Sorts an ensemble's rows by sample and then by point, and returns the number of points. A point is known by
/// the columns that all samples share.
fn pair_samples(
    rows: &mut [usize],
    numbers: &[i64],
    columns: &[DynComparator],
) -> Result<usize, String> {
    rows.sort_by_key(|row| numbers[*row]);
    let samples = Vec::from_iter(rows.chunk_by(|a, b| numbers[*a] == numbers[*b]));
    let points = samples[0].len();
    if let Some((missing, _)) =
        (0..).zip(&samples).find(|(expected, rows)| *expected != numbers[rows[0]])
    {
        return Err(format!(
            "sample {missing} is missing. The samples count from 0, which is the full ensemble"
        ));
    } else if samples.len() < 3 {
        return Err("a point needs at least two samples beside sample 0".to_owned());
    } else if let Some(at) = samples.iter().position(|rows| rows.len() != points) {
        return Err(format!(
            "sample {at} has {} points, and sample 0 has {points}. Tell independent ensembles apart by a column ensemble",
            samples[at].len()
        ));
    } else if points == 1 {
        return Ok(1);
    }
    let keys = Vec::from_iter(
        columns.iter().filter(|compare| are_alike(&mut rows.to_vec(), points, compare)),
    );
    let by_keys = |a: usize, b: usize| {
        keys.iter()
            .map(|compare| compare(a, b))
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    };
    match are_alike(rows, points, by_keys) && rows[..points].is_sorted_by(|a, b| by_keys(*a, *b).is_lt()) {
        true => Ok(points),
        false => Err("no column tells the points of a sample apart. Add one, or for independent points a column ensemble".to_owned()),
    }
}

/// Sorts each sample's rows, as long as they are then equal to those of sample 0.
fn are_alike(
    rows: &mut [usize],
    points: usize,
    compare: impl Fn(usize, usize) -> Ordering,
) -> bool {
    let (first, others) = rows.split_at_mut(points);
    first.sort_by(|a, b| compare(*a, *b));
    others.chunks_mut(points).all(|sample| {
        sample.sort_by(|a, b| compare(*a, *b));
        sample.iter().zip(&*first).all(|(a, b)| compare(*a, *b).is_eq())
    })
}
