//! `weighted_avg`, `weighted_stddev` and `weighted_corr` as DataFusion's aggregates. On a grid they have kernels.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

use crate::grid::expression::passing;
use crate::grid::reduce::weighted::{
    WeightedMoments, WeightedStatistic, WeightedSum, WeightedTotal,
};
use crate::grid::reduce::weighted_groups::{
    Stage, WeightedCall, WeightedColumns, WeightedGroups, as_bytes, from_bytes,
};

/// The three functions at one stage. Statements can call only the whole ones.
pub(crate) fn weighted_functions(stage: Stage) -> [AggregateUDF; 3] {
    WeightedStatistic::ALL.map(|statistic| WeightedFunction::of(WeightedCall { statistic, stage }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct WeightedFunction {
    pub call: WeightedCall,
    name: String,
    signature: Signature,
}

fn type_of_totals(call: WeightedCall) -> DataType {
    DataType::FixedSizeBinary(call.total_bytes() as i32)
}

impl WeightedFunction {
    pub fn of(call: WeightedCall) -> AggregateUDF {
        let name = match call.stage {
            Stage::Whole => call.statistic.name().to_owned(),
            Stage::Partial => format!("latticeql_partial_{}", call.statistic.name()),
            Stage::Merge => format!("latticeql_merge_{}", call.statistic.name()),
        };
        Self { call, name, signature: Signature::user_defined(Volatility::Immutable) }.into()
    }

    /// Says whether the totals are those of a mean.
    fn is_mean(&self, args: &AccumulatorArgs) -> Result<bool> {
        match args.is_distinct {
            true => plan_err!("{} takes no DISTINCT", self.name),
            false => Ok(self.call.statistic == WeightedStatistic::Mean),
        }
    }
}

impl AggregateUDFImpl for WeightedFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// A condition counts as 0 or 1, so that its mean is a share.
    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let is_number = |given: &DataType| {
            given.is_numeric() || matches!(given, DataType::Boolean | DataType::Null)
        };
        let count = if self.call.statistic == WeightedStatistic::Correlation { 3 } else { 2 };
        match self.call.stage {
            Stage::Merge => Ok(vec![type_of_totals(self.call)]),
            _ if given.len() == count && given.iter().all(is_number) => {
                Ok(vec![DataType::Float64; count])
            }
            _ => plan_err!("{} takes {count} numbers, of which the last is the weight", self.name),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.call.stage {
            Stage::Partial => type_of_totals(self.call),
            _ => DataType::Float64,
        })
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let name = format!("{}[totals]", args.name);
        Ok(vec![Arc::new(Field::new(name, type_of_totals(self.call), true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match self.is_mean(&args)? {
            true => Box::new(WeightedGroups::<WeightedSum>::new(self.call, 1)),
            false => Box::new(WeightedGroups::<WeightedMoments>::new(self.call, 1)),
        })
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match self.is_mean(&args)? {
            true => Box::new(SlidingFrame::<WeightedSum>::new(self.call)),
            false => Box::new(SlidingFrame::<WeightedMoments>::new(self.call)),
        })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match self.is_mean(&args)? {
            true => Box::new(WeightedGroups::<WeightedSum>::new(self.call, 0)),
            false => Box::new(WeightedGroups::<WeightedMoments>::new(self.call, 0)),
        })
    }
}

impl<T: WeightedTotal> Accumulator for WeightedGroups<T> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        if self.call.stage == Stage::Merge {
            return Accumulator::merge_batch(self, arguments);
        }
        self.fold(0, WeightedColumns::new(arguments, None)?.rows());
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.totals[0] = from_bytes(&states[0]).fold(self.totals[0], T::and);
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&as_bytes(&self.totals), 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.call.column(&self.totals)?, 0)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.totals.capacity() * size_of::<T>()
    }
}

fn filtered_columns(
    arguments: &[ArrayRef],
    filter: Option<&BooleanArray>,
) -> Result<WeightedColumns> {
    let mask = filter.map(|filter| passing(&(Arc::new(filter.clone()) as ArrayRef))).transpose()?;
    WeightedColumns::new(arguments, mask.as_ref().map(BooleanArray::values))
}

/// No merge has a `FILTER`.
impl<T: WeightedTotal> GroupsAccumulator for WeightedGroups<T> {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        if self.call.stage == Stage::Merge {
            return GroupsAccumulator::merge_batch(self, arguments, groups, count);
        }
        self.totals.resize(count, T::NONE);
        self.fold_runs(groups, 1, filtered_columns(arguments, filter)?.rows());
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.totals.resize(count, T::NONE);
        for (group, total) in groups.iter().zip(from_bytes(&states[0])) {
            self.totals[*group] = self.totals[*group].and(total);
        }
        Ok(())
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        if self.call.stage == Stage::Merge {
            return Ok(arguments.to_vec());
        }
        let columns = filtered_columns(arguments, filter)?;
        Ok(vec![as_bytes(&Vec::from_iter(columns.rows().iter().map(T::of_row)))])
    }

    fn state(&mut self, wanted: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![as_bytes(&wanted.take_needed(&mut self.totals))])
    }

    fn evaluate(&mut self, wanted: EmitTo) -> Result<ArrayRef> {
        self.call.column(&wanted.take_needed(&mut self.totals))
    }

    fn size(&self) -> usize {
        Accumulator::size(self)
    }
}

/// The total of a frame that moves over rows. It never subtracts, so a row that has left leaves no trace.
#[derive(Debug)]
struct SlidingFrame<T> {
    call: WeightedCall,
    /// The total of the last of the older rows, of the last two, and so on.
    of_older: Vec<T>,
    newer: Vec<T>,
    of_newer: T,
}

impl<T: WeightedTotal> SlidingFrame<T> {
    fn new(call: WeightedCall) -> Self {
        Self { call, of_older: Vec::new(), newer: Vec::new(), of_newer: T::NONE }
    }

    fn total(&self) -> T {
        self.of_older.last().map_or(self.of_newer, |older| older.and(self.of_newer))
    }

    fn push(&mut self, row: T) {
        self.newer.push(row);
        self.of_newer = self.of_newer.and(row);
    }

    fn pop(&mut self) {
        if self.of_older.is_empty() {
            let mut total = T::NONE;
            self.of_older.extend(self.newer.drain(..).rev().map(|row| {
                total = row.and(total);
                total
            }));
            self.of_newer = T::NONE;
        }
        self.of_older.pop();
    }
}

impl<T: WeightedTotal> Accumulator for SlidingFrame<T> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let columns = WeightedColumns::new(arguments, None)?;
        columns.rows().iter().for_each(|row| self.push(T::of_row(row)));
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        (0..arguments[0].len()).for_each(|_| self.pop());
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        from_bytes(&states[0]).for_each(|total| self.push(total));
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&as_bytes(&[self.total()]), 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.total().result(self.call.statistic)?.into())
    }

    fn size(&self) -> usize {
        size_of_val(self) + (self.of_older.capacity() + self.newer.capacity()) * size_of::<T>()
    }
}
