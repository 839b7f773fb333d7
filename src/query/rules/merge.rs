//! Aggregate functions that merge the partial results of shares.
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

use super::guards::Extreme;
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
    (0..FUNCTIONS.len()).map(move |number| Merge { number, signature: signature.clone() }.into())
}

/// A mean takes each share's count and sum; a variance its count, mean and population variance;
/// the others take the share's own result.
pub(crate) fn merging(statistic: Statistic) -> Arc<AggregateUDF> {
    let own = merge_functions().zip(FUNCTIONS).find(|(_, (_, own))| *own == statistic);
    own.map_or_else(sum_udaf, |(function, _)| Arc::new(function))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Merge {
    /// In [`FUNCTIONS`].
    number: usize,
    signature: Signature,
}

impl Merge {
    fn statistic(&self) -> Statistic {
        FUNCTIONS[self.number].1
    }
}

impl AggregateUDFImpl for Merge {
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
            statistic => Box::new(Totals { statistic, groups: vec![Total::default()] }),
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
                Extreme::function(statistic == Statistic::Max).create_groups_accumulator(args)
            }
            Statistic::Min => min_udaf().create_groups_accumulator(args),
            Statistic::Max => max_udaf().create_groups_accumulator(args),
            statistic => Ok(Box::new(Totals { statistic, groups: Vec::new() })),
        }
    }
}

#[derive(Debug)]
struct Totals {
    statistic: Statistic,
    groups: Vec<Total>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Total {
    count: i64,
    /// The sum for a mean, and the mean for a variance.
    first: f64,
    /// Of the distances from the mean.
    squares: f64,
}

impl Totals {
    fn add(&mut self, columns: &[ArrayRef], group_of: impl Fn(usize) -> usize) {
        let counts = columns[0].as_primitive::<Int64Type>();
        let floats: Vec<_> =
            columns[1..].iter().map(|own| own.as_primitive::<Float64Type>().values()).collect();
        for row in (0..counts.len()).filter(|&row| counts.is_valid(row) && counts.value(row) > 0) {
            let total = &mut self.groups[group_of(row)];
            let (ours, theirs) = (total.count as f64, counts.value(row) as f64);
            total.count += counts.value(row);
            match floats[..] {
                [sums] => total.first += sums[row],
                // Chan, Golub and LeVeque's pairwise update.
                [means, variances] => {
                    let (distance, weight) = (means[row] - total.first, theirs / (ours + theirs));
                    total.squares +=
                        theirs * variances[row] + distance * (distance * (ours * weight));
                    total.first += distance * weight;
                }
                _ => {}
            }
        }
    }

    fn states(&self, groups: &[Total]) -> Vec<ArrayRef> {
        let floats = |of: fn(&Total) -> f64| {
            Arc::new(Float64Array::from_iter_values(groups.iter().map(of))) as ArrayRef
        };
        let counts = Arc::new(Int64Array::from_iter_values(groups.iter().map(|own| own.count)));
        match self.statistic {
            Statistic::Count => vec![counts],
            Statistic::Mean => vec![counts, floats(|own| own.first)],
            _ => {
                vec![counts, floats(|own| own.first), floats(|own| own.squares / own.count as f64)]
            }
        }
    }

    fn results(&self, groups: &[Total]) -> ArrayRef {
        let per = |total: f64, count: i64| (count > 0).then(|| total / count as f64);
        let variance = |own: &Total, of_sample| per(own.squares, own.count - i64::from(of_sample));
        let result = |own: &Total| match self.statistic {
            Statistic::Variance { of_sample } => variance(own, of_sample),
            Statistic::Deviation { of_sample } => variance(own, of_sample).map(f64::sqrt),
            _ => per(own.first, own.count),
        };
        match self.statistic {
            Statistic::Count => self.states(groups).remove(0),
            _ => Arc::new(groups.iter().map(result).collect::<Float64Array>()),
        }
    }
}

impl Accumulator for Totals {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.add(columns, |_| 0);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        Accumulator::update_batch(self, states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.states(&self.groups).iter().map(|own| ScalarValue::try_from_array(own, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.results(&self.groups), 0)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.groups.capacity() * size_of::<Total>()
    }
}

/// No merge has a `FILTER`.
impl GroupsAccumulator for Totals {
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
        self.groups.resize(count, Total::default());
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
