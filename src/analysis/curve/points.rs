//! Reads a table as points: each with an `error`, or in samples that pair up within an `ensemble`.

use std::collections::BTreeMap;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_datafusion_err, exec_err};

use crate::analysis::ensemble::{indices, values};
use crate::query::tables::by_group::column_named;

#[derive(Default)]
pub(in crate::analysis) struct Points {
    /// The variables of each point.
    pub variables: Vec<Vec<f64>>,
    pub values: Vec<f64>,
}

/// A set of points that is independent of all others.
pub(in crate::analysis) struct PointSet {
    /// The prefix of messages about these points.
    pub message_prefix: String,
    /// The points in each sample, the full ensemble's first. With `errors`, there is only that one.
    pub samples: Vec<Points>,
    pub errors: Option<Vec<f64>>,
}

impl Points {
    pub fn joined<'a>(sets: impl Iterator<Item = &'a Self>) -> Self {
        sets.fold(Self::default(), |mut joined, points| {
            joined.variables.extend_from_slice(&points.variables);
            joined.values.extend(&points.values);
            joined
        })
    }
}

fn column<'a>(rows: &'a RecordBatch, name: &str) -> Option<&'a ArrayRef> {
    rows.column_by_name(column_named(rows.schema_ref(), name)?.name())
}

fn numbers(rows: &RecordBatch, name: &str) -> Result<Vec<f64>> {
    let column = column(rows, name)
        .ok_or_else(|| exec_datafusion_err!("the points have no column '{name}'"))?;
    let numbers = values(&cast(column, &DataType::Float64)?).to_vec();
    match numbers.iter().all(|number| number.is_finite()) {
        true => Ok(numbers),
        false => exec_err!("a point's '{name}' is NULL or not finite. Leave that point out"),
    }
}

fn texts(column: &ArrayRef) -> Result<Vec<String>> {
    Ok((0..column.len()).map(|row| array_value_to_string(column, row)).collect::<Result<_, _>>()?)
}

/// The most rows that one ensemble has.
pub(in crate::analysis) fn most_of_one_ensemble(rows: &RecordBatch) -> Result<usize> {
    let Some(mut names) = column(rows, "ensemble").map(texts).transpose()? else {
        return Ok(rows.num_rows());
    };
    names.sort_unstable();
    Ok(names.chunk_by(|a, b| a == b).map(<[String]>::len).max().unwrap_or(0))
}

/// Splits a table into independent sets of points. There is one at least.
pub(in crate::analysis) fn point_sets(
    rows: &RecordBatch,
    variables: &[String],
) -> Result<Vec<PointSet>> {
    let variables = variables.iter().map(|name| numbers(rows, name)).collect::<Result<Vec<_>>>()?;
    let values = numbers(rows, "value")?;
    let points = |picked: &[usize]| Points {
        variables: picked
            .iter()
            .map(|row| variables.iter().map(|variable| variable[*row]).collect())
            .collect(),
        values: picked.iter().map(|row| values[*row]).collect(),
    };
    let Some(samples) = column(rows, "sample").filter(|_| rows.num_rows() > 0) else {
        let errors = if values.is_empty() { Vec::new() } else { numbers(rows, "error")? };
        if errors.iter().any(|error| *error < 0.0) {
            return exec_err!("a point's error is negative");
        }
        return Ok(vec![PointSet {
            message_prefix: String::new(),
            samples: vec![points(&Vec::from_iter(0..values.len()))],
            errors: Some(errors),
        }]);
    };
    let names = column(rows, "ensemble").map(texts).transpose()?;
    let mut ensembles = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (row, sample) in indices(samples)?.into_iter().enumerate() {
        let whose =
            names.as_ref().map_or(String::new(), |names| format!("ensemble={}: ", names[row]));
        ensembles.entry(whose).or_default().entry(sample).or_default().push(row);
    }
    let others = rows
        .schema_ref()
        .fields()
        .iter()
        .zip(rows.columns())
        .filter(|named| !named.0.name().eq_ignore_ascii_case("value"));
    let others = others.map(|(_, column)| texts(column)).collect::<Result<Vec<_>>>()?;
    let part = |(whose, samples): (String, BTreeMap<i64, Vec<usize>>)| {
        let samples = pair_samples(samples, &others)
            .map_err(|cause| exec_datafusion_err!("{whose}{cause}"))?;
        Ok(PointSet {
            message_prefix: whose,
            samples: samples.iter().map(|picked| points(picked)).collect(),
            errors: None,
        })
    };
    ensembles.into_iter().map(part).collect()
}

/// Returns each sample's rows, in one order of the points. A point is known by the columns that all samples
/// share.
fn pair_samples(
    samples: BTreeMap<i64, Vec<usize>>,
    columns: &[Vec<String>],
) -> Result<Vec<Vec<usize>>, String> {
    if let Some((missing, _)) =
        (0..).zip(samples.keys()).find(|(expected, sample)| expected != *sample)
    {
        return Err(format!(
            "sample {missing} is missing. The samples count from 0, which is the full ensemble"
        ));
    }
    let mut samples: Vec<_> = samples.into_values().collect();
    if samples.len() < 3 {
        return Err("a point needs at least two samples beside sample 0".to_owned());
    } else if let Some(at) = samples.iter().position(|rows| rows.len() != samples[0].len()) {
        return Err(format!(
            "sample {at} has {} points, and sample 0 has {}. Tell independent ensembles apart by a column ensemble",
            samples[at].len(),
            samples[0].len()
        ));
    }
    let sorted = |column: &[String], rows: &[usize]| {
        let mut texts: Vec<_> = rows.iter().map(|row| column[*row].clone()).collect();
        texts.sort_unstable();
        texts
    };
    let is_shared = |column: &&Vec<String>| {
        samples.iter().all(|rows| sorted(column, rows) == sorted(column, &samples[0]))
    };
    let keys: Vec<_> = columns.iter().filter(is_shared).collect();
    let key = |row: &usize| Vec::from_iter(keys.iter().map(|column| &column[*row]));
    samples.iter_mut().for_each(|rows| rows.sort_by_cached_key(key));
    match samples.iter().all(|rows| rows.is_sorted_by(|a, b| key(a) < key(b)) && rows.iter().map(key).eq(samples[0].iter().map(key))) {
        true => Ok(samples),
        false => Err("no column tells the points of a sample apart. Add one, or for independent points a column ensemble".to_owned()),
    }
}
