//! Makes a table as narrow as a terminal. Text is wrapped, and columns are left out;
//! a number is never cut, since the rest would read as another number.

use std::ops::Range;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Text is not wrapped to less than this.
const NARROWEST_TEXT: usize = 20;

/// What the border and padding add to a column.
const FRAME: usize = 3;

/// Narrows the columns that may wrap, and returns those to leave out.
pub(super) fn fit_columns(widths: &mut [usize], may_wrap: &[bool], limit: usize) -> Range<usize> {
    let full = widths.to_vec();
    let capped = |column: usize, cap: usize| {
        if may_wrap[column] { full[column].min(cap) } else { full[column] }
    };
    let fits = |hidden: &Range<usize>, cap: usize| {
        let shown = (0..full.len()).filter(|column| !hidden.contains(column));
        let gap = if hidden.is_empty() { 0 } else { 1 + FRAME };
        shown.map(|column| capped(column, cap) + FRAME).sum::<usize>() + gap < limit
    };
    // Keys come first and the value last, so the columns before the last go first.
    let before_last =
        |count: usize| full.len().saturating_sub(count + 1)..full.len().saturating_sub(1);
    let max_hidden = full.len().saturating_sub(2);
    let hidden = (0..max_hidden).map(before_last).find(|hidden| fits(hidden, NARROWEST_TEXT));
    let hidden = hidden.unwrap_or_else(|| before_last(max_hidden));
    let cap =
        (NARROWEST_TEXT..limit).rev().find(|cap| fits(&hidden, *cap)).unwrap_or(NARROWEST_TEXT);
    (0..full.len()).for_each(|column| widths[column] = capped(column, cap));
    hidden
}

/// Breaks a line into parts of at most `width` columns, after blanks where it has any.
pub(super) fn wrap(mut line: &str, width: usize) -> Vec<&str> {
    let mut parts = Vec::new();
    loop {
        let mut used = 0;
        let overflow = line.char_indices().find(|(at, c)| {
            used += c.width().unwrap_or(0);
            used > width && *at > 0
        });
        let Some((end, _)) = overflow else { break };
        let blank = line[..end].rfind(' ').filter(|at| line[..*at].width() > width / 2);
        let (part, rest) = line.split_at(blank.map_or(end, |at| at + 1));
        parts.push(part);
        line = rest;
    }
    parts.push(line);
    parts
}
