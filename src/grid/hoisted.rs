//! Evaluates each part of an expression on the axes that it depends on, and repeats it along the others.
//!
//! `cos(radians(lat))` is then worked out once a latitude, and a test of a land mask once a map.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, UInt64Array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ident};
use datafusion::physical_expr::PhysicalExpr;
use parking_lot::Mutex;

use super::block::{batch_of, expand};
use super::expression::{CellExpr, columns_of, compile};
use super::{Block, Grid, Positions, Selection};

/// A part is evaluated for at most so many cells at once, and so many are kept of earlier tiles.
const MAX_CELLS: usize = 1 << 20;
const MAX_KEPT_CELLS: usize = 2 << 20;
const MAX_KEPT_TILES: usize = 256;

#[derive(Debug)]
pub(super) struct Hoisted {
    /// What is left of the expression, on some of the grid's columns and then the parts.
    rest: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    columns: Vec<usize>,
    parts: Vec<Part>,
}

#[derive(Debug)]
struct Part {
    expr: CellExpr,
    axes: Vec<usize>,
    /// Its values for the latest tiles, the newest first.
    kept: Mutex<VecDeque<(Selection, ArrayRef)>>,
}

impl Hoisted {
    /// `None` if there is no such part.
    pub fn new(grid: &Grid, expr: &Expr, props: &ExecutionProps) -> Result<Option<Self>> {
        let long_axes = grid.axes().iter().filter(|axis| axis.len > 1).count();
        let (mut parts, name) = (Vec::new(), |number: usize| format!("\0{number}"));
        let hoist = |expr: Expr| {
            let columns = columns_of(grid, &expr)?;
            let axes = grid.axes_of(&columns);
            if columns.is_empty() || expr.try_as_col().is_some() || axes.len() == long_axes {
                return Ok(Transformed::no(expr));
            }
            parts.push(Part {
                expr: CellExpr::new(grid, &expr, props)?,
                axes,
                kept: Mutex::default(),
            });
            Ok(Transformed::new(ident(name(parts.len() - 1)), true, TreeNodeRecursion::Jump))
        };
        let rest = expr.clone().transform_down(hoist)?.data;
        if parts.is_empty() {
            return Ok(None);
        }
        let own = rest
            .column_refs()
            .into_iter()
            .filter_map(|own| grid.schema().column_with_name(&own.name));
        let (columns, mut fields): (Vec<_>, Vec<_>) =
            own.map(|(at, field)| (at, field.clone())).unzip();
        let field = |(number, part): (usize, &Part)| {
            Field::new(name(number), part.expr.data_type().clone(), true)
        };
        fields.extend(parts.iter().enumerate().map(field));
        let schema = Arc::new(Schema::new(fields));
        Ok(Some(Self { rest: compile(&rest, &schema, props)?, schema, columns, parts }))
    }

    pub fn data_type(&self) -> Result<DataType> {
        self.rest.data_type(&self.schema)
    }

    /// `None` if the tile is too large.
    pub fn evaluate(&self, block: &Block, rows: Range<usize>) -> Result<Option<ArrayRef>> {
        let parts = self.parts.iter().map(|part| part.evaluate(block, rows.clone()));
        let Some(parts) = parts.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
        let columns = self.columns.iter().map(|own| block.borrowed(*own, rows.clone()));
        let batch = batch_of(&self.schema, rows.len(), columns.chain(parts.into_iter().map(Ok)))?;
        self.rest.evaluate(&batch)?.into_array(rows.len()).map(Some)
    }
}

impl Part {
    fn evaluate(&self, block: &Block, rows: Range<usize>) -> Result<Option<ArrayRef>> {
        // With the axes between its own, the tile shows each of its values so many times, and then starts over.
        let leaders = || self.axes.iter().map(|axis| block.tile.leader(*axis));
        let span = leaders().min().unwrap_or(0)..leaders().max().map_or(0, |last| last + 1);
        let repeat = block.tile.cells_from(span.end);
        let own =
            block.tile.map(
                |axis, all| if span.contains(&axis) { all.clone() } else { Positions::from(0..1) },
            );
        if own.cells() > MAX_CELLS {
            return Ok(None);
        }
        let known = self
            .kept
            .lock()
            .iter()
            .find(|(cells, _)| *cells == own)
            .map(|(_, values)| values.clone());
        let values = known.map_or_else(|| self.work_out(block, own, repeat), Ok)?;
        repeated(&values, repeat, rows).map(Some)
    }

    fn work_out(&self, block: &Block, tile: Selection, repeat: usize) -> Result<ArrayRef> {
        let variables = block.grid.variables(self.expr.columns().iter().copied());
        let firsts =
            UInt64Array::from_iter_values((0..tile.cells()).map(|cell| (cell * repeat) as u64));
        let values = variables.iter().map(|own| Ok(take(block.variable(*own)?, &firsts, None)?));
        let values = values.collect::<Result<Vec<_>>>()?;
        let own = Block { grid: block.grid, tile: &tile, variables: &variables, values: &values };
        let values = self.expr.on_block(&own, 0..tile.cells())?;

        let mut kept = self.kept.lock();
        kept.truncate((MAX_KEPT_CELLS / tile.cells()).min(MAX_KEPT_TILES) - 1);
        kept.push_front((tile, values.clone()));
        Ok(values)
    }
}

/// As [`expand`], without a copy where it can be, and quick for a filter.
fn repeated(values: &ArrayRef, repeat: usize, rows: Range<usize>) -> Result<ArrayRef> {
    let start = rows.start % values.len();
    match values.as_boolean_opt() {
        _ if repeat == 1 && start + rows.len() <= values.len() => {
            Ok(values.slice(start, rows.len()))
        }
        Some(flags) if flags.null_count() == 0 => {
            Ok(Arc::new(BooleanArray::from(repeated_flags(flags.values(), repeat, rows))))
        }
        _ => expand(values, repeat, rows),
    }
}

fn repeated_flags(flags: &BooleanBuffer, repeat: usize, mut rows: Range<usize>) -> BooleanBuffer {
    let mut all = BooleanBufferBuilder::new(rows.len());
    while !rows.is_empty() {
        let at = rows.start / repeat % flags.len();
        let count = rows.len().min(if repeat == 1 {
            flags.len() - at
        } else {
            repeat - rows.start % repeat
        });
        match repeat {
            1 => all.append_buffer(&flags.slice(at, count)),
            _ => all.append_n(count, flags.value(at)),
        }
        rows.start += count;
    }
    all.finish()
}
