//! Reads a file of SQL statements.

use std::fmt::Display;

use datafusion::error::DataFusionError;

use crate::errors::problem;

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
