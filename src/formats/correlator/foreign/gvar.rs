//! Reads gvar's datasets: each line is a tag, and then one configuration's values over time.

use std::collections::HashMap;

use super::pattern::elements;
use super::{ElementSeries, ForeignOptions, data_lines};
use crate::formats::correlator::text::parse_float;

/// The tag and the values, which may also be written as `tag = [1, 2]`.
fn fields(line: &str) -> (&str, impl Iterator<Item = &str>) {
    let (tag, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let values = rest.trim_start().trim_start_matches(['=', ':']);
    let values = values.split(|c: char| c.is_whitespace() || matches!(c, ',' | '[' | ']'));
    (tag, values.filter(|value| !value.is_empty()))
}

/// Whether a text's first two lines are a tag and numbers. One such line may be a title.
pub(super) fn looks_like_gvar(start: &[u8]) -> bool {
    let is_tagged = |(_, line): (usize, String)| {
        let (tag, values) = fields(&line);
        let values: Vec<_> = values.take(3).collect();
        parse_float(tag, true).is_err()
            && !tag.contains([',', ';'])
            && !values.is_empty()
            && values.iter().all(|value| parse_float(value, false).is_ok())
    };
    data_lines(start).next().is_some() && data_lines(start).take(2).all(is_tagged)
}

pub(super) fn parse(text: &[u8], options: &ForeignOptions) -> Result<Vec<ElementSeries>, String> {
    // For each tag: its first line, its number of times, and its values.
    let (mut tags, mut found) = (Vec::new(), HashMap::<String, (usize, usize, Vec<f64>)>::new());
    for (number, line) in data_lines(text) {
        let (tag, values) = fields(&line);
        let values: Result<Vec<_>, _> = values.map(|value| parse_float(value, false)).collect();
        let values = values.map_err(|cause| format!("line {number}: {cause}"))?;
        if values.is_empty() || line.matches('[').count() > 1 {
            return Err(format!("line {number}: expected a tag and one list of numbers"));
        }
        let (first, times, tag_values) = found.entry(tag.to_owned()).or_insert_with(|| {
            tags.push(tag.to_owned());
            (number, values.len(), Vec::new())
        });
        if values.len() != *times {
            return Err(format!(
                "the file is ragged: '{tag}' has {} values in line {number}, but {times} in line {first}",
                values.len()
            ));
        }
        tag_values.extend(values);
    }
    let series = |(tag, element): (&String, Option<_>)| {
        let (_, times, values) = found.remove(tag)?;
        Some(ElementSeries {
            element: element?,
            replica: None,
            bins: None,
            times: (0..times as i32).collect(),
            values,
        })
    };
    Ok(tags.iter().zip(elements(&tags, options.pattern.as_deref())?).filter_map(series).collect())
}
