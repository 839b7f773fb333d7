//! Opens tables, from Rust and from SQL.

mod arrays;
mod correlator;
mod with_holes;
mod zarr;

use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;

pub use self::arrays::ArrayTable;
pub use self::correlator::CorrelatorTable;
#[cfg(feature = "cluster")]
pub(crate) use self::correlator::table_of_files;
pub use self::zarr::ZarrTable;
use crate::formats::correlator::{CorrelatorOptions, Kind};
use crate::formats::options::Options;

/// What `read_<name>` and `STORED AS <name>` open.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TableFormat {
    Correlator(Kind),
    /// Zarr, NetCDF or HDF5, with the name that was used. The files' content decides how they are read.
    Arrays(&'static str),
}

impl TableFormat {
    pub const ZARR: Self = Self::Arrays("zarr");

    pub fn all() -> impl Iterator<Item = Self> {
        Kind::ALL
            .into_iter()
            .map(Self::Correlator)
            .chain(["zarr", "netcdf", "hdf5"].map(Self::Arrays))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Correlator(kind) => kind.name(),
            Self::Arrays(name) => name,
        }
    }

    pub async fn open(
        self,
        session: &dyn Session,
        paths: Vec<String>,
        mut given: Options,
    ) -> Result<Arc<dyn TableProvider>> {
        let Self::Correlator(kind) = self else {
            return ZarrTable::with_options(paths, given)?.open(session).await;
        };
        let anonymous = given.take("anonymous")?;
        let options = CorrelatorOptions::take_from(&mut given)?;
        given.finish()?;
        CorrelatorTable { kind, paths, options, anonymous }.open(session).await
    }
}
