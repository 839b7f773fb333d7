//! Reductions over a grid's cells, into groups that follow from positions. No cell is hashed.

mod groups;
mod kernels;
mod states;

pub(crate) use groups::{AxisGroups, Grouping};
pub(crate) use kernels::GroupMap;
pub(crate) use states::{Reducer, Statistic};
