//! `Slice`, which every step of the algebra takes and gives: expressions on some cells of a grid.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ident};

use super::filters::{Narrowed, column_number, narrow, upper_bound};
use crate::grid::ops::series::Series;
use crate::grid::{Grid, Positions, Selection};

/// A table with one row for each selected cell that passes the mask. Its expressions name the grid's
/// columns.
#[derive(Clone, Debug)]
pub(crate) struct Slice {
    pub grid: Arc<Grid>,
    pub selection: Selection,
    pub columns: Vec<Expr>,
    /// The filters that a cell must pass, innermost first.
    pub mask: Vec<Expr>,
}

impl Slice {
    pub fn whole(grid: Arc<Grid>) -> Self {
        let columns = grid.schema().fields().iter().map(|field| ident(field.name())).collect();
        Self { selection: grid.select_all(), grid, columns, mask: Vec::new() }
    }

    /// Restricts one axis to some of its positions, if any are given.
    pub fn confined(mut self, portion: Option<&(usize, Positions)>) -> Self {
        portion.into_iter().for_each(|(axis, positions)| self.selection.restrict(*axis, positions));
        self
    }

    /// Adds filters, and turns as many as possible into a narrower selection.
    pub fn filtered(mut self, filters: Vec<Expr>, props: &ExecutionProps) -> Result<Self> {
        self.mask.extend(filters);
        let Narrowed { selection, residual } =
            narrow(&self.grid, self.selection, &self.mask, props)?;
        for filter in &residual {
            let first_ranks = upper_bound(&self.grid, filter)
                .and_then(|(column, last)| Series::with_last_rank(&self.grid, column, last));
            self.grid = first_ranks.map_or(self.grid, Arc::new);
        }
        Ok(Self { selection, mask: residual, ..self })
    }

    /// Turns an expression on the slice's columns, which `column_number` finds, into one on the grid's.
    pub fn resolve(
        &self,
        expr: &Expr,
        column_number: impl Fn(&Column) -> Result<usize>,
    ) -> Result<Expr> {
        substitute(expr, |column| Ok(self.columns[column_number(column)?].clone()))
    }

    /// The grid column that an expression names, if it computes nothing.
    pub fn source_of(&self, expr: &Expr) -> Option<usize> {
        column_number(&self.grid, expr)
    }
}

/// Replaces each column of an expression by another expression, and removes aliases.
pub(super) fn substitute(
    expr: &Expr,
    replacement: impl Fn(&Column) -> Result<Expr>,
) -> Result<Expr> {
    let replaced = expr.clone().transform_up(|expr| {
        Ok(match expr {
            Expr::Column(column) => Transformed::yes(replacement(&column)?),
            Expr::Alias(alias) => Transformed::yes(*alias.expr),
            other => Transformed::no(other),
        })
    });
    Ok(replaced?.data)
}
