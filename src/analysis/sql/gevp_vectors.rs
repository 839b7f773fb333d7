//! `gevp_vectors`: the components of the GEVP's vectors, with the sign that makes the largest overlap
//! positive.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::SessionState;

use super::Work;
use super::call::AnalysisCall;
use super::gevp::Gevps;
use super::results::{batch_of, one_batch};
use super::shown::Shown;
use crate::analysis::correlator_data::{CorrelatorData, failure};
use crate::analysis::matrices::Matrices;
use crate::analysis::spectrum::{Spectrum, Tried};
use crate::observable::{column, dot};
use crate::query::tables::functions::Arguments;

struct Component {
    keys: Vec<i64>,
    /// The full ensemble's value, and for an observable each sample's.
    samples: Vec<f64>,
    overlap: f64,
}

pub(super) fn gevp_vectors(state: &SessionState, mut arguments: Arguments) -> Work {
    let gevps = Arc::new(Gevps::take(&mut arguments, false)?);
    let shown = Shown::take_obs(&mut arguments, Shown::Errors)?;
    let keys = [&gevps.scan.keys[..], &["state", "t", "internal", "blocking", "operator"]].concat();
    let value = match shown {
        Shown::Observables => Field::new("value", column::data_type(), true),
        _ => Field::new("value", DataType::Float64, false),
    };
    let fields = keys.iter().map(|name| Field::new(*name, DataType::Int32, false));
    let fields = fields.chain([value, Field::new("overlap", DataType::Float64, false)]);
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    AnalysisCall::new(state, arguments, shown)?.table(&schema.clone(), move |data| {
        let (schema, gevps) = (schema.clone(), gevps.clone());
        async move { one_batch(rows(&data, &gevps, &schema).await) }
    })
}

async fn rows(data: &CorrelatorData, gevps: &Gevps, schema: &SchemaRef) -> Result<RecordBatch> {
    let (bins, mut rows) = (data.options.named_bins.as_ref(), Vec::new());
    let matrices = if bins.is_some() { Some(Matrices::whole(data).await?) } else { None };
    for (spectrum, pair) in gevps.solve(data).await?.into_iter().zip(&gevps.scan.points) {
        let spectrum = spectrum.map_err(failure)?;
        let vectors = sampled_vectors(data, &spectrum, matrices.as_ref()).map_err(failure)?;
        for ((state, t), samples) in vectors {
            let keys = [&pair.keys[..], &[state as i64, t]].concat();
            rows.extend(components(data, &spectrum, &keys, &samples));
        }
    }
    let values: ArrayRef = match bins {
        Some(bins) => {
            let observables = rows.iter().map(|row| bins.observable(&row.samples));
            column::encode(&observables.collect::<Tried<Vec<_>>>().map_err(failure)?)
        }
        None => Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.samples[0]))),
    };
    let overlaps = Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.overlap)));
    let key = |at| Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.keys[at]))) as _;
    batch_of(schema, (0..schema.fields().len() - 2).map(key).chain([values, overlaps]))
}

/// For each state and separation, the vector of the full ensemble, and with `matrices` those of the samples.
type SampledVectors = BTreeMap<(usize, i64), Vec<Vec<f64>>>;

fn sampled_vectors(
    data: &CorrelatorData,
    spectrum: &Spectrum,
    matrices: Option<&Matrices>,
) -> Tried<SampledVectors> {
    let mut found = SampledVectors::new();
    let mut add =
        |state, t, vector: &Vec<f64>| found.entry((state, t)).or_default().push(vector.clone());
    for (t, vectors) in &spectrum.vectors {
        vectors.iter().enumerate().for_each(|(state, vector)| add(state, *t, vector));
    }
    if let Some(matrices) = matrices {
        spectrum.solve_samples(data, matrices, |t, samples| {
            for modes in &samples[1..] {
                modes.iter().enumerate().for_each(|(state, (_, vector))| add(state, t, vector));
            }
        })?;
    }
    Ok(found)
}

fn components(
    data: &CorrelatorData,
    spectrum: &Spectrum,
    keys: &[i64],
    samples: &[Vec<f64>],
) -> Vec<Component> {
    let (nop, overlaps) = (data.options.nop.unwrap_or(i64::MAX), spectrum.overlaps(&samples[0]));
    let largest = overlaps.iter().max_by(|a, b| a.abs().total_cmp(&b.abs()));
    let sign = largest.map_or(1.0, |largest| largest.signum());
    // A sample's vector has the sign that makes its product with the full ensemble's positive.
    let dual = overlaps.iter().enumerate().map(|(i, overlap)| overlap * spectrum.c0[(i, i)].sqrt());
    let dual = Vec::from_iter(dual);
    let signs = Vec::from_iter(samples.iter().map(|vector| sign * dot(vector, &dual).signum()));
    let component = |(i, &internal): (usize, &i64)| Component {
        keys: [keys, &[internal, (internal - 1) / nop + 1, (internal - 1) % nop + 1]].concat(),
        samples: samples.iter().zip(&signs).map(|(vector, sign)| sign * vector[i]).collect(),
        overlap: sign * overlaps[i],
    };
    data.ensemble.operators.iter().enumerate().map(component).collect()
}
