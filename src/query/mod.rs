//! Grids as DataFusion tables.
//!
//! [`tables`] opens them, [`rules`] rewrites the plans that name them, [`bind`] turns a plan into
//! operations on the grids as they are now, and [`scan`] makes rows of the result.

mod arg_extremes;
pub(crate) mod bind;
pub(crate) mod observables;
pub(crate) mod partitioned_task;
mod prepared;
pub(crate) mod rules;
pub(crate) mod scan;
pub(crate) mod series_functions;
pub(crate) mod settings;
pub(crate) mod tables;
pub(crate) mod weighted;

pub(crate) use arg_extremes::arg_extremes;
pub use prepared::Prepared;
pub(crate) use scan::in_order::{execute_in_order, in_order_plan, plan_of_stream, stream_of};
#[cfg(feature = "cli")]
pub(crate) use tables::builders::TableFormat;
pub use tables::builders::{ArrayTable, CorrelatorTable, ZarrTable};
pub(crate) use tables::computed::ComputedTable;
pub(crate) use tables::derived::DerivedTable;
pub(crate) use tables::factory::factories;
pub(crate) use tables::grid::GridTable;
#[cfg(feature = "cluster")]
pub(crate) use tables::grid::grid_pushdown;
pub(crate) use tables::input_files::InputFiles;
pub(crate) use tables::keyed::KeyedTable;
pub(crate) use tables::rows::RowTable;
pub(crate) use tables::spatial::SpatialTable;

#[cfg(feature = "cluster")]
pub(crate) use self::rules::merge_functions::merge_functions;
pub(crate) use self::scan::partitioned::Batches;
pub(crate) use self::tables::correlator_input::CorrelatorInput;
