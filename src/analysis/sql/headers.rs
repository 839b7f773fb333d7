//! Finds a header field, such as `lt`, for one group: in the files, a column or an argument.

use std::collections::BTreeMap;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;

use super::not_positive;
use crate::formats::correlator::{FIELDS, HeaderRow};
use crate::formats::options::{FromValue, Value};
use crate::query::tables::by_group::{ByGroup, column_named, columns_named};
use crate::query::{CorrelatorInput, InputFiles};

/// A header field as an argument gives it.
pub(super) enum HeaderArgument {
    ForAll(u32),
    /// A number for each value of one of the columns of `by`.
    ForEach(BTreeMap<String, u32>),
    Column(String),
}

impl FromValue for HeaderArgument {
    fn expected() -> String {
        "a whole number, not negative; one for each group, as in {a: 32, b: 48}; or the name of a column".to_owned()
    }

    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Map(pairs) => pairs
                .iter()
                .map(|(key, number)| Some((key.clone(), u32::from_value(number)?)))
                .collect::<Option<_>>()
                .map(Self::ForEach),
            Value::Scalar(name) if name.starts_with(char::is_alphabetic) => {
                Some(Self::Column(name.clone()))
            }
            _ => u32::from_value(value).map(Self::ForAll),
        }
    }
}

pub(super) struct Headers<'a> {
    state: &'a SessionState,
    group: &'a ByGroup,
    correlators: &'a CorrelatorInput,
    rows: Vec<HeaderRow>,
}

impl<'a> Headers<'a> {
    pub async fn of(
        state: &'a SessionState,
        group: &'a ByGroup,
        correlators: &'a CorrelatorInput,
        vevs: Option<&CorrelatorInput>,
    ) -> Result<Self> {
        let mut rows = Vec::new();
        for input in [correlators].into_iter().chain(vevs) {
            rows.extend(InputFiles::of(state, input)?.headers().await?);
        }
        Ok(Self { state, group, correlators, rows })
    }

    pub async fn field(&self, name: &str, given: Option<&HeaderArgument>) -> Result<Option<f64>> {
        let at = FIELDS.iter().position(|field| *field == name);
        let stored = self.rows.iter().filter_map(|row| row.fields[at?]);
        let has_column = (!self.group.0.is_empty() || stored.clone().next().is_none())
            && name != "nop"
            && column_named(self.correlators.plan.schema().as_arrow(), name).is_some();
        let given = match given {
            Some(HeaderArgument::ForAll(value)) => vec![*value],
            Some(HeaderArgument::ForEach(entries)) => vec![self.entry_of_group(name, entries)?],
            Some(HeaderArgument::Column(column)) => self.in_column(name, column).await?,
            None if has_column => self.in_column(name, name).await?,
            None => Vec::new(),
        };
        let mut values = given.into_iter().chain(stored);
        let first = values.next();
        match first.zip(values.find(|value| Some(*value) != first)) {
            Some((first, other)) => plan_err!(
                "{name} is both {first} and {other}. The correlators, the VEVs and the arguments must agree"
            ),
            None if first == Some(0) => not_positive(name),
            None => Ok(first.map(f64::from)),
        }
    }

    fn entry_of_group(&self, name: &str, entries: &BTreeMap<String, u32>) -> Result<u32> {
        let labels: Vec<_> = self.group.0.iter().map(|(_, value)| value.to_string()).collect();
        let exact = labels.iter().find_map(|label| entries.get(label));
        let entry =
            exact.or_else(|| labels.iter().find_map(|label| entries.get(&label.to_lowercase())));
        entry.copied().ok_or_else(|| {
            plan_datafusion_err!(
                "{name} has no entry for this group. Its names are values of the columns of by"
            )
        })
    }

    async fn in_column(&self, name: &str, column: &str) -> Result<Vec<u32>> {
        let plan = &self.correlators.plan;
        let distinct = ByGroup::all(
            self.state,
            plan,
            &columns_named(plan.schema().as_arrow(), &[column.to_owned()], name)?,
        )
        .await?;
        let parse = |group: &ByGroup| {
            let text = group.0[0].1.to_string();
            text.parse().map_err(|_| {
                plan_datafusion_err!("the column '{column}' holds {text}; expected a whole number")
            })
        };
        distinct.iter().map(parse).collect()
    }
}
