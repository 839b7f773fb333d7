//! `arg_max(label, value)` and `arg_min`: the label of the row with the greatest or the least value.
//!
//! Rows in which either is NULL do not count. Of equal values the least label wins, so that the result
//! does not depend on the order of rows.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::function::{
    AccumulatorArgs, AggregateFunctionSimplification, StateFieldsArgs,
};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, Signature, Volatility,
};

pub(crate) fn arg_extremes() -> [AggregateUDF; 2] {
    [false, true].map(|is_max| {
        ArgExtreme { is_max, signature: Signature::any(2, Volatility::Immutable) }.into()
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ArgExtreme {
    is_max: bool,
    signature: Signature,
}

impl AggregateUDFImpl for ArgExtreme {
    fn name(&self) -> &str {
        if self.is_max { "arg_max" } else { "arg_min" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        first_value_udaf().return_field(&arguments[..1])
    }

    /// In a `GROUP BY`, the call becomes an ordered `first_value`, which has the kernels. The call's `ORDER
    /// BY` breaks ties.
    fn simplify(&self) -> Option<AggregateFunctionSimplification> {
        let is_max = self.is_max;
        Some(Box::new(move |call, _| {
            let (label, value) = (call.params.args[0].clone(), call.params.args[1].clone());
            let present = [&label, &value].map(|argument| argument.clone().is_not_null());
            let filter =
                conjunction(call.params.filter.map(|filter| *filter).into_iter().chain(present));
            let keys = [
                vec![value.sort(!is_max, false)],
                call.params.order_by,
                vec![label.clone().sort(true, false)],
            ];
            let first = AggregateFunction::new_udf(
                first_value_udaf(),
                vec![label],
                false,
                filter.map(Box::new),
                keys.concat(),
                None,
            );
            Ok(Expr::AggregateFunction(first))
        }))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let state = |(field, name): (&FieldRef, &str)| {
            Arc::new(
                field
                    .as_ref()
                    .clone()
                    .with_name(format!("{}[{name}]", args.name))
                    .with_nullable(true),
            )
        };
        Ok(args.input_fields.iter().zip(["label", "value"]).map(state).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let null = |at: usize| ScalarValue::try_new_null(args.expr_fields[at].data_type());
        let better = if self.is_max { Ordering::Greater } else { Ordering::Less };
        Ok(Box::new(ArgExtremeAccumulator { better, label: null(0)?, value: null(1)? }))
    }
}

#[derive(Debug)]
struct ArgExtremeAccumulator {
    better: Ordering,
    label: ScalarValue,
    value: ScalarValue,
}

impl Accumulator for ArgExtremeAccumulator {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for row in 0..columns[0].len() {
            let value = ScalarValue::try_from_array(&columns[1], row)?;
            let order =
                if self.value.is_null() { self.better } else { value.try_cmp(&self.value)? };
            if value.is_null() || order == self.better.reverse() {
                continue;
            }
            let label = ScalarValue::try_from_array(&columns[0], row)?;
            if !label.is_null() && (order == self.better || label < self.label) {
                (self.label, self.value) = (label.compacted(), value.compacted());
            }
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.label.clone(), self.value.clone()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.label.clone())
    }

    fn size(&self) -> usize {
        self.label.size() + self.value.size()
    }
}
