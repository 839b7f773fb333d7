//! Bytes to grids: where files are, and what they mean.

pub(crate) mod correlator;
pub(crate) mod options;
pub(crate) mod partitions;
mod signature;
pub(crate) mod storage;
pub(crate) mod time;
pub(crate) mod zarr;

use std::fmt::Display;

use datafusion::error::DataFusionError;

/// The error for bad input: where, then what.
pub(crate) fn problem(place: impl Display, cause: impl Display) -> DataFusionError {
    DataFusionError::Execution(format!("{place}: {cause}"))
}

/// An error's text without the prefixes that DataFusion puts before it.
pub(crate) fn message(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::Execution(text) | DataFusionError::Plan(text) => text.clone(),
        DataFusionError::External(error) => error.to_string(),
        DataFusionError::SchemaError(error, _) => error.to_string(),
        DataFusionError::SQL(error, _) => error.to_string(),
        other => other.strip_backtrace(),
    }
}

/// The candidate that a misspelt name most likely meant.
pub(crate) fn nearest<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| {
        (strsim::normalized_damerau_levenshtein(&name, &candidate.to_lowercase()), candidate)
    });
    scored
        .filter(|(score, _)| *score >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, best)| best)
}

/// Reads a script as editors save it: UTF-8 with or without a BOM, or UTF-16 with one.
pub(crate) fn read_script(path: &std::path::Path) -> Result<String, DataFusionError> {
    let fail = |cause: &dyn Display| problem(path.display(), cause);
    let bytes = std::fs::read(path).map_err(|error| fail(&error))?;
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    let text = text.ok_or_else(|| fail(&"is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The version of what exports put in their metadata. A reader opens this one and all earlier ones.
pub(crate) const EXPORT_VERSION: u32 = 1;
pub(crate) const EXPORT_VERSION_KEY: &str = "latticeql.format_version";

/// Fails for an export that a later release has written.
pub(crate) fn check_export_version(metadata: &crate::grid::Metadata) -> Result<(), String> {
    match metadata.get(EXPORT_VERSION_KEY) {
        Some(version) if !version.parse().is_ok_and(|version: u32| version <= EXPORT_VERSION) => {
            Err(format!(
                "has export format {version}, and this latticeql reads up to {EXPORT_VERSION}. Upgrade latticeql"
            ))
        }
        _ => Ok(()),
    }
}

/// The files or stores behind a grid.
pub(crate) fn places_of(grid: &crate::grid::Grid) -> Vec<storage::Place> {
    let source = grid.source().as_ref() as &dyn std::any::Any;
    let files = source.downcast_ref::<correlator::BinaryFiles>().map(|files| files.places.clone());
    files
        .or_else(|| Some(source.downcast_ref::<zarr::Stores>()?.places.clone()))
        .unwrap_or_default()
}
