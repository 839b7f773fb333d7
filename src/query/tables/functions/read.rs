//! The table functions that open files, such as `read_zarr` and `read_correlators`.

use datafusion::execution::SessionState;

use super::{Arguments, NamedArgsFunction};
use crate::formats::correlator::{CorrelatorOptions, Kind};
use crate::formats::dataset::ZarrOptions;
use crate::formats::icechunk::Revision;
use crate::query::settings::Resources;
use crate::query::tables::builders::{FileReader, Table, TableFormat, open_with};
use crate::query::tables::spatial::{at_points, in_regions, regrid};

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
        function("read_binary", |state, call| open(TableFormat::Binary, state, call)),
        function("read_columns", |state, call| open(TableFormat::Columns, state, call)),
        function("read_headers", |state, mut call| {
            read(FileReader::Headers(CorrelatorOptions::take_from(&mut call.named)?), state, call)
        }),
        function("read_observables", |state, call| read(FileReader::Observables, state, call)),
        function("read_zarr", |state, call| open(TableFormat::ZARR, state, call)),
        function("read_netcdf", |state, call| open(TableFormat::ZARR, state, call)),
        function("read_hdf5", |state, call| open(TableFormat::ZARR, state, call)),
        function("list_arrays", arrays),
        function("zarr_arrays", arrays),
        function("list_snapshots", |state, mut call| {
            let revision = Revision::take_from(&mut call.named)?.unwrap_or_default();
            read(FileReader::Snapshots(revision), state, call)
        }),
        NamedArgsFunction::of_tables("at_points", at_points),
        NamedArgsFunction::of_tables("in_regions", in_regions),
        NamedArgsFunction::of_tables("regrid", regrid),
    ]
}

fn open(format: TableFormat, state: &SessionState, mut call: Arguments) -> Table {
    read(format.reader(&mut call.named)?, state, call)
}

fn arrays(state: &SessionState, mut call: Arguments) -> Table {
    read(FileReader::ArrayList(ZarrOptions::for_listing(&mut call.named)?), state, call)
}

fn read(reader: FileReader, state: &SessionState, mut call: Arguments) -> Table {
    Resources::of(state).background.block_on(open_with(state, reader, call.paths()?, call.named))
}
