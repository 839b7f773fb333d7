//! `COPY` to a Zarr store or a NetCDF file, and `INSERT INTO` a Zarr table.
//!
//! [`cells`] finds a query's dimensions, and [`plan`] makes arrays of its columns and their [`companions`]. The values
//! come from a [`dense`] grid, or from rows in a [`spool`]. Only [`zarr`] and [`netcdf`] know where they go.

mod append;
mod cells;
mod companions;
mod dense;
mod netcdf;
mod options;
mod per_column;
mod plan;
mod provenance;
mod spool;
mod static_columns;
mod zarr;

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::dml::CopyTo;

pub(super) use self::append::append;
use self::cells::ResultCells;
use self::options::ArrayWriteOptions;
use self::plan::NewArrays;
use super::inputs::StatementInputs;
use crate::formats::icechunk;
use crate::query::settings::storage;
use crate::storage::Location;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ArrayFormat {
    Zarr,
    Netcdf,
}

impl ArrayFormat {
    pub fn clause(self) -> &'static str {
        match self {
            Self::Zarr => "STORED AS ZARR",
            Self::Netcdf => "STORED AS NETCDF",
        }
    }
}

/// One `COPY`, before its query has run.
struct ArrayExport<'a> {
    state: &'a SessionState,
    query: &'a LogicalPlan,
    inputs: &'a StatementInputs,
    options: ArrayWriteOptions,
    target: Location,
}

pub(super) async fn copy(
    state: &SessionState,
    copy: &CopyTo,
    inputs: &StatementInputs,
    format: ArrayFormat,
) -> Result<usize> {
    let options = ArrayWriteOptions::new(format, &copy.options)?;
    if !copy.partition_by.is_empty() {
        return plan_err!("{} has no PARTITIONED BY; its chunks divide it", format.clause());
    }
    let target = storage(state, options.anonymous)?.locate(&copy.output_url)?;
    icechunk::refuse_writing_within(&target)?;
    inputs.check_no_overlap(&target, true)?;
    let export = ArrayExport { state, query: &copy.input, inputs, options, target };
    match format {
        ArrayFormat::Zarr => zarr::copy(&export).await,
        ArrayFormat::Netcdf => netcdf::copy(&export).await,
    }
}

impl ArrayExport<'_> {
    async fn arrays(&self) -> Result<NewArrays<'_>> {
        let dims = self.options.dims.as_deref();
        let cells = ResultCells::of_query(self.state, self.query, dims).await?;
        self.options.check(&cells.dimensions)?;
        NewArrays::new(self, cells.with_static_columns(self.state).await?).await
    }
}
