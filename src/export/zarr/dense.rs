//! Copies a grid to Zarr chunk by chunk, without making rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;

use super::cells::files_in_flight;
use crate::export::dense::DenseQuery;
use crate::formats::zarr::write::ArrayWriter;
use crate::grid::{Meter, run_and_drain, spawned};
use crate::query::scan::meter::StatementMeter;

pub(super) async fn write(
    dense: &Arc<DenseQuery>,
    state: &SessionState,
    column: usize,
    dimensions: &[usize],
    writer: Arc<ArrayWriter>,
) -> Result<()> {
    let whole: Vec<_> = (0..dimensions.len()).map(|axis| 0..writer.len(axis)).collect();
    let reader =
        dense.rows().reader(state, dense.tile(dimensions, &whole), [column].into_iter())?;
    let in_flight = files_in_flight(state, &writer).min(writer.file_count()).max(1);
    let _held =
        StatementMeter::new(state, None).reserve_if_large(in_flight * writer.working_bytes())?;
    let job = |file: usize| {
        let (tile, dense, reader, writer) = (
            dense.tile(dimensions, &writer.region(file)),
            dense.clone(),
            reader.clone(),
            writer.clone(),
        );
        spawned(async move {
            let expr = std::slice::from_ref(&dense.rows().columns[column].0);
            let values = reader.values(&tile, expr).await?.remove(0);
            let is_empty = values.logical_null_count() == values.len();
            if is_empty && writer.may_skip_empty() {
                Ok(())
            } else {
                writer.write(file, &values).await
            }
        })
    };
    run_and_drain((0..writer.file_count()).map(job), in_flight).await
}
