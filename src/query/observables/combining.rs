//! `sum`, `avg`, `min` and `max` of observables. The last two pick by value.

use std::collections::VecDeque;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};

use crate::errors::problem;
use crate::observable::Observable;
use crate::observable::column::{self, decode, encode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Combining {
    Sum,
    Avg,
    Min,
    Max,
}

impl Combining {
    pub const ALL: [Self; 4] = [Self::Sum, Self::Avg, Self::Min, Self::Max];

    pub fn function(self) -> AggregateUDF {
        let signature = Signature::any(1, Volatility::Immutable);
        CombiningFunction { combining: self, name: format!("obs_{}", self.name()), signature }
            .into()
    }

    /// The name of the aggregate that it does for observables.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Avg => "avg",
            Self::Min => "min",
            Self::Max => "max",
        }
    }

    fn apply(self, rows: &VecDeque<Observable>) -> Result<Option<Observable>, String> {
        let by_value = |a: &&Observable, b: &&Observable| a.value.total_cmp(&b.value);
        let divisor = match self {
            _ if rows.is_empty() => return Ok(None),
            Self::Min => return Ok(rows.iter().min_by(by_value).cloned()),
            Self::Max => return Ok(rows.iter().max_by(by_value).cloned()),
            Self::Sum => 1.0,
            Self::Avg => rows.len() as f64,
        };
        let value = rows.iter().map(|row| row.value).sum::<f64>() / divisor;
        Observable::derived(value, rows.iter().map(|row| (1.0 / divisor, row))).map(Some)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CombiningFunction {
    combining: Combining,
    name: String,
    signature: Signature,
}

impl AggregateUDFImpl for CombiningFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(column::data_type())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let rows = DataType::new_list(column::data_type(), true);
        Ok(vec![Field::new(format!("{}[rows]", call.name), rows, true).into()])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if call.is_distinct {
            return plan_err!("{} of observables takes no DISTINCT", self.combining.name());
        }
        Ok(Box::new(Collector { combining: self.combining, rows: VecDeque::new(), bytes: 0 }))
    }
}

/// Keeps all rows and adds them at once. With replicas of different lengths, the result of adding them in
/// pairs would depend on their order.
#[derive(Debug)]
struct Collector {
    combining: Combining,
    rows: VecDeque<Observable>,
    bytes: usize,
}

fn bytes_of(row: &Observable) -> usize {
    row.parts().iter().map(|part| size_of_val(part) + size_of_val(&part.deltas[..])).sum()
}

impl Accumulator for Collector {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for row in decode(&arguments[0])?.into_iter().flatten() {
            self.bytes += bytes_of(&row);
            self.rows.push_back(row);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let leaving = column::values(&arguments[0])?;
        let leaving = self.rows.drain(..self.rows.len().min(leaving.len() - leaving.null_count()));
        self.bytes -= leaving.map(|row| bytes_of(&row)).sum::<usize>();
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let rows = encode(&Vec::from_iter(self.rows.iter().cloned().map(Some)));
        Ok(vec![SingleRowListArrayBuilder::new(rows).build_list_scalar()])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|rows| self.update_batch(&[rows]))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let result = self.combining.apply(&self.rows);
        let result = result.map_err(|cause| problem(self.combining.name(), cause))?;
        ScalarValue::try_from_array(&encode(&[result]), 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.rows.capacity() * size_of::<Observable>() + self.bytes
    }
}
