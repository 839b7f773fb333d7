//! Puts an export's arrays into a new NetCDF file, and that into its place.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use datafusion::common::Result;
use tempfile::NamedTempFile;

use super::ArrayExport;
use super::plan::NewArrays;
use crate::export::output_file::OutputFile;
use crate::export::staging::{StagedFile, check_is_file};
use crate::formats::netcdf::NewNetcdf;
use crate::storage::{Location, explain_scratch_error};

const UPLOAD_STEP_BYTES: u64 = 8 << 20;

pub(super) async fn copy(export: &ArrayExport<'_>) -> Result<usize> {
    let target = &export.target;
    let failed = |error: std::io::Error| target.problem(error);
    target.local_path().map_or(Ok(()), check_is_file).map_err(failed)?;
    if !export.options.overwrite && target.version().await?.is_some() {
        return Err(target.problem("this file exists. OPTIONS (overwrite 'true') replaces it"));
    }
    let arrays = export.arrays().await?;
    let create = |path: &Path| {
        NewNetcdf::create(path, target, export.options.compressor, arrays.record_dimension())
    };
    if let Some(path) = target.local_path() {
        let staged = StagedFile::new(path).map_err(failed)?;
        fill(create(staged.path())?, &arrays).await?;
        OutputFile::of_staged(target, staged).finish(Ok(())).await?;
    } else {
        // HDF5 goes back to fill in addresses, so the file is made here. It loses its name at once, and so not even
        // a kill leaves it behind.
        let scratch = NamedTempFile::new().map_err(explain_scratch_error).map_err(failed)?;
        let (file, scratch) = (create(scratch.path())?, scratch.into_file());
        fill(file, &arrays).await?;
        upload(scratch, target).await?;
    }
    Ok(arrays.finish())
}

async fn fill(mut file: NewNetcdf, arrays: &NewArrays<'_>) -> Result<()> {
    file.describe(arrays.group_attributes())?;
    arrays.write(&mut file).await?;
    file.finish()
}

async fn upload(mut file: File, target: &Location) -> Result<()> {
    let mut output = OutputFile::new(target)?;
    let sent = async {
        let mut bytes = Vec::new();
        while (&mut file).take(UPLOAD_STEP_BYTES).read_to_end(&mut bytes)? > 0 {
            bytes = output.write(bytes).await?;
        }
        Ok(())
    };
    let sent = sent.await;
    output.finish(sent).await
}
