//! Parses kerchunk's references in JSON, of version 0 or 1.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::Value;

use super::Reference;
use crate::formats::json::{self, Object};

type References = BTreeMap<String, Reference>;

#[derive(Deserialize)]
#[serde(untagged)]
enum RawReference {
    Range(String, u64, u64),
    Whole([String; 1]),
    Text(String),
    Document(Object),
    Other(serde::de::IgnoredAny),
}

/// A file of version 1. A file of version 0 is `refs` alone.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    version: u64,
    templates: BTreeMap<String, String>,
    #[serde(rename = "gen")]
    generators: Vec<Value>,
    refs: BTreeMap<String, RawReference>,
}

pub(super) fn parse(bytes: &[u8]) -> Result<References, String> {
    let mut document: Document = json::parse_as(bytes)?;
    match document.version {
        0 if document.refs.is_empty() => document.refs = json::parse_as(bytes)?,
        0 | 1 => {}
        other => return Err(format!("has references of version {other}; 0 and 1 can be read")),
    }
    if !document.generators.is_empty() {
        return Err(
            "generates references with 'gen', which is not supported. Write them out".to_owned()
        );
    }
    if [".zgroup", ".zarray", "zarr.json"].iter().all(|key| !document.refs.contains_key(*key)) {
        return Err(
            "is JSON, but no kerchunk references: it has no key '.zgroup' or '.zarray'".to_owned()
        );
    }
    resolved(document)
}

/// Parses the documents of a store's groups and arrays, each given as JSON or as its text.
pub(super) fn of_metadata(metadata: &Value) -> Result<References, String> {
    let refs = Deserialize::deserialize(metadata).map_err(|_| "has no object 'metadata'")?;
    resolved(Document { refs, ..Document::default() })
}

fn resolved(Document { templates, refs, .. }: Document) -> Result<References, String> {
    let mut names = HashMap::<String, Arc<str>>::new();
    let mut target = |name: String| match names.get(&name) {
        Some(known) => Ok(known.clone()),
        None => expanded(&name, &templates).inspect(|path| _ = names.insert(name, path.clone())),
    };
    let reference = |(key, written): (String, RawReference)| {
        let malformed =
            || format!("its reference '{key}' is neither data nor [file, offset, size]");
        let reference = match written {
            RawReference::Range(name, start, len) => {
                let end = start.checked_add(len).ok_or_else(malformed)?;
                Reference::External(target(name)?, Some(start..end))
            }
            RawReference::Whole([name]) => Reference::External(target(name)?, None),
            RawReference::Text(text) => {
                Reference::Inline(inline(text.into_bytes()).ok_or_else(malformed)?.into())
            }
            RawReference::Document(object) => {
                Reference::Inline(Value::from(object).to_string().into())
            }
            RawReference::Other(_) => return Err(malformed()),
        };
        // VirtualiZarr gives a scalar's only chunk no name.
        Ok((if key.ends_with('/') { key + "0" } else { key }, reference))
    };
    refs.into_iter().map(reference).collect()
}

fn inline(bytes: Vec<u8>) -> Option<Vec<u8>> {
    match bytes.strip_prefix(b"base64:") {
        Some(encoded) => BASE64_STANDARD.decode(encoded).ok(),
        None => Some(bytes),
    }
}

/// Expands the templates in a file's name. Of Jinja's language, only `{{name}}` is supported.
fn expanded(name: &str, templates: &BTreeMap<String, String>) -> Result<Arc<str>, String> {
    let mut parts = name.split("{{");
    let mut path = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (template, rest) = part.split_once("}}").unwrap_or((part, ""));
        let text = templates.get(template.trim()).filter(|text| !text.contains("{{"));
        let text =
            text.ok_or_else(|| format!("its template '{template}' is not defined as plain text"))?;
        path.extend([text, rest]);
    }
    Ok(path.into())
}
