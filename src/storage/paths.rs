//! Resolves what users write (paths, URLs and globs) to locations.

use std::cmp::Ordering;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use glob::{MatchOptions, Pattern};
use url::Url;

use super::remote::RemoteStore;
use super::{Location, Storage, Template, leading_key, redact};
use crate::errors::problem;

/// What a pattern with `{name}` in it has matched.
pub(crate) struct Keyed<T> {
    pub names: Vec<String>,
    /// Each match, after its value for each name.
    pub matches: Vec<(Vec<String>, T)>,
}

impl<T> Keyed<T> {
    fn without_keys(matches: Vec<T>) -> Self {
        Self {
            names: Vec::new(),
            matches: matches.into_iter().map(|item| (vec![], item)).collect(),
        }
    }

    pub fn into_items(self) -> Vec<T> {
        self.matches.into_iter().map(|(_, item)| item).collect()
    }

    /// Puts the matches of equal values together, in the natural order of the values.
    pub fn grouped(mut self) -> Keyed<Vec<T>> {
        self.matches.sort_by(|(a, _), (b, _)| {
            let orders = a.iter().zip(b).map(|(a, b)| natural_order(a, b));
            orders.fold(Ordering::Equal, Ordering::then)
        });
        let mut groups = Vec::<(_, Vec<T>)>::new();
        for (values, item) in self.matches {
            match groups.last_mut() {
                Some((last, items)) if *last == values => items.push(item),
                _ => groups.push((values, vec![item])),
            }
        }
        Keyed { names: self.names, matches: groups }
    }

    pub fn map<U>(self, mut change: impl FnMut(&[String], T) -> U) -> Keyed<U> {
        let matches = self.matches.into_iter().map(|(values, item)| {
            let changed = change(&values, item);
            (values, changed)
        });
        Keyed { names: self.names, matches: matches.collect() }
    }

    /// Adds the matches of a pattern with the same names, in any order.
    fn append(&mut self, other: Self) -> Option<()> {
        let position = |name| other.names.iter().position(|candidate| candidate == name);
        let order: Vec<_> = self.names.iter().map(position).collect::<Option<_>>()?;
        (order.len() == other.names.len()).then_some(())?;
        self.matches.extend(
            other
                .matches
                .into_iter()
                .map(|(values, item)| (order.iter().map(|at| values[*at].clone()).collect(), item)),
        );
        Some(())
    }
}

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
    pub async fn expand(&self, patterns: &[String]) -> Result<Keyed<Location>> {
        let Some((first, others)) =
            patterns.split_first().filter(|_| !patterns.contains(&String::new()))
        else {
            return plan_err!("expected a path, a glob or a list of them, found an empty one");
        };
        let mut all = self.keyed_matches(first).await?;
        for pattern in others {
            all.append(self.keyed_matches(pattern).await?).ok_or_else(|| {
                let cause = format!("has other names in braces than {}", redact(first));
                problem(redact(pattern), cause)
            })?;
        }
        self.opened.add_locations(all.matches.iter().map(|(_, location)| location));
        Ok(all)
    }

    async fn keyed_matches(&self, pattern: &str) -> Result<Keyed<Location>> {
        let written = self.matches(pattern).await;
        let mut braces = pattern.match_indices('{').map(|(at, _)| at);
        let found = match braces.find(|at| leading_key(&pattern[*at..]).is_some()) {
            Some(first_key) if !exists(&written).await => {
                self.template_matches(pattern, first_key).await?
            }
            _ => Keyed::without_keys(written?),
        };
        match found.matches.is_empty() {
            true => Err(problem(redact(pattern), "no file matches this pattern")),
            false => Ok(found),
        }
    }

    async fn template_matches(&self, pattern: &str, first_key: usize) -> Result<Keyed<Location>> {
        if is_web(pattern) {
            let cause = "no such file. A web server cannot be listed, as a name in braces needs";
            return Err(problem(redact(pattern), cause));
        }
        let wildcard = pattern[..first_key].find(WILDCARDS).unwrap_or(first_key);
        let (root, rest) = self.split_at_wildcard(pattern, wildcard)?;
        let (template, mut matches) = (Template::new(rest), Vec::new());
        for location in root.matches(&template.glob()).await? {
            let below_root = location.name[root.name.len()..].trim_start_matches('/');
            let values = template.keys_of(below_root).map_err(|cause| location.problem(cause))?;
            matches.extend(values.map(|values| (values, location)));
        }
        Ok(Keyed { names: template.names, matches })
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
        let (root, rest) = self.split_at_wildcard(pattern, wildcard)?;
        root.matches(rest).await
    }

    /// The last folder before a pattern's first wildcard, and the pattern below it.
    fn split_at_wildcard<'a>(
        &self,
        pattern: &'a str,
        wildcard: usize,
    ) -> Result<(Location, &'a str)> {
        let (root, rest) = pattern.split_at(pattern[..wildcard].rfind('/').map_or(0, |at| at + 1));
        if root.ends_with("://") {
            return Err(problem(redact(pattern), "a bucket's name cannot hold a wildcard"));
        }
        Ok((self.locate(root)?, rest))
    }
}

/// Whether a pattern, with its braces as they are written, has found a file or a folder.
async fn exists(matches: &Result<Vec<Location>>) -> bool {
    let Ok([first, ..]) = matches.as_deref() else { return false };
    if let Some(path) = first.local_path() {
        return path.exists();
    }
    // A store on a web server shows only by its metadata.
    for file in ["", "zarr.json", ".zgroup", ".zarray"].map(|key| first.child(key)) {
        if matches!(file.version().await, Ok(Some(_))) {
            return true;
        }
    }
    first.entries().await.is_ok_and(|entries| !entries.is_empty())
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
