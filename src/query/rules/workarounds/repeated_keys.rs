//! Works around: the optimiser fails on `GROUP BY p, p, q`.

use std::collections::HashSet;

use datafusion::common::Result;
use datafusion::logical_expr::{Aggregate, LogicalPlan};

use crate::query::rules::rewrite::{Correction, Scope};

pub(super) struct RepeatedKeys;

impl Correction for RepeatedKeys {
    fn node(&self, plan: &LogicalPlan, _: &Scope) -> Result<Option<LogicalPlan>> {
        let LogicalPlan::Aggregate(old) = plan else { return Ok(None) };
        let mut seen = HashSet::new();
        let keys: Vec<_> = old.group_expr.iter().filter(|key| seen.insert(*key)).cloned().collect();
        if keys.len() == old.group_expr.len() {
            return Ok(None);
        }
        let new = Aggregate::try_new(old.input.clone(), keys, old.aggr_expr.clone())?;
        Ok(Some(LogicalPlan::Aggregate(new)))
    }
}
