//! The arguments `priors` and `at`, each of which is a constant or a table.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_err, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use crate::analysis::curve::points::column;
use crate::analysis::curve::priors::GivenPrior;
use crate::analysis::sql::grouped::{plan_of, rows_of};
use crate::formats::options::{FromValue, Value};
use crate::observable::column::{decode, has_observables, is_observable};
use crate::query::tables::by_group::{ByGroup, column_named};
use crate::query::tables::functions::Arguments;
use crate::warnings::warning;

/// Values by name. A bare value has the empty name.
pub(super) struct Named<T>(pub Vec<(String, T)>);

impl<T: FromValue> FromValue for Named<T> {
    fn expected() -> String {
        format!("{}, or such values by name, as in {{x: .., y: ..}}", T::expected())
    }

    fn from_value(value: &Value) -> Option<Self> {
        let Value::Map(pairs) = value else {
            return Some(Self(vec![(String::new(), T::from_value(value)?)]));
        };
        let mut items = Vec::new();
        pairs.iter().for_each(|(name, value)| add_items(name.clone(), value, &mut items));
        items
            .into_iter()
            .map(|(name, value)| Some((name, T::from_value(value)?)))
            .collect::<Option<_>>()
            .map(Self)
    }
}

/// The items of a list `a` are named `a[0]`, `a[1]` and so on.
fn add_items<'a>(name: String, value: &'a Value, items: &mut Vec<(String, &'a Value)>) {
    match value {
        Value::List(list) => list
            .iter()
            .enumerate()
            .for_each(|(at, item)| add_items(format!("{name}[{at}]"), item, items)),
        _ => items.push((name, value)),
    }
}

impl<T> Named<T> {
    /// If there is only one name, it may have been left out.
    pub fn with_default(mut self, names: &[String]) -> Vec<(String, T)> {
        if let ([(name, _)], [only]) = (&mut self.0[..], names)
            && name.is_empty()
        {
            name.clone_from(only);
        }
        self.0
    }
}

pub(super) enum Given<T> {
    Constant(T),
    Table(LogicalPlan),
}

impl<T: FromValue> Given<T> {
    pub fn take(
        state: &SessionState,
        call: &mut Arguments,
        name: &'static str,
    ) -> Result<Option<Self>> {
        Ok(match call.take_table(name) {
            Some(table) => plan_of(state, call.function, table)?.map(Self::Table),
            None => call.named.take(name)?.map(Self::Constant),
        })
    }
}

impl<T> Given<T> {
    pub fn plan(&self) -> Option<&LogicalPlan> {
        if let Self::Table(plan) = self { Some(plan) } else { None }
    }
}

/// A table of priors has the columns `parameter` and `prior`, or is one row with a struct.
pub(super) type GivenPriors = Given<Vec<(String, GivenPrior)>>;

impl GivenPriors {
    pub fn new(given: Option<Given<Named<String>>>, names: &[String]) -> Result<Self> {
        let plan = match given {
            None => return Ok(Self::Constant(Vec::new())),
            Some(Given::Table(plan)) => plan,
            Some(Given::Constant(texts)) => {
                let texts = texts.with_default(names).into_iter();
                return Ok(Self::Constant(
                    texts.map(|(name, text)| (name, GivenPrior::Text(text))).collect(),
                ));
            }
        };
        let schema = plan.schema().as_arrow();
        let is_struct = matches!(&schema.fields()[..], [only] if matches!(only.data_type(), DataType::Struct(_)) && !is_observable(only.data_type()));
        match is_struct
            || ["parameter", "prior"].iter().all(|name| column_named(schema, name).is_some())
        {
            true => Ok(Self::Table(plan)),
            false => {
                plan_err!("fit_curve: a table of priors needs the columns parameter and prior")
            }
        }
    }

    pub fn has_observables(&self) -> bool {
        self.plan().is_some_and(|plan| {
            let schema = plan.schema().as_arrow();
            has_observables(
                column_named(schema, "prior").unwrap_or(&schema.fields()[0]).data_type(),
            )
        })
    }

    pub async fn of_group(
        &self,
        state: &SessionState,
        group: &ByGroup,
    ) -> Result<Vec<(String, GivenPrior)>> {
        let rows = match self {
            Self::Constant(priors) => return Ok(priors.clone()),
            Self::Table(plan) => rows_of(state, group, plan).await?,
        };
        if rows.num_rows() == 0 {
            warning!("fit_curve: {group}the table of priors has no row, so the fit has no priors");
        }
        let mut priors = Vec::new();
        if let Some((names, given)) = column(&rows, "parameter").zip(column(&rows, "prior")) {
            for row in 0..rows.num_rows() {
                priors.push(named_prior(array_value_to_string(names, row)?, &given.slice(row, 1))?);
            }
        } else {
            let structs = rows.column(0).as_struct();
            for (field, given) in structs.fields().iter().zip(structs.columns()) {
                for row in 0..given.len() {
                    priors.push(named_prior(field.name().clone(), &given.slice(row, 1))?);
                }
            }
        }
        Ok(priors)
    }
}

/// Reads a column of one row.
fn named_prior(name: String, given: &ArrayRef) -> Result<(String, GivenPrior)> {
    let prior = match is_observable(given.data_type()) {
        _ if given.logical_null_count() > 0 => None,
        true => decode(given)?.pop().flatten().map(GivenPrior::Observable),
        false if given.data_type().is_numeric() => {
            return exec_err!(
                "the prior of {name} is a number without an error. Give an observable, as another fit does with obs => true"
            );
        }
        false => Some(GivenPrior::Text(array_value_to_string(given, 0)?)),
    };
    prior
        .map_or_else(|| exec_err!("the prior of {name} is NULL"), |prior| Ok((name.clone(), prior)))
}

/// The rows at which the curve is wanted.
pub(super) struct Places {
    /// The models' variables, with the types that they have here.
    pub columns: Vec<FieldRef>,
    pub rows: Given<RecordBatch>,
}

impl Places {
    pub fn new(given: Given<Vec<Named<String>>>, variables: &[FieldRef]) -> Result<Self> {
        let names = Vec::from_iter(variables.iter().map(|field| field.name().clone()));
        let incomplete = || {
            plan_datafusion_err!("fit_curve: each point of at needs all of {}", names.join(", "))
        };
        let points = match given {
            _ if variables.is_empty() => {
                return plan_err!(
                    "fit_curve: the model uses no column, so it is the same everywhere. Leave out at"
                );
            }
            Given::Constant(points) => {
                Vec::from_iter(points.into_iter().map(|point| point.with_default(&names)))
            }
            Given::Table(plan) => {
                let columns =
                    names.iter().map(|name| column_named(plan.schema().as_arrow(), name).cloned());
                let columns = columns.collect::<Option<_>>().ok_or_else(incomplete)?;
                return Ok(Self { columns, rows: Given::Table(plan) });
            }
        };
        let is_known = |given: &String| names.iter().any(|name| name.eq_ignore_ascii_case(given));
        if !points.iter().flatten().all(|(name, _)| is_known(name)) {
            return plan_err!(
                "fit_curve: at takes numbers by these names, as in {{name: 1}}: {}",
                names.join(", ")
            );
        }
        let column = |variable: &FieldRef| {
            let texts = points.iter().map(|point| coordinate(point, variable.name()).map(Some));
            let texts: StringArray = texts.collect::<Option<_>>().ok_or_else(incomplete)?;
            let is_number =
                variable.data_type().is_numeric() || is_observable(variable.data_type());
            let data_type = if is_number { &DataType::Float64 } else { variable.data_type() };
            let column = cast_with_options(
                &texts,
                data_type,
                &CastOptions { safe: false, ..Default::default() },
            );
            Ok((Field::new(variable.name(), data_type.clone(), false), column?))
        };
        let (fields, columns): (Vec<_>, _) = variables.iter().map(column).collect::<Result<_>>()?;
        let rows = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?;
        Ok(Self { columns: rows.schema_ref().fields().to_vec(), rows: Given::Constant(rows) })
    }

    /// A group's rows, with the columns of the variables.
    pub async fn of_group(&self, state: &SessionState, group: &ByGroup) -> Result<RecordBatch> {
        let rows = match &self.rows {
            Given::Constant(rows) => return Ok(rows.clone()),
            Given::Table(plan) => rows_of(state, group, plan).await?,
        };
        let numbers = self.columns.iter().map(|field| rows.schema_ref().index_of(field.name()));
        Ok(rows.project(&numbers.collect::<Result<Vec<_>, _>>()?)?)
    }
}

fn coordinate<'a>(point: &'a [(String, String)], name: &str) -> Option<&'a str> {
    let exact = point.iter().find(|(given, _)| given == name);
    let found = exact.or(point.iter().find(|(given, _)| given.eq_ignore_ascii_case(name)));
    found.map(|(_, text)| text.as_str())
}
