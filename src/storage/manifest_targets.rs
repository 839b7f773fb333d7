//! Finds the files that a manifest names, without lending a stranger's manifest the user's rights.

use std::collections::HashMap;
use std::path::{Component, Path};
use std::sync::Arc;

use datafusion::common::Result;
use parking_lot::Mutex;
use url::{Position, Url};

use super::remote::RemoteStore;
use super::{Location, Storage, redact};

const UNSIGNED_HINT: &str =
    " No credentials are sent for a remote manifest, unless allow => ['prefix/'] names the place";

pub(crate) struct TargetResolver {
    storage: Storage,
    manifest: Location,
    /// The prefixes below which a remote manifest is trusted like a local one.
    allowed: Vec<String>,
    /// The connected stores, by their roots and queries, and whether they are trusted.
    stores: Mutex<HashMap<(String, bool), Arc<RemoteStore>>>,
    located: Mutex<HashMap<String, Location>>,
}

impl TargetResolver {
    pub fn new(storage: &Storage, manifest: &Location, allowed: &[String]) -> Self {
        let (storage, manifest) = (storage.clone(), manifest.clone());
        let (stores, located) = Default::default();
        Self { storage, manifest, allowed: allowed.to_vec(), stores, located }
    }

    pub fn locate(&self, name: &str) -> Result<Location> {
        if let Some(known) = self.located.lock().get(name) {
            return Ok(known.clone());
        }
        let target = self.look_for(name)?;
        self.located.lock().insert(name.to_owned(), target.clone());
        Ok(target)
    }

    fn look_for(&self, name: &str) -> Result<Location> {
        let refusal = || {
            self.manifest.problem(format!(
                "is remote, and names {} on this machine. If it may read there, say so with allow => ['prefix/']",
                redact(name)
            ))
        };
        // fsspec takes all that follows for the path, also a `#` or a `%`.
        let name =
            name.strip_prefix("file://").filter(|path| Path::new(path).exists()).unwrap_or(name);
        let is_trusted =
            !self.manifest.is_remote() || self.allowed.iter().any(|prefix| is_below(name, prefix));
        match Location::parse_local(name) {
            Some(local) if is_trusted => self.beside_manifest(name).unwrap_or(Ok(local)),
            Some(_) => Err(refusal()),
            None => Storage::locate_with(name, |url| match url.scheme() {
                "memory" if !is_trusted => Err(refusal()),
                _ => self.connect(url, is_trusted),
            }),
        }
    }

    /// Finds a relative path beside the manifest, so that one that has moved with its files still finds them.
    /// fsspec looks in the working folder, so a different file there makes the path ambiguous.
    fn beside_manifest(&self, name: &str) -> Option<Result<Location>> {
        let beside = self.manifest.local_path()?.parent()?.join(name);
        let real_path = beside.canonicalize().ok().filter(|_| Path::new(name).is_relative())?;
        if Path::new(name).canonicalize().is_ok_and(|here| here != real_path) {
            return Some(Err(self.manifest.problem(format!(
                "names {name}, which is both beside it and in the working folder. Work in another folder, or write whole paths"
            ))));
        }
        Location::parse_local(if Path::new(name).exists() { name } else { beside.to_str()? })
            .map(Ok)
    }

    fn connect(&self, url: &Url, is_trusted: bool) -> Result<Arc<RemoteStore>> {
        let root = [&url[..Position::BeforePath], &url[Position::AfterPath..]].concat();
        let (key, mut stores) = ((root, is_trusted), self.stores.lock());
        if let Some(known) = stores.get(&key) {
            return Ok(known.clone());
        }
        let remote = match is_trusted {
            true => self.storage.connect(url)?,
            false => {
                let unsigned = Storage { anonymous: Some(true), ..self.storage.clone() };
                Arc::new(RemoteStore {
                    denied_hint: UNSIGNED_HINT,
                    ..(*unsigned.connect(url)?).clone()
                })
            }
        };
        stores.insert(key, remote.clone());
        Ok(remote)
    }
}

/// Whether `name` lies below `prefix`, by whole parts of the path, so that `s3://data` does not cover
/// `s3://data-elsewhere`.
fn is_below(name: &str, prefix: &str) -> bool {
    let (file, folder) = (Location::parse_local(name), Location::parse_local(prefix));
    let paths = file
        .as_ref()
        .and_then(Location::local_path)
        .zip(folder.as_ref().and_then(Location::local_path));
    if let Some((file, folder)) = paths {
        let climbs = file.components().any(|part| part == Component::ParentDir);
        return !prefix.is_empty() && !climbs && file.starts_with(folder);
    }
    // Parsing resolves `..`, however it is spelt.
    let (Ok(url), Ok(root)) = (Url::parse(name), Url::parse(prefix)) else { return false };
    url[..Position::BeforePath] == root[..Position::BeforePath]
        && Path::new(url.path()).starts_with(root.path())
}

#[cfg(test)]
mod tests {
    use super::is_below;

    #[test]
    fn a_prefix_covers_whole_parts_and_nothing_above() {
        let covered = [("/d/a.nc", "/d"), ("file:///d/a.nc", "/d/"), ("s3://b/d/a.nc", "s3://b")];
        assert!(covered.iter().all(|(name, prefix)| is_below(name, prefix)));
        for (name, prefix) in [
            ("/data/a.nc", "/d"),
            ("/d/../e/a.nc", "/d/"),
            ("a.nc", ""),
            ("s3://bb/a.nc", "s3://b"),
            ("s3://b/dd/a.nc", "s3://b/d"),
            ("http://h/d/%2e%2e/a.nc", "http://h/d/"),
            ("http://h@other/a.nc", "http://h"),
            ("/b/a.nc", "s3://b"),
        ] {
            assert!(!is_below(name, prefix), "{name} below {prefix}");
        }
    }
}
