//! The functions that go through the GEVP.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int32Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use datafusion::execution::SessionState;

use super::call::Call;
use super::results::{Results, one_batch};
use crate::analysis::doubts;
use crate::analysis::numerics::fit::fit_samples;
use crate::analysis::numerics::mass::Variant;
use crate::analysis::spectrum::{Correlator, Settings, Spectrum};
use crate::query::tables::functions::Arguments;

type Table = Result<Arc<dyn TableProvider>>;

fn settings(arguments: &mut Arguments) -> Result<Settings> {
    let (function, named) = (arguments.function, &mut arguments.named);
    let (t0, ts) =
        (named.take::<u32>("t0")?.map_or(0, i64::from), named.take::<u32>("ts")?.map(i64::from));
    let settings = Settings {
        t0,
        ts,
        states: named.take("states")?.unwrap_or(1),
        cutoff: named.take("cutoff")?,
        is_fitted: false,
    };
    match settings {
        Settings { ts: Some(ts), .. } if ts <= t0 => {
            plan_err!("{function}: ts must be larger than t0")
        }
        Settings { states: 0, .. } => plan_err!("{function}: states must be at least 1"),
        Settings { cutoff: Some(cutoff), .. } if !(0.0..1.0).contains(&cutoff) => {
            plan_err!("{function}: cutoff is a fraction from 0 to below 1, such as 1e-6")
        }
        _ => Ok(settings),
    }
}

/// A table with the rows that `add` makes of each state's correlator.
fn of_states(
    call: Call,
    settings: Settings,
    empty: Results,
    add: impl Fn(&mut Results, i64, &Correlator) -> Result<()> + Copy + Send + Sync + 'static,
) -> Table {
    let lt = call.lt;
    Ok(call.table(empty.schema.clone(), move |ensemble, vacuum| {
        let mut results = empty.clone();
        async move {
            let states = Spectrum::solve(&ensemble, &vacuum, settings, lt)
                .await?
                .project(&ensemble, &vacuum)
                .await?;
            (0..)
                .zip(&states)
                .try_for_each(|(state, correlator)| add(&mut results, state, correlator))?;
            one_batch(results.finish())
        }
    }))
}

fn wants_samples(arguments: &mut Arguments) -> Result<bool> {
    Ok(arguments.named.take("samples")?.unwrap_or(false))
}

pub(super) fn gevp(state: &SessionState, mut arguments: Arguments) -> Table {
    let (settings, empty) = (
        settings(&mut arguments)?,
        Results::new(&["state", "t"], wants_samples(&mut arguments)?, &[]),
    );
    of_states(Call::new(state, arguments)?, settings, empty, |results, state, correlator| {
        correlator
            .iter()
            .for_each(|(t, samples)| results.push(&[state, *t], samples, |_| Vec::new()));
        Ok(())
    })
}

pub(super) fn effective_mass(state: &SessionState, mut arguments: Arguments) -> Table {
    let (settings, empty) = (
        settings(&mut arguments)?,
        Results::new(&["state", "t"], wants_samples(&mut arguments)?, &[]),
    );
    let name = arguments.named.take::<String>("variant")?.map(|name| name.to_lowercase());
    let call = Call::new(state, arguments)?;
    let variant = match name.as_deref() {
        None | Some("log") => Variant::Log,
        Some("arccosh") => Variant::Arccosh,
        Some("cosh") => Variant::Cosh { lt: call.period()? },
        Some(other) => {
            return plan_err!(
                "effective_mass: variant is '{other}'; expected log, cosh or arccosh"
            );
        }
    };
    of_states(call, settings, empty, move |results, state, correlator| {
        if let (Variant::Cosh { lt }, 0) = (variant, state) {
            doubts::check_period(correlator, lt);
        }
        for (&t, samples) in correlator {
            let mass = |sample: usize| {
                variant.mass(t, |t| Some(correlator.get(&t)?[sample])).unwrap_or(f64::NAN)
            };
            results.push(&[state, t], &(0..samples.len()).map(mass).collect::<Vec<_>>(), |_| {
                Vec::new()
            });
        }
        Ok(())
    })
}

pub(super) fn fit_mass(state: &SessionState, mut arguments: Arguments) -> Table {
    let mut settings = settings(&mut arguments)?;
    (settings.ts, settings.is_fitted) = (settings.ts.or(Some(settings.t0 + 1)), true);
    let more =
        [("amplitude", DataType::Float64), ("chi2", DataType::Float64), ("dof", DataType::Int32)];
    let empty = Results::new(&["state"], wants_samples(&mut arguments)?, &more);
    let window = arguments.named.take::<u32>("tmin")?.zip(arguments.named.take::<u32>("tmax")?);
    let correlated = arguments.named.take("correlated")?.unwrap_or(false);
    let call = Call::new(state, arguments)?;
    let Some((tmin, tmax)) = window.filter(|(tmin, tmax)| tmin < tmax) else {
        return plan_err!(
            "fit_mass: give a window of at least two points, as in tmin => 1, tmax => 5"
        );
    };
    let lt = call.period()?;
    of_states(call, settings, empty, move |results, state, correlator| {
        let points = points_in(correlator, tmin.into(), tmax.into())?;
        if state == 0 {
            doubts::check_period(correlator, lt);
        }
        let fits = fit_samples(&points, lt, correlated)
            .map_err(|cause| exec_datafusion_err!("state {state}: {cause}"))?;
        doubts::check_fit(state, &fits, points.len(), lt, correlated);
        let masses: Vec<_> = fits.iter().map(|fit| fit.mass).collect();
        results.push(&[state], &masses, |sample| {
            vec![fits[sample].amplitude, fits[sample].chi2, points.len() as f64 - 2.0]
        });
        Ok(())
    })
}

/// Each separation from `tmin` to `tmax`, with its samples.
fn points_in(correlator: &Correlator, tmin: i64, tmax: i64) -> Result<Vec<(f64, &[f64])>> {
    let [first, last] =
        [correlator.keys().min(), correlator.keys().max()].map(|t| t.copied().unwrap_or_default());
    if tmin < first || tmax > last {
        return exec_err!(
            "the window {tmin}..{tmax} reaches outside the data, which has {} separations from t = {first} to {last}",
            correlator.len()
        );
    }
    let point = |t: i64| match correlator.get(&t) {
        Some(samples) => Ok((t as f64, &samples[..])),
        None => exec_err!(
            "the window {tmin}..{tmax} has a hole: the data lacks t = {t} (time = {})",
            t + 1
        ),
    };
    (tmin..=tmax).map(point).collect()
}

/// `value` is the vector's component. `overlap` is `(C(t0) v)_i / sqrt(C_ii(t0))`: how much of the
/// operator is this state, from -1 to 1, however the operators are scaled.
pub(super) fn gevp_vectors(state: &SessionState, mut arguments: Arguments) -> Table {
    let settings = settings(&mut arguments)?;
    let call = Call::new(state, arguments)?;
    let keys = ["state", "t", "internal", "blocking", "operator"]
        .map(|name| Field::new(name, DataType::Int32, false));
    let schema = Arc::new(Schema::new(
        [&keys[..], &["value", "overlap"].map(|name| Field::new(name, DataType::Float64, false))]
            .concat(),
    ));
    let (lt, nop) = (call.lt, call.nop.unwrap_or(i64::MAX));
    Ok(call.table(schema.clone(), move |ensemble, vacuum| {
        let schema = schema.clone();
        async move {
            let Spectrum { c0, vectors, .. } =
                Spectrum::solve(&ensemble, &vacuum, settings, lt).await?;
            let mut rows = Vec::new();
            for (state, (&t, vectors)) in (0..settings.states)
                .flat_map(|state| vectors.iter().map(move |solved| (state, solved)))
            {
                let vector = &vectors[state];
                let overlap = |i: usize| {
                    c0.row(i).iter().zip(vector).map(|(c, part)| c * part).sum::<f64>()
                        / c0[(i, i)].sqrt()
                };
                let overlaps: Vec<_> = (0..vector.len()).map(overlap).collect();
                let sign = overlaps
                    .iter()
                    .max_by(|a, b| a.abs().total_cmp(&b.abs()))
                    .map_or(1.0, |largest| largest.signum());
                for (i, &internal) in ensemble.operators.iter().enumerate() {
                    let keys = [
                        state as i64,
                        t,
                        internal,
                        (internal - 1) / nop + 1,
                        (internal - 1) % nop + 1,
                    ];
                    rows.push((keys, [sign * vector[i], sign * overlaps[i]]));
                }
            }
            let keys = (0..5).map(|at| {
                Arc::new(rows.iter().map(|row| row.0[at] as i32).collect::<Int32Array>())
                    as ArrayRef
            });
            let values = (0..2).map(|at| {
                Arc::new(rows.iter().map(|row| row.1[at]).collect::<Float64Array>()) as ArrayRef
            });
            one_batch(
                RecordBatch::try_new(schema, keys.chain(values).collect()).map_err(Into::into),
            )
        }
    }))
}
