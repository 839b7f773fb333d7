//! A host's function of series as DataFusion's aggregate or window function. On rows it gets one series at a time.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_empty_array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{
    AccumulatorArgs, PartitionEvaluatorArgs, StateFieldsArgs, WindowUDFFieldArgs,
};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, PartitionEvaluator, Signature, Volatility,
    WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;

use crate::grid::reduce::SeriesCall;
use crate::grid::series_function::{BoundFunction, SeriesRows};
use crate::grid::{SeriesFunction, concat_columns};

impl SeriesFunction {
    /// An aggregate, whose series are its groups. The callback gives one result for each. `ORDER BY` within the
    /// call puts their values in order.
    pub fn into_aggregate(self) -> AggregateUDF {
        let signature = Signature::variadic_any(Volatility::Immutable);
        SeriesAggregate { function: self, signature }.into()
    }

    /// A window function, whose series are its whole partitions in their order. The callback gives one result
    /// for each value.
    pub fn into_window(self) -> WindowUDF {
        let signature = Signature::variadic_any(Volatility::Immutable);
        SeriesWindowFunction { function: self, signature }.into()
    }

    fn bound_to(&self, arguments: &[Arc<dyn PhysicalExpr>]) -> BoundFunction {
        let constant = |argument: &Arc<dyn PhysicalExpr>| {
            argument.downcast_ref::<Literal>().map(|literal| literal.value().clone())
        };
        self.bound(arguments.iter().map(constant))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct SeriesAggregate {
    pub function: SeriesFunction,
    signature: Signature,
}

impl AggregateUDFImpl for SeriesAggregate {
    fn name(&self) -> &str {
        &self.function.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.function.data_type.clone())
    }

    /// The accumulator sorts its rows by itself, so DataFusion need not.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Beneficial
    }

    fn with_beneficial_ordering(
        self: Arc<Self>,
        _: bool,
    ) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    /// The state has a list of the values of each argument, and of each key of the order.
    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let list = |(number, field): (usize, &FieldRef)| {
            let values = Field::new_list_field(field.data_type().clone(), true);
            Arc::new(Field::new_list(format!("{}[{number}]", args.name), values, true))
        };
        Ok(args.input_fields.iter().chain(args.ordering_fields).enumerate().map(list).collect())
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        plan_err!(
            "the aggregate {} takes no frame that moves. Register it as a window function, which gets the whole series",
            self.name()
        )
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if args.is_distinct {
            return plan_err!("{} takes no DISTINCT", self.name());
        }
        let mut empty =
            Vec::from_iter(args.expr_fields.iter().map(|field| new_empty_array(field.data_type())));
        for key in args.order_bys {
            empty.push(new_empty_array(&key.expr.data_type(args.schema)?));
        }
        let order = args.order_bys.iter().map(|key| key.options).collect();
        let call = SeriesCall { function: self.function.bound_to(args.exprs), order };
        Ok(Box::new(Collector { call, parts: vec![empty], bytes: 0 }))
    }
}

/// Collects one group's rows.
#[derive(Debug)]
struct Collector {
    call: SeriesCall,
    /// The arguments and the keys of successive rows. There is at least one part.
    parts: Vec<Vec<ArrayRef>>,
    bytes: usize,
}

impl Accumulator for Collector {
    /// The values are copied, since a slice would keep the rows of all other groups alive.
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let rows = UInt32Array::from_iter_values(0..columns[0].len() as u32);
        let copies = columns.iter().map(|values| take(values, &rows, None));
        let copies = copies.collect::<Result<Vec<_>, _>>()?;
        self.bytes += copies.iter().map(|values| values.get_array_memory_size()).sum::<usize>();
        self.parts.push(copies);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for row in (0..states[0].len()).filter(|row| states[0].is_valid(*row)) {
            let columns = states.iter().map(|lists| lists.as_list::<i32>().value(row));
            self.update_batch(&Vec::from_iter(columns))?;
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let list = |values| SingleRowListArrayBuilder::new(values).build_list_scalar();
        Ok(concat_columns(&self.parts)?.into_iter().map(list).collect())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut all = concat_columns(&self.parts)?;
        let series = SeriesRows::one((0..all[0].len() as u32).collect());
        let keys = all.split_off(all.len() - self.call.order.len());
        let columns = [self.call.function.columns_among(&all), keys].concat();
        ScalarValue::try_from_array(&self.call.results(&[columns], series)?, 0)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.bytes
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct SeriesWindowFunction {
    pub function: SeriesFunction,
    signature: Signature,
}

impl WindowUDFImpl for SeriesWindowFunction {
    fn name(&self) -> &str {
        &self.function.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(args.name(), self.function.data_type.clone(), true)))
    }

    fn partition_evaluator(
        &self,
        args: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.function.bound_to(args.input_exprs())))
    }
}

impl PartitionEvaluator for BoundFunction {
    fn evaluate_all(&mut self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let series = SeriesRows::one((0..rows as u32).collect());
        self.along_series(&self.columns_among(arguments), &series)
    }
}
