//! Opens the store at a location: a folder, a file that stands for one, or a snapshot of a repository.

use std::sync::Arc;

use datafusion::common::Result;

use super::options::ZarrOptions;
use crate::formats::EXPORT_VERSION_KEY;
use crate::formats::icechunk::{self, Checkout, Revision};
use crate::formats::netcdf::{self, NetcdfFile};
use crate::formats::references::Manifest;
use crate::formats::signature::Signature;
use crate::formats::zarr::hierarchy::{Hierarchy, Node};
use crate::storage::{Container, Location, Storage, TargetResolver, Version, ZipContainer};

pub(super) async fn open(
    location: &Location,
    options: &ZarrOptions,
    storage: &Storage,
) -> Result<Hierarchy> {
    let opener = Opener { location, options, storage };
    if options.revision.is_some() {
        icechunk::expect_repository(location).await?;
        return opener.repository().await;
    }
    if location.local_path().is_some_and(icechunk::is_local_repository) {
        return opener.repository().await;
    }
    let is_file =
        location.local_path().map_or_else(|| is_named_as_file(location), |path| path.is_file());
    if is_file && let Some(version) = location.version().await? {
        return opener.file(Signature::of_file(location, &version).await?, version).await;
    }
    match opener.folder().await {
        // A remote file or repository need not show by its name that it is one.
        Err(_) if location.is_remote() && icechunk::is_repository(location).await => {
            opener.repository().await
        }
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

/// Opens the store whose top folder has been found.
pub(super) async fn hierarchy_at(top: Location, options: &ZarrOptions) -> Result<Hierarchy> {
    // Icechunk does not keep consolidated metadata up to date, and needs none.
    let is_consolidated = options.consolidated && Checkout::of(&top).is_none();
    Hierarchy::open(top, is_consolidated).await
}

/// Whether a file is an export to NetCDF.
pub(crate) async fn is_exported_file(file: &Location, storage: &Storage) -> bool {
    if !netcdf::has_netcdf_extension(&file.to_string()) {
        return false;
    }
    let Ok(store) = open(file, &ZarrOptions::default(), storage).await else { return false };
    matches!(store.node("").await, Ok(Some(Node::Group(attributes))) if attributes.contains_key(EXPORT_VERSION_KEY))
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
        hierarchy_at(self.container_root(manifest.await?), self.options).await
    }

    async fn file(&self, signature: Option<Signature>, version: Version) -> Result<Hierarchy> {
        let file = self.location.clone();
        let top = match signature {
            Some(Signature::Unsupported(advice)) => return Err(file.problem(advice)),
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
        hierarchy_at(top, self.options).await
    }

    async fn repository(&self) -> Result<Hierarchy> {
        let Self { location, options, storage } = self;
        let pinned =
            options.pinned_snapshots.get(&location.full_path()).cloned().map(Revision::Snapshot);
        let revision = pinned.or_else(|| options.revision.clone()).unwrap_or_default();
        let checkout = Checkout::open(location, revision, self.targets(), storage).await?;
        hierarchy_at(self.container_root(checkout), options).await
    }

    fn targets(&self) -> TargetResolver {
        TargetResolver::new(self.storage, self.location, &self.options.allow)
    }

    fn container_root(&self, container: impl Container + 'static) -> Location {
        self.location.opened_as(Arc::new(container))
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
