//! The scalar functions that make, combine and read observables.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, Float64Array, Int64Array, ListArray, StringArray, StructArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::arguments::Takes::{self, Name, Number, Text, Whole};
use super::arguments::{check, numbers, texts, whole_numbers};
use crate::errors::{message, problem};
use crate::observable::column::{self, decode, encode, is_observable};
use crate::observable::text::{parse, with_error};
use crate::observable::{Observable, Operation};

const ONE: &[Takes] = &[Takes::Observable];
const TWO: &[Takes] = &[Takes::Observable, Takes::Observable];
const WITH_NAME: &[Takes] = &[Takes::Observable, Name];

#[derive(Clone, Copy, Debug)]
enum Body {
    Input,
    Value,
    Error,
    Tau,
    Covariance,
    Budget,
    Format,
    Operation(&'static Operation),
}

#[derive(Debug)]
pub(super) struct ObservableFunction {
    name: String,
    usage: &'static str,
    forms: &'static [&'static [Takes]],
    body: Body,
    signature: Signature,
}

fn function(
    name: &str,
    usage: &'static str,
    forms: &'static [&'static [Takes]],
    body: Body,
) -> Arc<ScalarUDF> {
    let signature = Signature::variadic_any(Volatility::Immutable);
    Arc::new(ObservableFunction { name: name.to_owned(), usage, forms, body, signature }.into())
}

pub(super) fn constructor() -> Arc<ScalarUDF> {
    let forms: &[&[Takes]] = &[&[Text, Name], &[Number, Number, Name], ONE];
    function("obs", "('1.23(4)', name), (value, error, name) or (number)", forms, Body::Input)
}

pub(super) fn formatter() -> Arc<ScalarUDF> {
    let forms: &[&[Takes]] =
        &[&[Number, Number], &[Number, Number, Whole], ONE, &[Takes::Observable, Whole]];
    let usage = "(value, error [, digits]) or (observable [, digits])";
    function("format_error", usage, forms, Body::Format)
}

pub(super) fn value_reader() -> Arc<ScalarUDF> {
    function("obs_value", "(observable)", &[ONE], Body::Value)
}

pub(super) fn callable() -> impl Iterator<Item = Arc<ScalarUDF>> {
    [
        constructor(),
        formatter(),
        value_reader(),
        function("obs_error", "(observable)", &[ONE], Body::Error),
        function("obs_tau", "(observable [, ensemble])", &[ONE, WITH_NAME], Body::Tau),
        function("obs_cov", "(observable, observable)", &[TWO], Body::Covariance),
        function("obs_budget", "(observable [, source])", &[ONE, WITH_NAME], Body::Budget),
    ]
    .into_iter()
}

/// The function that does an operation on observables.
pub(super) fn carrying(operation: &'static Operation) -> Arc<ScalarUDF> {
    let forms: &[&[Takes]] = if operation.arity == 1 { &[ONE] } else { &[TWO] };
    let name = format!("obs_{}_{}", operation.name, operation.arity);
    function(&name, "observables and numbers", forms, Body::Operation(operation))
}

impl PartialEq for ObservableFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for ObservableFunction {}

impl Hash for ObservableFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ObservableFunction {
    /// The name that the user wrote.
    fn written(&self) -> &str {
        match self.body {
            Body::Operation(operation) => operation.symbol.unwrap_or(operation.name),
            _ => &self.name,
        }
    }
}

impl ScalarUDFImpl for ObservableFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let names = Vec::from_iter(arguments.iter().map(|expr| expr.schema_name().to_string()));
        Ok(match (self.body, &names[..]) {
            (Body::Operation(Operation { symbol: Some(symbol), .. }), [left, right]) => {
                format!("({left} {symbol} {right})")
            }
            _ => format!("{}({})", self.written(), names.join(",")),
        })
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let is_bare_number =
            matches!((self.body, types), (Body::Format, [only]) if only.is_numeric());
        check(self.written(), self.usage, if is_bare_number { &[] } else { self.forms }, types)?;
        Ok(match self.body {
            Body::Input | Body::Operation(_) => column::data_type(),
            Body::Format => DataType::Utf8,
            Body::Budget if types.len() == 1 => {
                DataType::new_list(DataType::Struct(budget_fields()), true)
            }
            _ => DataType::Float64,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let call = Call { arguments: call.args, rows: call.number_rows };
        let column = match self.body {
            Body::Input => call.inputs(),
            Body::Value => call.column(0).and_then(|x| Ok(Arc::new(column::values(&x)?) as _)),
            Body::Error => call.read(|x, _| Some(x.error())),
            Body::Tau => call.read(longest_tau),
            Body::Covariance => call.covariances(),
            Body::Budget if call.arguments.len() == 1 => call.budgets(),
            Body::Budget => call.read(share_of_source),
            Body::Format => call.formatted(),
            Body::Operation(operation) => call.applied(operation),
        };
        column.map(ColumnarValue::Array).map_err(|error| match self.body {
            Body::Operation(_) => error,
            _ => problem(&self.name, message(&error)),
        })
    }
}

fn longest_tau(x: &Observable, ensemble: Option<&str>) -> Option<f64> {
    let wanted = x.budget().filter(|chain| ensemble.is_none_or(|name| name == chain.source));
    wanted.filter_map(|chain| chain.tau_int).reduce(f64::max)
}

/// A source's share of the variance; `None` if the observable does not have it.
fn share_of_source(x: &Observable, source: Option<&str>) -> Option<f64> {
    let found = x.budget().find(|found| Some(found.source) == source)?;
    Some((found.error / x.error()).powi(2))
}

fn budget_fields() -> Fields {
    let number = |name| Field::new(name, DataType::Float64, true);
    vec![Field::new("source", DataType::Utf8, true), number("error"), number("share")].into()
}

struct Call {
    arguments: Vec<ColumnarValue>,
    rows: usize,
}

/// Collects the outcomes of all rows, or the first failure.
fn collected<T, C: FromIterator<Option<T>>>(
    rows: impl Iterator<Item = Option<Result<T, String>>>,
) -> Result<C> {
    rows.map(Option::transpose).collect::<Result<_, _>>().or_else(|cause| exec_err!("{cause}"))
}

impl Call {
    fn column(&self, at: usize) -> Result<ArrayRef> {
        self.arguments[at].to_array(self.rows)
    }

    /// A constant's deviations are not repeated for each row.
    fn observables(&self, at: usize) -> Result<Vec<Option<Observable>>> {
        match &self.arguments[at] {
            ColumnarValue::Array(column) => decode(column),
            ColumnarValue::Scalar(constant) => {
                Ok(vec![decode(&constant.to_array()?)?.pop().flatten(); self.rows])
            }
        }
    }

    fn inputs(&self) -> Result<ArrayRef> {
        let last = self.arguments.len() - 1;
        let pairs: Vec<_> = match last {
            0 => return Ok(encode(&self.observables(0)?)),
            1 => {
                let malformed = |text| {
                    format!(
                        "'{text}' is malformed. Expected a value with its error, such as '1.23(4)' or '1.23 +- 0.04'"
                    )
                };
                let pair = |text: &str| parse(text).ok_or_else(|| malformed(text.to_owned()));
                collected(texts(&self.column(0)?)?.iter().map(|text| text.map(pair)))?
            }
            _ => {
                let (values, errors) = (numbers(&self.column(0)?)?, numbers(&self.column(1)?)?);
                values.iter().zip(&errors).map(|(value, error)| value.zip(error)).collect()
            }
        };
        let names = texts(&self.column(last)?)?;
        let input = |(value, error), name: Option<&str>| {
            Observable::input(value, error, name.ok_or("the name is NULL")?)
        };
        let inputs = pairs.into_iter().zip(&names).map(|(pair, name)| Some(input(pair?, name)));
        Ok(encode(&collected::<_, Vec<_>>(inputs)?))
    }

    fn applied(&self, operation: &Operation) -> Result<ArrayRef> {
        let operands = (0..operation.arity).map(|at| self.observables(at));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let result = |row: usize| {
            let operands = operands.iter().map(|operand| operand[row].as_ref());
            Some(operation.apply(&operands.collect::<Option<Vec<_>>>()?))
        };
        Ok(encode(&collected::<_, Vec<_>>((0..self.rows).map(result))?))
    }

    /// A number for each observable, and for the name that may follow it.
    fn read(&self, number: fn(&Observable, Option<&str>) -> Option<f64>) -> Result<ArrayRef> {
        let names = (self.arguments.len() > 1).then(|| texts(&self.column(1)?)).transpose()?;
        let of_row = |(row, x): (usize, Option<Observable>)| match &names {
            Some(names) => number(&x?, Some(names.is_valid(row).then(|| names.value(row))?)),
            None => number(&x?, None),
        };
        Ok(Arc::new(Float64Array::from_iter(
            self.observables(0)?.into_iter().enumerate().map(of_row),
        )))
    }

    fn covariances(&self) -> Result<ArrayRef> {
        let pairs = self.observables(0)?.into_iter().zip(self.observables(1)?);
        Ok(Arc::new(collected::<_, Float64Array>(pairs.map(|(a, b)| Some(a?.covariance(&b?))))?))
    }

    /// For each observable, its sources from the largest to the smallest.
    fn budgets(&self) -> Result<ArrayRef> {
        let (observables, mut entries, mut lens) = (self.observables(0)?, Vec::new(), Vec::new());
        for x in &observables {
            let mut budget = Vec::from_iter(x.iter().flat_map(Observable::budget));
            budget.sort_by(|a, b| b.error.total_cmp(&a.error));
            let variance: f64 = budget.iter().map(|entry| entry.error.powi(2)).sum();
            lens.push(budget.len());
            entries.extend(budget.into_iter().map(|entry| (entry.error.powi(2) / variance, entry)));
        }
        let columns: Vec<ArrayRef> = vec![
            Arc::new(StringArray::from_iter_values(entries.iter().map(|(_, entry)| entry.source))),
            Arc::new(Float64Array::from_iter_values(entries.iter().map(|(_, entry)| entry.error))),
            Arc::new(Float64Array::from_iter_values(entries.iter().map(|(share, _)| *share))),
        ];
        let entries = StructArray::try_new(budget_fields(), columns, None)?;
        Ok(Arc::new(ListArray::try_new(
            Arc::new(Field::new_list_field(entries.data_type().clone(), true)),
            OffsetBuffer::from_lengths(lens),
            Arc::new(entries),
            Some(NullBuffer::from_iter(observables.iter().map(Option::is_some))),
        )?))
    }

    fn formatted(&self) -> Result<ArrayRef> {
        let (pairs, digits_at): (Vec<_>, _) =
            if is_observable(&self.arguments[0].data_type()) || self.arguments.len() == 1 {
                let pair = |x: Option<Observable>| x.map(|x| (x.value, x.error()));
                (self.observables(0)?.into_iter().map(pair).collect(), 1)
            } else {
                let (values, errors) = (numbers(&self.column(0)?)?, numbers(&self.column(1)?)?);
                (values.iter().zip(&errors).map(|(value, error)| value.zip(error)).collect(), 2)
            };
        let digits = match digits_at < self.arguments.len() {
            true => whole_numbers(&self.column(digits_at)?)?,
            false => Int64Array::from_value(2, self.rows),
        };
        let text = |(value, error), digits: i64| match digits {
            1..=15 => with_error(value, error, digits as usize),
            other => Err(format!("digits is {other}; expected 1 to 15")),
        };
        let texts = pairs.into_iter().zip(&digits).map(|(pair, digits)| Some(text(pair?, digits?)));
        Ok(Arc::new(collected::<_, StringArray>(texts)?))
    }
}
