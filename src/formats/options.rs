//! Options as users give them, whether as named arguments or in an `OPTIONS` clause.

use std::collections::BTreeMap;
use std::fmt;

use datafusion::common::{Result, plan_datafusion_err, plan_err};

use crate::errors::suggestion;

/// An option's value. `OPTIONS` gives only text, so every reader below also parses text.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Null,
    Scalar(String),
    List(Vec<Value>),
    Map(Vec<(String, Value)>),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => write!(f, "NULL"),
            Self::Scalar(text) => write!(f, "'{text}'"),
            Self::List(_) => write!(f, "a list"),
            Self::Map(_) => write!(f, "a struct"),
        }
    }
}

/// A type that an option can have.
pub(crate) trait FromValue: Sized {
    /// Describes the type, to complete "expected ..." in an error.
    fn expected() -> String;
    fn from_value(value: &Value) -> Option<Self>;
}

macro_rules! from_scalar {
    ($type:ty, $expected:literal, $parse:expr) => {
        impl FromValue for $type {
            fn expected() -> String {
                $expected.to_owned()
            }
            fn from_value(value: &Value) -> Option<Self> {
                let Value::Scalar(text) = value else { return None };
                $parse(text.as_str())
            }
        }
    };
}

from_scalar!(String, "text", |text: &str| Some(text.to_owned()));
from_scalar!(bool, "true or false", |text: &str| text.trim().to_lowercase().parse().ok());
from_scalar!(f64, "a number", |text: &str| text
    .trim()
    .parse()
    .ok()
    .filter(|x: &f64| x.is_finite()));
from_scalar!(i32, "a whole number that fits 32 bits", |text: &str| text.trim().parse().ok());
from_scalar!(u32, "a whole number, not negative", |text: &str| text.trim().parse().ok());
from_scalar!(usize, "a whole number, not negative", |text: &str| text.trim().parse().ok());

impl<T: FromValue> FromValue for Vec<T> {
    fn expected() -> String {
        format!("a list in which each item is {}", T::expected())
    }

    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::List(items) => items.iter().map(T::from_value).collect(),
            Value::Scalar(text) => {
                let items = text.split(',').map(|item| Value::Scalar(item.trim().to_owned()));
                items.map(|item| T::from_value(&item)).collect()
            }
            _ => None,
        }
    }
}

impl FromValue for BTreeMap<String, String> {
    fn expected() -> String {
        "labels such as {channel: 'A1++'}, or in OPTIONS 'channel=A1++,beta=6.0'".to_owned()
    }

    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Map(pairs) => pairs
                .iter()
                .map(|(key, value)| Some((key.clone(), String::from_value(value)?)))
                .collect(),
            Value::Scalar(text) => {
                let bare = |text: &str| text.trim().trim_matches(['\'', '"']).to_owned();
                let pairs = text.trim().trim_start_matches('{').trim_end_matches('}').split(',');
                pairs
                    .map(|pair| pair.split_once(['=', ':']).map(|(k, v)| (bare(k), bare(v))))
                    .collect()
            }
            _ => None,
        }
    }
}

/// Named values. A reader takes those that it knows and then calls [`Self::finish`].
#[derive(Clone, Debug)]
pub(crate) struct Options {
    /// The function or statement, for errors.
    owner: String,
    values: BTreeMap<String, Value>,
    known: Vec<&'static str>,
}

impl Options {
    pub fn new(owner: impl Into<String>) -> Self {
        Self { owner: owner.into(), values: BTreeMap::new(), known: Vec::new() }
    }

    /// Reads an `OPTIONS` clause, where DataFusion has put `format.` before each plain key.
    pub fn from_clause<'a>(
        owner: impl Into<String>,
        clause: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> Result<Self> {
        let mut options = Self::new(owner);
        for (key, value) in clause {
            options
                .insert(key.strip_prefix("format.").unwrap_or(key), Value::Scalar(value.clone()))?;
        }
        Ok(options)
    }

    pub fn insert(&mut self, name: &str, value: Value) -> Result<()> {
        match self.values.insert(name.to_lowercase(), value) {
            Some(_) => plan_err!("{}: option '{name}' is given twice", self.owner),
            None => Ok(()),
        }
    }

    /// Gives an option a value, in place of any that it has.
    pub fn set(&mut self, name: &str, value: Value) {
        self.values.insert(name.to_lowercase(), value);
    }

    pub fn is_list(&self, name: &str) -> bool {
        matches!(self.values.get(name), Some(Value::List(_)))
    }

    pub fn take<T: FromValue>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.known.push(name);
        let Some(value) = self.values.remove(name) else { return Ok(None) };
        let (owner, expected) = (&self.owner, T::expected);
        T::from_value(&value).map(Some).ok_or_else(|| {
            plan_datafusion_err!("{owner}: option '{name}': expected {}, found {value}", expected())
        })
    }

    /// Takes an option whose value is kept elsewhere.
    pub fn remove(&mut self, name: &'static str) {
        self.known.push(name);
        self.values.remove(name);
    }

    /// Fails if an option was not taken.
    pub fn finish(self) -> Result<()> {
        let Some(unknown) = self.values.keys().next() else { return Ok(()) };
        let hint = suggestion(unknown, self.known.iter().copied());
        let known = if self.known.is_empty() { "none".to_owned() } else { self.known.join(", ") };
        plan_err!("{}: unknown option '{unknown}'.{hint} Its options are: {known}", self.owner)
    }
}

pub(crate) fn parse_memory_limit(text: &str) -> Result<usize, &'static str> {
    parse_bytes(text).filter(|bytes| *bytes > 0).ok_or("expected a size such as 256M or 2G")
}

/// Reads a size such as `256M`, `1.5 GiB` or `4096`. Units are powers of 1024.
pub(crate) fn parse_bytes(text: &str) -> Option<usize> {
    let text = text.trim().to_lowercase();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let power = match text[number.len()..].trim_end_matches("ib").trim_end_matches('b') {
        "" => 0,
        "k" => 1,
        "m" => 2,
        "g" => 3,
        "t" => 4,
        _ => return None,
    };
    let bytes = number.trim().parse::<f64>().ok()? * 1024_f64.powi(power);
    (0.0..=i64::MAX as f64).contains(&bytes).then_some(bytes as usize)
}
