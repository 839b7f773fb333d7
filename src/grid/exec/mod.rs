//! The executor that scans, reductions, windows, joins and the analysis share.
//!
//! The [`budget`] divides memory and cores, the [`driver`] reads tiles as far ahead as that allows, and a
//! [`program`] of [`kernels`] evaluates an expression on their cells.

mod budget;
mod driver;
mod elementary;
pub(crate) mod kernels;
mod program;

pub(crate) use self::budget::{Allowance, Budget, Consumer, MIN_REQUEST_BYTES, Schedule};
pub(crate) use self::driver::{Access, Driver, Tile, Tiles, read_chunks};
pub(crate) use self::elementary::Elementary;
pub(crate) use self::program::Program;
