//! Aggregate functions for the errors of samples and of Markov chains, and for averages over models.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::DataType::{Float64, Int64, Utf8};
use datafusion::logical_expr::AggregateUDF;

use super::collector::{CollectedArguments, aggregate};
use crate::analysis::sample_kinds::check_count;
use crate::analysis::warnings::check_autocorrelation;
use crate::observable::ResamplingMethod;
use crate::observable::gamma::Estimate;
use crate::observable::{Observable, Series};

type Outcome<T> = Result<Option<T>, String>;

pub(crate) fn aggregates() -> [AggregateUDF; 6] {
    let (samples, chain) = (&[Float64, Int64][..], &[Float64, Int64, Utf8][..]);
    [
        // The rule `JoinedSamples` adds the numbers of samples that there may be, as a text.
        aggregate("jackknife_error", &[samples, chain], |rows| {
            resampling_error(rows, ResamplingMethod::Jackknife)
        }),
        aggregate("bootstrap_error", &[samples], |rows| {
            resampling_error(rows, ResamplingMethod::Bootstrap)
        }),
        aggregate("gamma_error", &[samples, chain], |rows| {
            Ok(gamma_estimate(rows)?.map(|estimate| estimate.error))
        }),
        aggregate("tau_int", &[samples, chain], |rows| {
            Ok(gamma_estimate(rows)?.map(|estimate| estimate.tau_int))
        }),
        aggregate("model_average", &[&[Float64, Float64]], |rows| {
            Ok(average(&models(rows)?, |model| Some(model.value)))
        }),
        aggregate("model_error", &[&[Float64, Float64, Float64]], model_error),
    ]
}

/// Pairs each sample's number, or each Monte Carlo time, with its value.
fn series(rows: &CollectedArguments) -> Result<Vec<(i64, Option<f64>)>, String> {
    let pairs = rows.labels.iter().flatten().zip(&rows.floats[0]);
    pairs.map(|(label, value)| Ok((label.ok_or("its second argument is NULL")?, *value))).collect()
}

fn resampling_error(rows: &CollectedArguments, method: ResamplingMethod) -> Outcome<f64> {
    let mut series = series(rows)?;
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
            Err(format!("sample 2 is missing: a {} has at least two", method.name()))
        }
        None => {
            let counts =
                rows.texts.iter().flatten().flatten().take(1).flat_map(|list| list.split(','));
            check_count(series.len(), &counts.filter_map(|count| count.parse().ok()).collect())?;
            let values: Option<Vec<_>> = series.into_iter().map(|(_, value)| value).collect();
            let Some(values) = values.filter(|values| !values.is_empty()) else { return Ok(None) };
            if method == ResamplingMethod::Jackknife {
                check_autocorrelation("jackknife_error", &values);
            }
            Ok(Some(method.error(&values)))
        }
    }
}

/// Applies the Gamma method. A NULL is a gap in its chain.
fn gamma_estimate(rows: &CollectedArguments) -> Outcome<Estimate> {
    let mut replicas = BTreeMap::<_, Series>::new();
    for (row, (time, value)) in series(rows)?.into_iter().enumerate() {
        let replica = rows
            .texts
            .as_ref()
            .map(|names| names[row].as_ref().ok_or("a replica is NULL"))
            .transpose()?;
        if let Some(value) = value {
            replicas.entry(replica.map_or("", String::as_str)).or_default().push(time, value);
        }
    }
    let mean = Observable::mean_of("chain", replicas, None)?;
    let chain = mean.as_ref().and_then(|mean| mean.budget().next());
    Ok(chain.and_then(|chain| Some(Estimate { error: chain.error, tau_int: chain.tau_int? })))
}

struct FittedModel {
    value: f64,
    error: Option<f64>,
    aic: f64,
}

/// Lists the fitted models. A row without a value is a fit that failed, and is skipped.
fn models(rows: &CollectedArguments) -> Result<Vec<FittedModel>, String> {
    let (values, errors, aics) =
        (&rows.floats[0], &rows.floats[1], &rows.floats[rows.floats.len() - 1]);
    let model = |row: usize| {
        let value = values[row]?;
        let aic = aics[row].filter(|aic| aic.is_finite());
        Some(aic.map(|aic| FittedModel { value, error: errors[row], aic }).ok_or_else(|| {
            format!("the value {value} has no aic. Only correlated fits have one, and none in a scan of t0 or ts")
        }))
    };
    (0..values.len()).filter_map(model).collect()
}

/// Averages a quantity with the weights `exp(-aic / 2)`.
fn average(models: &[FittedModel], quantity: impl Fn(&FittedModel) -> Option<f64>) -> Option<f64> {
    let least = models.iter().map(|model| model.aic).reduce(f64::min)?;
    let weight = |model: &FittedModel| ((least - model.aic) / 2.0).exp();
    let sum: Option<f64> = models.iter().map(|model| Some(weight(model) * quantity(model)?)).sum();
    Some(sum? / models.iter().map(weight).sum::<f64>())
}

/// The error of a model average. Its square is the mean of the squared errors plus the variance of the
/// values.
fn model_error(rows: &CollectedArguments) -> Outcome<f64> {
    let models = models(rows)?;
    let mean = average(&models, |model| Some(model.value));
    Ok(average(&models, |model| Some(model.error?.powi(2) + (model.value - mean?).powi(2)))
        .map(f64::sqrt))
}
