//! Ballista's scheduler and executor as the command line starts them: with our codecs, and open only to holders
//! of the [cluster key](super::key).
//!
//! Ballista's own start-up code opens ports without TLS, so both are put together here from its parts. Its
//! server for pushed tasks cannot be had without such a port, so the executors ask the scheduler for tasks.

mod connections;
mod executor;
mod listen;
mod pace;
mod scheduler;
mod task_control;

pub(crate) use self::executor::Executor;
pub(crate) use self::listen::Listen;
pub(crate) use self::scheduler::scheduler;

const MESSAGE_BYTES: u32 = 256 << 20;
