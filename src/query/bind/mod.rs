//! From the expressions and plans of SQL to selections and operations on grids.

pub(crate) mod aggregate;
pub(crate) mod calls;
pub(crate) mod filters;
pub(crate) mod grid_rows;
pub(crate) mod search;
pub(crate) mod view;
