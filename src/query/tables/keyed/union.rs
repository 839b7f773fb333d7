//! Builds the `UNION ALL` of some members of a keyed table, with their keys as constant columns.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::catalog::TableProvider;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};

use super::KeyedTable;
use super::filters::passing;
use crate::query::GridTable;
use crate::query::rules::calendar::{as_mixed_dates, calendar_of, have_mixed_calendars};
use crate::query::rules::rewrite::union;
use crate::query::tables::unnamed;
use crate::warnings::warning;

/// A member's rows, and the columns that it gives to the union.
struct Branch {
    number: usize,
    rows: LogicalPlan,
    columns: Vec<Expr>,
}

impl Branch {
    fn field(&self, name: &str) -> Option<&Field> {
        self.rows.schema().as_arrow().field_with_name(name).ok()
    }
}

impl KeyedTable {
    /// The rows of the members that may pass the `filters`. Columns whose names are not `used` need not be right.
    pub(super) fn union(
        &self,
        filters: &[Expr],
        used: &HashSet<String>,
        options: &ConfigOptions,
    ) -> Result<LogicalPlan> {
        let (numbers, mut branches) = (passing(&self.keys, filters, options), Vec::new());
        for (number, table) in numbers.iter().copied().zip(self.tables(&numbers)?) {
            self.check_further_columns(number, table.as_ref(), used)?;
            let rows = match table.downcast_ref::<Self>() {
                Some(inner) => inner.union(filters, used, options)?,
                None => unnamed::scan("member", table)?.build()?,
            };
            branches.push(Branch { number, rows, columns: Vec::new() });
        }
        let (fields, keys) = (self.schema.fields(), self.keys.schema_ref().fields());
        for field in &fields[..fields.len() - keys.len()] {
            self.add_column(field, used.contains(field.name()), &mut branches)?;
        }
        let inputs = branches.into_iter().map(|Branch { number, rows, mut columns }| {
            for (key, values) in keys.iter().zip(self.keys.columns()) {
                let metadata = (!key.metadata().is_empty()).then(|| key.metadata().into());
                let value = lit(ScalarValue::try_from_array(values, number)?);
                columns.push(value.alias_with_metadata(key.name(), metadata));
            }
            LogicalPlanBuilder::from(rows).project(columns)?.build().map(Arc::new)
        });
        match inputs.collect::<Result<Vec<_>>>()? {
            none if none.is_empty() => {
                let schema = DFSchema::try_from(self.schema.clone())?.into();
                Ok(LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema }))
            }
            inputs => union(inputs),
        }
    }

    fn add_column(&self, column: &FieldRef, is_used: bool, branches: &mut [Branch]) -> Result<()> {
        let name = column.name();
        let present = Vec::from_iter(
            branches.iter().filter_map(|branch| Some((branch.number, branch.field(name)?))),
        );
        let is_mixed = have_mixed_calendars(present.iter().map(|(_, field)| *field));
        let clash =
            present.iter().find(|(_, field)| !is_mixed && !go_together(field, present[0].1));
        if let Some((other, field)) = clash.filter(|_| is_used) {
            let [first, other] = [present[0].0, *other].map(|number| self.members[number].name());
            let [found, expected] = [field, present[0].1].map(Field::data_type);
            return plan_err!(
                "{other}: the column '{name}' is {found} here, but {expected} in {first}. Pick those of one type by their keys"
            );
        }
        let (is_left_out, usual) =
            (clash.is_some(), present.first().map_or(&**column, |(_, field)| field));
        let null = lit(ScalarValue::try_new_null(usual.data_type())?);
        let null = null.alias_with_metadata(name, Some(usual.metadata().into()));
        for branch in branches {
            let has_it = branch.field(name).is_some() && !is_left_out;
            if is_used && !has_it {
                let member = self.members[branch.number].name();
                warning!("{member}: has no column '{name}', so it is NULL there");
            }
            let value = if has_it { ident(name) } else { null.clone() };
            branch.columns.push(if is_mixed {
                as_mixed_dates(value.unalias()).alias(name)
            } else {
                value
            });
        }
        Ok(())
    }

    /// A member's columns that the first lacks are left out. Without one that tells rows apart, they would count twice.
    fn check_further_columns(
        &self,
        number: usize,
        table: &dyn TableProvider,
        used: &HashSet<String>,
    ) -> Result<()> {
        let (schema, grid) =
            (table.schema(), table.downcast_ref::<GridTable>().map(GridTable::grid));
        let is_further = |field: &&FieldRef| self.schema.index_of(field.name()).is_err();
        for name in schema.fields().iter().filter(is_further).map(|field| field.name()) {
            let member = self.members[number].name();
            let is_dimension = ["channel", "replica"].contains(&name.as_str())
                || grid
                    .iter()
                    .flat_map(|grid| grid.axes())
                    .any(|axis| axis.name == *name && axis.len > 1);
            if is_dimension {
                return plan_err!(
                    "{member}: has the dimension '{name}', which the first key's files lack. Read it apart from those"
                );
            } else if self.schema.fields().iter().all(|field| used.contains(field.name())) {
                warning!(
                    "{member}: its column '{name}' is left out, since the first key's files lack it"
                );
            }
        }
        Ok(())
    }
}

/// Whether a union of two columns keeps the meaning of both.
fn go_together(a: &Field, b: &Field) -> bool {
    let kinds: [fn(&DataType) -> bool; 4] = [
        DataType::is_numeric,
        DataType::is_string,
        |data_type| matches!(data_type, DataType::Timestamp(..)),
        |data_type| matches!(data_type, DataType::Duration(_)),
    ];
    let is_same_kind = kinds.iter().any(|is_kind| is_kind(a.data_type()) && is_kind(b.data_type()));
    (is_same_kind || a.data_type() == b.data_type())
        && calendar_of(a).is_some() == calendar_of(b).is_some()
}
