//! The source of a grid whose values were read from other programs' files into memory.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use crate::grid::{Assembler, Grid, Layout, Placement, ReadRequest, Reader, Selection, Source};
use crate::storage::{Location, Version};

#[derive(Debug)]
pub(crate) struct LoadedCorrelators {
    pub locations: Vec<Location>,
    pub(super) versions: Vec<Version>,
    pub(super) shape: Vec<usize>,
    /// The cells' values in C order, with NULL where no file has the cell.
    pub(super) values: ArrayRef,
    pub(super) _held: MemoryReservation,
}

#[async_trait]
impl Source for LoadedCorrelators {
    fn name(&self) -> String {
        Location::describe(&self.locations)
    }

    fn layout(&self, _: &[usize]) -> Layout {
        Layout::flat(self.shape.len(), 8)
    }

    async fn refresh(&self) -> Result<Option<Grid>> {
        for (place, version) in self.locations.iter().zip(&self.versions) {
            if !place.version().await?.is_some_and(|now| now.same_but_for_attributes(version)) {
                return Err(place.changed_error());
            }
        }
        Ok(None)
    }

    fn reader(self: Arc<Self>, _: ReadRequest) -> Result<Arc<dyn Reader>> {
        Ok(self)
    }
}

#[async_trait]
impl Reader for LoadedCorrelators {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let along = |axis: usize| (0..self.shape[axis], self.shape[axis + 1..].iter().product());
        let mut cells = Assembler::new(DataType::Float64, tile.cells());
        if tile.cells() > 0 {
            cells.add(&self.values, &Placement::new(tile, along))?;
        }
        Ok(vec![cells.finish()?])
    }
}
