//! A table that was passed to a function as correlators or VEVs.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};

use super::by_group::column_named;
use super::functions::{Argument, Arguments};
use super::keyed::expand;
use crate::formats::correlator::{CorrelatorOptions, Kind};
use crate::query::settings::Resources;
use crate::query::{CorrelatorTable, KeyedTable};

#[derive(Clone, Debug)]
pub(crate) struct CorrelatorInput {
    pub kind: Kind,
    /// The rows, with the kind's index columns as integers and its value column as `Float64` under their
    /// usual names, and any other columns of the table.
    pub plan: LogicalPlan,
}

impl CorrelatorInput {
    /// Takes `corr [, vev]` from a call: table names, subqueries or paths.
    pub fn from_call(state: &SessionState, call: &mut Arguments) -> Result<(Self, Option<Self>)> {
        let function = call.function;
        let usage = || {
            plan_datafusion_err!(
                "{function}: expected the correlators and, if there are any, the VEVs: each a table, a (subquery) or a 'path'"
            )
        };
        let reading = CorrelatorOptions::for_arguments(&mut call.named)?;
        if reading.is_some() && !matches!(call.positional.front(), Some(Argument::Value(_))) {
            return plan_err!(
                "{function}: options for reading go with a 'path'. Give them to read_correlators"
            );
        }
        let mut next = |kind: Kind| {
            let Some(argument) = call.positional.pop_front() else { return Ok(None) };
            let mut options = reading.clone().unwrap_or_default();
            if kind == Kind::Vevs {
                options.foreign = Default::default();
            }
            let open = async |paths| {
                CorrelatorTable { kind, paths, options, anonymous: None }.open(state).await
            };
            let plan =
                Resources::of(state).background.block_on(argument.plan(function, state, open))?;
            Self::new(function, kind, plan.ok_or_else(usage)?).map(Some)
        };
        let inputs = (next(Kind::Correlators)?.ok_or_else(usage)?, next(Kind::Vevs)?);
        if call.positional.is_empty() { Ok(inputs) } else { Err(usage()) }
    }

    pub fn of_table(function: &str, kind: Kind, table: Arc<dyn TableProvider>) -> Result<Self> {
        Self::new(function, kind, scan_of(table)?)
    }

    fn new(function: &str, kind: Kind, plan: LogicalPlan) -> Result<Self> {
        let schema = plan.schema().clone();
        let needed: Vec<_> = kind.index_columns().chain([kind.value_column()]).collect();
        let table = kind.name();
        let mut columns = Vec::new();
        for &name in &needed {
            let matches: Vec<_> = schema
                .iter()
                .filter(|(_, field)| field.name().eq_ignore_ascii_case(name))
                .collect();
            let [(qualifier, field)] = matches[..] else {
                let found: Vec<_> =
                    schema.fields().iter().map(|field| field.name().as_str()).collect();
                let fault = if matches.is_empty() { "no column" } else { "more than one column" };
                let (needed, found) = (needed.join(", "), found.join(", "));
                return plan_err!(
                    "{function}: the {table} have {fault} '{name}'. They need {needed}; they have {found}"
                );
            };
            let column = Expr::Column(Column::from((qualifier, field)));
            let (is_value, found) = (name == kind.value_column(), field.data_type());
            let converted = match found {
                DataType::Float64 if is_value => column,
                DataType::Int32 | DataType::Int64 if !is_value => column,
                _ if is_value && found.is_numeric() => cast(column, DataType::Float64),
                _ if !is_value && found.is_integer() => cast(column, DataType::Int64),
                _ => {
                    let expected = if is_value { "numbers" } else { "integers" };
                    return plan_err!(
                        "{function}: column '{name}' of the {table} is {found}; expected {expected}. CAST it in a subquery"
                    );
                }
            };
            columns.push(converted.alias(name));
        }
        let is_other = |name: &str| {
            !needed.iter().any(|column| column.eq_ignore_ascii_case(name))
                && schema.fields_with_unqualified_name(name).len() == 1
        };
        columns.extend(
            schema.columns().into_iter().filter(|column| is_other(&column.name)).map(Expr::Column),
        );
        Ok(Self { kind, plan: LogicalPlanBuilder::from(plan).project(columns)?.build()? })
    }

    /// The same rows, with the members of keyed tables written out.
    pub fn expanded(&self, state: &SessionState) -> Result<Self> {
        Ok(Self { kind: self.kind, plan: expand(self.plan.clone(), state.config_options())? })
    }

    /// The columns whose values are different ensembles or channels, which must not be taken for one.
    pub fn separating_columns(&self) -> Vec<FieldRef> {
        let (schema, keys) = (self.plan.schema().as_arrow(), KeyedTable::named_keys_in(&self.plan));
        let mut columns = Vec::new();
        for name in ["ensemble", "channel"].into_iter().chain(keys.iter().map(String::as_str)) {
            let column = column_named(schema, name).filter(|column| !columns.contains(*column));
            columns.extend(column.filter(|_| name != "replica").cloned());
        }
        columns
    }
}

fn scan_of(table: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    super::unnamed::scan("input", table)?.build()
}
