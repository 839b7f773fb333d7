//! The one model behind every format: a dense grid of values whose index columns follow from a
//! value's position.
//!
//! A *position* is a 0-based `usize` along an axis. A *label* is what an index column shows at a
//! position, and is always an Arrow value. A format supplies axes, labels and a [`Source`] of
//! values; selecting, tiling and building rows happen here, once.

mod assemble;
mod block;
mod chunk_grid;
mod columns;
mod connected_sets;
mod describe;
pub(crate) mod exec;
pub(crate) mod expression;
pub(crate) mod from_rows;
mod hoisted;
mod labels;
mod layout;
mod mask;
mod meter;
pub(crate) mod ops;
mod placement;
mod positions;
mod ranked_positions;
mod recent_chunks;
pub(crate) mod reduce;
mod repetition;
mod rolled_axis;
mod selection;
pub(crate) mod series_function;
mod shared_chunks;
mod sort_keys;
mod source;
pub(crate) mod spatial;
mod tasks;
mod tiling;

use std::sync::{Arc, OnceLock};

pub(crate) use assemble::{Assembler, Sharing, TileAssembler, take_cells};
pub(crate) use block::Block;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, exec_err};
pub(crate) use describe::{describe, describe_sources};
pub(crate) use labels::{Labels, Sequence, position_of};
pub(crate) use layout::Layout;
pub(crate) use mask::Mask;
pub(crate) use meter::{Counter, Meter, Unmetered};
pub(crate) use placement::{CopyRun, Offsets, Placement};
pub(crate) use positions::Positions;
pub(crate) use selection::{Selection, sums};
pub(crate) use source::{Input, ReadRequest, Reader, Source, View};
pub(crate) use tasks::{Pacer, run_and_drain, spawned};
pub(crate) use tiling::Tiling;

pub(crate) use self::chunk_grid::{ChunkGrid, Overlap};
pub(crate) use self::columns::concat_columns;
pub(crate) use self::connected_sets::connected_sets;
pub(crate) use self::exec::Budget;
pub(crate) use self::ranked_positions::RankedPositions;
pub(crate) use self::recent_chunks::RecentChunks;
pub(crate) use self::rolled_axis::Roll;
pub use self::series_function::SeriesFunction;
pub(crate) use self::shared_chunks::SharedChunks;
pub(crate) use self::sort_keys::SortKey;

/// Key-value pairs, as Arrow keeps them on a schema or a field.
pub(crate) type Metadata = std::collections::HashMap<String, String>;

/// One dimension of a grid.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Axis {
    pub name: String,
    pub len: usize,
    /// The names of the axes that this one replaces, if its positions are scattered points of them.
    pub points_of: Vec<String>,
}

impl Axis {
    pub fn new(name: impl Into<String>, len: usize) -> Self {
        Self { name: name.into(), len, points_of: Vec::new() }
    }
}

/// Where a column's values come from.
#[derive(Clone, Debug)]
pub(crate) enum Column {
    /// The value follows from the position along one axis.
    Index { axis: usize, labels: Labels },
    /// The value is read from the source, which knows it by this variable number.
    Value(usize),
}

/// Axes, the columns over them, and the source of their values.
#[derive(Clone, Debug)]
pub(crate) struct Grid {
    axes: Vec<Axis>,
    columns: Vec<Column>,
    schema: SchemaRef,
    source: Arc<dyn Source>,
    keys: OnceLock<Vec<Vec<SortKey>>>,
    /// The columns that are results, such as a count, even if they follow from a position.
    results: Vec<usize>,
}

impl Grid {
    /// Builds a grid. Fails if the cells cannot be counted in an `i64`, so that no product of extents
    /// overflows anywhere else.
    pub fn try_new(
        axes: Vec<Axis>,
        columns: Vec<(Field, Column)>,
        metadata: Metadata,
        source: Arc<dyn Source>,
    ) -> Result<Self> {
        let cells = axes.iter().try_fold(1_usize, |n, axis| n.checked_mul(axis.len.max(1)));
        if cells.is_none_or(|cells| i64::try_from(cells).is_err()) {
            return exec_err!("{}: the table would have more than 2^63 rows", source.name());
        }
        let (fields, columns): (Vec<_>, _) = columns.into_iter().unzip();
        let schema = Arc::new(Schema::new_with_metadata(fields, metadata));
        Ok(Self { axes, columns, schema, source, keys: OnceLock::new(), results: Vec::new() })
    }

    /// The grid under another schema, if that differs in metadata only.
    pub fn with_schema(self, schema: SchemaRef) -> Option<Self> {
        let shape = |field: &Arc<Field>| {
            (field.name().clone(), field.data_type().clone(), field.is_nullable())
        };
        let same = self.schema.fields().iter().map(shape).eq(schema.fields().iter().map(shape));
        same.then_some(Self { schema, ..self })
    }

    pub fn with_metadata(self, metadata: Metadata) -> Self {
        Self { schema: Arc::new(self.schema.as_ref().clone().with_metadata(metadata)), ..self }
    }

    pub fn with_results(self, results: Vec<usize>) -> Self {
        Self { results, ..self }
    }

    /// Whether a column says where a cell is, and not what is in it.
    pub fn is_label(&self, column: usize) -> bool {
        !self.results.contains(&column) && self.index(column).is_some()
    }

    /// The grid with other names for its columns.
    pub fn with_names(&self, names: &[String]) -> Self {
        let fields = self.schema.fields().iter().zip(names);
        let fields: Vec<_> =
            fields.map(|(field, name)| field.as_ref().clone().with_name(name)).collect();
        Self { schema: Arc::new(Schema::new(fields)), ..self.clone() }
    }

    /// The grid with one more column, which follows from the position along an axis and is never NULL.
    pub fn with_index(&self, axis: usize, name: &str, labels: Labels) -> Self {
        let field = Arc::new(Field::new(name, labels.data_type(), false));
        let fields: Vec<_> = self.schema.fields().iter().cloned().chain([field]).collect();
        let mut grid = Self { schema: Arc::new(Schema::new(fields)), ..self.clone() };
        grid.columns.push(Column::Index { axis, labels });
        grid
    }

    /// The grid with a variable's column replaced by its values along the one axis on which they differ.
    pub fn with_labels(&self, column: usize, axis: usize, labels: Labels) -> Self {
        let mut grid = Self { keys: OnceLock::new(), ..self.clone() };
        grid.columns[column] = Column::Index { axis, labels };
        grid
    }

    /// The grid with more columns, all from a source that has the grid's own variables too.
    pub fn with_source(&self, source: Arc<dyn Source>, added: Vec<(Field, Column)>) -> Self {
        let (mut grid, mut fields) =
            (Self { source, ..self.clone() }, self.schema.fields().to_vec());
        for (field, column) in added {
            fields.push(Arc::new(field));
            grid.columns.push(column);
        }
        let schema = Schema::new_with_metadata(fields, self.schema.metadata().clone());
        Self { schema: Arc::new(schema), ..grid }
    }

    /// The bytes that some variables take for one cell, once they are made. Making them may take far more.
    pub fn value_bytes(&self, variables: &[usize]) -> usize {
        let width = |variable: &usize| {
            let is_it = |column: &Column| matches!(column, Column::Value(of) if of == variable);
            match self.schema.field(self.columns.iter().position(is_it)?).data_type() {
                DataType::Boolean => Some(1),
                other => other.primitive_width(),
            }
        };
        variables.iter().map(|variable| width(variable).unwrap_or(32)).sum()
    }

    /// Marks the grid's last column as a result.
    pub fn with_last_as_result(mut self) -> Self {
        self.results.push(self.columns.len() - 1);
        self
    }

    /// The axes along which any of some columns may differ, in order.
    pub fn axes_of(&self, columns: &[usize]) -> Vec<usize> {
        self.axes_where(columns, |variable, axis| self.source.varies(variable, axis))
    }

    /// Like [`Self::axes_of`], but also without the axes along which a join repeats the columns.
    pub fn unrepeated_axes_of(&self, columns: &[usize]) -> Vec<usize> {
        self.axes_where(columns, |variable, axis| !self.source.is_broadcast(variable, axis))
    }

    /// Whether a column is known to be the same along an axis.
    pub fn is_broadcast(&self, column: usize, axis: usize) -> bool {
        match self.columns[column] {
            Column::Index { axis: index_axis, .. } => index_axis != axis,
            Column::Value(variable) => self.source.is_broadcast(variable, axis),
        }
    }

    fn axes_where(&self, columns: &[usize], varies: impl Fn(usize, usize) -> bool) -> Vec<usize> {
        let varies = |axis: usize, column: usize| match self.columns[column] {
            Column::Index { axis: index_axis, .. } => index_axis == axis,
            Column::Value(variable) => varies(variable, axis),
        };
        let is_used = |axis: &usize| columns.iter().any(|column| varies(*axis, *column));
        (0..self.axes.len()).filter(|axis| self.axes[*axis].len > 1).filter(is_used).collect()
    }

    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    pub fn column(&self, column: usize) -> &Column {
        &self.columns[column]
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn source(&self) -> &Arc<dyn Source> {
        &self.source
    }

    /// The axis and labels of an index column.
    pub fn index(&self, column: usize) -> Option<(usize, &Labels)> {
        match &self.columns[column] {
            Column::Index { axis, labels } => Some((*axis, labels)),
            Column::Value(_) => None,
        }
    }

    /// The index columns of one axis, in table order.
    pub fn labels_of(&self, axis: usize) -> impl Iterator<Item = (usize, &Labels)> {
        (0..self.columns.len()).filter_map(move |column| {
            self.index(column)
                .filter(|(index_axis, _)| *index_axis == axis)
                .map(|(_, labels)| (column, labels))
        })
    }

    /// The variables behind some columns, sorted, each once.
    pub fn variables(&self, columns: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut variables: Vec<_> = columns
            .into_iter()
            .filter_map(|column| match self.columns[column] {
                Column::Value(variable) => Some(variable),
                Column::Index { .. } => None,
            })
            .collect();
        variables.sort_unstable();
        variables.dedup();
        variables
    }

    pub fn select_all(&self) -> Selection {
        Selection::new(self.axes.iter().map(|axis| Positions::from(0..axis.len)).collect())
    }
}
