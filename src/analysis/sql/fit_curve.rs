//! `fit_curve` as a table function: its arguments and its rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlanBuilder, ident, lit};
use futures::FutureExt;

use super::Table;
use super::grouped::Grouped;
use super::results::{batch_of, one_batch};
use crate::analysis::correlator_data::failure;
use crate::analysis::curve::formula::Formula;
use crate::analysis::curve::{CurveFit, FittedCurve, points};
use crate::analysis::numerics::least_squares::p_value;
use crate::analysis::numerics::resampling::ResamplingMethod;
use crate::analysis::sample_checks::check_alike;
use crate::analysis::sample_kinds::{SERIES_KEY, SampleKind, SampleSources};
use crate::analysis::spectrum::Tried;
use crate::analysis::warnings::is_absurd;
use crate::errors::message;
use crate::formats::options::{FromValue, Value};
use crate::query::rules::rewrite::Scope;
use crate::query::tables::by_group::column_named;
use crate::query::tables::functions::Arguments;
use crate::warnings::warning;

/// Numbers by name. A bare number has the empty name.
struct NamedNumbers(BTreeMap<String, f64>);

impl FromValue for NamedNumbers {
    fn expected() -> String {
        "a number, or numbers by name, as in {x: 1, y: 0.5}".to_owned()
    }

    fn from_value(value: &Value) -> Option<Self> {
        let Value::Map(pairs) = value else {
            return f64::from_value(value).map(|number| Self([(String::new(), number)].into()));
        };
        pairs
            .iter()
            .map(|(name, number)| Some((name.clone(), f64::from_value(number)?)))
            .collect::<Option<_>>()
            .map(Self)
    }
}

impl NamedNumbers {
    /// Puts the numbers in the order of `names`. If there is only one name, it may be left out.
    fn arranged(self, option: &str, names: &[String]) -> Result<Vec<Option<f64>>> {
        let mut numbers = vec![None; names.len()];
        for (given, value) in self.0 {
            let exact = names
                .iter()
                .position(|name| *name == given)
                .or(names.iter().position(|name| name.eq_ignore_ascii_case(&given)));
            let Some(at) = exact.or((given.is_empty() && names.len() == 1).then_some(0)) else {
                return plan_err!(
                    "fit_curve: {option} takes numbers by these names, as in {{name: 1}}: {}",
                    names.join(", ")
                );
            };
            numbers[at] = Some(value);
        }
        Ok(numbers)
    }
}

pub(super) fn fit_curve(state: &SessionState, mut arguments: Arguments) -> Table {
    let named = &mut arguments.named;
    let (model, start, at) = (
        named.take::<String>("model")?,
        named.take::<NamedNumbers>("start")?,
        named.take::<Vec<NamedNumbers>>("at")?,
    );
    let (correlated, method) =
        (named.take("correlated")?.unwrap_or(false), named.take::<String>("resampling")?);
    let grouped = Grouped::of_call(state, arguments)?;
    let model = model.ok_or_else(|| {
        plan_datafusion_err!("fit_curve: give a model, as in model => 'c0 + c1 * a2'")
    })?;
    let table = grouped.plan.schema().as_arrow();
    let has =
        |name: &str| column_named(table, name).is_some_and(|field| field.data_type().is_numeric());
    let has_samples =
        column_named(table, "sample").is_some_and(|field| field.data_type().is_integer());
    if !has("value") || !(has_samples || (has("error") && !has("sample"))) {
        return plan_err!("fit_curve: the points need a column value, and either error or sample");
    }
    let formula = Formula::new(state, &model, table).map_err(|error| {
        plan_datafusion_err!("fit_curve: the model '{model}': {}", message(&error))
    })?;
    let start =
        start.unwrap_or(NamedNumbers(BTreeMap::new())).arranged("start", &formula.parameters)?;
    if at.is_some() && formula.variables.is_empty() {
        return plan_err!(
            "fit_curve: the model uses no column, so it is the same everywhere. Leave out at"
        );
    }
    let coordinates_of = |point: NamedNumbers| {
        let coordinates: Option<Vec<_>> =
            point.arranged("at", &formula.variables)?.into_iter().collect();
        coordinates.ok_or_else(|| {
            plan_datafusion_err!(
                "fit_curve: each point of at needs all of {}",
                formula.variables.join(", ")
            )
        })
    };
    let at = at
        .map(|points| points.into_iter().map(coordinates_of).collect::<Result<_>>())
        .transpose()?;
    let above = LogicalPlanBuilder::from(grouped.plan.clone()).filter(lit(true))?.build()?;
    let (scope, column) =
        (Scope::of(&above), |name| column_named(table, name).map(|field| ident(field.name())));
    let sources = column("sample").map(|sample| SampleSources::of(&sample, &scope));
    if column("ensemble").is_none() && grouped.by.is_empty() {
        sources.iter().try_for_each(check_alike)?;
    }
    let counts = sources.as_ref().map(SampleSources::counts).unwrap_or_default();
    let series = column("error").filter(|_| !has_samples).map_or(0, |error| {
        scope
            .origins(&error)
            .iter()
            .filter(|origin| origin.field.metadata().contains_key(SERIES_KEY))
            .count()
    });
    let request =
        CurveFit { formula, start, at, correlated, method: method_of(sources, method)?, counts };
    let schema = schema_of(&request, !grouped.by.is_empty());
    let shared = Arc::new((grouped.clone(), request, schema.clone()));
    let table = grouped.table(&schema, move |state, group, _| {
        let shared = shared.clone();
        let rows = async move {
            let (grouped, request, schema) = &*shared;
            let rows = grouped.rows_of(&state, &group).await?;
            if series > 0 && points::most_of_one_ensemble(&rows)? > series {
                warning!(
                    "fit_curve: these points are of the same bins, and their errors are taken for independent, so the fit's error is too small. Make them with samples => true, or name independent ones in a column ensemble"
                );
            }
            let parts = points::point_sets(&rows, &request.formula.variables);
            let fitted = parts.map_err(|error| message(&error)).and_then(|parts| request.fit(&parts));
            match &fitted {
                Err(problem) if grouped.by.is_empty() => return Err(failure(problem.clone())),
                Ok(FittedCurve { chi2, dof, .. }) if is_absurd(*chi2, *dof) => warning!(
                    "fit_curve: {group}chi2 is {chi2:.0} for {dof} degrees of freedom, so the model does not describe the points, or it needs start => {{..}}"
                ),
                _ => {}
            }
            one_batch(rows_of(request, fitted, schema))
        };
        rows.boxed()
    });
    Ok(Arc::new(table?))
}

/// Finds how the points were resampled. Samples that do not say, such as those of a CSV file, are taken for
/// a jackknife's, with a warning.
fn method_of(sources: Option<SampleSources>, given: Option<String>) -> Result<ResamplingMethod> {
    let mut methods = match given.map(|name| name.to_lowercase()).as_deref() {
        None => Vec::new(),
        Some("jackknife") => vec![ResamplingMethod::Jackknife],
        Some("bootstrap") => vec![ResamplingMethod::Bootstrap],
        Some(other) => {
            return plan_err!(
                "fit_curve: resampling is '{other}'; expected 'jackknife' or 'bootstrap'"
            );
        }
    };
    if let Some(SampleSources { kinds, has_unknown, .. }) = sources {
        if methods.is_empty() && (has_unknown || kinds.is_empty()) {
            warning!(
                "fit_curve: these samples do not say how they were made, and are taken for a jackknife's. Give resampling => 'jackknife' or 'bootstrap'"
            );
        }
        methods.extend(kinds.iter().map(SampleKind::method));
    }
    methods.dedup();
    match methods[..] {
        [] => Ok(ResamplingMethod::Jackknife),
        [only] => Ok(only),
        _ => plan_err!(
            "fit_curve: the points have both jackknife and bootstrap samples, or others than resampling says"
        ),
    }
}

fn schema_of(request: &CurveFit, has_problems: bool) -> SchemaRef {
    let keys = match request.at {
        Some(_) => request
            .formula
            .variables
            .iter()
            .map(|name| Field::new(name, DataType::Float64, false))
            .collect(),
        None => vec![Field::new("parameter", DataType::Utf8, false)],
    };
    let number = |name| {
        Field::new(name, if name == "dof" { DataType::Int32 } else { DataType::Float64 }, true)
    };
    let fields = keys.into_iter().chain(["value", "error", "chi2", "dof", "p_value"].map(number));
    Arc::new(Schema::new(
        fields
            .chain(has_problems.then(|| Field::new("problem", DataType::Utf8, true)))
            .collect::<Vec<_>>(),
    ))
}

fn rows_of(
    request: &CurveFit,
    fitted: Tried<FittedCurve>,
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let Formula { variables, parameters, .. } = &request.formula;
    let count = request.at.as_ref().map_or(parameters.len(), Vec::len);
    let numbers = |of: &dyn Fn(usize) -> f64| {
        Arc::new(Float64Array::from_iter(
            (0..count).map(|row| Some(of(row)).filter(|number| !number.is_nan())),
        )) as ArrayRef
    };
    let mut columns = match &request.at {
        Some(points) => (0..variables.len()).map(|at| numbers(&|row| points[row][at])).collect(),
        None => vec![Arc::new(StringArray::from(parameters.clone())) as ArrayRef],
    };
    let values_of = |row: usize| {
        let Ok(FittedCurve { quantities, chi2, dof, is_complete }) = &fitted else {
            return [f64::NAN; 5];
        };
        [
            quantities[row].0,
            quantities[row].1,
            *chi2,
            *dof as f64,
            if *is_complete { p_value(*chi2, *dof) } else { f64::NAN },
        ]
    };
    columns.extend((0..5).map(|at| numbers(&|row| values_of(row)[at])));
    columns.push(Arc::new(StringArray::from(vec![fitted.as_ref().err().cloned(); count])));
    batch_of(schema, columns.into_iter())
}
