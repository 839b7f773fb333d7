//! An aggregate function that collects all its rows, and computes its result from them at once.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Int64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, TypeSignature, Volatility,
};

use crate::errors::problem;

/// The arguments of all rows: some floats, then perhaps a whole number, then perhaps a text.
#[derive(Clone, Debug, Default)]
pub(super) struct CollectedArguments {
    pub floats: Vec<Vec<Option<f64>>>,
    pub labels: Option<Vec<Option<i64>>>,
    pub texts: Option<Vec<Option<String>>>,
}

pub(super) type Finish = fn(&CollectedArguments) -> Result<Option<f64>, String>;

#[derive(Debug)]
struct CollectingFunction {
    name: &'static str,
    signature: Signature,
    finish: Finish,
}

/// Makes the aggregate function. `forms` has the types of each way to call it.
pub(super) fn aggregate(name: &'static str, forms: &[&[DataType]], finish: Finish) -> AggregateUDF {
    let forms = forms.iter().map(|types| TypeSignature::Exact(types.to_vec())).collect();
    CollectingFunction { name, signature: Signature::one_of(forms, Volatility::Immutable), finish }
        .into()
}

impl PartialEq for CollectingFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for CollectingFunction {}

impl Hash for CollectingFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl AggregateUDFImpl for CollectingFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let list = |(at, field): (usize, &FieldRef)| {
            Arc::new(Field::new(
                format!("{}[{at}]", call.name),
                DataType::new_list(field.data_type().clone(), true),
                true,
            ))
        };
        Ok(call.input_fields.iter().enumerate().map(list).collect())
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let count = |kind: DataType| {
            call.expr_fields.iter().filter(|field| *field.data_type() == kind).count()
        };
        let rows = CollectedArguments {
            floats: vec![Vec::new(); count(DataType::Float64)],
            labels: (count(DataType::Int64) > 0).then(Vec::new),
            texts: (count(DataType::Utf8) > 0).then(Vec::new),
        };
        Ok(Box::new(Collector { name: self.name, finish: self.finish, rows }))
    }
}

#[derive(Debug)]
struct Collector {
    name: &'static str,
    finish: Finish,
    rows: CollectedArguments,
}

impl Accumulator for Collector {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let CollectedArguments { floats, labels, texts } = &mut self.rows;
        floats
            .iter_mut()
            .zip(columns)
            .for_each(|(collected, column)| collected.extend(column.as_primitive::<Float64Type>()));
        labels.iter_mut().for_each(|collected| {
            collected.extend(columns[floats.len()].as_primitive::<Int64Type>())
        });
        texts.iter_mut().for_each(|collected| {
            collected.extend(
                columns[floats.len() + 1]
                    .as_string::<i32>()
                    .iter()
                    .map(|text| text.map(str::to_owned)),
            )
        });
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let CollectedArguments { floats, labels, texts } = self.rows.clone();
        let floats =
            floats.into_iter().map(|floats| Arc::new(Float64Array::from(floats)) as ArrayRef);
        let columns = floats
            .chain(labels.map(|labels| Arc::new(Int64Array::from(labels)) as _))
            .chain(texts.map(|texts| Arc::new(StringArray::from(texts)) as _));
        Ok(columns
            .map(|column| SingleRowListArrayBuilder::new(column).build_list_scalar())
            .collect())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let columns = |row: usize| {
            Vec::from_iter(states.iter().map(|state| state.as_list::<i32>().value(row)))
        };
        (0..states[0].len())
            .filter(|row| states[0].is_valid(*row))
            .try_for_each(|row| self.update_batch(&columns(row)))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        (self.finish)(&self.rows)
            .map(ScalarValue::Float64)
            .map_err(|cause| problem(self.name, cause))
    }

    fn size(&self) -> usize {
        let CollectedArguments { floats, labels, texts } = &self.rows;
        // A replica's name is short.
        let row = 16 * (floats.len() + labels.iter().len()) + 48 * texts.iter().len();
        size_of::<Self>() + floats[0].capacity() * row
    }
}
