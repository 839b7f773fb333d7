//! Grids as DataFusion tables: the provider, the scan, and the SQL that opens them.

mod aggregate;
mod builders;
mod calendar;
mod computed;
pub(crate) mod expression;
mod factory;
pub(crate) mod filters;
pub(crate) mod functions;
pub(crate) mod grid_rows;
pub(crate) mod guards;
mod in_order;
mod input;
pub(crate) mod meter;
pub(crate) mod ours;
mod parquet_scan;
pub(crate) mod parts;
mod prepared;
mod provider;
mod reopened;
pub(crate) mod rewrite;
mod rows;
pub(crate) mod rules;
mod scan;
mod search;
pub(crate) mod session;
#[cfg(feature = "cluster")]
pub(crate) mod shares;
mod statistics;
mod traps;
mod types;
pub(crate) mod unnamed;
pub(crate) mod url_tables;
pub(crate) mod view;

use aggregate::ReduceOnGrid;
#[cfg(feature = "cluster")]
pub(crate) use aggregate::{groups_table, merge_functions};
pub(crate) use builders::Format;
#[cfg(feature = "cluster")]
pub(crate) use builders::table_of_files;
pub use builders::{CorrelatorTable, ZarrTable};
pub(crate) use computed::ComputedTable;
pub(crate) use factory::factories;
pub(crate) use in_order::{execute_in_order, in_order_plan, plan_of_stream};
pub(crate) use input::Input;
pub(crate) use parts::Batches;
pub use prepared::Prepared;
pub(crate) use provider::GridTable;
#[cfg(feature = "cluster")]
pub(crate) use provider::grid_pushdown;
pub(crate) use rows::RowTable;
