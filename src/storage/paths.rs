//! Resolves what users write (paths, URLs and globs) to locations.

use std::cmp::Ordering;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use glob::{MatchOptions, Pattern};
use url::Url;

use super::remote::RemoteStore;
use super::{Location, Storage, redact};
use crate::errors::problem;

impl Storage {
    /// The location that a path or URL names, with no wildcard expanded.
    pub fn locate(&self, text: &str) -> Result<Location> {
        Self::locate_with(text, |url| self.connect(url))
    }

    pub(super) fn locate_with(
        text: &str,
        connect: impl FnOnce(&Url) -> Result<Arc<RemoteStore>>,
    ) -> Result<Location> {
        if let Some(local) = Location::parse_local(text) {
            return Ok(local);
        }
        let invalid = |cause: String| problem(redact(text), format!("not a valid URL: {cause}"));
        let url = Url::parse(text).map_err(|error| invalid(error.to_string()))?;
        if url.scheme() == "file" {
            return Err(invalid("write file:///path".to_owned()));
        }
        let path = match is_web(text) {
            true => object_store::path::Path::from_url_path(url.path()),
            // In a bucket, `%`, `#` and `?` are ordinary characters of a key.
            false => {
                object_store::path::Path::parse(text.splitn(4, '/').nth(3).unwrap_or_default())
            }
        };
        let path = path.map_err(|error| invalid(error.to_string()))?;
        Ok(Location::remote(text, connect(&url)?, path))
    }

    /// Every pattern's matches in natural order, pattern after pattern. No match is an error.
    pub async fn expand(&self, patterns: &[String]) -> Result<Vec<Location>> {
        if patterns.is_empty() || patterns.iter().any(String::is_empty) {
            return plan_err!("expected a path, a glob or a list of them, found an empty one");
        }
        let mut locations = Vec::new();
        for pattern in patterns {
            let matches = self.matches(pattern).await?;
            if matches.is_empty() {
                return Err(problem(redact(pattern), "no file matches this pattern"));
            }
            locations.extend(matches);
        }
        self.opened.add_locations(&locations);
        Ok(locations)
    }

    async fn matches(&self, pattern: &str) -> Result<Vec<Location>> {
        let wildcard = pattern.find(WILDCARDS).filter(|_| !is_web(pattern));
        let Some(wildcard) = wildcard else { return Ok(vec![self.locate(pattern)?]) };
        if !is_url(pattern) {
            let literal = self.locate(pattern)?;
            if literal.local_path().is_some_and(|path| path.exists()) {
                return Ok(vec![literal]);
            }
        }
        let (root, rest) = pattern.split_at(pattern[..wildcard].rfind('/').map_or(0, |at| at + 1));
        if root.ends_with("://") {
            return Err(problem(redact(pattern), "a bucket's name cannot hold a wildcard"));
        }
        self.locate(root)?.matches(rest).await
    }
}

impl Location {
    /// What a pattern matches below this folder, in natural order.
    pub async fn matches(&self, pattern: &str) -> Result<Vec<Self>> {
        let parts: Vec<_> = pattern.split('/').filter(|part| !part.is_empty()).collect();
        let mut found = Vec::new();
        let mut pending = vec![(self.clone(), &parts[..], 0)];
        while let Some((folder, parts, depth)) = pending.pop() {
            let Some((&part, later)) = parts.split_first() else {
                found.push(folder);
                continue;
            };
            if depth > MAX_DEPTH {
                return Err(
                    folder.problem("the folders are nested too deeply; is there a loop of links?")
                );
            }
            if part == "." || part == ".." {
                pending.push((folder.child(part), later, depth));
                continue;
            }
            let recursive = part == "**" && !later.is_empty();
            if recursive {
                pending.push((folder.clone(), later, depth));
            }
            let matcher = Pattern::new(part).map_err(|error| self.child(pattern).problem(error))?;
            // Hidden files are unfinished downloads and exports more often than data.
            let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
            for entry in folder.entries().await? {
                let matched = entry.name == part || matcher.matches_with(&entry.name, options);
                if matched && (entry.is_folder || later.is_empty()) {
                    let parts = if recursive { parts } else { later };
                    pending.push((folder.child(&entry.name), parts, depth + 1));
                }
            }
        }
        let mut named: Vec<_> =
            found.into_iter().map(|location| (location.to_string(), location)).collect();
        named.sort_by(|(a, _), (b, _)| natural_order(a, b));
        named.dedup_by(|(a, _), (b, _)| a == b);
        Ok(named.into_iter().map(|(_, location)| location).collect())
    }

    /// The local file that a path or a `file:` URL names, or `None` for any other text.
    pub fn parse_local(text: &str) -> Option<Self> {
        let path = match text.strip_prefix("~/").zip(std::env::home_dir()) {
            _ if is_url(text) => {
                Url::parse(text).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()?
            }
            Some((rest, home)) => home.join(rest),
            None => PathBuf::from(if text.is_empty() { "." } else { text }),
        };
        Self::local(text, &path).ok()
    }
}

const WILDCARDS: [char; 3] = ['*', '?', '['];
const MAX_DEPTH: usize = 32;

fn is_url(text: &str) -> bool {
    let is_scheme =
        |scheme: &str| scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric());
    text.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

fn is_web(text: &str) -> bool {
    let scheme = text.split_once("://").map_or("", |(scheme, _)| scheme);
    scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https")
}

/// Compares runs of digits as numbers, so that `.2` comes before `.10`, and a folder before any
/// other whose name it begins.
pub(crate) fn natural_order(a: &str, b: &str) -> Ordering {
    fn tokens(text: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
        text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|token| {
            let digits = &token[token.iter().take_while(|&&digit| digit == b'0').count()..];
            match token[0] {
                b'0'..=b'9' => (b'0', digits.len(), digits),
                b'/' => (0, 0, token),
                other => (other, 0, token),
            }
        })
    }
    tokens(a).cmp(tokens(b)).then_with(|| a.cmp(b))
}

#[cfg(test)]
mod tests {
    use super::natural_order;

    #[test]
    fn numbers_sort_by_value() {
        let expected =
            ["r/c.dat", "r/c.dat.2", "r/c.dat.009", "r/c.dat.10", "r.2/c", "r2/c", "r10/c"];
        let mut names = expected;
        names.reverse();
        names.sort_by(|a, b| natural_order(a, b));
        assert_eq!(names, expected);
    }
}
