//! Splits the tables by channel and replica, since each is an ensemble of its own and is checked by itself.

use datafusion::common::Result;
use datafusion::execution::SessionState;

use super::CheckedTables;
use crate::query::CorrelatorInput;
use crate::query::tables::by_group::{ByGroup, column_named};

pub(super) struct Ensembles {
    state: SessionState,
    correlators: CorrelatorInput,
    vevs: Option<CorrelatorInput>,
    /// A group for each ensemble. If there is only one, it has no columns.
    pub groups: Vec<ByGroup>,
}

impl Ensembles {
    pub async fn of(
        state: SessionState,
        correlators: CorrelatorInput,
        vevs: Option<CorrelatorInput>,
    ) -> Result<Self> {
        let schema = correlators.plan.schema().as_arrow();
        let columns =
            ["channel", "replica"].into_iter().filter_map(|name| column_named(schema, name));
        let groups =
            ByGroup::all(&state, &correlators.plan, &Vec::from_iter(columns.cloned())).await?;
        let groups = if groups.len() > 1 { groups } else { vec![ByGroup::default()] };
        Ok(Self { state, correlators, vevs, groups })
    }

    pub async fn open(&self, group: &ByGroup) -> Result<CheckedTables> {
        let vevs = self.vevs.as_ref().map(|vevs| group.restrict_input(vevs)).transpose()?;
        CheckedTables::new(self.state.clone(), group.restrict_input(&self.correlators)?, vevs).await
    }
}
