//! The text format: a header line, then one row for each value, in any order.
//!
//! Nothing says that the rows are unique or complete, so these files are rows until a grid has been
//! inferred from them and verified.

mod block_cache;
mod columns;
mod dialect;
mod line_parser;
mod pieces;
mod table;

pub(super) use dialect::has_header;
pub(crate) use pieces::TextPieces;
pub(crate) use table::{TextFiles, TextPart};
