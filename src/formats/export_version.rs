//! The format version of exports.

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
