//! Splits the tables by ensemble, channel, replica and any other key, since each such group is checked by itself.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::Result;
use datafusion::execution::SessionState;

use super::CheckedTables;
use crate::query::CorrelatorInput;
use crate::query::tables::by_group::{ByGroup, column_named};

pub(super) struct Ensembles {
    state: SessionState,
    correlators: CorrelatorInput,
    vevs: Option<CorrelatorInput>,
    /// There is at least one, even of a table without rows.
    pub groups: Vec<ByGroup>,
    /// Whether the groups' keys are shown. They are not if there is only one, and the user has not asked for them.
    is_split: bool,
}

impl Ensembles {
    /// The groups have the columns `by` first.
    pub async fn of(
        state: SessionState,
        correlators: CorrelatorInput,
        vevs: Option<CorrelatorInput>,
        by: &[FieldRef],
    ) -> Result<Self> {
        let replica = column_named(correlators.plan.schema().as_arrow(), "replica").cloned();
        let others = correlators.separating_columns().into_iter().chain(replica);
        let columns =
            Vec::from_iter(by.iter().cloned().chain(others.filter(|column| !by.contains(column))));
        let mut groups = ByGroup::all(&state, &correlators.plan, &columns).await?;
        groups.resize(groups.len().max(1), ByGroup::default());
        Ok(Self { is_split: groups.len() > 1 || !by.is_empty(), state, correlators, vevs, groups })
    }

    /// The keys that are shown of a group.
    pub fn keys_of(&self, group: &ByGroup) -> ByGroup {
        if self.is_split { group.clone() } else { ByGroup::default() }
    }

    pub async fn open(&self, group: &ByGroup) -> Result<CheckedTables> {
        let correlators = self.keys_of(group).restrict_input(&self.correlators)?;
        let vevs = group.vevs(&self.state, self.vevs.as_ref(), &self.groups).await?;
        CheckedTables::new(self.state.clone(), correlators, vevs).await
    }
}
