//! Aggregate functions that merge partial aggregates, such as those of a union's branches or a cluster's
//! tasks.
//!
//! DataFusion's grouped `min` and `max` would not do, since their NaN depends on the order of rows.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::min_max::{
    MaxAccumulator, MinAccumulator, max_udaf, min_udaf,
};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

use super::workarounds::TotalOrderExtreme;
use crate::grid::reduce::Statistic;

const FUNCTIONS: [(&str, Statistic); 8] = [
    ("latticeql_merge_count", Statistic::Count),
    ("latticeql_merge_avg", Statistic::Mean),
    ("latticeql_merge_min", Statistic::Min),
    ("latticeql_merge_max", Statistic::Max),
    ("latticeql_merge_var", Statistic::Variance { of_sample: true }),
    ("latticeql_merge_var_pop", Statistic::Variance { of_sample: false }),
    ("latticeql_merge_stddev", Statistic::Deviation { of_sample: true }),
    ("latticeql_merge_stddev_pop", Statistic::Deviation { of_sample: false }),
];

pub(crate) fn merge_functions() -> impl Iterator<Item = AggregateUDF> {
    let signature = Signature::variadic_any(Volatility::Immutable);
    (0..FUNCTIONS.len())
        .map(move |number| MergeFunction { number, signature: signature.clone() }.into())
}

/// The function that merges partial results of a statistic. A mean takes each part's count and sum; a
/// variance its count, mean and population variance; the others take the part's result.
pub(crate) fn merge_function_for(statistic: Statistic) -> Arc<AggregateUDF> {
    let found = merge_functions().zip(FUNCTIONS).find(|(_, (_, merged))| *merged == statistic);
    found.map_or_else(sum_udaf, |(function, _)| Arc::new(function))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct MergeFunction {
    /// The position in [`FUNCTIONS`].
    number: usize,
    signature: Signature,
}

impl MergeFunction {
    fn statistic(&self) -> Statistic {
        FUNCTIONS[self.number].1
    }
}

impl AggregateUDFImpl for MergeFunction {
    fn name(&self) -> &str {
        FUNCTIONS[self.number].0
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments.last().cloned().unwrap_or(DataType::Null))
    }

    fn is_nullable(&self) -> bool {
        self.statistic() != Statistic::Count
    }

    /// A merge of merges is a merge, so the state looks like the input.
    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let state = |(number, field): (usize, &FieldRef)| {
            Arc::new(
                field
                    .as_ref()
                    .clone()
                    .with_name(format!("{}[{number}]", args.name))
                    .with_nullable(true),
            )
        };
        Ok(args.input_fields.iter().enumerate().map(state).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match self.statistic() {
            Statistic::Min => Box::new(MinAccumulator::try_new(args.return_type())?),
            Statistic::Max => Box::new(MaxAccumulator::try_new(args.return_type())?),
            statistic => {
                Box::new(MergeAccumulator { statistic, groups: vec![GroupState::default()] })
            }
        })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let is_float = matches!(args.return_type(), DataType::Float32 | DataType::Float64);
        match self.statistic() {
            statistic @ (Statistic::Min | Statistic::Max) if is_float => {
                TotalOrderExtreme::function(statistic == Statistic::Max)
                    .create_groups_accumulator(args)
            }
            Statistic::Min => min_udaf().create_groups_accumulator(args),
            Statistic::Max => max_udaf().create_groups_accumulator(args),
            statistic => Ok(Box::new(MergeAccumulator { statistic, groups: Vec::new() })),
        }
    }
}

#[derive(Debug)]
struct MergeAccumulator {
    statistic: Statistic,
    groups: Vec<GroupState>,
}

#[derive(Clone, Copy, Debug, Default)]
struct GroupState {
    count: i64,
    /// The sum for a mean, and the mean for a variance.
    sum_or_mean: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
}

impl MergeAccumulator {
    fn add(&mut self, columns: &[ArrayRef], group_of: impl Fn(usize) -> usize) {
        let counts = columns[0].as_primitive::<Int64Type>();
        let floats: Vec<_> = columns[1..]
            .iter()
            .map(|column| column.as_primitive::<Float64Type>().values())
            .collect();
        for row in (0..counts.len()).filter(|&row| counts.is_valid(row) && counts.value(row) > 0) {
            let total = &mut self.groups[group_of(row)];
            let (count, added) = (total.count as f64, counts.value(row) as f64);
            total.count += counts.value(row);
            match floats[..] {
                [sums] => total.sum_or_mean += sums[row],
                // Chan, Golub and LeVeque's pairwise update.
                [means, variances] => {
                    let (distance, weight) =
                        (means[row] - total.sum_or_mean, added / (count + added));
                    total.squares +=
                        added * variances[row] + distance * (distance * (count * weight));
                    total.sum_or_mean += distance * weight;
                }
                _ => {}
            }
        }
    }

    fn states(&self, groups: &[GroupState]) -> Vec<ArrayRef> {
        let floats = |of: fn(&GroupState) -> f64| {
            Arc::new(Float64Array::from_iter_values(groups.iter().map(of))) as ArrayRef
        };
        let counts = Arc::new(Int64Array::from_iter_values(groups.iter().map(|total| total.count)));
        match self.statistic {
            Statistic::Count => vec![counts],
            Statistic::Mean => vec![counts, floats(|total| total.sum_or_mean)],
            _ => {
                vec![
                    counts,
                    floats(|total| total.sum_or_mean),
                    floats(|total| total.squares / total.count as f64),
                ]
            }
        }
    }

    fn results(&self, groups: &[GroupState]) -> ArrayRef {
        let per = |total: f64, count: i64| (count > 0).then(|| total / count as f64);
        let variance =
            |total: &GroupState, of_sample| per(total.squares, total.count - i64::from(of_sample));
        let result = |total: &GroupState| match self.statistic {
            Statistic::Variance { of_sample } => variance(total, of_sample),
            Statistic::Deviation { of_sample } => variance(total, of_sample).map(f64::sqrt),
            _ => per(total.sum_or_mean, total.count),
        };
        match self.statistic {
            Statistic::Count => self.states(groups).remove(0),
            _ => Arc::new(groups.iter().map(result).collect::<Float64Array>()),
        }
    }
}

impl Accumulator for MergeAccumulator {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.add(columns, |_| 0);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        Accumulator::update_batch(self, states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.states(&self.groups)
            .iter()
            .map(|state| ScalarValue::try_from_array(state, 0))
            .collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.results(&self.groups), 0)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.groups.capacity() * size_of::<GroupState>()
    }
}

/// Filters are ignored, since no merge has a `FILTER`.
impl GroupsAccumulator for MergeAccumulator {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        GroupsAccumulator::merge_batch(self, columns, groups, count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.groups.resize(count, GroupState::default());
        self.add(states, |row| groups[row]);
        Ok(())
    }

    fn convert_to_state(
        &self,
        columns: &[ArrayRef],
        _: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        Ok(columns.to_vec())
    }

    fn state(&mut self, wanted: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = wanted.take_needed(&mut self.groups);
        Ok(self.states(&groups))
    }

    fn evaluate(&mut self, wanted: EmitTo) -> Result<ArrayRef> {
        let groups = wanted.take_needed(&mut self.groups);
        Ok(self.results(&groups))
    }

    fn size(&self) -> usize {
        Accumulator::size(self)
    }
}
