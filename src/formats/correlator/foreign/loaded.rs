//! The source of a grid whose values were read from other programs' files into memory.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use crate::grid::{Assembler, Grid, Layout, Placement, Reader, Request, Selection, Source};
use crate::storage::{Place, Version};

#[derive(Debug)]
pub(crate) struct Loaded {
    pub places: Vec<Place>,
    pub(super) versions: Vec<Version>,
    pub(super) shape: Vec<usize>,
    /// The cells' values in C order, with NULL where no file has the cell.
    pub(super) values: ArrayRef,
    pub(super) _held: MemoryReservation,
}

#[async_trait]
impl Source for Loaded {
    fn name(&self) -> String {
        Place::describe(&self.places)
    }

    fn layout(&self, _: &[usize]) -> Layout {
        Layout::flat(self.shape.len(), 8)
    }

    async fn refresh(&self) -> Result<Option<Grid>> {
        for (place, version) in self.places.iter().zip(&self.versions) {
            if !place.version().await?.is_some_and(|now| now.same_but_for_attributes(version)) {
                return Err(place.changed());
            }
        }
        Ok(None)
    }

    fn reader(self: Arc<Self>, _: Request) -> Result<Arc<dyn Reader>> {
        Ok(self)
    }
}

#[async_trait]
impl Reader for Loaded {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let along = |axis: usize| (0..self.shape[axis], self.shape[axis + 1..].iter().product());
        let mut cells = Assembler::new(DataType::Float64, tile.cells());
        if tile.cells() > 0 {
            cells.add(&self.values, &Placement::new(tile, along))?;
        }
        Ok(vec![cells.finish()?])
    }
}
