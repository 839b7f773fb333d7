//! The methods of reducing cells, behind the one trait [`Reducer`].

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, internal_datafusion_err};

use super::accumulator::AccumulatorCall;
use super::arg_extreme::{ArgExtremeReducer, ExtremeOrder};
use super::chain_means::{ChainMeans, ChainName};
use super::covariance::{PairMoments, PairStatistic};
use super::kernels::GroupMap;
use super::multipass_quantile::{MultipassQuantile, QuantileSearch};
use super::quantiles::{Quantile, QuantileReducer};
use super::statistics::{Statistic, Statistics};
use super::weighted_groups::WeightedCall;
use super::whole_series::{SeriesCall, WholeSeries};
use crate::grid::Budget;

/// The running state of some functions of the same arguments, for many groups.
pub(crate) trait Reducer: Any + Send {
    /// Adds some cells, without those that `mask` leaves out.
    fn update(
        &mut self,
        map: &GroupMap,
        arguments: &[ArrayRef],
        mask: Option<&BooleanBuffer>,
    ) -> Result<()>;

    /// Adds the state of later cells, which the same method has made.
    fn merge(&mut self, other: Box<dyn Reducer>) -> Result<()>;

    /// The bytes that it holds and that [`Method::bytes`] could not foresee.
    fn growth(&self) -> usize {
        0
    }

    /// Ends the pass. `sizes` are the cells in each group, with those that were left out.
    fn finish(self: Box<Self>, sizes: &[usize]) -> Result<PassOutcome>;
}

pub(crate) enum PassOutcome {
    /// A column for each function.
    Done(Vec<ArrayRef>),
    /// The same cells are needed once more.
    Again(Method),
}

pub(super) fn downcast<R: Reducer>(other: Box<dyn Reducer>) -> Result<Box<R>> {
    (other as Box<dyn Any>)
        .downcast()
        .map_err(|_| internal_datafusion_err!("reducers of two kinds"))
}

/// Functions that share a state.
#[derive(Clone, Debug)]
pub(crate) enum Method {
    Statistics(Vec<Statistic>),
    Pairs(Vec<PairStatistic>),
    Weighted(WeightedCall),
    /// Quantiles that are selected from all of a group's values.
    Quantiles(Vec<Quantile>),
    /// A quantile in several passes.
    MultipassQuantile(QuantileSearch),
    /// The mean along a Markov chain, as an observable.
    ChainMean(Arc<ChainName>),
    /// A function that only needs the rows that come first in some order, of a key of some type.
    ArgExtreme(ExtremeOrder, DataType, AccumulatorCall),
    /// A host's function, which takes the values of many groups at once.
    WholeSeries(SeriesCall),
    Accumulator(AccumulatorCall),
}

impl Method {
    /// Chooses how to find a quantile of groups of at most `largest` cells.
    pub fn quantile(quantile: Quantile, largest: usize, budget: Budget) -> Self {
        match budget.quantile_values() / size_of::<f64>() {
            most if largest > most => Self::MultipassQuantile(QuantileSearch::new(quantile, most)),
            _ => Self::Quantiles(vec![quantile]),
        }
    }

    /// Adds another method's functions to this one's, if one state can serve both.
    pub(super) fn absorb(&mut self, other: &Self) -> bool {
        match (self, other) {
            (Self::Statistics(functions), Self::Statistics(more)) => functions.extend(more),
            (Self::Pairs(functions), Self::Pairs(more)) => functions.extend(more),
            (Self::Quantiles(functions), Self::Quantiles(more)) => functions.extend(more),
            _ => return false,
        }
        true
    }

    /// Whether its state is DataFusion's, which may grow.
    pub fn uses_accumulator(&self) -> bool {
        matches!(self, Self::ArgExtreme(..) | Self::Accumulator(_))
    }

    /// Whether its state may hold on to the arguments.
    pub fn keeps_arguments(&self) -> bool {
        self.uses_accumulator() || matches!(self, Self::WholeSeries(_))
    }

    /// The bytes of the state of a group of `cells` cells. `input` is the first argument's type.
    pub(super) fn bytes(&self, input: &DataType, cells: usize) -> usize {
        match self {
            Self::Statistics(statistics) => {
                statistics.iter().map(|statistic| statistic.state_bytes()).sum()
            }
            Self::Pairs(_) => 64,
            Self::Weighted(call) => call.total_bytes(),
            Self::WholeSeries(_) => cells.saturating_mul(WholeSeries::cell_bytes(input)),
            Self::Quantiles(_) => 48 + cells * input.primitive_width().unwrap_or(8),
            Self::MultipassQuantile(search) => search.bytes(),
            // The values are copied once more, into the result.
            Self::ChainMean(_) => 256 + 2 * cells * size_of::<f64>(),
            Self::ArgExtreme(..) | Self::Accumulator(_) => 64,
        }
    }

    /// Starts a reducer, for one of `parts` tasks that share the cells of groups of these sizes.
    pub(super) fn start(
        &self,
        input: &DataType,
        sizes: &Arc<[usize]>,
        parts: usize,
    ) -> Result<Box<dyn Reducer>> {
        let (groups, is_f32) = (sizes.len(), *input == DataType::Float32);
        Ok(match self {
            Self::Statistics(statistics) => Box::new(Statistics::new(input, statistics, groups)),
            Self::Pairs(functions) => Box::new(PairMoments::new(functions, groups)),
            Self::Weighted(call) => call.start(groups),
            Self::WholeSeries(call) => Box::new(WholeSeries::new(call.clone())),
            Self::Quantiles(quantiles) if is_f32 => {
                Box::new(QuantileReducer::<f32>::new(quantiles, sizes, parts))
            }
            Self::Quantiles(quantiles) => {
                Box::new(QuantileReducer::<f64>::new(quantiles, sizes, parts))
            }
            Self::MultipassQuantile(search) if is_f32 => {
                Box::new(MultipassQuantile::<f32>::new(search, sizes))
            }
            Self::MultipassQuantile(search) => {
                Box::new(MultipassQuantile::<f64>::new(search, sizes))
            }
            Self::ChainMean(name) => Box::new(ChainMeans::new(name, sizes, parts)),
            Self::ArgExtreme(order, DataType::Float32, call) => {
                Box::new(ArgExtremeReducer::<i32>::new(*order, call, groups)?)
            }
            Self::ArgExtreme(order, _, call) => {
                Box::new(ArgExtremeReducer::<i64>::new(*order, call, groups)?)
            }
            Self::Accumulator(call) => call.start(groups)?,
        })
    }
}
