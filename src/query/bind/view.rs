//! Sees through projections, aliases and filters to the grid beneath a plan.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{Column, DFSchemaRef, Result};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, ident};

use super::slice::substitute;
use super::{Declined, Slice, decline};
use crate::grid::expression::is_self_contained;
use crate::query::{DerivedTable, GridTable};

/// A plan's rows as filters and expressions on the unqualified columns of one grid table.
#[derive(Clone, Debug)]
pub(crate) struct GridView {
    table: Arc<dyn TableProvider>,
    /// The expression for each column of the plan.
    pub columns: Vec<Expr>,
    /// The plan's filters, innermost first.
    pub filters: Vec<Expr>,
    schema: DFSchemaRef,
}

impl GridView {
    /// The view of a plan; `None` if the plan does more than filter and project a grid.
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        let view = match plan {
            LogicalPlan::TableScan(scan) if scan.fetch.is_none() => Self {
                table: source_as_provider(&scan.source)
                    .ok()
                    .filter(|table| is_grid(table.as_ref()))?,
                columns: scan
                    .projected_schema
                    .fields()
                    .iter()
                    .map(|field| ident(field.name()))
                    .collect(),
                filters: scan.filters.iter().cloned().map(unnormalize_col).collect(),
                schema: plan.schema().clone(),
            },
            LogicalPlan::SubqueryAlias(alias) => Self::of(&alias.input)?,
            LogicalPlan::Filter(filter) => {
                let mut view = Self::of(&filter.input)?;
                view.filters.extend(split_conjunction_owned(view.resolve(&filter.predicate).ok()?));
                view
            }
            LogicalPlan::Projection(projection) => {
                let view = Self::of(&projection.input)?;
                let columns = projection.expr.iter().map(|expr| view.resolve(expr).ok());
                Self { columns: columns.collect::<Option<_>>()?, ..view }
            }
            _ => return None,
        };
        Some(Self { schema: plan.schema().clone(), ..view })
    }

    /// Like [`Self::of`], but only for a stored grid.
    pub fn of_stored(plan: &LogicalPlan) -> Option<Self> {
        Self::of(plan).filter(|view| view.table.is::<GridTable>())
    }

    /// The stored table of a view that [`Self::of_stored`] has made.
    pub fn table(&self) -> &GridTable {
        self.table.downcast_ref().expect("checked when the view was made")
    }

    /// Turns an expression on the plan's columns into one on the table's.
    pub fn resolve(&self, expr: &Expr) -> Result<Expr> {
        substitute(expr, |column| Ok(self.columns[self.schema.index_of_column(column)?].clone()))
    }

    /// The grid column that each of the plan's columns is, if none is computed.
    pub fn projection(&self) -> Option<Vec<usize>> {
        let schema = self.table.schema();
        self.columns.iter().map(|expr| schema.index_of(&expr.try_as_col()?.name).ok()).collect()
    }
}

pub(crate) fn is_grid(table: &dyn TableProvider) -> bool {
    table.is::<GridTable>() || table.is::<DerivedTable>()
}

/// The scan beneath a plan that only filters and projects its rows.
pub(crate) fn only_table(plan: &LogicalPlan) -> Option<&TableScan> {
    match plan {
        LogicalPlan::TableScan(scan) => Some(scan),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            only_table(plan.inputs()[0])
        }
        _ => None,
    }
}

/// The recognised step beneath a plan that only filters and projects its rows, if there is one.
pub(crate) fn step_below(plan: &LogicalPlan) -> Option<LogicalPlan> {
    let table = source_as_provider(&only_table(plan)?.source).ok()?;
    Some(table.downcast_ref::<DerivedTable>()?.original().clone())
}

/// Binds a plan that only filters and projects a grid.
pub(crate) async fn slice_of(plan: &LogicalPlan, state: &SessionState) -> Result<Slice> {
    let Some(view) = GridView::of(plan) else { return decline(Declined::InputIsNoGrid) };
    if !view.columns.iter().chain(&view.filters).all(is_self_contained) {
        return decline(Declined::Volatile);
    }
    let table_slice = match view.table.downcast_ref::<DerivedTable>() {
        Some(derived) => derived.slice(state).await?,
        None => view.table().slice(state).await?,
    };
    let schema = view.table.schema();
    let resolve = |exprs: &[Expr]| {
        let number = |column: &Column| Ok(schema.index_of(&column.name)?);
        exprs.iter().map(|expr| table_slice.resolve(expr, number)).collect::<Result<Vec<_>>>()
    };
    let (columns, filters) = (resolve(&view.columns)?, resolve(&view.filters)?);
    Slice { columns, ..table_slice }.filtered(filters, state.execution_props())
}
