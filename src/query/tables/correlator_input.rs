//! A table that was passed to a function as correlators or VEVs.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, col, lit};
use datafusion::prelude::DataFrame;

use super::functions::{Argument, Arguments};
use super::rows::RowTable;
use crate::formats::Origin;
use crate::formats::correlator::{CorrelatorOptions, HeaderRow, Kind, header_fields};
use crate::query::settings::Resources;
use crate::query::{CorrelatorTable, GridTable};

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

    /// Whether the rows are all of one table's, as they are stored.
    pub fn is_whole_table(&self) -> bool {
        let is_column = |expr: &Expr| {
            expr.clone()
                .unalias()
                .try_as_col()
                .is_some_and(|column| column.name == expr.qualified_name().1)
        };
        let changes_rows = |plan: &LogicalPlan| {
            Ok(match plan {
                LogicalPlan::Projection(projection) => !projection.expr.iter().all(is_column),
                LogicalPlan::TableScan(scan) => !scan.filters.is_empty() || scan.fetch.is_some(),
                LogicalPlan::SubqueryAlias(_) => false,
                _ => true,
            })
        };
        matches!(self.plan.exists(changes_rows), Ok(false))
    }

    /// The tables that the values come from.
    fn tables(&self) -> Result<Vec<Arc<dyn TableProvider>>> {
        let mut tables: Vec<Arc<dyn TableProvider>> = Vec::new();
        self.plan.apply(|plan| {
            if let LogicalPlan::TableScan(scan) = plan
                && let Ok(table) = source_as_provider(&scan.source)
                && table
                    .schema()
                    .fields()
                    .iter()
                    .any(|field| field.name().eq_ignore_ascii_case(self.kind.value_column()))
                && !tables.iter().any(|seen| Arc::ptr_eq(seen, &table))
            {
                tables.push(table);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(tables)
    }

    /// One row for each file behind the table, or for each table that knows header fields but no
    /// files.
    pub async fn headers(&self) -> Result<Vec<HeaderRow>> {
        let mut rows = Vec::new();
        for table in self.tables()? {
            if let Some(table) = table.downcast_ref::<RowTable>() {
                rows.extend(table.headers());
                continue;
            }
            if let Some(table) = table.downcast_ref::<GridTable>() {
                let grid = table.current(None).await?;
                if let Some(Origin::Binary(files)) = Origin::of(&grid) {
                    rows.extend(files.headers(&grid)?);
                    continue;
                }
            }
            let fields = header_fields(table.schema().metadata());
            rows.extend(fields.iter().any(Option::is_some).then(|| HeaderRow {
                kind: Some(self.kind),
                fields,
                ..HeaderRow::default()
            }));
        }
        Ok(rows)
    }

    /// Whether `mc_time` is the stored label, so that it leads back to a file.
    fn keeps_labels(&self) -> bool {
        let relabels = |expr: &Expr| {
            expr.qualified_name().1 == "mc_time"
                && expr.clone().unalias().try_as_col().is_none_or(|column| column.name != "mc_time")
        };
        let changes = |plan: &LogicalPlan| {
            Ok(
                matches!(plan, LogicalPlan::Projection(projection) if projection.expr.iter().any(relabels)),
            )
        };
        matches!(self.plan.exists(changes), Ok(false))
    }

    /// The files that hold a bin, or the table's only file.
    pub async fn files_of(
        &self,
        state: &SessionState,
        mc_time: Option<i64>,
    ) -> Result<Vec<String>> {
        let all_files: Vec<_> =
            self.headers().await?.into_iter().filter_map(|row| row.file).collect();
        let Some(mc_time) = mc_time.filter(|_| all_files.len() > 1 && self.keeps_labels()) else {
            return Ok(if all_files.len() == 1 { all_files } else { Vec::new() });
        };
        let mut files = Vec::new();
        for table in self.tables()? {
            if let Some(grid) = table.downcast_ref::<GridTable>().map(GridTable::grid)
                && let Some(Origin::Binary(binary)) = Origin::of(&grid)
            {
                files.extend(binary.file_of_bin(&grid, mc_time)?);
            } else if let Some(rows) = table.downcast_ref::<RowTable>() {
                let named = Self::of_table("files", self.kind, Arc::new(rows.with_filename()))?;
                let holders = DataFrame::new(state.clone(), named.plan)
                    .filter(col("mc_time").eq(lit(mc_time)))?;
                for batch in holders
                    .select_columns(&["file"])?
                    .distinct()?
                    .sort_by(vec![col("file")])?
                    .collect()
                    .await?
                {
                    for row in 0..batch.num_rows() {
                        files.push(ScalarValue::try_from_array(batch.column(0), row)?.to_string());
                    }
                }
            }
        }
        Ok(files)
    }
}

fn scan_of(table: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    super::unnamed::scan("input", table)?.build()
}
