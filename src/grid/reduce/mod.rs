//! Reductions over a grid's cells, into groups that follow from positions. No cell is hashed.

mod aggregates;
mod classes;
mod foreign;
mod groups;
mod kernels;
mod leading;
mod method;
mod narrowing;
mod numbers;
mod pairs;
mod quantiles;
pub(crate) mod queue;
pub(crate) mod sliding;
mod states;

pub(crate) use aggregates::{Aggregates, ReduceJob};
pub(crate) use classes::KeyClasses;
pub(crate) use foreign::AccumulatorCall;
pub(crate) use groups::{AxisGroups, Grouping};
pub(crate) use kernels::GroupMap;
pub(crate) use leading::ExtremeOrder;
pub(crate) use method::{Method, PassOutcome, Reducer};
pub(crate) use pairs::PairStatistic;
pub(crate) use quantiles::Quantile;
pub(crate) use states::Statistic;
