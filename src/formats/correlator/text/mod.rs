//! The text format: a header line, then one row for each value, in any order.
//!
//! Nothing says that the rows are unique or complete, so these files are rows and not a grid.

mod blocks;
mod dialect;
mod numbers;
mod rows;
mod table;

pub(super) use dialect::is_text;
pub(crate) use table::{TextFiles, TextPart};
