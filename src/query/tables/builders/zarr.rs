//! The builder of Zarr tables.

use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;

use super::{FileReader, ReadContext};
use crate::formats::dataset::{Alignment, ZarrOptions};
use crate::formats::icechunk::Revision;
use crate::formats::options::Options;

/// Opens one or more Zarr stores, Icechunk repositories, NetCDF or HDF5 files or lists of references as a table.
///
/// Each method is the option of the same name of `read_zarr`. Paths may be globs, which expand in
/// natural order, or URLs. Each `{name}` in them becomes a column.
///
/// ```no_run
/// # async fn example() -> latticeql::datafusion::error::Result<()> {
/// use latticeql::ZarrTable;
/// use latticeql::datafusion::prelude::SessionContext;
///
/// let ctx = SessionContext::new();
/// latticeql::register(&ctx)?;
/// let table = ZarrTable::new(["weather_*.zarr"]).variables(["tas"]).indices(true);
/// ctx.register_table("weather", table.open(&ctx.state()).await?)?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct ZarrTable {
    pub(super) paths: Vec<String>,
    pub(super) options: ZarrOptions,
    pub(super) anonymous: Option<bool>,
}

impl ZarrTable {
    /// Names the columns of a table of points, whose coordinates are kept beside the chosen variables.
    pub(crate) fn positions(mut self, names: Vec<String>) -> Self {
        self.options.positions = names;
        self
    }

    /// Keeps all auxiliary coordinates beside the chosen variables.
    pub(crate) fn with_auxiliary_coordinates(mut self) -> Self {
        self.options.auxiliary = true;
        self
    }

    /// The table of `read_zarr` and `read_netcdf`, which tell the formats apart by their content.
    pub fn new(paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            paths: paths.into_iter().map(Into::into).collect(),
            options: ZarrOptions::default(),
            anonymous: None,
        }
    }

    /// The path of a group or an array within each store.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.options.group = group.into();
        self
    }

    /// Reads only these arrays and the coordinates of their dimensions.
    pub fn variables(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.variables = Some(names.into_iter().map(Into::into).collect());
        self
    }

    pub(crate) fn with_options(paths: Vec<String>, mut given: Options) -> Result<Self> {
        let (anonymous, options) = (given.take("anonymous")?, ZarrOptions::take_from(&mut given)?);
        given.finish().map(|()| Self { paths, options, anonymous })
    }

    /// Reads the arrays that have these dimensions, with all that have some of them.
    pub fn dims(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.dims = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// The dimension along which several stores follow each other; by default the one that differs.
    /// It may be a scalar coordinate, or a new name.
    pub fn concat_dim(mut self, name: impl Into<String>) -> Self {
        self.options.concat_dim = Some(name.into());
        self
    }

    /// With `true`, the table has the labels of all files, and NULL where a file lacks one. This is
    /// `align => 'outer'`.
    pub fn align_outer(mut self, is_outer: bool) -> Self {
        self.options.align = if is_outer { Alignment::Outer } else { Alignment::Exact };
        self
    }

    /// The dimension that `INSERT` grows; by default the first.
    pub fn append_dim(mut self, name: impl Into<String>) -> Self {
        self.options.append_dim = Some(name.into());
        self
    }

    /// Adds a column `file`.
    pub fn filename(mut self, filename: bool) -> Self {
        self.options.filename = filename;
        self
    }

    /// Wraps longitudes into the 360 degrees from `least`, which is -180 or 0, and rolls their axis.
    pub fn longitudes(mut self, least: i32) -> Self {
        self.options.longitudes = Some(least);
        self
    }

    /// Reads this branch of an Icechunk repository, in place of `main`.
    pub fn branch(mut self, name: impl Into<String>) -> Self {
        self.options.revision = Some(Revision::Branch(name.into()));
        self
    }

    /// Reads the snapshot of an Icechunk repository that has this tag.
    pub fn tag(mut self, name: impl Into<String>) -> Self {
        self.options.revision = Some(Revision::Tag(name.into()));
        self
    }

    /// Reads the snapshot of an Icechunk repository that has this id.
    pub fn snapshot(mut self, id: impl Into<String>) -> Self {
        self.options.revision = Some(Revision::Snapshot(id.into()));
        self
    }

    /// Lets a remote list of references or repository name local files, or have credentials sent, below these prefixes.
    pub fn allow(mut self, prefixes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.allow = prefixes.into_iter().map(Into::into).collect();
        self
    }

    /// Adds a 0-based `<dim>_index` column for each dimension.
    pub fn indices(mut self, indices: bool) -> Self {
        self.options.indices = indices;
        self
    }

    /// With `false`, gives the stored values: no masking, scaling or decoding of times.
    pub fn decode(mut self, decode: bool) -> Self {
        self.options.decode = decode;
        self
    }

    /// Says whether values outside `valid_range`, `valid_min` and `valid_max` are missing. Otherwise they count,
    /// with a warning.
    pub fn valid_range(mut self, masks: bool) -> Self {
        self.options.valid_range = Some(masks);
        self
    }

    /// With `false`, ignores consolidated metadata, which may be stale.
    pub fn consolidated(mut self, consolidated: bool) -> Self {
        self.options.consolidated = consolidated;
        self
    }

    /// With 403, a chunk that the server forbids counts as one that was never written. Buckets that
    /// may not be listed answer so.
    pub fn absent_status(mut self, status: u16) -> Self {
        self.options.absent_status = Some(status.into());
        self
    }

    /// Whether to send unsigned requests to an object store. By default they are unsigned when the
    /// environment holds no credentials.
    pub fn anonymous(mut self, anonymous: bool) -> Self {
        self.anonymous = Some(anonymous);
        self
    }

    /// Reads the stores' metadata and coordinates.
    ///
    /// # Errors
    ///
    /// If no store matches, one cannot be read, or two disagree. The error names them and the cause.
    pub async fn open(&self, session: &dyn Session) -> Result<Arc<dyn TableProvider>> {
        let reader = FileReader::Zarr(self.options.clone());
        reader.open_paths(&self.paths, &ReadContext::new(session, self.anonymous)?).await
    }
}

impl std::fmt::Debug for ZarrTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // Paths may hold credentials.
        f.debug_struct("ZarrTable").field("options", &self.options).finish_non_exhaustive()
    }
}
