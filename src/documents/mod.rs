//! Results for people to read: LaTeX tables and, with the feature `cli`, pictures.

mod copy;
pub(crate) mod latex;
#[cfg(feature = "cli")]
pub(crate) mod plot;

pub(crate) use self::copy::Document;
#[cfg(feature = "cli")]
pub(crate) use self::copy::{MAX_ROWS, collect_rows};
