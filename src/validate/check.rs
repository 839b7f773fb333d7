//! Loads the checks. Each is one query, with its settings in the comment above it.

use std::path::Path;

use datafusion::common::Result;

use super::Status;
use crate::errors::problem;
use crate::formats::read_script;

macro_rules! built_in {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../../sql/checks/", $name, ".sql")))),*]
    };
}

/// The built-in checks' names and queries, in the order of the report.
const BUILT_IN: [(&str, &str); 17] = built_in![
    "unique_index",
    "unique_vev_index",
    "square_matrix",
    "vevs_match",
    "complete_grid",
    "headers_match",
    "finite",
    "repeated_bins",
    "empty_bins",
    "mc_time_gaps",
    "files_match",
    "symmetric",
    "positive_diagonal",
    "outlier_bins",
    "exceptional_bins",
    "one_channel",
    "autocorrelation",
];

#[derive(Clone, Debug)]
pub(crate) struct Check {
    pub name: String,
    /// What errors call the check: its file, if it is the user's.
    pub origin: String,
    pub sql: String,
    /// The status when the query returns rows.
    pub severity: Status,
    /// Tables that count as empty when they are missing, rather than skipping the check.
    pub optional: Vec<String>,
    /// What the check needs of the data, each with a query that says whether it is there.
    pub needs: Vec<(String, String)>,
}

impl Check {
    /// Loads the built-in checks, then those in some folders. A check with a built-in's name replaces it.
    pub fn all<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Result<Vec<Self>> {
        let built_in =
            BUILT_IN.iter().map(|(name, sql)| Self::parse(name, format!("check {name}"), sql));
        let mut checks: Vec<_> = built_in.collect::<Result<_>>()?;
        for folder in folders {
            for check in Self::in_folder(folder)? {
                match checks.iter_mut().find(|known| known.name == check.name) {
                    Some(known) => *known = check,
                    None => checks.push(check),
                }
            }
        }
        Ok(checks)
    }

    fn in_folder(folder: &Path) -> Result<Vec<Self>> {
        let entries =
            folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<std::path::PathBuf> =
            entries.map_err(|error| problem(folder.display(), error))?;
        let name =
            |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        paths.retain(|path| {
            path.extension().is_some_and(|e| e.eq_ignore_ascii_case("sql"))
                && !name(path).starts_with('.')
        });
        paths.sort();
        if paths.is_empty() {
            return Err(problem(
                folder.display(),
                "holds no check: expected files that end in .sql",
            ));
        }
        paths
            .iter()
            .map(|path| Self::parse(&name(path), path.display().to_string(), &read_script(path)?))
            .collect()
    }

    fn parse(name: &str, origin: String, sql: &str) -> Result<Self> {
        let (optional, needs) = Default::default();
        let mut check = Self {
            name: name.to_owned(),
            origin,
            sql: sql.to_owned(),
            severity: Status::Error,
            optional,
            needs,
        };
        let lines = sql.lines().map(str::trim).filter(|line| !line.is_empty());
        for comment in lines.map_while(|line| line.strip_prefix("--")) {
            let (key, value) = comment.split_once(':').unwrap_or((comment, ""));
            let value = value.trim();
            match key.trim().to_lowercase().as_str() {
                "severity" => {
                    check.severity =
                        match value.to_lowercase().split(|c: char| !c.is_alphabetic()).next() {
                            Some("error") => Status::Error,
                            Some("warning") => Status::Warning,
                            _ => {
                                return Err(problem(
                                    check.origin,
                                    format!("the severity is '{value}'; expected error or warning"),
                                ));
                            }
                        }
                }
                "optional" => {
                    check.optional.extend(value.split(',').map(|table| table.trim().to_lowercase()))
                }
                "needs" => match value.split_once('|') {
                    Some((what, query)) => {
                        check.needs.push((what.trim().to_owned(), query.to_owned()))
                    }
                    None => {
                        return Err(problem(
                            check.origin,
                            "expected '-- needs: what it needs | SELECT whether it is there'",
                        ));
                    }
                },
                _ => {}
            }
        }
        Ok(check)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_file_is_built_in() {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("sql/checks");
        assert_eq!(folder.read_dir().unwrap().count(), super::BUILT_IN.len());
    }
}
