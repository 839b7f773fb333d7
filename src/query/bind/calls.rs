//! Recognises the aggregate functions that a grid can compute.

use std::sync::Arc;

use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::stddev::{Stddev, StddevPop};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::functions_aggregate::variance::{VariancePopulation, VarianceSample};
use datafusion::logical_expr::{AggregateUDF, Expr};

use crate::grid::expression::is_self_contained;
use crate::grid::reduce::Statistic;
use crate::query::rules::guards::Extreme;

/// One call, on the grid's columns.
#[derive(Debug)]
pub(crate) struct Call {
    pub function: Arc<AggregateUDF>,
    pub statistic: Statistic,
    pub argument: Expr,
    pub filter: Option<Expr>,
    pub distinct: bool,
}

impl Call {
    /// By type and not by name, since a host may have its own `sum`.
    pub fn new(expr: Expr) -> Option<Self> {
        let Expr::AggregateFunction(call) = expr else { return None };
        let statistic =
            match call.func.inner() {
                function if function.is::<Count>() => Statistic::Count,
                function if function.is::<Sum>() => Statistic::Sum,
                function if function.is::<Avg>() => Statistic::Mean,
                function if function.is::<Min>() => Statistic::Min,
                function if function.is::<Max>() => Statistic::Max,
                function if let Some(Extreme { is_max, .. }) = function.downcast_ref() => {
                    if *is_max { Statistic::Max } else { Statistic::Min }
                }
                function if function.is::<VarianceSample>() => {
                    Statistic::Variance { of_sample: true }
                }
                function if function.is::<VariancePopulation>() => {
                    Statistic::Variance { of_sample: false }
                }
                function if function.is::<Stddev>() => Statistic::Deviation { of_sample: true },
                function if function.is::<StddevPop>() => Statistic::Deviation { of_sample: false },
                _ => return None,
            };
        let [argument] = call.params.args.try_into().ok()?;
        let filter = call.params.filter.map(|filter| *filter);
        let is_plain = call.params.order_by.is_empty()
            && filter.iter().chain([&argument]).all(is_self_contained);
        let distinct =
            call.params.distinct && !matches!(statistic, Statistic::Min | Statistic::Max);
        is_plain.then_some(Self { function: call.func, statistic, argument, filter, distinct })
    }

    /// Whether a value counts once however often it occurs.
    pub fn ignores_repeats(&self) -> bool {
        self.distinct || matches!(self.statistic, Statistic::Min | Statistic::Max)
    }
}
