//! What every step of the algebra takes and gives: expressions on some cells of a grid.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ident};

use super::filters::{Narrowed, narrow};
use crate::grid::{Grid, Positions, Selection};

/// One row for each selected cell that passes the mask. Expressions name the grid's columns.
#[derive(Clone, Debug)]
pub(crate) struct Slice {
    pub grid: Arc<Grid>,
    pub selection: Selection,
    pub columns: Vec<Expr>,
    /// The innermost filter first.
    pub mask: Vec<Expr>,
}

impl Slice {
    pub fn whole(grid: Arc<Grid>) -> Self {
        let columns = grid.schema().fields().iter().map(|field| ident(field.name())).collect();
        Self { selection: grid.select_all(), grid, columns, mask: Vec::new() }
    }

    /// With only some positions of one axis, if any are given.
    pub fn confined(mut self, portion: Option<&(usize, Positions)>) -> Self {
        portion.into_iter().for_each(|(axis, positions)| self.selection.restrict(*axis, positions));
        self
    }

    /// With more filters, of which as many as can be become a selection.
    pub fn filtered(mut self, filters: Vec<Expr>, props: &ExecutionProps) -> Result<Self> {
        self.mask.extend(filters);
        let Narrowed { selection, residual } =
            narrow(&self.grid, self.selection, &self.mask, props)?;
        Ok(Self { selection, mask: residual, ..self })
    }

    /// Turns an expression on the slice's columns, which `number` finds, into one on the grid's.
    pub fn resolve(&self, expr: &Expr, number: impl Fn(&Column) -> Result<usize>) -> Result<Expr> {
        substitute(expr, |column| Ok(self.columns[number(column)?].clone()))
    }

    /// The grid's column that an expression is, if it computes nothing.
    pub fn source_of(&self, expr: &Expr) -> Option<usize> {
        self.grid.schema().index_of(&expr.try_as_col()?.name).ok()
    }
}

/// An expression with others in the place of its columns, and without aliases.
pub(super) fn substitute(expr: &Expr, by: impl Fn(&Column) -> Result<Expr>) -> Result<Expr> {
    let replaced = expr.clone().transform_up(|expr| {
        Ok(match expr {
            Expr::Column(column) => Transformed::yes(by(&column)?),
            Expr::Alias(alias) => Transformed::yes(*alias.expr),
            other => Transformed::no(other),
        })
    });
    Ok(replaced?.data)
}
