//! Reads gvar's datasets: each line is a tag, and then one configuration's values over time.

use std::collections::HashMap;

use super::pattern::meanings;
use super::{ElementSeries, ForeignOptions};
use crate::formats::text::{self, check_end, data_lines, parse_float, shows_decimal_comma};
use crate::storage::Location;
use crate::warnings::warning;

/// The tag and the values. These are apart by blanks, or a list as Python writes it: `tag = [1, 2]`.
fn fields(line: &str) -> Result<(&str, Vec<&str>), String> {
    let (tag, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let rest = rest.trim_start().trim_start_matches(['=', ':']).trim_start();
    let closing = [('[', ']'), ('(', ')')]
        .into_iter()
        .find_map(|(open, close)| Some((rest.strip_prefix(open)?, close)));
    let inner = match closing {
        Some((inner, close)) => {
            inner.strip_suffix(close).filter(|inner| !inner.contains(['[', '(']))
        }
        None => Some(rest),
    };
    let inner = inner.ok_or("expected a tag and one list of numbers")?;
    let words = Vec::from_iter(inner.split_whitespace());
    let has_decimal_commas = closing.is_none()
        && !inner.contains('.')
        && words.iter().all(|word| word.matches(',').count() <= 1 && !word.ends_with(','));
    match words[..] {
        [only] if has_decimal_commas && only.contains(',') => Err(format!(
            "'{only}' is ambiguous: it may be one number or two. Write a point, or a blank"
        )),
        _ if has_decimal_commas => Ok((tag, words)),
        _ => Ok((
            tag,
            words
                .iter()
                .flat_map(|word| word.split(','))
                .filter(|value| !value.is_empty())
                .collect(),
        )),
    }
}

fn has_numbers(line: &str) -> bool {
    fields(line).is_ok_and(|(_, values)| {
        !values.is_empty() && values.iter().take(3).all(|value| parse_float(value, true).is_ok())
    })
}

/// gvar knows only `#`, so `%b 1 2` has the tag `%b`.
fn is_comment(line: &str) -> bool {
    let is_tag = |word: &str| word.chars().any(char::is_alphanumeric) && !word.contains('#');
    text::is_comment(line)
        && !(line.split_whitespace().next().is_some_and(is_tag) && has_numbers(line.trim()))
}

fn is_number(tag: &str) -> bool {
    tag.split([',', ';']).all(|part| part.is_empty() || parse_float(part, true).is_ok())
}

/// Whether a text's first two lines of several words are a tag and numbers. One such line may be a title. A number
/// is a tag only if all lines have the same, since otherwise they are more likely plain columns.
pub(super) fn looks_like_gvar(start: &[u8]) -> bool {
    let lines = Vec::from_iter(
        data_lines(start, is_comment)
            .map(|(_, line)| line)
            .filter(|line| line.contains(char::is_whitespace)),
    );
    let tags = Vec::from_iter(lines.iter().filter_map(|line| line.split_whitespace().next()));
    let is_one_tag =
        tags.len() > 1 && tags.iter().all(|tag| *tag == tags[0] && !tag.contains([',', ';']));
    let is_tagged = |(line, tag): (&String, &&str)| {
        (has_numbers(line) || fields(line).is_err())
            && (is_one_tag || !is_number(tag) && !tag.ends_with([',', ';']))
    };
    !lines.is_empty() && lines.iter().zip(&tags).take(2).all(is_tagged)
}

/// The lines of one tag.
struct TaggedLines {
    first_line: usize,
    times: usize,
    values: Vec<f64>,
}

pub(super) fn parse(
    text: &[u8],
    options: &ForeignOptions,
    file: &Location,
) -> Result<Vec<ElementSeries>, String> {
    let (mut tags, mut found) = (Vec::<String>::new(), HashMap::new());
    let shows_commas = |(_, line): (usize, String)| {
        fields(&line).is_ok_and(|(_, values)| values.into_iter().any(shows_decimal_comma))
    };
    let decimal_comma = data_lines(text, is_comment).take(100).any(shows_commas);
    for (number, line) in data_lines(text, is_comment) {
        let in_line = |cause| format!("line {number}: {cause}");
        let (tag, values) = fields(&line).map_err(in_line)?;
        // gvar skips a line of one word, such as `END`. That of a tag has lost its values.
        if values.is_empty() && !is_number(tag) && !tags.iter().any(|known| known.starts_with(tag))
        {
            continue;
        } else if values.is_empty() {
            return Err(in_line(
                "expected a tag and one list of numbers. Is the file cut off?".to_owned(),
            ));
        }
        let lines = found.entry(tag.to_owned()).or_insert_with(|| {
            tags.push(tag.to_owned());
            TaggedLines { first_line: number, times: values.len(), values: Vec::new() }
        });
        if values.len() != lines.times {
            let TaggedLines { first_line, times, .. } = lines;
            return Err(format!(
                "the file is ragged: '{tag}' has {} values in line {number}, but {times} in line {first_line}",
                values.len()
            ));
        }
        for value in values {
            lines.values.push(parse_float(value, decimal_comma).map_err(in_line)?);
        }
    }
    check_end(text, data_lines(text, is_comment))?;
    if let [only] = &tags[..]
        && is_number(only)
    {
        warning!(
            "{file}: the first column, {only}, is taken for gvar's tag. For plain columns, give columns => {{..}}"
        );
    }
    let mut series = Vec::new();
    for (tag, meaning) in tags.iter().zip(meanings(&tags, options)?) {
        if let Some((meaning, TaggedLines { times, values, .. })) = meaning.zip(found.remove(tag)) {
            series.push(
                meaning.series(None, times, values).map_err(|cause| format!("'{tag}' {cause}"))?,
            );
        }
    }
    Ok(series)
}
