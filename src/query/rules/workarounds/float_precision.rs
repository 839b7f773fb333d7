//! Works around three losses of precision in aggregates of floats.
//!
//! - A frame that slides subtracts what leaves it. Rounding errors pile up, and a NaN stays for ever.
//! - A grouped `corr` sums plain squares, which cancel if a mean is large.
//! - `percentile_cont` cuts the weight between two values to six digits.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::functions_aggregate::{
    average, correlation, percentile_cont, stddev, sum, variance,
};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, LogicalPlan, Signature,
    WindowFunctionDefinition, lit,
};
use datafusion::physical_expr::expressions::Literal;

use crate::grid::reduce::queue::{Queue, Spread, Total};
use crate::grid::reduce::{PairStatistic, Quantile, Statistic};
use crate::query::bind::aggregate::calls::{AggregateCall, statistic_of};
use crate::query::rules::rewrite::map_named;

pub(super) fn substitute(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = match &plan {
        LogicalPlan::Aggregate(aggregate) => aggregate.input.schema().clone(),
        LogicalPlan::Window(window) => window.input.schema().clone(),
        _ => return Ok(Transformed::no(plan)),
    };
    map_named(plan, |mut expr| {
        let changed = match &mut expr {
            Expr::AggregateFunction(call) => in_aggregate(call, &schema),
            Expr::WindowFunction(call) => in_window(call, &schema),
            _ => None,
        };
        Ok(Transformed::new_transformed(expr, changed.is_some()))
    })
}

fn in_aggregate(written: &mut AggregateFunction, schema: &DFSchema) -> Option<()> {
    let precise = PreciseAggregate::of(&written.func)?;
    let call = AggregateCall { function: written.func.clone(), params: written.params.clone() };
    let is_float = matches!(
        call.arguments().first()?.get_type(schema),
        Ok(DataType::Float32 | DataType::Float64)
    );
    match (call.paired(), call.quantile()) {
        (Some(PairStatistic::Correlation), _) => {}
        (_, Some(Quantile::At(fraction))) if is_float => {
            (written.params.args[1], written.params.order_by) = (lit(fraction), Vec::new())
        }
        _ => return None,
    }
    written.func = precise;
    Some(())
}

fn in_window(call: &mut WindowFunction, schema: &DFSchema) -> Option<()> {
    let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun else { return None };
    let slides = !call.params.window_frame.is_ever_expanding() && !call.params.distinct;
    let is_double = call.params.args.first()?.get_type(schema).ok()? == DataType::Float64;
    statistic_of(function).filter(|_| slides && is_double)?;
    *function = PreciseAggregate::of(function)?;
    Some(())
}

/// Wraps one of DataFusion's aggregate functions, without its accumulators for groups and with some of
/// ours.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct PreciseAggregate {
    inner: Arc<AggregateUDF>,
    name: String,
}

impl PreciseAggregate {
    fn all() -> impl Iterator<Item = Self> {
        let inner = [
            sum::sum_udaf(),
            average::avg_udaf(),
            variance::var_samp_udaf(),
            variance::var_pop_udaf(),
            stddev::stddev_udaf(),
            stddev::stddev_pop_udaf(),
            correlation::corr_udaf(),
            percentile_cont::percentile_cont_udaf(),
        ];
        inner.into_iter().map(|inner| Self { name: format!("precise_{}", inner.name()), inner })
    }

    #[cfg(feature = "cluster")]
    pub fn functions() -> impl Iterator<Item = AggregateUDF> {
        Self::all().map(AggregateUDF::from)
    }

    fn of(function: &Arc<AggregateUDF>) -> Option<Arc<AggregateUDF>> {
        Self::all()
            .find(|precise| precise.inner == *function)
            .map(|precise| Arc::new(precise.into()))
    }

    pub fn unwrapped(function: &AggregateUDF) -> &dyn AggregateUDFImpl {
        function
            .inner()
            .downcast_ref::<Self>()
            .map_or(function, |precise| &precise.inner)
            .inner()
            .as_ref()
    }

    fn is_percentile(&self) -> bool {
        self.inner.inner().is::<percentile_cont::PercentileCont>()
    }
}

impl AggregateUDFImpl for PreciseAggregate {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.inner.return_type(arguments)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        match self.is_percentile() {
            true => Ok(vec![Arc::new(Field::new(
                format!("{}[values]", args.name),
                DataType::new_list(DataType::Float64, true),
                true,
            ))]),
            false => self.inner.state_fields(args),
        }
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if self.inner.inner().is::<correlation::Correlation>() {
            return Ok(Box::new(CorrelationAccumulator(self.inner.accumulator(args)?)));
        }
        if !self.is_percentile() {
            return self.inner.accumulator(args);
        }
        let Some(ScalarValue::Float64(Some(fraction))) =
            args.exprs[1].downcast_ref().map(Literal::value)
        else {
            return internal_err!("a percentile is no constant");
        };
        Ok(Box::new(PercentileAccumulator {
            quantile: Quantile::At(*fraction),
            values: Vec::new(),
            data_type: args.return_type().clone(),
        }))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match statistic_of(&self.inner) {
            Some(statistic) => {
                Ok(Box::new(SlidingAccumulator { statistic, frame: Queue::new(1, true) }))
            }
            None => self.accumulator(args),
        }
    }
}

/// Gives NaN if a value is not finite, as every other statistic does. DataFusion's gives NULL for some.
#[derive(Debug)]
struct CorrelationAccumulator(Box<dyn Accumulator>);

impl Accumulator for CorrelationAccumulator {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(columns)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let is_lost = |part: &ScalarValue| matches!(part, ScalarValue::Float64(Some(sum)) if !sum.is_finite());
        if self.0.state()?.iter().any(is_lost) { Ok(f64::NAN.into()) } else { self.0.evaluate() }
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}

#[derive(Debug)]
struct SlidingAccumulator {
    statistic: Statistic,
    frame: Queue<(f64, Spread)>,
}

impl Accumulator for SlidingAccumulator {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for value in columns[0].as_primitive::<Float64Type>() {
            self.frame.push(&[value.map_or(Total::NONE, |value| (value, Spread::of_one(value)))]);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        (0..columns[0].len().min(self.frame.len())).for_each(|_| self.frame.pop());
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut totals = Vec::new();
        self.frame.append_totals(&mut totals);
        let (sum, Spread { count, squares, .. }) = totals[0];
        let value = match self.statistic {
            Statistic::Sum => sum,
            Statistic::Mean => sum / count,
            other => other.of_squares(squares, count as usize),
        };
        Ok(Some(value).filter(|_| count as usize >= self.statistic.least_count()).into())
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.frame.bytes()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame is not shared out")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame is not shared out")
    }
}

#[derive(Debug)]
struct PercentileAccumulator {
    quantile: Quantile,
    values: Vec<f64>,
    data_type: DataType,
}

impl Accumulator for PercentileAccumulator {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.values.extend(
            cast(&columns[0], &DataType::Float64)?.as_primitive::<Float64Type>().iter().flatten(),
        );
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0]
            .as_list::<i32>()
            .iter()
            .flatten()
            .try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values = Float64Array::from(std::mem::take(&mut self.values));
        Ok(vec![SingleRowListArrayBuilder::new(Arc::new(values)).build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::from(self.quantile.of(&self.values)).cast_to(&self.data_type)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.values.capacity() * size_of::<f64>()
    }
}
