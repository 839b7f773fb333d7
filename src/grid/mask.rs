//! The filters that no selection expresses, and that are tried on each cell.

use std::fmt;
use std::ops::Range;

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::compute::and;
use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;

use super::expression::{CellExpr, passing};
use super::{Block, Grid};

/// Filters in the order in which they apply. One may fail on the cells that earlier ones leave out.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mask(Vec<CellExpr>);

impl Mask {
    pub fn new<'a>(
        grid: &Grid,
        filters: impl IntoIterator<Item = &'a Expr>,
        props: &ExecutionProps,
    ) -> Result<Self> {
        let filters = filters.into_iter().map(|filter| CellExpr::for_cells(grid, filter, props));
        filters.collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn columns(&self) -> impl Iterator<Item = &usize> {
        self.0.iter().flat_map(CellExpr::columns)
    }

    /// Finds which of some cells pass, out of those that have `passed` so far. `None` stands for all.
    pub fn apply(
        &self,
        block: &Block,
        rows: Range<usize>,
        mut passed: Option<BooleanArray>,
    ) -> Result<Option<BooleanArray>> {
        for filter in &self.0 {
            if passed.as_ref().is_some_and(|passed| !passed.has_true()) {
                break;
            }
            let passes = passing(&filter.where_passing(block, rows.clone(), passed.as_ref())?)?;
            passed =
                Some(passed.map_or_else(|| Ok(passes.clone()), |passed| and(&passed, &passes))?);
        }
        Ok(passed)
    }
}

impl fmt::Display for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |filter: &CellExpr| match filter.to_string() {
            text if self.0.len() > 1 && text.contains(" OR ") => format!("({text})"),
            text => text,
        };
        f.write_str(&self.0.iter().map(show).collect::<Vec<_>>().join(" AND "))
    }
}
