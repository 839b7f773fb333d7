//! Counts a statement's work, for `EXPLAIN ANALYZE` and for the session.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::catalog::Session;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};

use super::session::Resources;
use crate::grid::{Counter, Meter};

/// The totals of a session. They only grow, so whoever shows progress takes differences.
#[derive(Debug, Default)]
pub(crate) struct Activity([AtomicUsize; Counter::COUNT]);

impl Activity {
    pub fn get(&self, counter: Counter) -> usize {
        self.0[counter as usize].load(Ordering::Relaxed)
    }
}

pub(crate) struct StatementMeter {
    activity: Arc<Activity>,
    memory: MemoryReservation,
    metrics: Option<ExecutionPlanMetricsSet>,
    /// A counter shows in the plan from its first use on.
    counts: [OnceLock<Count>; Counter::COUNT],
}

impl StatementMeter {
    pub fn new(session: &dyn Session, metrics: Option<ExecutionPlanMetricsSet>) -> Self {
        let memory = MemoryConsumer::new("latticeql").register(&session.runtime_env().memory_pool);
        Self {
            activity: Resources::of(session).activity.clone(),
            memory,
            metrics,
            counts: Default::default(),
        }
    }
}

impl Meter for StatementMeter {
    fn add(&self, counter: Counter, amount: usize) {
        self.activity.0[counter as usize].fetch_add(amount, Ordering::Relaxed);
        if let Some((metrics, name)) = self.metrics.as_ref().zip(counter.name()) {
            self.counts[counter as usize]
                .get_or_init(|| MetricBuilder::new(metrics).global_counter(name))
                .add(amount);
        }
    }

    fn memory(&self) -> Option<&MemoryReservation> {
        Some(&self.memory)
    }
}
