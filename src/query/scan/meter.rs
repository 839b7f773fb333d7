//! Counts a statement's work, for `EXPLAIN ANALYZE` and for the session.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};

use crate::grid::exec::Allowance;
use crate::grid::{Budget, Counter, Meter, ReadRequest, Selection};
use crate::query::settings::Resources;

/// The counters of a session. They only grow, so whoever shows progress takes differences.
#[derive(Debug, Default)]
pub(crate) struct Activity([AtomicUsize; Counter::COUNT]);

impl Activity {
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn get(&self, counter: Counter) -> usize {
        self.0[counter as usize].load(Ordering::Relaxed)
    }
}

/// The session's memory limit; `usize::MAX` if it has none.
pub(crate) fn memory_limit(session: &dyn Session) -> usize {
    match session.runtime_env().memory_pool.memory_limit() {
        MemoryLimit::Finite(bytes) => bytes,
        _ => usize::MAX,
    }
}

/// What the outermost reader of a statement may use in this process.
pub(crate) fn allowance(session: &dyn Session) -> Allowance {
    Budget { memory: memory_limit(session), cores: session.config().target_partitions().max(1) }
        .allowance()
}

/// A request of the outermost reader, whose work shows in no plan.
pub(crate) fn read_request(
    session: &dyn Session,
    selection: Selection,
    variables: Vec<usize>,
) -> ReadRequest {
    ReadRequest::new(
        selection,
        variables,
        allowance(session),
        Arc::new(StatementMeter::new(session, None)),
    )
}

pub(crate) struct StatementMeter {
    resources: Arc<Resources>,
    memory: MemoryReservation,
    metrics: Option<ExecutionPlanMetricsSet>,
    /// The plan's metric for each counter, which shows from its first use on.
    counts: [OnceLock<Count>; Counter::COUNT],
}

impl StatementMeter {
    pub fn new(session: &dyn Session, metrics: Option<ExecutionPlanMetricsSet>) -> Self {
        let memory = MemoryConsumer::new("latticeql").register(&session.runtime_env().memory_pool);
        Self { resources: Resources::of(session), memory, metrics, counts: Default::default() }
    }
}

impl Meter for StatementMeter {
    fn add(&self, counter: Counter, amount: usize) {
        self.resources.activity.0[counter as usize].fetch_add(amount, Ordering::Relaxed);
        if let Some((metrics, name)) = self.metrics.as_ref().zip(counter.name()) {
            self.counts[counter as usize]
                .get_or_init(|| MetricBuilder::new(metrics).global_counter(name))
                .add(amount);
        }
    }

    /// Reserves memory. The chunk cache gives way to what a statement needs.
    fn reserve(&self, bytes: usize) -> Result<Option<MemoryReservation>> {
        let reservation = self.memory.new_empty();
        reservation.try_grow(bytes).or_else(|_| {
            self.resources.chunks.clear();
            reservation.try_grow(bytes)
        })?;
        Ok(Some(reservation))
    }
}
