//! Operations that make a grid of other grids. Each is a source with inputs.

pub(crate) mod reduce;
