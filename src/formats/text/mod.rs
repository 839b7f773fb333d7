//! Reads text as people save it. Every format of text is read through here, and so has the same checks.
//!
//! [`blocks`] undoes gzip and UTF-16, [`fields`] and [`numbers`] take lines apart, and [`cut_off`] notices a file
//! that has lost its end.

mod blocks;
mod cut_off;
mod data_lines;
mod fields;
mod numbers;
mod whole;

pub(super) use self::blocks::{
    BLOCK_BYTES, MARGIN_BYTES, SequentialBlocks, TextBlock, TextInput, is_text,
};
pub(super) use self::cut_off::{CUT_OFF, looks_cut_off};
pub(super) use self::data_lines::{check_end, data_lines, delimiter_of};
pub(super) use self::fields::{DELIMITERS, Delimiter, decode, is_blank, is_comment, lines, split};
pub(super) use self::numbers::{
    may_group_thousands, parse_float, parse_index, parse_prefix, shows_decimal_comma,
};
pub(super) use self::whole::{WholeText, numbered_lines, start_of_text};
