//! The geometry of grids: the cells at or around points, the bounds of cells, and their overlap with regions.

mod axis_index;
mod cell_bounds;
mod curvilinear;
mod kd_tree;
mod metric;
mod region;
mod region_cells;

pub(crate) use self::axis_index::{AxisIndex, Neighbours, TURN};
pub(crate) use self::cell_bounds::{AxisKind, CellBounds, CellIndex};
pub(crate) use self::curvilinear::{are_on_sheet, are_within_corners, cell_area, nearest_cells};
#[cfg(feature = "cli")]
pub(crate) use self::kd_tree::{KdTree, Point3};
pub(crate) use self::metric::Metric;
#[cfg(feature = "cli")]
pub(crate) use self::metric::on_sphere;
pub(crate) use self::region::Region;
pub(crate) use self::region_cells::{CentreIndex, areas_within};

/// The radius in metres of the sphere on which areas are measured.
const EARTH_RADIUS: f64 = 6_371_000.0;
