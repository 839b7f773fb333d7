//! Finds the cells at or around points: along one axis, or on a curvilinear grid.

mod axis_index;
mod curvilinear;
mod kd_tree;
mod metric;

pub(crate) use self::axis_index::{AxisIndex, Neighbours, TURN};
pub(crate) use self::curvilinear::nearest_cells;
pub(crate) use self::metric::Metric;
