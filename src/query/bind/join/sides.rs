//! The input slices of a new grid, such as a join's two sides, with column names that differ across them.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, ident};

use crate::grid::ops::SmallTable;
use crate::grid::{Labels, Positions};
use crate::query::bind::Slice;
use crate::query::bind::slice::substitute;
use crate::query::tables::unnamed::unused_name;

/// A free axis of one side's selection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SideAxis {
    pub side: usize,
    pub axis: usize,
}

pub(crate) struct Sides(pub Vec<Slice>);

impl Sides {
    pub fn new(slices: impl IntoIterator<Item = Slice>) -> Result<Self> {
        let mut taken = HashSet::new();
        let rename = |slice: Slice| {
            let schema = slice.grid.schema();
            let unused = |field: &Arc<Field>| {
                let name = unused_name(field.name(), |name| taken.contains(name));
                taken.insert(name.clone());
                name
            };
            let names: Vec<_> = schema.fields().iter().map(unused).collect();
            let renamed = |exprs: &[Expr]| {
                let of = |expr| {
                    substitute(expr, |column| Ok(ident(&names[schema.index_of(&column.name)?])))
                };
                exprs.iter().map(of).collect::<Result<Vec<_>>>()
            };
            let (columns, mask) = (renamed(&slice.columns)?, renamed(&slice.mask)?);
            Ok(Slice {
                grid: Arc::new(slice.grid.with_names(&names)),
                selection: slice.selection,
                columns,
                mask,
            })
        };
        slices.into_iter().map(rename).collect::<Result<_>>().map(Self)
    }

    /// The side that has a column of this name, and the column's number there.
    fn find(&self, name: &str) -> Option<(usize, usize)> {
        let within = |(side, slice): (usize, &Slice)| {
            Some((side, slice.grid.schema().column_with_name(name)?.0))
        };
        self.0.iter().enumerate().find_map(within)
    }

    /// The columns that some expressions use, as sorted pairs of a side and a column.
    pub fn columns_of<'a>(
        &self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<Vec<(usize, usize)>> {
        let found = exprs.into_iter().flat_map(Expr::column_refs).map(|column| {
            self.find(&column.name).ok_or_else(|| internal_datafusion_err!("no side has {column}"))
        });
        let mut columns = found.collect::<Result<Vec<_>>>()?;
        columns.sort_unstable();
        columns.dedup();
        Ok(columns)
    }

    pub fn schema_of(&self, columns: &[(usize, usize)]) -> Schema {
        let field =
            |&(side, column): &(usize, usize)| self.0[side].grid.schema().field(column).clone();
        Schema::new(columns.iter().map(field).collect::<Vec<_>>())
    }

    /// The axis and labels of an index column.
    pub fn index(&self, (side, column): (usize, usize)) -> Option<(SideAxis, &Labels)> {
        let (axis, labels) = self.0[side].grid.index(column)?;
        Some((SideAxis { side, axis: self.0[side].selection.leader(axis) }, labels))
    }

    /// The axes that an expression depends on, sorted; `None` if it uses a value.
    pub fn axes_of(&self, expr: &Expr) -> Result<Option<Vec<SideAxis>>> {
        let axes = self.columns_of([expr])?.into_iter().map(|column| Some(self.index(column)?.0));
        Ok(axes.collect::<Option<Vec<_>>>().map(|mut axes| {
            axes.sort_unstable();
            axes.dedup();
            axes
        }))
    }

    pub fn free_axes(&self, side: usize) -> impl Iterator<Item = SideAxis> + '_ {
        self.0[side].selection.free_axes().map(move |axis| SideAxis { side, axis })
    }

    pub fn positions(&self, axis: SideAxis) -> &Positions {
        self.0[axis.side].selection.positions(axis.axis)
    }

    pub fn extent(&self, axis: SideAxis) -> usize {
        self.positions(axis).len()
    }

    pub fn name(&self, axis: SideAxis) -> &str {
        &self.0[axis.side].grid.axes()[axis.axis].name
    }

    pub fn cells(&self, side: usize) -> usize {
        self.0[side].selection.cells()
    }

    pub fn is_small_table(&self, side: usize) -> bool {
        SmallTable::rows_of(&self.0[side].grid).is_some()
    }

    /// Adds a column with the position along an axis. It is NULL where a cell has no counterpart.
    pub fn position(&mut self, axis: SideAxis) -> Expr {
        let name = unused_name("position", |name| self.find(name).is_some());
        let grid = &mut self.0[axis.side].grid;
        *grid = Arc::new(grid.with_index(axis.axis, &name, Labels::POSITIONS));
        ident(name)
    }
}
