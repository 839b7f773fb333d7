//! Grids as DataFusion tables: the provider, the scan, and the SQL that opens them.

mod builders;
mod computed;
mod expression;
mod factory;
mod filters;
pub(crate) mod functions;
mod in_order;
mod input;
mod parts;
mod provider;
mod rows;
mod scan;
mod search;
pub(crate) mod session;
mod statistics;

pub use builders::CorrelatorTable;
pub(crate) use builders::Format;
pub(crate) use computed::ComputedTable;
pub(crate) use factory::factories;
pub(crate) use in_order::execute_in_order;
pub(crate) use input::Input;
pub(crate) use provider::GridTable;
