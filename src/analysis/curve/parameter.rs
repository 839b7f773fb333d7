//! The names of a model's parameters, and things that are given by those names.

use std::fmt;

use crate::errors::suggestion;

/// Such as `a`, `e[0]` or `v[pion][1]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::analysis) struct Parameter {
    pub name: String,
    pub indices: Vec<String>,
}

impl Parameter {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), indices: Vec::new() }
    }

    /// Reads what a user wrote for one of a model's `names`.
    fn parse(text: &str, names: &[String]) -> Result<Self, String> {
        let mut pieces = text.split('[').map(str::trim);
        let written = pieces.next().unwrap_or_default();
        let exact = names.iter().find(|name| *name == written);
        let name = exact.or(names.iter().find(|name| name.eq_ignore_ascii_case(written)));
        let index =
            |piece: &str| Some(piece.strip_suffix(']')?.trim().trim_matches('\'').to_owned());
        match (name, pieces.map(index).collect()) {
            (Some(name), Some(indices)) => Ok(Self { name: name.clone(), indices }),
            _ => Err(format!(
                "names '{text}', which is no parameter.{} It takes these names: {}",
                suggestion(written, names.iter().map(String::as_str)),
                names.join(", ")
            )),
        }
    }

    /// `v` covers `v[0][1]`, and so does `v[0]`.
    pub fn covers(&self, other: &Self) -> bool {
        self.name == other.name && other.indices.starts_with(&self.indices)
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.indices.iter().try_for_each(|index| write!(f, "[{index}]"))
    }
}

/// Starting values or priors, each for all the parameters that its name covers.
pub(in crate::analysis) struct ByParameter<T>(pub Vec<(Parameter, T)>);

impl<T> ByParameter<T> {
    /// The error completes a sentence about the argument.
    pub fn new(
        given: impl IntoIterator<Item = (String, T)>,
        names: &[String],
    ) -> Result<Self, String> {
        let mut entries = Vec::<(Parameter, T)>::new();
        for (text, item) in given {
            let parameter = Parameter::parse(&text, names)?;
            if entries.iter().any(|(other, _)| *other == parameter) {
                return Err(format!("names {parameter} twice"));
            }
            entries.push((parameter, item));
        }
        Ok(Self(entries))
    }

    /// The entry with the most indices among those that cover a parameter.
    pub fn find(&self, parameter: &Parameter) -> Option<&(Parameter, T)> {
        let covering = self.0.iter().filter(|(name, _)| name.covers(parameter));
        covering.max_by_key(|(name, _)| name.indices.len())
    }
}
