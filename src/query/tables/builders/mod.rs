//! Opens tables, from Rust and from SQL.

mod arrays;
mod correlator;
mod reader;
mod with_holes;
mod zarr;

use datafusion::catalog::Session;
use datafusion::common::Result;

pub use self::arrays::ArrayTable;
pub use self::correlator::CorrelatorTable;
pub(crate) use self::reader::{FileReader, ReadContext, Table};
pub use self::zarr::ZarrTable;
use crate::formats::binary::BinaryOptions;
use crate::formats::columns::ColumnsOptions;
use crate::formats::correlator::{CorrelatorOptions, Kind};
use crate::formats::dataset::ZarrOptions;
use crate::formats::options::Options;

/// What `read_<name>` and `STORED AS <name>` open.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TableFormat {
    Correlator(Kind),
    /// Zarr, NetCDF or HDF5, with the name that was used. The files' content decides how they are read.
    Arrays(&'static str),
    Binary,
    Columns,
}

impl TableFormat {
    pub const ZARR: Self = Self::Arrays("zarr");

    pub fn all() -> impl Iterator<Item = Self> {
        Kind::ALL
            .into_iter()
            .map(Self::Correlator)
            .chain(["zarr", "netcdf", "hdf5"].map(Self::Arrays))
            .chain([Self::Binary, Self::Columns])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Correlator(kind) => kind.name(),
            Self::Arrays(name) => name,
            Self::Binary => "binary",
            Self::Columns => "columns",
        }
    }

    pub fn reader(self, given: &mut Options) -> Result<FileReader> {
        Ok(match self {
            Self::Correlator(kind) => {
                FileReader::Correlator(kind, CorrelatorOptions::take_from(given)?)
            }
            Self::Arrays(_) => FileReader::Zarr(ZarrOptions::take_from(given)?),
            Self::Binary => FileReader::Binary(BinaryOptions::take_from(given)?),
            Self::Columns => FileReader::Columns(ColumnsOptions::take_from(given)?),
        })
    }

    pub async fn open(
        self,
        session: &dyn Session,
        paths: Vec<String>,
        mut given: Options,
    ) -> Table {
        open_with(session, self.reader(&mut given)?, paths, given).await
    }
}

/// Opens paths by a reader that has taken its options. `rest` are those that are left.
pub(super) async fn open_with(
    session: &dyn Session,
    reader: FileReader,
    paths: Vec<String>,
    mut rest: Options,
) -> Table {
    let context = ReadContext::new(session, rest.take("anonymous")?)?;
    rest.finish()?;
    reader.open_paths(&paths, &context).await
}
