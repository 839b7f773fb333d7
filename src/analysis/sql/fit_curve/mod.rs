//! `fit_curve` as a table function: checks its arguments, and runs each group's fits.

mod rows;
mod scan;
mod side_tables;
mod table_errors;

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::{concat_batches, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;

use self::rows::{Outcome, schema_of};
use self::scan::{Choice, Scan};
use self::side_tables::{Given, GivenPriors, Named, Places};
use self::table_errors::TableErrors;
use super::Work;
use super::grouped::{Grouped, rows_of};
use super::results::one_batch;
use crate::analysis::correlator_data::failure;
use crate::analysis::curve::formula::Formula;
use crate::analysis::curve::parameter::ByParameter;
use crate::analysis::curve::plain_sql::PlainSql;
use crate::analysis::curve::points::{Errors, column};
use crate::analysis::curve::priors::Priors;
use crate::analysis::curve::{CurveFit, FittedCurve};
use crate::analysis::fingerprint::Fingerprint;
use crate::analysis::warnings::is_absurd;
use crate::errors::message;
use crate::observable::column::{is_observable, values};
use crate::query::rules::workarounds::parse_expr;
use crate::query::tables::by_group::{ByGroup, column_named};
use crate::query::tables::functions::Arguments;
use crate::warnings::warning;

struct Request {
    grouped: Grouped,
    errors: TableErrors,
    scan: Scan,
    models: Models,
    /// The conditions that a point must meet to be fitted.
    conditions: Vec<PlainSql>,
    start: ByParameter<f64>,
    priors: GivenPriors,
    places: Option<Places>,
    correlated: Option<bool>,
    gives_observables: bool,
    schema: SchemaRef,
}

struct Models {
    formulas: Vec<Formula>,
    /// These two have what any model has. The variables are columns of the table, and not of the scan.
    parameters: Vec<String>,
    variables: Vec<FieldRef>,
}

pub(super) fn fit_curve(state: &SessionState, arguments: Arguments) -> Work {
    let request = Arc::new(Request::new(state, arguments)?);
    let side_tables =
        [request.priors.plan(), request.places.as_ref().and_then(|places| places.rows.plan())];
    let beside = side_tables.into_iter().flatten().cloned().collect();
    let (grouped, schema) = (request.grouped.clone(), request.schema.clone());
    let rows = move |state: SessionState, group: ByGroup, _| {
        let request = request.clone();
        async move { one_batch(request.fit_group(&state, &group).await) }.boxed()
    };
    Ok(grouped.work(&schema, beside, Box::new(rows)))
}

impl Models {
    fn new(state: &SessionState, scan: &Scan, table: &Schema) -> Result<Self> {
        let (mut models, columns) = (
            Self { formulas: Vec::new(), parameters: Vec::new(), variables: Vec::new() },
            scan.with_columns(table)?,
        );
        for text in scan.values_of("model") {
            let formula = Formula::new(state, &text.to_string(), &columns).map_err(|error| {
                plan_datafusion_err!("fit_curve: the model '{text}': {}", message(&error))
            })?;
            add_new(&mut models.parameters, formula.parameters.iter());
            add_new(
                &mut models.variables,
                formula
                    .variables
                    .iter()
                    .filter(|field| table.fields().iter().any(|column| column == *field)),
            );
            models.formulas.push(formula);
        }
        match models.formulas.is_empty() {
            true => plan_err!("fit_curve: give a model, as in model => 'c0 + c1 * a2'"),
            false => Ok(models),
        }
    }

    fn of(&self, choice: &Choice) -> &Formula {
        let text = choice.value_of("model").map(ScalarValue::to_string);
        let chosen = self.formulas.iter().find(|formula| Some(&formula.text) == text.as_ref());
        chosen.unwrap_or(&self.formulas[0])
    }
}

/// The points' columns, with those as observables that are so in the table of `at`. The model must be able to take
/// both.
fn with_observables_of(points: &Schema, places: Option<&LogicalPlan>) -> Schema {
    let widened = |field: &FieldRef| {
        let of_places =
            places.and_then(|places| column_named(places.schema().as_arrow(), field.name()));
        let observable = of_places.filter(|other| is_observable(other.data_type()));
        observable.map_or(Field::clone(field), |other| Field::clone(other).with_name(field.name()))
    };
    Schema::new(Vec::from_iter(points.fields().iter().map(widened)))
}

fn add_new<'a, T: Clone + PartialEq + 'a>(list: &mut Vec<T>, items: impl Iterator<Item = &'a T>) {
    for item in items {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}

/// Compiles `keep`, `tmin` and `tmax`.
fn conditions(
    state: &SessionState,
    scan: &Scan,
    table: &Schema,
    keep: Option<String>,
) -> Result<Vec<PlainSql>> {
    let mut texts = Vec::from_iter(keep);
    for (end, relation) in [("tmin", ">="), ("tmax", "<=")] {
        let Some(first) = scan.values_of(end).first() else { continue };
        let t = column_named(table, "t").filter(|_| first.data_type().is_numeric());
        let t = t.ok_or_else(|| {
            plan_datafusion_err!(
                "fit_curve: {end} is a number, and needs a column t. For another column, use keep"
            )
        })?;
        texts.push(format!("\"{}\" {relation} {end}", t.name()));
    }
    let columns = Arc::new(scan.with_columns(table)?);
    let compile = |text: &String| {
        let condition = parse_expr(state, text)
            .and_then(|parsed| PlainSql::new(state, &parsed, &columns, Some(DataType::Boolean)));
        condition.map_err(|error| {
            plan_datafusion_err!("fit_curve: the condition '{text}': {}", message(&error))
        })
    };
    texts.iter().map(compile).collect()
}

fn fraction(svdcut: &ScalarValue) -> Option<f64> {
    svdcut.to_string().parse().ok().filter(|svdcut| (0.0..1.0).contains(svdcut))
}

impl Request {
    fn new(state: &SessionState, mut call: Arguments) -> Result<Self> {
        let (priors, at) =
            (Given::take(state, &mut call, "priors")?, Given::take(state, &mut call, "at")?);
        let (scan, start) = (Scan::take(&mut call.named)?, call.named.take::<Named<f64>>("start")?);
        let (keep, correlated) = (call.named.take("keep")?, call.named.take("correlated")?);
        let resampling = call.named.take::<String>("resampling")?;
        let wants_observables = call.named.take("obs")?.unwrap_or(false);
        let grouped = Grouped::of_call(state, call)?;
        let table = grouped.plan.schema().as_arrow();
        let errors = TableErrors::of(&grouped, resampling.as_deref())?;
        let models = Models::new(
            state,
            &scan,
            &with_observables_of(table, at.as_ref().and_then(Given::plan)),
        )?;
        let conditions = conditions(state, &scan, table, keep)?;
        let start = start.map(|start| start.with_default(&models.parameters)).unwrap_or_default();
        let start = ByParameter::new(start, &models.parameters)
            .map_err(|cause| plan_datafusion_err!("fit_curve: start {cause}"))?;
        let priors = GivenPriors::new(priors, &models.parameters)?;
        let places = at.map(|at| Places::new(at, &models.variables)).transpose()?;
        let place_columns = places.as_ref().map(|places| &places.columns[..]);
        let mut columns = models.variables.iter().chain(place_columns.unwrap_or_default());
        let gives_observables = wants_observables
            || errors.errors == Errors::Observables
            || priors.has_observables()
            || columns.any(|field| is_observable(field.data_type()));
        let has_problems = scan.is_scan() || !grouped.by.is_empty();
        let schema = schema_of(&scan, place_columns, gives_observables, has_problems)?;
        let request = Self {
            grouped,
            errors,
            scan,
            models,
            conditions,
            start,
            priors,
            places,
            correlated,
            gives_observables,
            schema,
        };
        request.check().map(|()| request)
    }

    fn check(&self) -> Result<()> {
        let cuts = self.scan.values_of("svdcut");
        if !cuts.iter().all(|svdcut| fraction(svdcut).is_some()) {
            plan_err!("fit_curve: svdcut is a fraction from 0 to below 1, such as 1e-3")
        } else if !cuts.is_empty() && self.correlated == Some(false) {
            plan_err!("fit_curve: svdcut changes the correlations, so it needs correlated => true")
        } else if self.gives_observables && matches!(self.errors.errors, Errors::Samples(_)) {
            plan_err!(
                "fit_curve: samples do not go with observables. Make the values observables with obs_of_samples"
            )
        } else {
            Ok(())
        }
    }

    async fn fit_group(&self, state: &SessionState, group: &ByGroup) -> Result<RecordBatch> {
        let rows = rows_of(state, group, &self.grouped.plan).await?;
        self.errors.warn_of_shared_bins(&rows)?;
        let priors =
            Priors::parse(self.priors.of_group(state, group).await?, &self.models.parameters)
                .map_err(failure)?;
        let places = match &self.places {
            Some(places) => Some(places.of_group(state, group).await?),
            None => None,
        };
        let values = column(&rows, "value").map(values).transpose()?;
        let data = Fingerprint::of_numbers(values.iter().flatten().flatten());
        let (inputs, mut batches) = (GroupInputs { group, rows, priors, places, data }, Vec::new());
        for choice in self.scan.choices() {
            batches.push(self.fit_one(state, &inputs, &choice)?.rows(&self.schema)?);
            tokio::task::yield_now().await;
        }
        Ok(concat_batches(&self.schema, &batches)?)
    }

    fn fit_one<'a>(
        &'a self,
        state: &SessionState,
        inputs: &'a GroupInputs,
        choice: &Choice,
    ) -> Result<Outcome<'a>> {
        let mut rows = choice.with_columns(&inputs.rows)?;
        for condition in &self.conditions {
            rows = filter_record_batch(&rows, condition.evaluate(&rows)?.as_boolean())?;
        }
        let (formula, svdcut) =
            (self.models.of(choice), choice.value_of("svdcut").and_then(fraction));
        let at = inputs.places.as_ref().map(|places| choice.with_columns(places)).transpose()?;
        let fit = CurveFit {
            state,
            formula,
            start: &self.start,
            priors: &inputs.priors,
            at: at.as_ref(),
            errors: self.errors.errors,
            correlated: self.correlated.unwrap_or(svdcut.is_some()),
            svdcut: svdcut.filter(|svdcut| *svdcut > 0.0),
            gives_observables: self.gives_observables,
            counts: &self.errors.counts,
            data: inputs.data,
            whose: &inputs.group.to_string(),
        };
        let fitted = fit.fit(&rows);
        match &fitted {
            _ if self.scan.is_scan() => {}
            Err(problem) if self.grouped.by.is_empty() => return Err(failure(problem.clone())),
            Err(_) => {}
            Ok(fitted) => self.warn_if_doubtful(inputs, fitted),
        }
        let cut_per_point = inputs.rows.num_rows() as f64 / rows.num_rows() as f64 - 1.0;
        Ok(Outcome {
            keys: choice.keys(),
            formula,
            places: inputs.places.as_ref(),
            fitted,
            cut_per_point,
        })
    }

    /// A scan is meant to have bad fits, and parameters that only some of them have.
    fn warn_if_doubtful(&self, inputs: &GroupInputs, fitted: &FittedCurve) {
        let (FittedCurve { parameters, chi2, dof, .. }, group) = (fitted, inputs.group);
        if is_absurd(*chi2, *dof) {
            warning!(
                "fit_curve: {group}chi2 is {chi2:.0} for {dof} degrees of freedom, so the model does not describe the points, or it needs start => {{..}}"
            );
        }
        let mut names = inputs.priors.0.iter().map(|(name, _)| name);
        let unused = names.find(|name| !parameters.iter().any(|parameter| name.covers(parameter)));
        if let Some(name) = unused.filter(|_| self.grouped.by.is_empty()) {
            warning!(
                "fit_curve: the prior of {name} is not used, since the fit has no such parameter. Indices count from 0"
            );
        }
    }
}

/// What all fits of one group share.
struct GroupInputs<'a> {
    group: &'a ByGroup,
    rows: RecordBatch,
    priors: Priors,
    places: Option<RecordBatch>,
    data: Fingerprint,
}
