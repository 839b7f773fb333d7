//! JSON as Python writes it.

use serde_json::Value;

pub(super) type Object = serde_json::Map<String, Value>;

/// Parses a document. Bare `NaN` and `Infinity`, which JSON forbids, become strings.
pub(super) fn parse(bytes: &[u8]) -> Result<Value, String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(bytes)
        .or_else(|_| serde_json::from_slice(&quote_bare_words(bytes)))
        .map_err(|error| format!("is not valid JSON ({error})"))
}

fn quote_bare_words(mut bytes: &[u8]) -> Vec<u8> {
    let mut quoted = Vec::with_capacity(bytes.len());
    let mut in_string = false;
    while let Some(&byte) = bytes.first() {
        let words: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];
        let word = words.into_iter().find(|word| !in_string && bytes.starts_with(word));
        let len = word
            .map_or(if in_string && byte == b'\\' { 2 } else { 1 }, <[u8]>::len)
            .min(bytes.len());
        let quote: &[u8] = if word.is_some() { b"\"" } else { b"" };
        quoted.extend(quote.iter().chain(&bytes[..len]).chain(quote));
        in_string ^= byte == b'"';
        bytes = &bytes[len..];
    }
    quoted
}

/// A number, or one of the strings that stand for those which JSON lacks.
pub(super) fn float(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

/// A list of lengths.
pub(super) fn lengths(value: &Value) -> Option<Vec<usize>> {
    value.as_array()?.iter().map(|len| usize::try_from(len.as_i64()?).ok()).collect()
}

/// The name and configuration of a version 3 extension, which may be given by its name alone.
pub(super) fn named(value: &Value) -> (&str, &Value) {
    (value.as_str().or(value["name"].as_str()).unwrap_or_default(), &value["configuration"])
}

/// A value for people to read: a string without its quotes.
pub(super) fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
