//! Recognises the aggregate functions that have kernels. It goes by type and not by name, since a host
//! may have its own `sum`.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::correlation::Correlation;
use datafusion::functions_aggregate::count::{Count, count_udaf};
use datafusion::functions_aggregate::covariance::{CovariancePopulation, CovarianceSample};
use datafusion::functions_aggregate::first_last::{FirstValue, LastValue};
use datafusion::functions_aggregate::median::Median;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::percentile_cont::PercentileCont;
use datafusion::functions_aggregate::regr::Regr;
use datafusion::functions_aggregate::stddev::{Stddev, StddevPop};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::functions_aggregate::variance::{VariancePopulation, VarianceSample};
use datafusion::logical_expr::expr::{AggregateFunction, AggregateFunctionParams};
use datafusion::logical_expr::{AggregateUDF, AggregateUDFImpl, Expr, lit};

use crate::grid::Grid;
use crate::grid::SeriesFunction;
use crate::grid::expression::is_self_contained;
use crate::grid::reduce::weighted_groups::WeightedCall;
use crate::grid::reduce::{ChainName, ExtremeOrder, PairStatistic, Quantile, Statistic};
use crate::query::observables::Measuring;
use crate::query::rules::workarounds::{PreciseAggregate, TotalOrderExtreme};
use crate::query::series_functions::SeriesAggregate;
use crate::query::weighted::WeightedFunction;

/// A call of an aggregate function, whose expressions depend on nothing but a row's columns.
#[derive(Clone, Debug)]
pub(crate) struct AggregateCall {
    pub function: Arc<AggregateUDF>,
    pub params: AggregateFunctionParams,
}

impl AggregateCall {
    pub fn new(expr: Expr) -> Option<Self> {
        let Expr::AggregateFunction(call) = expr else { return None };
        Self::of(call)
    }

    pub fn of(AggregateFunction { func, params }: AggregateFunction) -> Option<Self> {
        let keys = params.order_by.iter().map(|key| &key.expr);
        let is_plain =
            params.args.iter().chain(params.filter.as_deref()).chain(keys).all(is_self_contained);
        is_plain.then_some(Self { function: func, params })
    }

    pub fn plain(function: Arc<AggregateUDF>, argument: Expr) -> Self {
        let call =
            AggregateFunction::new_udf(function, vec![argument], false, None, Vec::new(), None);
        Self { function: call.func, params: call.params }
    }

    /// `count(*)`.
    pub fn count() -> Self {
        Self::plain(count_udaf(), lit(true))
    }

    pub fn arguments(&self) -> &[Expr] {
        &self.params.args
    }

    pub fn filter(&self) -> Option<&Expr> {
        self.params.filter.as_deref()
    }

    /// The function without our workaround around it; `None` for a `DISTINCT` call.
    fn non_distinct_function(&self) -> Option<&dyn AggregateUDFImpl> {
        (!self.params.distinct).then(|| PreciseAggregate::unwrapped(&self.function))
    }

    pub fn statistic(&self) -> Option<Statistic> {
        let statistic = statistic_of(&self.function).filter(|_| self.arguments().len() == 1)?;
        (!self.params.distinct || matches!(statistic, Statistic::Min | Statistic::Max))
            .then_some(statistic)
    }

    pub fn paired(&self) -> Option<PairStatistic> {
        Some(match self.non_distinct_function()? {
            function if function.is::<Correlation>() => PairStatistic::Correlation,
            function if function.is::<CovarianceSample>() => {
                PairStatistic::Covariance { of_sample: true }
            }
            function if function.is::<CovariancePopulation>() => {
                PairStatistic::Covariance { of_sample: false }
            }
            function => match function.downcast_ref::<Regr>()?.name() {
                "regr_slope" => PairStatistic::Slope,
                "regr_intercept" => PairStatistic::Intercept,
                "regr_r2" => PairStatistic::RSquared,
                "regr_count" => PairStatistic::Count,
                "regr_avgx" => PairStatistic::MeanX,
                "regr_avgy" => PairStatistic::MeanY,
                "regr_sxx" => PairStatistic::SquaresX,
                "regr_syy" => PairStatistic::SquaresY,
                "regr_sxy" => PairStatistic::Products,
                _ => return None,
            },
        })
    }

    pub fn weighted(&self) -> Option<WeightedCall> {
        Some(self.non_distinct_function()?.downcast_ref::<WeightedFunction>()?.call)
    }

    pub fn series_function(&self) -> Option<&SeriesFunction> {
        Some(&self.non_distinct_function()?.downcast_ref::<SeriesAggregate>()?.function)
    }

    pub fn quantile(&self) -> Option<Quantile> {
        match (self.non_distinct_function()?, self.arguments()) {
            (function, _) if function.is::<Median>() => Some(Quantile::Median),
            (function, [_, Expr::Literal(ScalarValue::Float64(Some(fraction @ 0.0..=1.0)), _)])
                if function.is::<PercentileCont>() =>
            {
                let is_descending = self.params.order_by.first().is_some_and(|key| !key.asc);
                Some(Quantile::At(if is_descending { 1.0 - fraction } else { *fraction }))
            }
            _ => None,
        }
    }

    /// The chain of a call of `obs_mean`, if that is the same for all cells and each has an `mc_time`.
    pub fn chain_name(&self, grid: &Grid) -> Option<ChainName> {
        let is_mean =
            Measuring::of(&self.function) == Some(Measuring::Mean) && !self.params.distinct;
        let [_, ensemble, Expr::Column(mc_time), rest @ ..] = self.arguments() else { return None };
        let has_labels = !grid.schema().field_with_name(&mc_time.name).ok()?.is_nullable();
        let text = |name: &Expr| Some(name.as_literal()?.try_as_str()??.to_owned());
        let counted = match rest.get(1) {
            Some(Expr::Literal(ScalarValue::Int64(bins), _)) => *bins,
            Some(_) => return None,
            None => None,
        };
        let replica = rest.first().map_or(Some(String::new()), text)?;
        (is_mean && has_labels).then_some(ChainName { ensemble: text(ensemble)?, replica, counted })
    }

    /// Which row the call picks, if it takes the first or the last row of an order.
    pub fn arg_extreme(&self) -> Option<ExtremeOrder> {
        let (function, key) = (self.non_distinct_function()?, self.params.order_by.first()?);
        let is_last = function.is::<LastValue>();
        (is_last || function.is::<FirstValue>()).then_some(ExtremeOrder {
            is_greatest: key.asc == is_last,
            nulls_first: key.nulls_first != is_last,
        })
    }

    /// Whether a value counts once however often it occurs, and in whatever order.
    pub fn ignores_repeats(&self) -> bool {
        self.params.order_by.is_empty()
            && (self.params.distinct
                || matches!(self.statistic(), Some(Statistic::Min | Statistic::Max)))
    }

    /// Whether the call counts something that is never NULL.
    pub fn counts_cells(&self, grid: &Grid) -> bool {
        self.statistic() == Some(Statistic::Count)
            && match &self.arguments()[0] {
                Expr::Literal(value, _) => !value.is_null(),
                Expr::Column(column) => grid
                    .schema()
                    .field_with_name(&column.name)
                    .is_ok_and(|field| !field.is_nullable()),
                _ => false,
            }
    }
}

pub(crate) fn statistic_of(function: &AggregateUDF) -> Option<Statistic> {
    Some(match PreciseAggregate::unwrapped(function) {
        function if function.is::<Count>() => Statistic::Count,
        function if function.is::<Sum>() => Statistic::Sum,
        function if function.is::<Avg>() => Statistic::Mean,
        function if function.is::<Min>() => Statistic::Min,
        function if function.is::<Max>() => Statistic::Max,
        function if function.is::<VarianceSample>() => Statistic::Variance { of_sample: true },
        function if function.is::<VariancePopulation>() => Statistic::Variance { of_sample: false },
        function if function.is::<Stddev>() => Statistic::Deviation { of_sample: true },
        function if function.is::<StddevPop>() => Statistic::Deviation { of_sample: false },
        function if function.downcast_ref::<TotalOrderExtreme>()?.is_max => Statistic::Max,
        _ => Statistic::Min,
    })
}
