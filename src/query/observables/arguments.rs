//! Checks the types of a call's arguments, and reads them.

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};

use super::ADVICE;
use crate::observable::column::is_observable;

/// What an argument may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Takes {
    /// An observable, or a number, which is exact.
    Observable,
    Number,
    Whole,
    Text,
    /// Text, or anything that prints as a name, such as a number.
    Name,
}

impl Takes {
    fn accepts(self, data_type: &DataType) -> bool {
        match (self, data_type) {
            (_, DataType::Null) => true,
            (_, DataType::Dictionary(_, values)) => self.accepts(values),
            (Self::Observable, _) => is_observable(data_type) || data_type.is_numeric(),
            (Self::Number, _) => data_type.is_numeric(),
            (Self::Whole, _) => data_type.is_integer(),
            (Self::Text, _) => data_type.is_string(),
            (Self::Name, _) => !data_type.is_nested(),
        }
    }
}

/// Fails unless the types fit one of the forms, which `usage` shows.
pub(super) fn check(name: &str, usage: &str, forms: &[&[Takes]], types: &[DataType]) -> Result<()> {
    let fits = |form: &&[Takes]| {
        form.len() == types.len()
            && form.iter().zip(types).all(|(takes, given)| takes.accepts(given))
    };
    if forms.iter().any(fits) {
        return Ok(());
    }
    let describe = |given: &DataType| match is_observable(given) {
        true => "an observable".to_owned(),
        false => given.to_string(),
    };
    let found = Vec::from_iter(types.iter().map(describe)).join(", ");
    let advice =
        if types.iter().any(is_observable) { format!(". {ADVICE}") } else { String::new() };
    plan_err!("{name} takes {usage}, and got ({found}){advice}")
}

pub(super) fn numbers(column: &ArrayRef) -> Result<Float64Array> {
    Ok(cast(column, &DataType::Float64)?.as_primitive().clone())
}

pub(super) fn whole_numbers(column: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(column, &DataType::Int64)?.as_primitive().clone())
}

pub(super) fn texts(column: &ArrayRef) -> Result<StringArray> {
    Ok(cast(column, &DataType::Utf8)?.as_string().clone())
}
