//! The argument `per_group`: a table that gives groups arguments of their own, such as a fit's window.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;

use super::{ByGroup, column_named};
use crate::formats::options::Value;
use crate::query::settings::Resources;
use crate::query::tables::by_url::small_table_at;
use crate::query::tables::functions::{Argument, Arguments, value_at};

const MAX_ROWS: usize = 1 << 16;

/// One row of the table.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct GroupArguments {
    /// The row is for each group that has these keys.
    pub keys: ByGroup,
    /// The arguments that are not NULL.
    values: Vec<(String, Value)>,
}

/// Takes `per_group` from a call: a table's name, a subquery or a path.
pub(super) fn take_table(
    state: &SessionState,
    call: &mut Arguments,
) -> Result<Option<LogicalPlan>> {
    let function = call.function;
    let table = match call.take_table("per_group") {
        Some(table) => Some(table),
        None => call.named.take("per_group")?.map(|path| Argument::Value(Value::Scalar(path))),
    };
    let Some(table) = table else { return Ok(None) };
    let open = async |paths| small_table_at(state, function, paths).await;
    Resources::of(state).background.block_on(table.plan(function, state, open))
}

impl GroupArguments {
    /// Reads the table, which has some of the columns that `by` names. Without one, there is one row for all groups.
    pub async fn read(
        state: &SessionState,
        table: Option<&LogicalPlan>,
        by: &[String],
    ) -> Result<Vec<Self>> {
        let Some(table) = table else { return Ok(vec![Self::default()]) };
        let limited = DataFrame::new(state.clone(), table.clone()).limit(0, Some(MAX_ROWS + 1))?;
        let batches = limited.execute_stream().await?;
        let rows = concat_batches(&batches.schema(), &batches.try_collect::<Vec<_>>().await?)?;
        let keys =
            Vec::from_iter(by.iter().filter_map(|name| column_named(rows.schema_ref(), name)));
        if keys.is_empty() {
            return plan_err!("per_group needs by => [..], and one or more of its columns");
        } else if !(1..=MAX_ROWS).contains(&rows.num_rows()) {
            return plan_err!("per_group needs a row for each group, and takes {MAX_ROWS} at most");
        }
        (0..rows.num_rows()).map(|row| Self::of_row(&rows, row, &keys)).collect()
    }

    fn of_row(rows: &RecordBatch, row: usize, keys: &[&FieldRef]) -> Result<Self> {
        let mut arguments = Self::default();
        for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
            let name = field.name().clone();
            match value_at(column, row)? {
                _ if keys.contains(&field) => {
                    arguments.keys.0.push((name, ScalarValue::try_from_array(column, row)?))
                }
                Value::Null => {}
                value => arguments.values.push((name, value)),
            }
        }
        Ok(arguments)
    }

    /// The call for the row's groups. The row's arguments replace those of the whole call.
    pub fn applied_to(&self, call: &Arguments) -> Arguments {
        let mut call = call.clone();
        call.groups = self.keys.clone();
        self.values.iter().for_each(|(name, value)| call.set(name, value.clone()));
        call
    }

    fn is_for(&self, group: &ByGroup) -> bool {
        self.keys.0.iter().all(|(name, value)| {
            let mut own = group.0.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name));
            // Either way a cast may round, but not both ways.
            let equals =
                |a: &ScalarValue, b: &ScalarValue| a.cast_to(&b.data_type()).is_ok_and(|a| a == *b);
            own.any(|(_, own)| equals(own, value) && equals(value, own))
        })
    }

    /// The number of each group's row. Each group must have exactly one, and each row a group.
    pub fn assign(rows: &[Self], groups: &[ByGroup]) -> Result<Vec<usize>> {
        let is_unused =
            |row: &&Self| !row.keys.0.is_empty() && !groups.iter().any(|group| row.is_for(group));
        if let Some(Self { keys, .. }) = rows.iter().find(is_unused) {
            return plan_err!(
                "{keys}per_group has arguments for this group, but the table has no such group"
            );
        }
        let row_of = |group: &ByGroup| {
            let mut found = (0..rows.len()).filter(|row| rows[*row].is_for(group));
            match (found.next(), found.next()) {
                (Some(row), None) => Ok(row),
                (None, _) => {
                    Err(plan_datafusion_err!("{group}per_group has no row for this group"))
                }
                _ => Err(plan_datafusion_err!("{group}per_group has several rows for this group")),
            }
        };
        groups.iter().map(row_of).collect()
    }
}
