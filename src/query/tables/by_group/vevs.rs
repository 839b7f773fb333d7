//! Finds a group's VEVs. Only channels with the vacuum's quantum numbers have any, so a group may have none.

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;

use super::{ByGroup, column_named};
use crate::query::CorrelatorInput;
use crate::warnings::warning;

impl ByGroup {
    /// The group's rows of the VEVs, or `None` if it has none. `all` are the groups of the call.
    pub async fn vevs(
        &self,
        state: &SessionState,
        vevs: Option<&CorrelatorInput>,
        all: &[Self],
    ) -> Result<Option<CorrelatorInput>> {
        let Some(vevs) = vevs else { return Ok(None) };
        if self.has_rows(state, vevs).await? {
            return self.restrict_input(vevs).map(Some);
        }
        if !self.is_channel_without(state, vevs).await? {
            warning!(
                "{self}this group has no VEVs, though others of its channel have, so no vacuum is subtracted. Is a file missing?"
            );
        } else if all.first() == Some(self) && !any_has_rows(all, state, vevs).await? {
            warning!(
                "none of the groups has any of the VEVs, so no vacuum is subtracted. Are their keys spelt alike?"
            );
        }
        Ok(None)
    }

    /// Whether one of the keys, other than the ensemble, has no VEVs in any group.
    async fn is_channel_without(
        &self,
        state: &SessionState,
        vevs: &CorrelatorInput,
    ) -> Result<bool> {
        for (key, _) in self.0.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("ensemble")) {
            if !self.only(|name| name == key).has_rows(state, vevs).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A replica is no reason to lack VEVs. One that does is left for their reader to report.
    async fn has_rows(&self, state: &SessionState, vevs: &CorrelatorInput) -> Result<bool> {
        let keys = self.only(|name| {
            !name.eq_ignore_ascii_case("replica")
                && column_named(vevs.plan.schema().as_arrow(), name).is_some()
        });
        if keys.0.is_empty() {
            return Ok(true);
        }
        let first_row =
            DataFrame::new(state.clone(), keys.rows_of(&vevs.plan)?).limit(0, Some(1))?;
        Ok(first_row.collect().await?.iter().any(|rows| rows.num_rows() > 0))
    }
}

async fn any_has_rows(
    groups: &[ByGroup],
    state: &SessionState,
    vevs: &CorrelatorInput,
) -> Result<bool> {
    for group in groups {
        if group.has_rows(state, vevs).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
