//! Works around: grouped `min` and `max` of floats forget all that came before a NaN, and take the
//! largest finite number for infinity.
//!
//! They are replaced by functions that order floats as the ungrouped ones do.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Float32Type, Float64Type,
};
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::functions_aggregate::min_max::{Max, MaxAccumulator, Min, MinAccumulator};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, GroupsAccumulator,
    LogicalPlan, Signature, Volatility,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

use crate::query::rules::rewrite::map_named;

pub(super) fn use_total_order(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = match &plan {
        LogicalPlan::Aggregate(aggregate) if !aggregate.group_expr.is_empty() => {
            aggregate.input.schema().clone()
        }
        _ => return Ok(Transformed::no(plan)),
    };
    map_named(plan, |mut expr| {
        if let Expr::AggregateFunction(call) = &mut expr
            && (call.func.inner().is::<Min>() || call.func.inner().is::<Max>())
            && let [value] = &call.params.args[..]
            && matches!(value.get_type(&schema)?, DataType::Float32 | DataType::Float64)
        {
            call.func = Arc::new(TotalOrderExtreme::function(call.func.inner().is::<Max>()));
            call.params.distinct = false;
            return Ok(Transformed::yes(expr));
        }
        Ok(Transformed::no(expr))
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct TotalOrderExtreme {
    pub is_max: bool,
    signature: Signature,
}

impl TotalOrderExtreme {
    pub fn function(is_max: bool) -> AggregateUDF {
        Self { is_max, signature: Signature::any(1, Volatility::Immutable) }.into()
    }

    fn of_groups<T: ArrowPrimitiveType + Send>(&self) -> Box<dyn GroupsAccumulator> {
        let (better, worst) = match self.is_max {
            true => (Ordering::Greater, T::Native::MIN_TOTAL_ORDER),
            false => (Ordering::Less, T::Native::MAX_TOTAL_ORDER),
        };
        let keep = move |best: &mut T::Native, new: T::Native| {
            if new.compare(*best) == better {
                *best = new;
            }
        };
        Box::new(
            PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, keep).with_starting_value(worst),
        )
    }
}

impl AggregateUDFImpl for TotalOrderExtreme {
    fn name(&self) -> &str {
        if self.is_max { "total_max" } else { "total_min" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match self.is_max {
            true => Box::new(MaxAccumulator::try_new(call.return_type())?),
            false => Box::new(MinAccumulator::try_new(call.return_type())?),
        })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match call.return_type() {
            DataType::Float32 => self.of_groups::<Float32Type>(),
            _ => self.of_groups::<Float64Type>(),
        })
    }
}
