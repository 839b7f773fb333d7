//! The scan of `fit_curve`: one fit for each combination of the arguments that are lists.
//!
//! `tmin`, `tmax` and the names in `scan` are constant columns of each fit's points, for its model and for
//! `keep`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};

use crate::formats::options::{FromValue, Options, Value};
use crate::query::tables::by_group::{ByGroup, column_named};

const MAX_FITS: usize = 1 << 14;

/// One value, or a list to scan.
struct Choices {
    texts: Vec<String>,
    is_list: bool,
}

impl FromValue for Choices {
    fn expected() -> String {
        "a value, or a list of them that is not empty".to_owned()
    }

    fn from_value(value: &Value) -> Option<Self> {
        let (texts, is_list) = match value {
            Value::List(_) => (Vec::from_value(value)?, true),
            _ => (vec![String::from_value(value)?], false),
        };
        (!texts.is_empty()).then_some(Self { texts, is_list })
    }
}

struct NamedChoices(Vec<(String, Choices)>);

impl FromValue for NamedChoices {
    fn expected() -> String {
        "lists by name, as in {n: [1, 2, 3]}".to_owned()
    }

    fn from_value(value: &Value) -> Option<Self> {
        let Value::Map(pairs) = value else { return None };
        let named =
            pairs.iter().map(|(name, list)| Some((name.clone(), Choices::from_value(list)?)));
        named.collect::<Option<_>>().map(Self)
    }
}

impl Choices {
    /// The values, each once: as whole numbers if they all are, or else as floats, or else as texts.
    fn values(&self) -> Vec<ScalarValue> {
        let all = |read: fn(&str) -> Option<ScalarValue>| {
            self.texts.iter().map(|text| read(text)).collect::<Option<Vec<_>>>()
        };
        let mut values = all(|text| text.parse::<i64>().ok().map(ScalarValue::from))
            .or_else(|| all(|text| text.parse::<f64>().ok().map(ScalarValue::from)))
            .unwrap_or_else(|| self.texts.iter().map(|text| text.as_str().into()).collect());
        let mut seen = std::collections::HashSet::new();
        values.retain(|value| seen.insert(value.to_string()));
        values
    }
}

struct Dimension {
    field: FieldRef,
    values: Vec<ScalarValue>,
    is_key: bool,
    is_column: bool,
}

pub(super) struct Scan(Vec<Dimension>);

/// One fit of a scan.
pub(super) struct Choice<'a>(Vec<(&'a Dimension, &'a ScalarValue)>);

impl Scan {
    pub fn take(named: &mut Options) -> Result<Self> {
        let mut given = Vec::new();
        for (name, is_column) in
            [("model", false), ("svdcut", false), ("tmin", true), ("tmax", true)]
        {
            given.extend(
                named.take::<Choices>(name)?.map(|choices| (name.to_owned(), choices, is_column)),
            );
        }
        let more = named.take::<NamedChoices>("scan")?.into_iter().flat_map(|named| named.0);
        given.extend(more.map(|(name, choices)| (name, choices, true)));
        let dimension = |(name, choices, is_column): (String, Choices, bool)| {
            let values = choices.values();
            let field = Arc::new(Field::new(name, values[0].data_type(), false));
            Dimension { field, values, is_key: choices.is_list, is_column }
        };
        let scan = Self(given.into_iter().map(dimension).collect());
        match scan
            .0
            .iter()
            .try_fold(1_usize, |fits, dimension| fits.checked_mul(dimension.values.len()))
        {
            Some(..=MAX_FITS) => Ok(scan),
            _ => plan_err!("fit_curve: a scan takes at most {MAX_FITS} fits"),
        }
    }

    /// The values of an argument; none if it is not given.
    pub fn values_of(&self, argument: &str) -> &[ScalarValue] {
        let found = self.0.iter().find(|dimension| dimension.field.name() == argument);
        found.map_or(&[], |dimension| &dimension.values)
    }

    pub fn keys(&self) -> impl Iterator<Item = FieldRef> {
        self.0.iter().filter(|dimension| dimension.is_key).map(|dimension| dimension.field.clone())
    }

    pub fn is_scan(&self) -> bool {
        self.keys().next().is_some()
    }

    /// A table's columns, and then the scan's.
    pub fn with_columns(&self, table: &Schema) -> Result<Schema> {
        let mut schema = table.clone();
        for Dimension { field, .. } in self.0.iter().filter(|dimension| dimension.is_column) {
            if column_named(&schema, field.name()).is_some() {
                let name = field.name();
                return Err(plan_datafusion_err!(
                    "fit_curve: '{name}' is both a column and a name of the scan. Rename one"
                ));
            }
            schema = Schema::new([&schema.fields()[..], std::slice::from_ref(field)].concat());
        }
        Ok(schema)
    }

    pub fn choices(&self) -> Vec<Choice<'_>> {
        self.0.iter().fold(vec![Choice(Vec::new())], |choices, dimension| {
            let extended = choices.iter().flat_map(|choice| {
                dimension
                    .values
                    .iter()
                    .map(|value| Choice([&choice.0[..], &[(dimension, value)]].concat()))
            });
            extended.collect()
        })
    }
}

impl Choice<'_> {
    pub fn value_of(&self, argument: &str) -> Option<&ScalarValue> {
        self.0
            .iter()
            .find(|(dimension, _)| dimension.field.name() == argument)
            .map(|(_, value)| *value)
    }

    pub fn keys(&self) -> ByGroup {
        let keys = self.0.iter().filter(|(dimension, _)| dimension.is_key);
        ByGroup(
            keys.map(|(dimension, value)| (dimension.field.name().clone(), (*value).clone()))
                .collect(),
        )
    }

    /// Some rows with this fit's constants as further columns.
    pub fn with_columns(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let (mut fields, mut columns): (_, Vec<ArrayRef>) =
            (rows.schema_ref().fields().to_vec(), rows.columns().to_vec());
        for (dimension, value) in self.0.iter().filter(|(dimension, _)| dimension.is_column) {
            fields.push(dimension.field.clone());
            columns.push(value.to_array_of_size(rows.num_rows())?);
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}
