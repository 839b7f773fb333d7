//! The argument `by`, which runs a function for each group of its table. The group's columns lead the
//! result.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::analysis::correlator_data::Sampling;
use crate::analysis::sample_kinds::describe_bins;
use crate::errors::{message, problem};
use crate::grid::Metadata;
use crate::query::settings::Resources;
use crate::query::tables::by_group::{ByGroup, columns_named};
use crate::query::tables::by_url::table_at;
use crate::query::tables::functions::{Argument, Arguments};
use crate::query::{Batches, ComputedTable};

#[derive(Clone)]
pub(super) struct Grouped {
    pub function: &'static str,
    pub plan: LogicalPlan,
    pub by: Vec<FieldRef>,
    /// What the column `sample` says of the bins, if the result has samples.
    bins: Metadata,
}

impl Grouped {
    pub fn new(function: &'static str, plan: LogicalPlan, by: Option<Vec<String>>) -> Result<Self> {
        let by = columns_named(plan.schema().as_arrow(), &by.unwrap_or_default(), "by");
        Ok(Self {
            function,
            by: by.map_err(|error| plan_datafusion_err!("{function}: {}", message(&error)))?,
            plan,
            bins: Metadata::new(),
        })
    }

    /// Looks the bins up now, so that the samples can say what they are of, wherever they are stored. If that
    /// fails, the function itself will say why.
    pub fn find_bins(&mut self, state: &SessionState, sampling: &Sampling) {
        let search = describe_bins(state, &self.plan, &self.by, sampling).boxed();
        self.bins = Resources::of(state).background.block_on(search).unwrap_or_default();
    }

    /// Takes the table and `by` of a function of one table of any kind, and refuses any arguments that are
    /// left.
    pub fn of_call(state: &SessionState, mut call: Arguments) -> Result<Self> {
        let (function, by) = (call.function, call.named.take("by")?);
        call.named.finish()?;
        let usage = || plan_datafusion_err!("{function}: expected one table, (subquery) or 'path'");
        let [table] = <[Argument; 1]>::try_from(Vec::from(call.positional)).map_err(|_| usage())?;
        Self::new(function, plan_of(state, function, table)?.ok_or_else(usage)?, by)
    }

    /// Makes the table of all groups. `work` gets a group and the number of groups, and gives the group's
    /// rows, which have the columns of `group_schema`.
    pub fn table(
        self,
        group_schema: &Schema,
        work: impl Fn(SessionState, ByGroup, usize) -> BoxFuture<'static, Result<Batches>>
        + Send
        + Sync
        + 'static,
    ) -> Result<ComputedTable> {
        let Self { function, plan, by, bins } = self;
        let with_bins = |field: &FieldRef| {
            let mut field = field.as_ref().clone();
            if field.name() == "sample" {
                field.metadata_mut().extend(bins.clone());
            }
            Arc::new(field)
        };
        let fields: Vec<_> =
            by.iter().cloned().chain(group_schema.fields().iter().map(with_bins)).collect();
        if let Some(twice) = by
            .iter()
            .find(|key| fields.iter().filter(|field| field.name() == key.name()).count() > 1)
        {
            return plan_err!(
                "{function}: with this by, the result would have two columns '{}'. Rename one in a subquery",
                twice.name()
            );
        }
        let (schema, inputs) = (Arc::new(Schema::new(fields)), vec![plan.clone()]);
        let shared = Arc::new((plan, by, schema.clone(), work));
        let compute = move |state: SessionState| {
            let shared = shared.clone();
            let batches = async move {
                let groups = ByGroup::all(&state, &shared.0, &shared.1).await?;
                let count = groups.len();
                let of_group = move |group: ByGroup| {
                    let (schema, whose) = (shared.2.clone(), group.to_string());
                    let rows = shared.3(state.clone(), group.clone(), count).try_flatten_stream();
                    rows.map(move |rows| with_keys(&group, &rows?, &schema))
                        .map_err(move |error| plan_datafusion_err!("{whose}{}", message(&error)))
                };
                Ok(stream::iter(groups).flat_map(of_group))
            };
            batches
                .try_flatten_stream()
                .map_err(move |error| problem(function, message(&error)))
                .boxed()
        };
        Ok(ComputedTable::streaming(schema, compute).reading(inputs))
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

fn with_keys(group: &ByGroup, rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let keys = group.0.iter().zip(schema.fields());
    let keys = keys.map(|((_, value), field)| {
        Ok(cast(&value.to_array_of_size(rows.num_rows())?, field.data_type())?)
    });
    let columns = keys.chain(rows.columns().iter().cloned().map(Ok)).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}
