//! Reductions over a grid's cells, into groups that follow from positions. No cell is hashed.

mod accumulator;
mod aggregates;
mod arg_extreme;
mod chain_means;
mod covariance;
mod extremes;
mod groups;
mod kernels;
mod key_classes;
mod method;
mod multipass_quantile;
pub(crate) mod numbers;
mod quantiles;
pub(crate) mod queue;
pub(crate) mod sliding;
mod statistics;
pub(crate) mod summary;
pub(crate) mod weighted;
pub(crate) mod weighted_groups;
mod whole_series;

pub(crate) use aggregates::{Aggregates, ReduceJob};
pub(crate) use groups::{AxisGroups, Grouping};
pub(crate) use kernels::GroupMap;
pub(crate) use method::{Method, PassOutcome, Reducer};
pub(crate) use quantiles::Quantile;

pub(crate) use self::accumulator::AccumulatorCall;
pub(crate) use self::arg_extreme::ExtremeOrder;
pub(crate) use self::chain_means::ChainName;
pub(crate) use self::covariance::{PairMoments, PairStatistic, PairTotals};
pub(crate) use self::key_classes::KeyClasses;
pub(crate) use self::statistics::Statistic;
pub(crate) use self::whole_series::SeriesCall;
