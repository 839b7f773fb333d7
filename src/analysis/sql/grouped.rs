//! The table of an analysis function, and the columns by which its argument `by` divides it.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;
use futures::FutureExt;

use crate::analysis::correlator_data::Sampling;
use crate::analysis::sample_kinds::describe_bins;
use crate::grid::Metadata;
use crate::query::settings::Resources;
use crate::query::tables::by_group::{ByGroup, GroupRows, GroupWork, columns_of_by};
use crate::query::tables::by_url::table_at;
use crate::query::tables::functions::{Argument, Arguments};

#[derive(Clone)]
pub(super) struct Grouped {
    pub plan: LogicalPlan,
    pub by: Vec<FieldRef>,
    /// The keys that the call's groups share, if it has its arguments from `per_group`.
    shared_keys: ByGroup,
    /// What the column `sample` says of the bins, if the result has samples.
    bins: Metadata,
}

impl Grouped {
    pub fn new(call: &Arguments, plan: LogicalPlan, by: Option<Vec<String>>) -> Result<Self> {
        let by = columns_of_by(call.function, &plan, by)?;
        Ok(Self { plan, by, shared_keys: call.groups.clone(), bins: Metadata::new() })
    }

    /// Looks the bins up now, so that the samples can say what they are of, wherever they are stored. If that
    /// fails, the function itself will say why.
    pub fn find_bins(&mut self, state: &SessionState, sampling: &Sampling) {
        let Ok(rows) = self.shared_keys.rows_of(&self.plan) else { return };
        let search = describe_bins(state, &rows, &self.by, sampling).boxed();
        self.bins = Resources::of(state).background.block_on(search).unwrap_or_default();
    }

    /// Takes the table and `by` of a function of one table of any kind, and refuses any arguments that are
    /// left.
    pub fn of_call(state: &SessionState, mut call: Arguments) -> Result<Self> {
        let (function, by) = (call.function, call.named.take("by")?);
        call.named.clone().finish()?;
        let usage = || plan_datafusion_err!("{function}: expected one table, (subquery) or 'path'");
        let [table] =
            <[Argument; 1]>::try_from(Vec::from(call.positional.clone())).map_err(|_| usage())?;
        Self::new(&call, plan_of(state, function, table)?.ok_or_else(usage)?, by)
    }

    /// The work whose `rows` for a group have the columns of `schema`. It also reads the tables `beside` this one.
    pub fn work(
        self,
        schema: &Schema,
        beside: Vec<LogicalPlan>,
        rows: Box<GroupRows>,
    ) -> GroupWork {
        let with_bins = |field: &FieldRef| {
            let mut field = field.as_ref().clone();
            if field.name() == "sample" {
                field.metadata_mut().extend(self.bins.clone());
            }
            field
        };
        let schema = Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().map(with_bins))));
        GroupWork { inputs: [vec![self.plan], beside].concat(), by: self.by, schema, rows }
    }
}

/// The plan of the table that an argument means; `None` for a value that is no path.
pub(super) fn plan_of(
    state: &SessionState,
    function: &str,
    table: Argument,
) -> Result<Option<LogicalPlan>> {
    let open = async |paths| table_at(state, function, paths).await;
    Resources::of(state).background.block_on(table.plan(function, state, open))
}

/// A group's rows of a table.
pub(super) async fn rows_of(
    state: &SessionState,
    group: &ByGroup,
    table: &LogicalPlan,
) -> Result<RecordBatch> {
    let batches = DataFrame::new(state.clone(), group.rows_of(table)?).collect().await?;
    let schema =
        batches.first().map_or_else(|| table.schema().inner().clone(), RecordBatch::schema);
    Ok(concat_batches(&schema, &batches)?)
}
