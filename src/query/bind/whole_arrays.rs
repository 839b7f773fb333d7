//! Reads columns of a grid's query into one array each, on all cores.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::grid_rows::GridRows;
use crate::grid::exec::{Access, Driver, Tiles};
use crate::grid::{Assembler, Placement, Selection, Tiling};
use crate::query::scan::meter::read_request;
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
        let tiling =
            Arc::new(Tiling::new(cells.clone(), &self.grid.layout(&variables), TILE_CELLS));
        let request = read_request(state, cells.clone(), variables.clone());
        let driver = Driver::new(&self.grid, request, &tiling, cores, Access::Read)?;
        let exprs: Arc<[_]> =
            columns.iter().map(|column| self.columns[*column].0.clone()).collect();
        let arrays =
            exprs.iter().map(|expr| Assembler::new(expr.data_type().clone(), cells.cells()));
        let arrays = Arc::new(Mutex::new(Vec::from_iter(arrays)));
        let place_tiles = |mut tiles: Tiles| {
            let (grid, variables, tiling, exprs, arrays) = (
                self.grid.clone(),
                variables.clone(),
                tiling.clone(),
                exprs.clone(),
                arrays.clone(),
            );
            async move {
                while let Some(tile) = tiles.try_next().await? {
                    let block = tile.block(&grid, &variables);
                    let placement = Placement::between(&tile.cells, tiling.selection());
                    for (column, expr) in exprs.iter().enumerate() {
                        let values = expr.on_block(&block, 0..tile.cells.cells())?;
                        arrays.lock()[column].add(&values, &placement)?;
                    }
                }
                Ok(())
            }
        };
        driver.share_out(&tiling, cores, place_tiles).await?;
        std::mem::take(&mut *arrays.lock()).into_iter().map(Assembler::finish).collect()
    }
}
