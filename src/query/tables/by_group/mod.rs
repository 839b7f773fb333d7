//! Divides a table function's input into groups of rows that agree in some columns, as its option `by`
//! asks.

mod per_group;
mod table;
mod vevs;

use std::fmt;

use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, ident, lit};
use datafusion::prelude::DataFrame;

pub(crate) use self::table::{GroupRows, GroupWork, table_by_groups};
use super::correlator_input::CorrelatorInput;
use crate::errors::suggestion;

/// One group, as the name and the value of each of its key columns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ByGroup(pub Vec<(String, ScalarValue)>);

/// The column with exactly this name, or else with this name in another case.
pub(crate) fn column_named<'a>(schema: &'a Schema, name: &str) -> Option<&'a FieldRef> {
    let find = |is_match: &dyn Fn(&str) -> bool| {
        schema.fields().iter().find(|field| is_match(field.name()))
    };
    find(&|column| column == name).or_else(|| find(&|column| column.eq_ignore_ascii_case(name)))
}

/// The columns that an option names.
pub(crate) fn columns_named(
    schema: &Schema,
    names: &[String],
    option: &str,
) -> Result<Vec<FieldRef>> {
    let column = |name: &String| {
        column_named(schema, name).cloned().ok_or_else(|| {
            let hint = suggestion(name, schema.fields().iter().map(|field| field.name().as_str()));
            plan_datafusion_err!("{option} names '{name}', which is no column of the table.{hint}")
        })
    };
    names.iter().map(column).collect()
}

/// The columns that a function's argument `by` names.
pub(crate) fn columns_of_by(
    function: &str,
    table: &LogicalPlan,
    by: Option<Vec<String>>,
) -> Result<Vec<FieldRef>> {
    columns_named(table.schema().as_arrow(), &by.unwrap_or_default(), &format!("{function}: by"))
}

impl ByGroup {
    /// All groups of a table, in order. Without columns, the whole table is one group.
    pub async fn all(
        state: &SessionState,
        plan: &LogicalPlan,
        columns: &[FieldRef],
    ) -> Result<Vec<Self>> {
        if columns.is_empty() {
            return Ok(vec![Self::default()]);
        }
        let keys: Vec<_> = columns.iter().map(|field| ident(field.name())).collect();
        let distinct =
            DataFrame::new(state.clone(), plan.clone()).aggregate(keys.clone(), Vec::new())?;
        let mut groups = Vec::new();
        for batch in distinct.sort_by(keys)?.collect().await? {
            for row in 0..batch.num_rows() {
                let pairs = columns.iter().zip(batch.columns());
                let pairs = pairs.map(|(field, values)| {
                    Ok((field.name().clone(), ScalarValue::try_from_array(values, row)?))
                });
                groups.push(Self(pairs.collect::<Result<_>>()?));
            }
        }
        Ok(groups)
    }

    /// The group's rows of a table, picked by those key columns that the table has.
    pub fn rows_of(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let mut rows = LogicalPlanBuilder::from(plan.clone());
        for (name, value) in &self.0 {
            if let Some(column) =
                column_named(plan.schema().as_arrow(), name).map(|field| ident(field.name()))
            {
                rows = rows.filter(if value.is_null() {
                    column.is_null()
                } else {
                    column.eq(lit(value.clone()))
                })?;
            }
        }
        rows.build()
    }

    pub fn restrict_input(&self, input: &CorrelatorInput) -> Result<CorrelatorInput> {
        Ok(CorrelatorInput { kind: input.kind, plan: self.rows_of(&input.plan)? })
    }

    /// The keys whose names pass a test.
    fn only(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        Self(self.0.iter().filter(|(name, _)| is_kept(name)).cloned().collect())
    }
}

/// Prints the prefix of a message about the group.
impl fmt::Display for ByGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.0.iter().map(|(name, value)| format!("{name}={value}")).collect();
        if pairs.is_empty() { Ok(()) } else { write!(f, "{}: ", pairs.join(", ")) }
    }
}
