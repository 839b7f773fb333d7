//! Tells whether a path means arrays: by its name, or else by a look at what is there.

use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::formats::signature::Signature;
use crate::formats::{icechunk, netcdf};
use crate::storage::{Keyed, Location, Storage, Version, redact};

/// So many bytes of a JSON file are searched for the keys of references.
const SEARCHED_BYTES: u64 = 256 << 10;

/// Whether a name after `FROM` means a store, a repository, or a NetCDF or HDF5 file. GRIB and HDF4 count too, so that
/// the error says how to convert them.
pub(crate) fn looks_like_arrays(name: &str) -> bool {
    let unsupported = [".grib", ".grib2", ".grb", ".grb2", ".hdf4", ".h4"];
    unsupported.iter().any(|ending| name.ends_with(ending))
        || netcdf::has_netcdf_extension(name)
        || looks_like_store(name)
}

/// Whether a name means a Zarr store or an Icechunk repository.
pub(crate) fn looks_like_store(name: &str) -> bool {
    let (path, endings) =
        (redact(name).to_lowercase(), [".zarr", ".zarr.zip", ".ozx", ".icechunk"]);
    let is_named = path.split('/').any(|part| endings.iter().any(|end| part.ends_with(end)));
    let (folder, documents) = (Path::new(name), ["zarr.json", ".zgroup", ".zarray", ".zmetadata"]);
    let has_documents = || documents.iter().any(|key| folder.join(key).exists());
    is_named
        || (name.contains(['/', '.']) && (has_documents() || icechunk::is_local_repository(folder)))
}

/// Whether the first match of a path has arrays, whatever its name: models give their output any.
pub(crate) async fn holds_arrays(storage: &Storage, path: &str) -> bool {
    let name = redact(path).to_lowercase();
    if [".parquet", ".csv", ".tsv", ".arrow", ".gz"].iter().any(|ending| name.ends_with(ending)) {
        return false;
    }
    let found = storage.expand(&[path.to_owned()]).await.map(Keyed::into_items);
    let Ok([first, ..]) = found.as_deref() else { return false };
    match first.version().await {
        Ok(Some(version)) if starts_like_arrays(first, &version).await => true,
        _ => icechunk::is_repository(first).await,
    }
}

async fn starts_like_arrays(file: &Location, version: &Version) -> bool {
    static DOCUMENT_KEY: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"["/](\.zgroup|\.zarray|\.zattrs|zarr\.json)"\s*:"#).ok());
    match Signature::of_file(file, version).await {
        Ok(Some(Signature::Classic | Signature::Hdf5 | Signature::Unsupported(_))) => true,
        Ok(Some(Signature::Json)) => {
            let start = file.read_unchanged(0..version.size.min(SEARCHED_BYTES), version).await;
            start.is_ok_and(|start| DOCUMENT_KEY.as_ref().is_some_and(|key| key.is_match(&start)))
        }
        _ => false,
    }
}
