//! Timing and memory statistics, for `latticeql bench`.

mod evict;
mod process;
mod summary;

pub(crate) use evict::{evict_cpu_caches, evict_pages};
pub(crate) use process::{Memory, Sampler, cpu_time};
pub(crate) use summary::{Run, summarise};
