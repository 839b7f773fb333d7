//! Evaluates each part of an expression on the axes that it depends on, and repeats it along the others.
//!
//! `cos(radians(lat))` is then worked out once a latitude, and a test of a land mask once a map.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ident};
use parking_lot::Mutex;

use super::block::batch_of;
use super::exec::Program;
use super::expression::{CellExpr, columns_of, compile};
use super::repetition::repeated;
use super::{Block, Grid, Positions, Selection};

/// A subexpression is evaluated for at most this many cells at once.
const MAX_CELLS: usize = 1 << 20;
/// A subexpression's values for earlier tiles are cached, up to this many cells and tiles.
const MAX_CACHED_CELLS: usize = 2 << 20;
const MAX_CACHED_TILES: usize = 256;

/// An expression whose subexpressions of fewer axes are evaluated apart.
#[derive(Debug)]
pub(super) struct Hoisted {
    /// What is left of the expression. Its inputs are some of the grid's columns and then the `parts`.
    rest: Program,
    schema: SchemaRef,
    columns: Vec<usize>,
    parts: Vec<Subexpression>,
}

#[derive(Debug)]
struct Subexpression {
    expr: CellExpr,
    axes: Vec<usize>,
    /// The values for the latest tiles, the newest first.
    cache: Mutex<VecDeque<(Selection, ArrayRef)>>,
}

impl Hoisted {
    /// Returns `None` if no subexpression can be hoisted.
    pub fn new(grid: &Grid, expr: &Expr, props: &ExecutionProps) -> Result<Option<Self>> {
        let long_axes = grid.axes().iter().filter(|axis| axis.len > 1).count();
        let (mut parts, name) = (Vec::new(), |number: usize| format!("\0{number}"));
        let hoist = |expr: Expr| {
            let columns = columns_of(grid, &expr)?;
            let axes = grid.unrepeated_axes_of(&columns);
            if columns.is_empty() || expr.try_as_col().is_some() || axes.len() == long_axes {
                return Ok(Transformed::no(expr));
            }
            parts.push(Subexpression {
                expr: CellExpr::new(grid, &expr, props)?,
                axes,
                cache: Mutex::default(),
            });
            Ok(Transformed::new(ident(name(parts.len() - 1)), true, TreeNodeRecursion::Jump))
        };
        let rest = expr.clone().transform_down(hoist)?.data;
        if parts.is_empty() {
            return Ok(None);
        }
        let used = rest
            .column_refs()
            .into_iter()
            .filter_map(|column| grid.schema().column_with_name(&column.name));
        let (columns, mut fields): (Vec<_>, Vec<_>) =
            used.map(|(at, field)| (at, field.clone())).unzip();
        let field = |(number, part): (usize, &Subexpression)| {
            Field::new(name(number), part.expr.data_type().clone(), true)
        };
        fields.extend(parts.iter().enumerate().map(field));
        let schema = Arc::new(Schema::new(fields));
        Ok(Some(Self {
            rest: Program::new(compile(&rest, &schema, props)?),
            schema,
            columns,
            parts,
        }))
    }

    pub fn data_type(&self) -> Result<DataType> {
        self.rest.plain.data_type(&self.schema)
    }

    /// Evaluates the expression for some of a block's cells. Returns `None` if the tile is too large.
    pub fn evaluate(&self, block: &Block, rows: Range<usize>) -> Result<Option<ArrayRef>> {
        let parts = self.parts.iter().map(|part| part.evaluate(block, rows.clone()));
        let Some(parts) = parts.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
        let columns = self.columns.iter().map(|column| block.column_view(*column, rows.clone()));
        let batch = batch_of(&self.schema, rows.len(), columns.chain(parts.into_iter().map(Ok)))?;
        self.rest.evaluate(&batch).map(Some)
    }
}

impl Subexpression {
    fn evaluate(&self, block: &Block, rows: Range<usize>) -> Result<Option<ArrayRef>> {
        // The tile repeats each value of the box from the first used axis to the last, and then starts
        // over.
        let (subtile, repeat) = block.tile.spanning(self.axes.iter().copied());
        // Tiles that differ only along other axes share their values.
        let subtile = subtile.map(|axis, positions| {
            let is_used = self.axes.iter().any(|used| subtile.leader(*used) == axis);
            if is_used || positions.len() > 1 { positions.clone() } else { Positions::from(0..1) }
        });
        if subtile.cells() > MAX_CELLS {
            return Ok(None);
        }
        let cached = self
            .cache
            .lock()
            .iter()
            .find(|(cells, _)| *cells == subtile)
            .map(|(_, values)| values.clone());
        let values = cached.map_or_else(|| self.compute(block, subtile, repeat), Ok)?;
        repeated(&values, repeat, rows).map(Some)
    }

    fn compute(&self, block: &Block, tile: Selection, repeat: usize) -> Result<ArrayRef> {
        let variables = block.grid.variables(self.expr.columns().iter().copied());
        let values = variables.iter().map(|variable| block.every(*variable, repeat, tile.cells()));
        let values = values.collect::<Result<Vec<_>>>()?;
        let subblock = Block::new(block.grid, &tile, &variables, &values);
        let values = self.expr.on_block(&subblock, 0..tile.cells())?;

        let mut cache = self.cache.lock();
        cache.truncate((MAX_CACHED_CELLS / tile.cells()).min(MAX_CACHED_TILES) - 1);
        cache.push_front((tile, values.clone()));
        Ok(values)
    }
}
