//! Makes a grid from a table of rows, by inferring its axes and verifying them.
//!
//! Rows come in *pieces*, such as row groups or blocks of text. If they are in some nesting order, a
//! cell's number is its row's, and values are read where they are ([`nesting`]). Any others are copied to
//! their cells ([`placing`]).

mod cell_numbering;
mod findings;
mod label_keys;
pub(crate) mod nesting;
pub(crate) mod placing;
mod source;
mod verify;

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};

pub(crate) use self::cell_numbering::CellNumbering;
pub(crate) use self::findings::Findings;
use self::source::PieceSource;
use super::{Axis, Column, Grid, Labels, Meter, spawned};

/// Makes a column's labels from those of another.
pub(crate) type DeriveLabels = Box<dyn Fn(&ArrayRef) -> ArrayRef>;

/// The rows of a table, any column of any piece of which can be read by itself.
#[async_trait]
pub(crate) trait Pieces: Debug + Send + Sync {
    /// The number of rows in each piece. No piece is empty.
    fn lengths(&self) -> Vec<usize>;

    async fn read(&self, piece: usize, column: usize, meter: &dyn Meter) -> Result<ArrayRef>;

    /// A few bytes that two pieces, of any tables, share only if that column is the same in them.
    async fn encoded(&self, _piece: usize, _column: usize) -> Result<Option<Bytes>> {
        Ok(None)
    }

    /// If a column is computed from an index column, returns that column and the computation.
    fn derived(&self, _column: usize) -> Option<(usize, DeriveLabels)> {
        None
    }
}

/// Batches in memory are one piece each.
#[async_trait]
impl Pieces for Vec<RecordBatch> {
    fn lengths(&self) -> Vec<usize> {
        self.iter().map(RecordBatch::num_rows).collect()
    }

    async fn read(&self, piece: usize, column: usize, _: &dyn Meter) -> Result<ArrayRef> {
        Ok(self[piece].column(column).clone())
    }
}

/// A table that may be a grid, with the meter and the cores of the statement that looks at it.
#[derive(Clone)]
pub(crate) struct PiecewiseTable {
    pub name: String,
    pub schema: SchemaRef,
    pub pieces: Arc<dyn Pieces>,
    pub meter: Arc<dyn Meter>,
    pub cores: usize,
    pub findings: Arc<Findings>,
}

/// Which columns may say where a row is.
#[derive(Clone, Debug)]
pub(crate) struct AxisCandidates {
    /// The columns that may be axes, in the order of preference.
    pub axes: Vec<usize>,
    /// Whether each of `axes` must be an axis. Only then is a table with holes or repeats a grid.
    pub are_known: bool,
    /// The columns that are labels if they depend on one axis.
    pub labels: Vec<usize>,
}

/// How the rows of a table lie in a grid.
#[derive(Debug)]
pub(crate) struct InferredGrid {
    /// The column that labels each axis, and its length.
    axes: Vec<(usize, usize)>,
    /// The axis and the labels of each index column.
    labels: BTreeMap<usize, (usize, ArrayRef)>,
    /// The values in the order of the cells, if the rows are not.
    placed: Option<Arc<placing::PlacedRows>>,
}

/// The extra column of a grid with holes, which is false in them.
pub(crate) const HAS_ROW: &str = "has a row";

impl InferredGrid {
    /// Builds the grid, with the table's columns and then [`HAS_ROW`] if it is needed.
    pub fn grid(&self, rows: &PiecewiseTable) -> Result<Grid> {
        let column = |number: usize| {
            let derived = rows.pieces.derived(number).and_then(|(from, derive)| {
                self.labels.get(&from).map(|(axis, labels)| (*axis, derive(labels)))
            });
            match derived.or_else(|| self.labels.get(&number).cloned()) {
                Some((axis, labels)) => Column::Index { axis, labels: Labels::from_array(labels) },
                None => Column::Value(number),
            }
        };
        let mut fields: Vec<_> =
            rows.schema.fields().iter().map(|field| field.as_ref().clone()).collect();
        let has_holes = self.placed.as_ref().is_some_and(|placed| placed.has_holes);
        fields.extend(has_holes.then(|| Field::new(HAS_ROW, DataType::Boolean, false)));
        let axis = |(column, len): &(usize, usize)| Axis::new(fields[*column].name(), *len);
        let axes: Vec<_> = self.axes.iter().map(axis).collect();
        let source = Arc::new(PieceSource::new(rows, self.placed.clone(), &axes, &fields));
        let columns = fields.into_iter().enumerate().map(|(number, field)| (field, column(number)));
        Grid::try_new(axes, columns.collect(), rows.schema.metadata().clone(), source)
    }
}

/// Whether a grid's cells come in another order than the rows that it was made of.
pub(crate) fn is_reordered(grid: &Grid) -> bool {
    (grid.source().as_ref() as &dyn Any)
        .downcast_ref::<PieceSource>()
        .is_some_and(|source| source.is_placed)
}

impl PiecewiseTable {
    async fn read(&self, piece: usize, column: usize) -> Result<ArrayRef> {
        self.pieces.read(piece, column, &*self.meter).await
    }

    /// Runs jobs on all cores, and gives their results in order.
    fn in_parallel<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        jobs: impl Iterator<Item = F> + Send + 'static,
    ) -> BoxStream<'static, Result<T>> {
        stream::iter(jobs).map(spawned).buffered(self.cores + 1).boxed()
    }
}

/// The first row of each piece, and then the number of rows.
fn starts_of(pieces: &dyn Pieces) -> Vec<usize> {
    let mut starts = vec![0];
    pieces.lengths().into_iter().for_each(|len| starts.push(starts[starts.len() - 1] + len));
    starts
}

/// The piece that holds a row.
fn piece_of(starts: &[usize], row: usize) -> usize {
    starts.partition_point(|start| *start <= row) - 1
}
