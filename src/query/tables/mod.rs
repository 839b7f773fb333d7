//! The table providers, and the ways to open one.

pub(crate) mod builders;
pub(crate) mod by_url;
pub(crate) mod computed;
pub(crate) mod derived;
pub(crate) mod factory;
pub(crate) mod functions;
pub(crate) mod grid;
pub(crate) mod groups;
pub(crate) mod input;
pub(crate) mod points;
pub(crate) mod reopened;
pub(crate) mod rows;
pub(crate) mod unnamed;
