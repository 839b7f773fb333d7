//! The text format: a header line, then one row for each value, in any order.
//!
//! Nothing says that the rows are unique or complete, so these files are rows until a grid has been
//! inferred from them and verified.

mod block_cache;
mod blocks;
mod columns;
mod dialect;
mod line_parser;
mod numbers;
mod pieces;
mod table;

pub(super) use blocks::whole_text;
pub(super) use dialect::{decode, has_header, is_comment, is_text, split};
pub(super) use numbers::{parse_float, parse_index};
pub(crate) use pieces::TextPieces;
pub(crate) use table::{TextFiles, TextPart};
