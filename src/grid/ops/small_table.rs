//! A small table as a grid: one axis, along which all its columns are labels.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, internal_err};
use datafusion::execution::memory_pool::MemoryReservation;

use crate::grid::{Axis, Column, Grid, Labels, Layout, ReadRequest, Reader, Source};

#[derive(Debug)]
pub(crate) struct SmallTable {
    rows: RecordBatch,
    _held: Option<MemoryReservation>,
}

impl SmallTable {
    pub fn grid(rows: RecordBatch, held: Option<MemoryReservation>) -> Result<Grid> {
        let schema = rows.schema();
        let columns = schema.fields().iter().zip(rows.columns()).map(|(field, labels)| {
            let labels = Labels::from_array(labels.clone());
            (field.as_ref().clone(), Column::Index { axis: 0, labels })
        });
        let (axes, columns) = (vec![Axis::new("row", rows.num_rows())], columns.collect());
        Grid::try_new(
            axes,
            columns,
            schema.metadata().clone(),
            Arc::new(Self { rows, _held: held }),
        )
    }

    /// The table that a grid was made of, if any.
    pub fn rows_of(grid: &Grid) -> Option<&RecordBatch> {
        (grid.source().as_ref() as &dyn Any).downcast_ref::<Self>().map(|table| &table.rows)
    }
}

impl Source for SmallTable {
    fn name(&self) -> String {
        "a table".to_owned()
    }

    fn layout(&self, _: &[usize]) -> Layout {
        Layout::flat(1, 0)
    }

    fn reader(self: Arc<Self>, _: ReadRequest) -> Result<Arc<dyn Reader>> {
        internal_err!("a small table has only labels")
    }
}
