//! Finds the series that hold whole partitions or groups, and adds what is made of them to a slice.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ident};

use super::aggregate::calls::AggregateCall;
use super::aggregate::groups::group;
use super::aggregate::methods::add_call;
use super::filters::axis_of;
use super::{Declined, Slice, decline};
use crate::grid::expression::CellExpr;
use crate::grid::ops::series::{Series, SeriesGroups, SeriesWork, Spans};
use crate::grid::reduce::Aggregates;
use crate::grid::{Budget, Mask};
use crate::query::tables::unnamed::unused_name;

/// A slice, divided into series by some keys.
pub(crate) struct Partitioned<'a> {
    /// It has all of its grid's cells.
    pub cells: Slice,
    pub spans: Spans,
    /// The keys that differ within a series.
    pub keys: Vec<Expr>,
    budget: Budget,
    props: &'a ExecutionProps,
}

impl<'a> Partitioned<'a> {
    /// An axis is spanned unless the keys on its labels tell all its positions apart.
    pub fn new(
        cells: Slice,
        keys: &[Expr],
        budget: Budget,
        props: &'a ExecutionProps,
    ) -> Result<Self> {
        let cells = cells.compacted()?;
        let mut placed = Vec::new();
        for key in keys.iter().filter(|key| key.any_column_refs()) {
            placed.push((key, axis_of(&cells.grid, &cells.selection, key)?));
        }
        let on_axes =
            placed.iter().filter(|(_, axis)| axis.is_some()).map(|(key, _)| (*key).clone());
        let (groups, _) = group(&cells, &Vec::from_iter(on_axes), budget, props)?;
        let spans = Spans(
            groups.iter().map(|groups| (!groups.are_single()).then(|| groups.cuts())).collect(),
        );
        if !spans.fit(budget) {
            return decline(Declined::SeriesTooLong);
        }
        let within = placed.into_iter().filter(|(_, axis)| axis.is_none_or(|axis| spans.has(axis)));
        let keys = within.map(|(key, _)| key.clone()).collect();
        Ok(Self { cells, spans, keys, budget, props })
    }

    pub fn compile(&self, expr: &Expr) -> Result<CellExpr> {
        CellExpr::for_cells(&self.cells.grid, expr, self.props)
    }

    pub fn compiled_keys(&self) -> Result<Vec<CellExpr>> {
        self.keys.iter().map(|key| self.compile(key)).collect()
    }

    /// The same rows on a grid that has the work's results too, and the columns of these.
    pub fn with_work(self, work: SeriesWork, types: Vec<DataType>) -> (Slice, Vec<Expr>) {
        let (Self { cells, spans, budget, .. }, mut fields) = (self, Vec::<Field>::new());
        for data_type in types {
            let is_taken = |name: &str| {
                cells.grid.schema().index_of(name).is_ok()
                    || fields.iter().any(|field| field.name() == name)
            };
            let is_flag = matches!(work, SeriesWork::Groups(_)) && fields.is_empty();
            let name = if is_flag { "is_first" } else { "result" };
            fields.push(Field::new(unused_name(name, is_taken), data_type, true));
        }
        let results = fields.iter().map(|field| ident(field.name())).collect();
        let grid = Arc::new(Series::grid(cells.grid.clone(), spans, (work, fields), budget));
        (Slice { grid, ..cells }, results)
    }

    /// Groups the cells that pass some further conditions.
    pub fn grouped(
        self,
        calls: &[(&AggregateCall, &DataType)],
        conditions: &[Expr],
    ) -> Result<Grouped> {
        let Slice { grid, mask, .. } = &self.cells;
        let mask = Mask::new(grid, mask.iter().chain(conditions), self.props)?;
        let (mut aggregates, mut types) =
            (Aggregates::new(grid.clone(), mask), vec![DataType::Boolean]);
        for (call, data_type) in calls {
            add_call(
                &mut aggregates,
                call,
                data_type,
                (self.spans.longest(), self.budget),
                self.props,
            )?;
            types.push((*data_type).clone());
        }
        let work = SeriesGroups { aggregates, keys: self.compiled_keys()? };
        let (cells, mut totals) = self.with_work(SeriesWork::Groups(Arc::new(work)), types);
        Ok(Grouped { cells, is_first: totals.remove(0), totals })
    }
}

/// Cells that know their groups.
pub(crate) struct Grouped {
    pub cells: Slice,
    /// It holds for one cell of each group.
    pub is_first: Expr,
    pub totals: Vec<Expr>,
}
