//! Opens the store at a location: a folder, or a file that stands for one.

use std::sync::Arc;

use datafusion::common::Result;

use super::options::ZarrOptions;
use crate::formats::netcdf::{self, NetcdfFile};
use crate::formats::references::Manifest;
use crate::formats::signature::{Signature, unsupported_format};
use crate::formats::zarr::hierarchy::Hierarchy;
use crate::storage::{Container, Location, Storage, TargetResolver, Version, ZipContainer};

pub(super) async fn open(
    location: &Location,
    options: &ZarrOptions,
    storage: &Storage,
) -> Result<Hierarchy> {
    let opener = Opener { location, options, storage };
    let is_file =
        location.local_path().map_or_else(|| is_named_as_file(location), |path| path.is_file());
    if is_file && let Some(version) = location.version().await? {
        return opener.file(Signature::of_file(location, &version).await?, version).await;
    }
    match opener.folder().await {
        // A remote file need not show by its name that it is one.
        Err(error) if location.is_remote() && !is_file => match recognised(location).await {
            Some((signature, version)) => opener.file(Some(signature), version).await,
            None => Err(error),
        },
        Err(_) if is_named_as_file(location) && location.folder_id().is_none() => {
            Err(location.problem("no such file"))
        }
        found => found,
    }
}

fn is_named_as_file(location: &Location) -> bool {
    let name = location.to_string().to_lowercase();
    netcdf::has_netcdf_extension(&name) || name.ends_with(".zip") || name.ends_with(".json")
}

#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) async fn starts_like_netcdf(file: &Location) -> bool {
    matches!(recognised(file).await, Some((Signature::Classic | Signature::Hdf5, _)))
}

async fn recognised(file: &Location) -> Option<(Signature, Version)> {
    let version = file.version().await.ok()??;
    Some((Signature::of_file(file, &version).await.ok()??, version))
}

struct Opener<'a> {
    location: &'a Location,
    options: &'a ZarrOptions,
    storage: &'a Storage,
}

impl Opener<'_> {
    async fn folder(&self) -> Result<Hierarchy> {
        let store = Hierarchy::open(self.location.clone(), self.options.consolidated).await?;
        let Some((document, file)) = store.list_of_references() else { return Ok(store) };
        let manifest =
            Manifest::from_parquet(self.location.clone(), document, file, self.targets());
        self.hierarchy_at(self.container_root(manifest.await?)).await
    }

    async fn file(&self, signature: Option<Signature>, version: Version) -> Result<Hierarchy> {
        let file = self.location.clone();
        let top = match signature {
            Some(Signature::Unsupported(name)) => {
                return Err(file.problem(unsupported_format(name)));
            }
            Some(Signature::Gzip) => {
                return Err(file.problem("is compressed with gzip. Unpack it first, with gunzip"));
            }
            Some(Signature::Json) => self.container_root(
                Manifest::from_json(file, &version, self.targets(), self.storage).await?,
            ),
            Some(signature @ (Signature::Classic | Signature::Hdf5)) => {
                self.container_root(NetcdfFile::open(file, version, signature).await?)
            }
            None if !file.to_string().to_lowercase().ends_with(".zip") => {
                let cause = match version.size {
                    0 => "is empty",
                    _ => "is no NetCDF or HDF5 file, zip archive or list of references",
                };
                return Err(file.problem(cause));
            }
            Some(Signature::Zip) | None => {
                only_folder(self.container_root(ZipContainer::open(file, version).await?)).await?
            }
        };
        self.hierarchy_at(top).await
    }

    fn targets(&self) -> TargetResolver {
        TargetResolver::new(self.storage, self.location, &self.options.allow)
    }

    fn container_root(&self, container: impl Container + 'static) -> Location {
        self.location.opened_as(Arc::new(container))
    }

    async fn hierarchy_at(&self, top: Location) -> Result<Hierarchy> {
        Hierarchy::open(top, self.options.consolidated).await
    }
}

/// Steps into an archive's only folder. An archive made from the store's parent folder has the store as its
/// only item.
async fn only_folder(top: Location) -> Result<Location> {
    let mut entries = top.entries().await?;
    entries.retain(|entry| entry.name != "__MACOSX" && entry.name != ".DS_Store");
    if let Some(file) =
        entries.iter().find(|entry| !entry.is_folder && netcdf::has_netcdf_extension(&entry.name))
        && !entries.iter().any(|entry| entry.name.starts_with(".z") || entry.name == "zarr.json")
    {
        return Err(top.problem(format!(
            "is a zip archive of NetCDF files, such as {}. Unpack it first",
            file.name
        )));
    }
    Ok(match &entries[..] {
        [only] if only.is_folder => top.child(&only.name),
        _ => top,
    })
}
