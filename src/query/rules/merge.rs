//! Aggregate functions that merge the partial results of shares.
//!
//! DataFusion's grouped `min` and `max` would not do, since their NaN depends on the order of rows.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};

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
            statistic => Box::new(Totals { statistic, count: 0, first: 0.0, squares: 0.0 }),
        })
    }
}

#[derive(Debug)]
struct Totals {
    statistic: Statistic,
    count: i64,
    /// The sum for a mean, and the mean for a variance.
    first: f64,
    /// Of the distances from the mean.
    squares: f64,
}

impl Accumulator for Totals {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let counts = columns[0].as_primitive::<Int64Type>();
        for row in (0..counts.len()).filter(|&row| counts.is_valid(row) && counts.value(row) > 0) {
            let value = |column: usize| columns[column].as_primitive::<Float64Type>().value(row);
            let (ours, theirs) = (self.count as f64, counts.value(row) as f64);
            self.count += counts.value(row);
            match self.statistic {
                Statistic::Count => {}
                Statistic::Mean => self.first += value(1),
                // Chan, Golub and LeVeque's pairwise update.
                _ => {
                    let (distance, weight) = (value(1) - self.first, theirs / (ours + theirs));
                    self.squares += theirs * value(2) + distance * (distance * (ours * weight));
                    self.first += distance * weight;
                }
            }
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let mut state =
            vec![self.count.into(), self.first.into(), (self.squares / self.count as f64).into()];
        state.truncate(match self.statistic {
            Statistic::Count => 1,
            Statistic::Mean => 2,
            _ => 3,
        });
        Ok(state)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let per = |total: f64, count: i64| (count > 0).then(|| total / count as f64);
        let variance = |of_sample| per(self.squares, self.count - i64::from(of_sample));
        Ok(match self.statistic {
            Statistic::Variance { of_sample } => variance(of_sample).into(),
            Statistic::Deviation { of_sample } => variance(of_sample).map(f64::sqrt).into(),
            Statistic::Mean => per(self.first, self.count).into(),
            _ => self.count.into(),
        })
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}
