//! Splits the tables by channel and replica, since each is an ensemble of its own and is checked by itself.

use datafusion::common::Result;
use datafusion::execution::SessionState;

use super::Subject;
use crate::query::Input;
use crate::query::tables::groups::{Group, column_named};

pub(super) struct Parts {
    state: SessionState,
    correlators: Input,
    vevs: Option<Input>,
    /// A group for each ensemble. If there is only one, it has no columns.
    pub groups: Vec<Group>,
}

impl Parts {
    pub async fn of(state: SessionState, correlators: Input, vevs: Option<Input>) -> Result<Self> {
        let schema = correlators.plan.schema().as_arrow();
        let columns =
            ["channel", "replica"].into_iter().filter_map(|name| column_named(schema, name));
        let groups =
            Group::all(&state, &correlators.plan, &Vec::from_iter(columns.cloned())).await?;
        let groups = if groups.len() > 1 { groups } else { vec![Group::default()] };
        Ok(Self { state, correlators, vevs, groups })
    }

    pub async fn subject(&self, group: &Group) -> Result<Subject> {
        let vevs = self.vevs.as_ref().map(|vevs| group.of(vevs)).transpose()?;
        Subject::new(self.state.clone(), group.of(&self.correlators)?, vevs).await
    }
}
