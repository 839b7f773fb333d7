//! Reads columns of a grid's query into one array each, on all cores.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use futures::future::try_join_all;
use parking_lot::Mutex;

use super::grid_rows::GridRows;
use crate::grid::{Assembler, Pacer, Placement, Positions, Selection, Tiling, spawned};
use crate::query::settings::budget;

const TILE_CELLS: usize = 1 << 15;

impl GridRows {
    /// Reads each column's values for `cells`, in C order.
    pub async fn gather(
        &self,
        state: &SessionState,
        cells: Selection,
        columns: &[usize],
    ) -> Result<Vec<ArrayRef>> {
        let (variables, cores) = (self.variables(columns.iter().copied()), budget(state).cores);
        let tiling = Tiling::new(cells.clone(), &self.grid.layout(&variables), TILE_CELLS);
        let (ranges, tiling) = (tiling.split(cores), Arc::new(tiling));
        let reader = self.reader_with(state, cells.clone(), variables, cores / ranges.len())?;
        let exprs: Arc<[_]> =
            columns.iter().map(|column| self.columns[*column].0.clone()).collect();
        let arrays =
            exprs.iter().map(|expr| Assembler::new(expr.data_type().clone(), cells.cells()));
        let arrays = Arc::new(Mutex::new(Vec::from_iter(arrays)));
        let read_tiles = |numbers: std::ops::Range<usize>| {
            let (reader, tiling, exprs, arrays) =
                (reader.clone(), tiling.clone(), exprs.clone(), arrays.clone());
            spawned(async move {
                let mut pacer = Pacer::new();
                for tile in numbers.map(|number| tiling.tile(number)) {
                    let values = reader.values(&tile, &exprs).await?;
                    let placement = placement_in(tiling.selection(), &tile);
                    for (array, values) in arrays.lock().iter_mut().zip(values) {
                        array.add(&values, &placement)?;
                    }
                    pacer.pace().await;
                }
                Ok(())
            })
        };
        try_join_all(ranges.into_iter().map(read_tiles)).await?;
        std::mem::take(&mut *arrays.lock()).into_iter().map(Assembler::finish).collect()
    }
}

/// Where a tile lies within `selection`. Positions are counted among the selected ones, of which a tile has
/// a stretch along each axis.
fn placement_in(selection: &Selection, tile: &Selection) -> Placement {
    let ranks = (0..selection.rank()).map(|axis| Positions::from(0..selection.extent(axis)));
    Placement::new(&Selection::new(ranks.collect()), |axis| {
        let before = selection.positions(axis).within(0..tile.positions(axis).span().start);
        let first = if selection.is_tied(axis) { 0 } else { before.len() };
        (first..first + tile.extent(axis), tile.cells_from(axis + 1))
    })
}
