//! The functions that open files.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::Result;
use datafusion::execution::SessionState;

use super::{Arguments, Function};
use crate::formats::correlator::{CorrelatorOptions, Kind, list_headers};
use crate::formats::zarr::{ZarrOptions, list_arrays};
use crate::query::session::{Resources, storage};
use crate::query::tables::builders::Format;

type Table = Result<Arc<dyn TableProvider>>;

pub(crate) fn functions() -> Vec<Function> {
    let function = |name, call| Function { name, takes_tables: false, call };
    vec![
        function("read_correlators", |state, call| {
            open(Format::Correlator(Kind::Correlators), state, call)
        }),
        function("read_vevs", |state, call| open(Format::Correlator(Kind::Vevs), state, call)),
        function("read_operators", |state, call| {
            open(Format::Correlator(Kind::Operators), state, call)
        }),
        function("read_headers", read_headers),
        function("read_zarr", |state, call| open(Format::Zarr, state, call)),
        function("zarr_arrays", zarr_arrays),
    ]
}

fn open(format: Format, state: &SessionState, mut call: Arguments) -> Table {
    Resources::of(state).background.block_on(format.open(state, call.paths()?, call.named))
}

fn read_headers(state: &SessionState, mut call: Arguments) -> Table {
    let paths = call.paths()?;
    let options = CorrelatorOptions::take_from(&mut call.named)?;
    let storage = storage(state, call.named.take("anonymous")?)?;
    call.named.finish()?;
    table_of(storage.background.block_on(list_headers(&storage, &paths, &options))?)
}

fn zarr_arrays(state: &SessionState, mut call: Arguments) -> Table {
    let paths = call.paths()?;
    let group = call.named.take("group")?.unwrap_or_default();
    let consolidated = call.named.take("consolidated")?.unwrap_or(true);
    let absent_status = call.named.take("absent_status")?;
    let options = ZarrOptions { group, consolidated, absent_status, ..ZarrOptions::default() };
    let storage = storage(state, call.named.take("anonymous")?)?;
    call.named.finish()?;
    table_of(storage.background.block_on(list_arrays(&storage, &paths, &options))?)
}

fn table_of(rows: RecordBatch) -> Table {
    Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?))
}
