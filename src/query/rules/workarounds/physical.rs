//! Puts the workarounds that act on physical plans among a session's rules.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

use super::{changed_files, lost_orders, same_names};
use crate::query::rules::reach::Reach;

pub(super) type Plan = Arc<dyn ExecutionPlan>;
pub(super) type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub(crate) fn with_physical_workarounds(
    existing: &[PhysicalRule],
    reach: Reach,
) -> Vec<PhysicalRule> {
    let mut rules = existing.to_vec();
    for rule in rules.iter_mut().filter(|rule| rule.name().starts_with("FilterPushdown")) {
        *rule = Arc::new(same_names::FencedPushdown { rule: rule.clone(), reach });
    }
    let workaround = |name, rewrite| Arc::new(PhysicalWorkaround { name, rewrite, reach });
    let check = rules.iter().position(|rule| rule.name() == "SanityCheckPlan");
    rules.insert(
        check.unwrap_or(rules.len()),
        workaround("latticeql_restore_sorts", lost_orders::restore_sorts as _),
    );
    rules.push(workaround("latticeql_watch_files", changed_files::watch_files as _));
    rules
}

/// A rule for the plans within our reach.
#[derive(Debug)]
struct PhysicalWorkaround {
    name: &'static str,
    rewrite: fn(Plan, &ConfigOptions) -> Result<Plan>,
    reach: Reach,
}

impl PhysicalOptimizerRule for PhysicalWorkaround {
    fn name(&self) -> &str {
        self.name
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        if self.reach.covers_physical(&plan) { (self.rewrite)(plan, options) } else { Ok(plan) }
    }
}
