//! The operations on dates as DataFusion functions, which work once for each distinct date.

use std::collections::HashMap;
#[cfg(feature = "cluster")]
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt32Array, new_empty_array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};

use super::operations::Operation;
use crate::formats::dataset::CALENDAR_KEY;

/// An operation as a scalar function. Its arguments are the calendar's name, a date, and what else the
/// operation needs.
#[derive(Debug, PartialEq, Eq, Hash)]
struct CalendarFunction(Operation, Signature);

#[cfg(feature = "cluster")]
pub(crate) fn functions() -> Vec<Arc<ScalarUDF>> {
    Operation::ALL.map(|operation| Arc::new(operation.function())).into()
}

impl Operation {
    fn function(self) -> ScalarUDF {
        CalendarFunction(self, Signature::variadic_any(Volatility::Immutable)).into()
    }

    pub fn call(self, calendar: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
        self.function().call([lit(calendar)].into_iter().chain(arguments).collect())
    }

    /// The operation that an expression is a call of.
    pub fn of(expr: &Expr) -> Option<Self> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some(call.func.inner().downcast_ref::<CalendarFunction>()?.0)
    }
}

impl ScalarUDFImpl for CalendarFunction {
    fn name(&self) -> &str {
        self.0.name()
    }

    /// Names arithmetic as it was written, since it is replaced before its column has a name.
    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let names: Vec<_> =
            arguments.iter().map(|argument| argument.schema_name().to_string()).collect();
        Ok(match self.0 {
            Operation::Add => names[1..].join(" + "),
            Operation::Subtract | Operation::Between => names[1..].join(" - "),
            _ => format!("{}({})", self.name(), names.join(",")),
        })
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.0.data_type())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let calendar = call.scalar_arguments[0].and_then(|name| name.try_as_str()?);
        let calendar = calendar.filter(|_| self.0.gives_date());
        let metadata = calendar.map(|name| (CALENDAR_KEY.to_owned(), name.to_owned()));
        let is_nullable = call.arg_fields.iter().any(|field| field.is_nullable());
        let field = Field::new(self.name(), self.0.data_type(), is_nullable);
        Ok(field.with_metadata(metadata.into_iter().collect()).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let at_row = |row: usize| {
            let values = call.args.iter().map(|argument| match argument {
                ColumnarValue::Scalar(value) => Ok(value.clone()),
                ColumnarValue::Array(values) => ScalarValue::try_from_array(values, row),
            });
            let values = values.collect::<Result<Vec<_>>>()?;
            match values.iter().any(ScalarValue::is_null) {
                true => ScalarValue::try_from(&self.0.data_type()),
                false => self.0.apply(&values).map_err(|cause| exec_datafusion_err!("{cause}")),
            }
        };
        let arrays = call.args.iter().filter_map(|argument| match argument {
            ColumnarValue::Array(values) => Some(values.clone()),
            ColumnarValue::Scalar(_) => None,
        });
        let arrays: Vec<_> = arrays.collect();
        if arrays.is_empty() {
            return at_row(0).map(ColumnarValue::Scalar);
        }
        let (firsts, numbers) = distinct_rows(&arrays)?;
        let results = match firsts.into_iter().map(at_row).collect::<Result<Vec<_>>>()? {
            none if none.is_empty() => new_empty_array(&self.0.data_type()),
            results => ScalarValue::iter_to_array(results)?,
        };
        Ok(ColumnarValue::Array(take(&results, &numbers, None)?))
    }
}

/// The first row of each distinct combination, and the number of each row's combination.
fn distinct_rows(columns: &[ArrayRef]) -> Result<(Vec<usize>, UInt32Array)> {
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(fields.collect())?.convert_columns(columns)?;
    let (mut firsts, mut known, mut last) = (Vec::new(), HashMap::new(), 0);
    let numbers = rows.iter().enumerate().map(|(at, row)| {
        if at == 0 || row != rows.row(at - 1) {
            last = *known.entry(row).or_insert_with(|| {
                firsts.push(at);
                firsts.len() as u32 - 1
            });
        }
        last
    });
    let numbers = UInt32Array::from_iter_values(numbers);
    Ok((firsts, numbers))
}
