//! Says when an executor asks the scheduler for tasks: often just after a task has ended, since the job's next
//! stage is then due, and ever less often while nothing happens.

use std::sync::Arc;
use std::time::Duration;

use ballista_core::JobId;
use ballista_executor::execution_engine::QueryStageExecutor;
use ballista_executor::metrics::ExecutorMetricsCollector;
use tokio::sync::Notify;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Pace {
    pub ask_now: Arc<Notify>,
    task_ended: Notify,
}

impl Pace {
    pub async fn keep(self: Arc<Self>) {
        let mut pause = LONGEST_PAUSE;
        loop {
            pause = match tokio::time::timeout(pause, self.task_ended.notified()).await {
                Ok(()) => SHORTEST_PAUSE,
                Err(_) => {
                    self.ask_now.notify_one();
                    pause.mul_f64(1.1).min(LONGEST_PAUSE)
                }
            };
        }
    }
}

/// This is Ballista's only hook at the end of a task.
impl ExecutorMetricsCollector for Pace {
    fn record_stage(&self, _: &JobId, _: usize, _: usize, _: Arc<dyn QueryStageExecutor>) {
        self.task_ended.notify_one();
    }
}
