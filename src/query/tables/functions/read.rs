//! The table functions that open files, such as `read_zarr` and `read_correlators`.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::Result;
use datafusion::execution::SessionState;

use super::{Arguments, NamedArgsFunction};
use crate::formats::correlator::{CorrelatorOptions, Kind, list_headers, read_observables};
use crate::formats::dataset::{ZarrOptions, list_arrays};
use crate::query::settings::{Resources, storage};
use crate::query::tables::builders::TableFormat;
use crate::query::tables::points::at_points;

type Table = Result<Arc<dyn TableProvider>>;

pub(crate) fn functions() -> Vec<NamedArgsFunction> {
    let function = NamedArgsFunction::of_paths;
    vec![
        function("read_correlators", |state, call| {
            open(TableFormat::Correlator(Kind::Correlators), state, call)
        }),
        function("read_vevs", |state, call| open(TableFormat::Correlator(Kind::Vevs), state, call)),
        function("read_operators", |state, call| {
            open(TableFormat::Correlator(Kind::Operators), state, call)
        }),
        function("read_headers", read_headers),
        function("read_observables", observables),
        function("read_zarr", |state, call| open(TableFormat::ZARR, state, call)),
        function("read_netcdf", |state, call| open(TableFormat::ZARR, state, call)),
        function("read_hdf5", |state, call| open(TableFormat::ZARR, state, call)),
        function("list_arrays", arrays),
        function("zarr_arrays", arrays),
        NamedArgsFunction::of_tables("at_points", at_points),
    ]
}

fn open(format: TableFormat, state: &SessionState, mut call: Arguments) -> Table {
    Resources::of(state).background.block_on(format.open(state, call.paths()?, call.named))
}

fn read_headers(state: &SessionState, mut call: Arguments) -> Table {
    let paths = call.paths()?;
    let options = CorrelatorOptions::take_from(&mut call.named)?;
    let storage = storage(state, call.named.take("anonymous")?)?;
    call.named.finish()?;
    table_of(storage.background.block_on(list_headers(&storage, &paths, &options))?)
}

fn observables(state: &SessionState, mut call: Arguments) -> Table {
    let paths = call.paths()?;
    let storage = storage(state, call.named.take("anonymous")?)?;
    call.named.finish()?;
    table_of(storage.background.block_on(read_observables(&storage, &paths))?)
}

fn arrays(state: &SessionState, mut call: Arguments) -> Table {
    let paths = call.paths()?;
    let options = ZarrOptions::for_listing(&mut call.named)?;
    let storage = storage(state, call.named.take("anonymous")?)?;
    call.named.finish()?;
    table_of(storage.background.block_on(list_arrays(&storage, &paths, &options))?)
}

fn table_of(rows: RecordBatch) -> Table {
    Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?))
}
