//! The rows of `fit_curve`: a scan's keys, the parameter or the place, the value, and the quality of the fit.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::{Result, plan_err};

use super::scan::Scan;
use crate::analysis::curve::formula::Formula;
use crate::analysis::curve::{FittedCurve, Quantities};
use crate::analysis::numerics::least_squares::p_value;
use crate::analysis::spectrum::Tried;
use crate::analysis::sql::fit_mass::aic;
use crate::analysis::sql::results::batch_of;
use crate::observable::column;
use crate::query::tables::by_group::ByGroup;

pub(super) fn schema_of(
    scan: &Scan,
    places: Option<&[FieldRef]>,
    gives_observables: bool,
    has_problems: bool,
) -> Result<SchemaRef> {
    let field = |name, data_type| Arc::new(Field::new(name, data_type, true));
    let mut fields = Vec::from_iter(scan.keys());
    fields.extend(
        places.map_or(vec![Field::new("parameter", DataType::Utf8, false).into()], <[_]>::to_vec),
    );
    fields.extend(match gives_observables {
        true => vec![field("value", column::data_type())],
        false => vec![field("value", DataType::Float64), field("error", DataType::Float64)],
    });
    fields.extend([field("chi2", DataType::Float64), field("dof", DataType::Int32)]);
    fields.extend(["p_value", "aic"].map(|name| field(name, DataType::Float64)));
    fields.extend(has_problems.then(|| field("problem", DataType::Utf8)));
    let is_repeated =
        |at: &usize| fields[..*at].iter().any(|other| other.name() == fields[*at].name());
    match (0..fields.len()).find(is_repeated) {
        Some(at) => plan_err!(
            "fit_curve: the result would have two columns '{}'. Rename one",
            fields[at].name()
        ),
        None => Ok(Arc::new(Schema::new(fields))),
    }
}

/// One fit of a scan, which may have failed.
pub(super) struct Outcome<'a> {
    pub keys: ByGroup,
    pub formula: &'a Formula,
    pub places: Option<&'a RecordBatch>,
    pub fitted: Tried<FittedCurve>,
    /// The number of points that `keep`, `tmin` and `tmax` have left out, for each that is fitted.
    pub cut_per_point: f64,
}

impl Outcome<'_> {
    pub fn rows(self, schema: &SchemaRef) -> Result<RecordBatch> {
        let labels: Vec<ArrayRef> = match (self.places, &self.fitted) {
            (Some(places), _) => places.columns().to_vec(),
            (None, Ok(fitted)) => {
                vec![Arc::new(StringArray::from_iter_values(
                    fitted.parameters.iter().map(ToString::to_string),
                ))]
            }
            (None, Err(_)) => vec![Arc::new(StringArray::from(self.formula.parameters.clone()))],
        };
        let count = labels[0].len();
        let keys = self.keys.0.iter().map(|(_, value)| value.to_array_of_size(count));
        let mut columns = [keys.collect::<Result<_>>()?, labels].concat();
        let problem = match self.fitted {
            Ok(fitted) => {
                let cut = (self.cut_per_point * fitted.points as f64).round() as usize;
                columns.extend(results(fitted, cut, count));
                None
            }
            Err(problem) => {
                let results = &schema.fields()[columns.len()..schema.fields().len() - 1];
                columns
                    .extend(results.iter().map(|field| new_null_array(field.data_type(), count)));
                Some(problem)
            }
        };
        columns.push(Arc::new(StringArray::from(vec![problem; count])));
        batch_of(schema, columns.into_iter())
    }
}

fn numbers(values: impl Iterator<Item = f64>) -> ArrayRef {
    Arc::new(Float64Array::from_iter(values.map(|value| (!value.is_nan()).then_some(value))))
}

/// The columns from `value` to `aic`.
fn results(fitted: FittedCurve, cut: usize, count: usize) -> Vec<ArrayRef> {
    let FittedCurve { parameters, quantities, chi2, dof, is_complete, .. } = fitted;
    let mut columns = match quantities {
        Quantities::WithErrors(pairs) => {
            vec![numbers(pairs.iter().map(|pair| pair.0)), numbers(pairs.iter().map(|pair| pair.1))]
        }
        Quantities::Observables(values) => {
            let defined = values.into_iter().map(|value| (!value.value.is_nan()).then_some(value));
            vec![column::encode(&Vec::from_iter(defined))]
        }
    };
    let [p_value, aic] = if is_complete {
        [p_value(chi2, dof), aic(chi2, parameters.len(), cut)]
    } else {
        [f64::NAN; 2]
    };
    columns.extend(
        [chi2, dof as f64, p_value, aic].map(|value| numbers(std::iter::repeat_n(value, count))),
    );
    columns
}
