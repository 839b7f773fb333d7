//! The layout of pyerrors' JSON: entries with the means of some observables, each configuration's deviations
//! from them, and their slopes by inputs.

use std::collections::{HashMap, HashSet};

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::formats::json;

#[derive(Deserialize)]
struct Document {
    #[serde(default)]
    description: Value,
    obsdata: Vec<Entry>,
}

#[derive(Deserialize)]
pub(super) struct Entry {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub layout: String,
    #[serde(default)]
    pub tag: Value,
    pub value: Vec<Number>,
    #[serde(default)]
    pub data: Vec<Ensemble>,
    #[serde(default)]
    pub cdata: Vec<Covariance>,
}

#[derive(Deserialize)]
pub(super) struct Ensemble {
    pub id: String,
    pub replica: Vec<Replica>,
}

#[derive(Deserialize)]
pub(super) struct Replica {
    pub name: String,
    /// Each row begins with its configuration's number.
    pub deltas: Vec<Vec<Number>>,
}

/// Inputs with their covariance matrix.
#[derive(Deserialize)]
pub(super) struct Covariance {
    pub id: String,
    pub cov: Vec<Number>,
    /// For each input, each observable's slope by it.
    pub grad: Vec<Vec<Number>>,
}

pub(super) struct Number(pub f64);

impl<'a> Deserialize<'a> for Number {
    fn deserialize<D: Deserializer<'a>>(source: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(source)?;
        let number = if value.is_null() { Some(f64::NAN) } else { json::float(&value) };
        number
            .map(Self)
            .ok_or_else(|| D::Error::custom(format!("expected a number, found {value}")))
    }
}

/// Parses a document. If it has several entries, each is a channel, named by its key in a dictionary, by
/// its tag, or else by its number.
pub(super) fn named_entries(text: &[u8]) -> Result<Vec<(Option<String>, Entry)>, String> {
    let Document { description, obsdata: entries } = json::parse_as(text)?;
    let mut keys = HashMap::new();
    find_keys(&description["OBSDICT"], "", &mut keys);
    let tags: Vec<_> = entries.iter().filter_map(|entry| tag_of(&entry.tag)).collect();
    let has_tags = tags.iter().collect::<HashSet<_>>().len() == entries.len();
    let name = |number: usize| {
        let channel = if has_tags { tags[number].to_owned() } else { number.to_string() };
        keys.remove(&number).or((entries.len() > 1).then_some(channel))
    };
    Ok(Vec::from_iter((0..entries.len()).map(name)).into_iter().zip(entries).collect())
}

/// Finds the path of keys to each entry of a dictionary, in which a text such as `DICTOBS3` stands for an entry.
fn find_keys(item: &Value, path: &str, keys: &mut HashMap<usize, String>) {
    let below = |key: &dyn std::fmt::Display| {
        if path.is_empty() { key.to_string() } else { format!("{path}/{key}") }
    };
    match item {
        Value::Object(items) => {
            items.iter().for_each(|(key, item)| find_keys(item, &below(key), keys))
        }
        Value::Array(items) => {
            items.iter().zip(0_usize..).for_each(|(item, key)| find_keys(item, &below(&key), keys))
        }
        _ => {
            let number = item.as_str().and_then(|text| text.strip_prefix("DICTOBS")?.parse().ok());
            keys.extend(number.map(|number| (number, path.to_owned())));
        }
    }
}

/// The text of an entry's tag. A `Corr` keeps its own tag last in a list.
fn tag_of(tag: &Value) -> Option<&str> {
    let list = tag.get("tag").unwrap_or(tag);
    list.as_array()
        .and_then(|tags| tags.last())
        .unwrap_or(list)
        .as_str()
        .filter(|tag| *tag != "None")
}

impl Entry {
    /// The lengths that the layout lists, with 0 for one that is no number.
    pub fn lens(&self) -> Vec<usize> {
        let lens = self.layout.split(',').map(str::trim).filter(|len| !len.is_empty());
        lens.map(|len| len.parse().unwrap_or(0)).collect()
    }
}

impl Replica {
    /// The name as `ensemble|replica`. Older files leave the bar out.
    pub fn full_name(&self, ensemble: &str) -> String {
        match self.name.strip_prefix(ensemble) {
            _ if self.name.contains('|') || self.name == ensemble => self.name.clone(),
            rest => format!("{ensemble}|{}", rest.unwrap_or(&self.name)),
        }
    }

    pub fn bins(&self, values: usize) -> Result<Vec<i32>, String> {
        let bin = |row: &Vec<Number>| match row.split_first() {
            Some((Number(bin), rest)) if rest.len() == values && f64::from(*bin as i32) == *bin => {
                Ok(*bin as i32)
            }
            _ => Err(format!(
                "replica '{}' is ragged: each row needs a whole number and {values} deviations",
                self.name
            )),
        };
        self.deltas.iter().map(bin).collect()
    }
}
