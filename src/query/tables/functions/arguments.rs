//! The arguments of a call, as a function sees them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::catalog::TableProvider;
use datafusion::common::{
    DataFusionError, Result, ScalarValue, TableReference, plan_datafusion_err, plan_err,
};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::NamedArgsFunction;
use crate::formats::options::{Options, Value};
use crate::observable::column::has_observables;
use crate::query::tables::by_group::ByGroup;
use crate::query::tables::unnamed;

/// Encodes names and tables as expressions of types that no user writes in a call.
pub(super) mod encode {
    use std::sync::Arc;

    use datafusion::common::{ScalarValue, TableReference};
    use datafusion::logical_expr::{Expr, LogicalPlan, lit, scalar_subquery};

    pub fn name(name: &str) -> Expr {
        lit(ScalarValue::LargeBinary(Some(name.into())))
    }

    pub fn table(table: &TableReference) -> Expr {
        lit(ScalarValue::BinaryView(Some(table.to_quoted_string().into())))
    }

    pub fn plan(plan: LogicalPlan) -> Expr {
        scalar_subquery(Arc::new(plan))
    }
}

/// A positional argument.
#[derive(Clone, Debug)]
pub(crate) enum Argument {
    Value(Value),
    Table(TableReference),
    Plan(Box<LogicalPlan>),
}

impl Argument {
    /// A plan of the table that the argument means. `None` for a value that is no path.
    pub async fn plan(
        self,
        function: &str,
        state: &SessionState,
        open: impl AsyncFnOnce(Vec<String>) -> Result<Arc<dyn TableProvider>>,
    ) -> Result<Option<LogicalPlan>> {
        let table = match self {
            Self::Plan(plan) if !plan.get_parameter_names()?.is_empty() => {
                return plan_err!(
                    "{function}: a table function's subquery cannot have parameters. Filter its result instead"
                );
            }
            Self::Plan(plan) => return Ok(Some(*plan)),
            Self::Table(name) => {
                let found = state.schema_for_ref(name.clone())?.table(name.table()).await?;
                found.ok_or_else(|| {
                    plan_datafusion_err!(
                        "{function}: table '{name}' not found. A path goes in single quotes"
                    )
                })?
            }
            Self::Value(value) => {
                let Some(paths) = paths_of(&value) else { return Ok(None) };
                open(paths).await?
            }
        };
        unnamed::scan("input", table)?.build().map(Some)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Arguments {
    pub function: &'static str,
    pub positional: VecDeque<Argument>,
    pub named: Options,
    /// The named arguments that are tables. A struct with subqueries or observables is a table of one row.
    named_tables: BTreeMap<String, Argument>,
    /// The keys of the groups that these arguments are for, if `per_group` has given them.
    pub groups: ByGroup,
    /// The arguments whose values are one point of a scan.
    pub scanned: Vec<&'static str>,
}

impl Argument {
    /// The table that an expression of [`encode`] stands for.
    fn table(expr: &Expr) -> Option<Self> {
        match expr {
            Expr::Literal(ScalarValue::BinaryView(Some(name)), _) => {
                Some(Self::Table(TableReference::parse_str(&String::from_utf8_lossy(name))))
            }
            Expr::ScalarSubquery(query) => {
                Some(Self::Plan(Box::new(query.subquery.as_ref().clone())))
            }
            _ => None,
        }
    }
}

/// The value of a constant that holds no observable.
fn constant(expr: &Expr) -> Result<Option<Value>> {
    match expr.clone().unalias() {
        Expr::Literal(value, _) if !has_observables(&value.data_type()) => {
            value_at(&value.to_array()?, 0).map(Some)
        }
        _ => Ok(None),
    }
}

impl Arguments {
    pub(super) fn decode(called: &NamedArgsFunction, exprs: &[Expr]) -> Result<Self> {
        let (function, (positional, named_tables, groups, scanned)) =
            (called.name, Default::default());
        let mut arguments = Self {
            function,
            positional,
            named: Options::new(function),
            named_tables,
            groups,
            scanned,
        };
        let mut exprs = exprs.iter();
        while let Some(expr) = exprs.next() {
            if let Expr::Literal(ScalarValue::LargeBinary(Some(name)), _) = expr
                && let Some(value) = exprs.next()
            {
                let name = String::from_utf8_lossy(name);
                let may_be_table = called.named_tables.contains(&name.to_lowercase().as_str());
                arguments.insert_named(&name, value, may_be_table)?;
            } else if let Some(table) = Argument::table(expr) {
                arguments.positional.push_back(table);
            } else {
                let value = constant(expr)?.ok_or_else(|| arguments.not_constant())?;
                arguments.positional.push_back(Argument::Value(value));
            }
        }
        Ok(arguments)
    }

    fn not_constant(&self) -> DataFusionError {
        plan_datafusion_err!("{}: its arguments must be constants", self.function)
    }

    fn insert_named(&mut self, name: &str, expr: &Expr, may_be_table: bool) -> Result<()> {
        let table = match (Argument::table(expr), constant(expr)?) {
            (None, Some(value)) => return self.named.insert(name, value),
            _ if !may_be_table => return Err(self.not_constant()),
            (Some(table), _) => table,
            (None, None) => {
                let row = LogicalPlanBuilder::empty(true).project([expr.clone().alias(name)])?;
                Argument::Plan(Box::new(row.build()?))
            }
        };
        self.named_tables.insert(name.to_lowercase(), table);
        self.named.insert(name, Value::Null)
    }

    /// Gives a named argument a value, in place of any that it has.
    pub fn set(&mut self, name: &str, value: Value) {
        self.named_tables.remove(&name.to_lowercase());
        self.named.set(name, value);
    }

    /// Takes a named argument if it is a table.
    pub fn take_table(&mut self, name: &'static str) -> Option<Argument> {
        let table = self.named_tables.remove(name)?;
        self.named.remove(name);
        Some(table)
    }

    /// The one positional argument, as paths.
    pub fn paths(&mut self) -> Result<Vec<String>> {
        let paths = match self.positional.pop_front() {
            Some(Argument::Value(value)) if self.positional.is_empty() => paths_of(&value),
            _ => None,
        };
        paths.ok_or_else(|| {
            plan_datafusion_err!(
                "{}: expected a path, a glob or a list such as ['a', 'b'], and then options as name => value",
                self.function
            )
        })
    }
}

/// A value as a list of paths. Unlike other lists, paths are never split at commas.
fn paths_of(value: &Value) -> Option<Vec<String>> {
    let path =
        |value: &Value| if let Value::Scalar(path) = value { Some(path.clone()) } else { None };
    match value {
        Value::List(items) => items.iter().map(path).collect(),
        _ => path(value).map(|path| vec![path]),
    }
}

pub(crate) fn value_at(array: &ArrayRef, row: usize) -> Result<Value> {
    let list =
        |items: ArrayRef| (0..items.len()).map(|row| value_at(&items, row)).collect::<Result<_>>();
    Ok(match array.data_type() {
        _ if array.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => Value::Null,
        DataType::List(_) => Value::List(list(array.as_list::<i32>().value(row))?),
        DataType::Struct(fields) => {
            let pairs = fields.iter().zip(array.as_struct().columns());
            Value::Map(
                pairs
                    .map(|(field, values)| Ok((field.name().clone(), value_at(values, row)?)))
                    .collect::<Result<_>>()?,
            )
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let pair = |at| {
                Ok((
                    array_value_to_string(entries.column(0), at)?,
                    value_at(entries.column(1), at)?,
                ))
            };
            Value::Map((0..entries.len()).map(pair).collect::<Result<_>>()?)
        }
        _ => Value::Scalar(array_value_to_string(array, row)?),
    })
}
