//! Sees through projections, aliases and filters to the grid beneath a plan.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan, ident};

use crate::query::GridTable;

/// A plan's rows as filters and expressions on the unqualified columns of one grid table.
#[derive(Clone, Debug)]
pub(crate) struct GridView {
    table: Arc<dyn TableProvider>,
    /// One for each column of the plan.
    pub columns: Vec<Expr>,
    /// The innermost first.
    pub filters: Vec<Expr>,
    schema: DFSchemaRef,
}

impl GridView {
    /// `None` if the plan does anything else to the rows.
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        let view = match plan {
            LogicalPlan::TableScan(scan) if scan.fetch.is_none() => Self {
                table: source_as_provider(&scan.source)
                    .ok()
                    .filter(|table| table.is::<GridTable>())?,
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

    pub fn table(&self) -> &GridTable {
        self.table.downcast_ref().expect("checked when the view was made")
    }

    /// Turns an expression on the plan's columns into one on the grid's.
    pub fn resolve(&self, expr: &Expr) -> Result<Expr> {
        let resolved = expr.clone().transform_up(|expr| {
            Ok(match expr {
                Expr::Column(column) => {
                    Transformed::yes(self.columns[self.schema.index_of_column(&column)?].clone())
                }
                Expr::Alias(alias) => Transformed::yes(*alias.expr),
                other => Transformed::no(other),
            })
        });
        Ok(resolved?.data)
    }

    /// The grid column that each of the plan's columns is, if none is computed.
    pub fn projection(&self) -> Option<Vec<usize>> {
        let schema = self.table.schema();
        self.columns.iter().map(|expr| schema.index_of(&expr.try_as_col()?.name).ok()).collect()
    }
}
