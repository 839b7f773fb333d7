//! Grids as DataFusion tables: the provider, the scan, and the SQL that opens them.

mod aggregate;
mod builders;
mod computed;
mod expression;
mod factory;
mod filters;
pub(crate) mod functions;
mod in_order;
mod input;
mod literals;
mod meter;
mod parts;
mod prepared;
mod provider;
mod rows;
mod scan;
mod search;
pub(crate) mod session;
mod statistics;
pub(crate) mod url_tables;
pub(crate) mod view;

pub(crate) use aggregate::ReduceOnGrid;
pub(crate) use builders::Format;
pub use builders::{CorrelatorTable, ZarrTable};
pub(crate) use computed::ComputedTable;
pub(crate) use factory::factories;
pub(crate) use in_order::execute_in_order;
pub(crate) use input::Input;
pub(crate) use literals::NarrowLiterals;
pub use prepared::Prepared;
pub(crate) use provider::GridTable;
