//! The stored tables and the files behind some correlators or VEVs.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, col, lit};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::eliminate_filter::EliminateFilter;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::prelude::DataFrame;

use super::rows::RowTable;
use crate::formats::Origin;
use crate::formats::correlator::{HeaderRow, Kind, header_fields};
use crate::query::{CorrelatorInput, GridTable};

pub(crate) struct InputFiles {
    kind: Kind,
    /// The input's plan, without the tables that its filters rule out. It is never run.
    plan: LogicalPlan,
}

impl CorrelatorInput {
    /// Whether the rows are all of one table's, as they are stored, with no column added.
    pub fn is_whole_table(&self) -> bool {
        shows_whole_table(&self.plan, is_own_column)
    }
}

fn is_own_column(expr: &Expr) -> bool {
    expr.clone().unalias().try_as_col().is_some_and(|column| column.name == expr.qualified_name().1)
}

/// Whether a plan has all rows of one table, and only columns that are `allowed`.
fn shows_whole_table(plan: &LogicalPlan, is_allowed: impl Fn(&Expr) -> bool) -> bool {
    let changes_rows = |plan: &LogicalPlan| {
        Ok(match plan {
            LogicalPlan::Projection(projection) => !projection.expr.iter().all(&is_allowed),
            LogicalPlan::TableScan(scan) => {
                scan.filters.iter().any(|filter| *filter != lit(true)) || scan.fetch.is_some()
            }
            LogicalPlan::SubqueryAlias(_) => false,
            _ => true,
        })
    };
    matches!(plan.exists(changes_rows), Ok(false))
}

/// Drops the branches of a union that a group's filter empties, so that the other ensembles' headers do not
/// count, and the filters that always hold.
fn without_other_groups(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    let optimizer = Optimizer::with_rules(vec![
        Arc::new(PushDownFilter::new()),
        Arc::new(SimplifyExpressions::new()),
        Arc::new(EliminateFilter::new()),
    ]);
    let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    let plan = optimizer.optimize(plan, state, |_, _| {})?.transform_up(|plan| {
        Ok(match plan {
            LogicalPlan::TableScan(scan) if scan.filters.contains(&lit(false)) => {
                let empty = EmptyRelation { produce_one_row: false, schema: scan.projected_schema };
                Transformed::yes(LogicalPlan::EmptyRelation(empty))
            }
            other => Transformed::no(other),
        })
    });
    Ok(plan?.data)
}

impl InputFiles {
    pub fn of(state: &SessionState, input: &CorrelatorInput) -> Result<Self> {
        let CorrelatorInput { kind, plan } = input.expanded(state)?;
        let is_filtered = plan.exists(|step| Ok(matches!(step, LogicalPlan::Filter(_))))?;
        let pruned = is_filtered.then(|| without_other_groups(state, plan.clone()).ok()).flatten();
        Ok(Self { kind, plan: pruned.unwrap_or(plan) })
    }

    /// Whether the rows are all of one table's, as they are stored, with perhaps some keys beside them.
    pub fn is_whole(&self) -> bool {
        let is_key = |expr: &Expr| {
            let name = expr.qualified_name().1;
            expr.clone().unalias().as_literal().is_some()
                && self.kind.columns().iter().all(|(usual, _)| *usual != name)
        };
        shows_whole_table(&self.plan, |expr| is_own_column(expr) || is_key(expr))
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
                let named =
                    CorrelatorInput::of_table("files", self.kind, Arc::new(rows.with_filename()))?;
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
