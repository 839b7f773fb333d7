//! Copies a grid to an array chunk by chunk, without making rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use tokio::sync::Semaphore;

use super::cells::files_in_flight;
use crate::export::dense::DenseQuery;
use crate::formats::zarr::write::ArrayWriter;
use crate::grid::exec::{Access, Tile};
use crate::grid::ops::rechunk_if_needed;
use crate::grid::{ChunkGrid, Meter, run_and_drain};
use crate::query::scan::meter::StatementMeter;
use crate::query::settings::budget;

pub(super) async fn write(
    dense: &Arc<DenseQuery>,
    state: &SessionState,
    column: usize,
    dimensions: &[usize],
    writer: Arc<ArrayWriter>,
) -> Result<()> {
    let whole: Vec<_> = (0..dimensions.len()).map(|axis| 0..writer.len(axis)).collect();
    let variables: Arc<[_]> = dense.rows().variables([column].into_iter()).into();
    let writers = files_in_flight(state, &writer).min(writer.file_count()).max(1);
    let _held =
        StatementMeter::new(state, None).reserve_if_large(writers * writer.working_bytes())?;
    let file_cells = (0..dimensions.len()).map(|axis| writer.file_len(axis)).product();
    let (cells, mut rows) = (dense.tile(dimensions, &whole), dense.rows().clone());
    let mut files = vec![ChunkGrid::anywhere(); cells.rank()];
    for (axis, dimension) in dimensions.iter().enumerate() {
        files[dense.axis(*dimension)] = ChunkGrid::of_length(writer.file_len(axis));
    }
    let room = budget(state).shared_chunks(false);
    rows.grid =
        rechunk_if_needed(&rows.grid, (&cells, &variables), files, room).unwrap_or(rows.grid);
    let driver = rows.driver(state, (cells, &variables), (writers, file_cells), Access::Read)?;
    let turns = Arc::new(Semaphore::new(writers));
    let job = |file: usize| {
        let cells = dense.tile(dimensions, &writer.region(file));
        let (dense, variables, writer, turns) =
            (dense.clone(), variables.clone(), writer.clone(), turns.clone());
        driver.task(cells, async move |tile: Tile| {
            let (_turn, rows) = (turns.acquire().await, dense.rows());
            let values = rows.columns[column]
                .0
                .on_block(&tile.block(&rows.grid, &variables), 0..tile.cells.cells())?;
            drop(tile);
            let is_empty = values.logical_null_count() == values.len();
            if is_empty && writer.may_skip_empty() {
                Ok(())
            } else {
                writer.write(file, &values).await
            }
        })
    };
    run_and_drain((0..writer.file_count()).map(job), driver.schedule.depth).await
}
