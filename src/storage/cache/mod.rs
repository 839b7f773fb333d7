//! What is kept between statements: in memory, in a scratch file, and in a folder on disk.

pub(crate) mod disk;
pub(crate) mod memory;
pub(crate) mod session;
pub(crate) mod spill;
