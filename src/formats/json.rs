//! Reads and writes JSON as Python writes it.
//!
//! Python writes `NaN` and `Infinity` as bare words, which JSON forbids. In a [`Value`] they are
//! strings with a mark at their end, so that they can be written back as they were.

use datafusion::common::Result;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::storage::{FileRange, Location};

pub(crate) type Object = serde_json::Map<String, Value>;

/// The size limit of a document.
pub(crate) const MAX_BYTES: u64 = 256 << 20;

const BARE_WORDS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Reads a document, or gives `None` if the file is absent.
pub(crate) async fn read(location: &Location) -> Result<Option<Value>> {
    let bytes = location.read(&FileRange::Whole { limit: MAX_BYTES }).await?;
    bytes.map(|(bytes, _)| parse(&bytes).map_err(|cause| location.problem(cause))).transpose()
}

pub(crate) async fn write(location: &Location, document: &Value) -> Result<()> {
    let text = respell(format!("{document:#}"), marked, str::to_owned);
    location.put(text.into()).await
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Value, String> {
    parse_as(bytes)
}

pub(crate) fn parse_as<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(bytes)
        .or_else(|_| serde_json::from_slice(&mark_bare_words(bytes)))
        .map_err(|error| format!("is not valid JSON ({error}){}", gzip_hint(bytes)))
}

/// A hint to add to an error if the bytes turn out to start like gzip.
pub(crate) fn gzip_hint(bytes: &[u8]) -> &'static str {
    match bytes {
        [0x1f, 0x8b, 8, ..] => {
            ". It starts like gzip. If a server sends it with Content-Encoding: gzip, download the store first"
        }
        _ => "",
    }
}

/// Writes valid JSON, in which a bare word is a string. An escape in it lets [`from_strict`] tell the two
/// apart.
pub(crate) fn to_strict(value: &Value) -> String {
    respell(value.to_string(), marked, escaped)
}

pub(crate) fn from_strict(text: &str) -> Option<Object> {
    serde_json::from_str(&respell(text.to_owned(), escaped, marked)).ok()
}

fn marked(word: &str) -> String {
    format!(r#""{word}\u0000""#)
}

fn escaped(word: &str) -> String {
    format!(r#""\u{:04x}{}""#, word.as_bytes()[0], &word[1..])
}

fn respell(text: String, from: fn(&str) -> String, to: fn(&str) -> String) -> String {
    BARE_WORDS.into_iter().fold(text, |text, word| text.replace(&from(word), &to(word)))
}

fn mark_bare_words(mut bytes: &[u8]) -> Vec<u8> {
    let mut quoted = Vec::with_capacity(bytes.len());
    let mut in_string = false;
    while let Some(&byte) = bytes.first() {
        let word =
            BARE_WORDS.into_iter().find(|word| !in_string && bytes.starts_with(word.as_bytes()));
        let len =
            word.map_or(if in_string && byte == b'\\' { 2 } else { 1 }, str::len).min(bytes.len());
        match word {
            Some(word) => quoted.extend(marked(word).bytes()),
            None => quoted.extend(&bytes[..len]),
        }
        in_string ^= byte == b'"';
        bytes = &bytes[len..];
    }
    quoted
}

/// The text of a string or of a bare word.
fn string(value: &Value) -> Option<&str> {
    let text = value.as_str()?;
    Some(text.strip_suffix('\0').filter(|word| BARE_WORDS.contains(word)).unwrap_or(text))
}

/// Reads a number, or one of the words for NaN and the infinities.
pub(crate) fn float(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| string(value)?.parse().ok())
}

/// Whether a value is a number, or NaN or an infinity as a bare word.
pub(crate) fn is_number(value: &Value) -> bool {
    value.is_number() || string(value) != value.as_str()
}

/// Whether some numbers were floats of single precision. JSON has lost their type, which shows only in their digits.
pub(crate) fn were_singles(numbers: &[f64]) -> bool {
    let is_single = |number: &f64| f64::from(*number as f32) == *number;
    let is_widened = |number: &f64| (*number as f32).to_string() != number.to_string();
    numbers.iter().all(is_single) && numbers.iter().any(is_widened)
}

/// The inverse of [`float`].
pub(crate) fn number(value: f64) -> Value {
    let word = || match value {
        f64::INFINITY => "Infinity\0",
        f64::NEG_INFINITY => "-Infinity\0",
        _ => "NaN\0",
    };
    serde_json::Number::from_f64(value).map_or_else(|| word().into(), Value::Number)
}

pub(crate) fn one_or_list(values: Vec<Value>) -> Value {
    <[Value; 1]>::try_from(values).map_or_else(Value::Array, |[only]| only)
}

/// Reads a list of lengths, such as a shape.
pub(crate) fn lengths(value: &Value) -> Option<Vec<usize>> {
    value.as_array()?.iter().map(|len| usize::try_from(len.as_i64()?).ok()).collect()
}

/// The name and configuration of a Zarr version 3 extension, which may be given by its name alone.
pub(crate) fn name_and_configuration(value: &Value) -> (&str, &Value) {
    (value.as_str().or(value["name"].as_str()).unwrap_or_default(), &value["configuration"])
}

/// Formats a value for people to read: a string loses its quotes.
pub(crate) fn text(value: &Value) -> String {
    let plain = || respell(value.to_string(), marked, |word| format!("\"{word}\""));
    string(value).map_or_else(plain, str::to_owned)
}
