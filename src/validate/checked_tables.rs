//! The tables that checks see: `correlators`, `vevs`, `headers`, and the summaries of the first.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int32Array, RecordBatch, StringArray};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemTable, MemoryCatalogProvider,
    MemoryCatalogProviderList, MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::datasource::ViewTable;
use datafusion::execution::context::SQLOptions;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::{
    ExecutionPlan, StatisticsArgs, StatisticsContext, collect_partitioned, execute_stream,
};
use futures::TryStreamExt;

use super::Check;
use crate::errors::{message, problem};
use crate::formats::correlator::{Kind, headers_batch};
use crate::query::rules::workarounds::{parse, plan_statement};
use crate::query::settings::budget;
use crate::query::settings::{InternalQuery, Settings, set_reads_often};
use crate::query::tables::unnamed;
use crate::query::{CorrelatorInput, InputFiles};

/// The summaries, each as a table's name and its query.
const BIN_TOTALS: (&str, &str) = ("bin_totals", include_str!("../../sql/bin_totals.sql"));
const CELL_MEANS: (&str, &str) = ("cell_means", include_str!("../../sql/cell_means.sql"));

/// Beyond so many means, or a sixteenth of the memory limit, each check works them out for itself.
const MAX_KEPT_MEANS: usize = 1 << 21;
const MEAN_BYTES: usize = 24;

/// What is being validated, in a session that knows no other tables.
pub(crate) struct CheckedTables {
    pub state: SessionState,
    pub correlators: CorrelatorInput,
    pub vevs: Option<CorrelatorInput>,
    tables: Arc<MemorySchemaProvider>,
    has_headers: bool,
}

impl CheckedTables {
    pub async fn new(
        mut state: SessionState,
        correlators: CorrelatorInput,
        vevs: Option<CorrelatorInput>,
    ) -> Result<Self> {
        let correlators = correlators.expanded(&state)?;
        let vevs = vevs.map(|vevs| vevs.expanded(&state)).transpose()?;
        let inputs =
            [&correlators].into_iter().chain(&vevs).map(|input| InputFiles::of(&state, input));
        let headers = headers(inputs.collect::<Result<_>>()?).await?;
        let has_headers = headers.num_rows() > 0;
        let no_vevs =
            RecordBatch::new_empty(Arc::new(Schema::new(Kind::Vevs.fields().collect::<Vec<_>>())));

        let tables = Arc::new(MemorySchemaProvider::new());
        tables.register_table("correlators".to_owned(), view(correlators.plan.clone()))?;
        tables.register_table(
            "vevs".to_owned(),
            vevs.as_ref().map_or_else(|| in_memory(no_vevs), |vevs| Ok(view(vevs.plan.clone())))?,
        )?;
        tables.register_table("headers".to_owned(), in_memory(headers)?)?;
        let (catalog, catalogs) = (MemoryCatalogProvider::new(), MemoryCatalogProviderList::new());
        let names = &state.config_options().catalog;
        catalog.register_schema(&names.default_schema, tables.clone())?;
        catalogs.register_catalog(names.default_catalog.clone(), Arc::new(catalog));
        state.register_catalog_list(Arc::new(catalogs));
        state.config_mut().set_extension(Arc::new(InternalQuery));
        set_reads_often(&mut state);
        // A check means the same in every session.
        let options = state.config_mut().options_mut();
        options.sql_parser = Default::default();
        // Checks put their suspects on the left of a join. If there are none, the right is never read.
        options.optimizer.join_reordering = false;
        // Planning is much of the work on a grid, and the second pass finishes our rules.
        options.optimizer.max_passes = options.optimizer.max_passes.min(2);

        let subject = Self { state, correlators, vevs, tables, has_headers };
        let first_row = LogicalPlanBuilder::from(subject.correlators.plan.clone())
            .limit(0, Some(1))?
            .build()?;
        let rows: Vec<_> = subject.execute(&first_row).await?.try_collect().await?;
        if rows.iter().all(|rows| rows.num_rows() == 0) {
            return exec_err!("there is nothing to validate: the correlators have no rows");
        }
        Ok(subject)
    }

    /// Registers the summaries as views, which suits a single check.
    pub async fn register_summary_views(&self) -> Result<()> {
        for (name, sql) in [BIN_TOTALS, CELL_MEANS] {
            let plan = self.state.create_logical_plan(sql).await?;
            self.tables.register_table(name.to_owned(), view(plan))?;
        }
        Ok(())
    }

    /// Works the summaries out, once for all checks.
    pub async fn materialise_summaries(&self) -> Result<()> {
        self.register_summary_views().await?;
        self.materialise(BIN_TOTALS.0, self.physical_plan(BIN_TOTALS.1).await?).await?;
        if !Settings::infers_grids(self.state.config_options()) {
            return Ok(());
        }
        let means = self.physical_plan(CELL_MEANS.1).await?;
        let rows = StatisticsContext::new().compute(&*means, &StatisticsArgs::new())?.num_rows;
        let max_rows = MAX_KEPT_MEANS.min(budget(&self.state).kept_means() / MEAN_BYTES);
        match rows.get_value().is_some_and(|rows| *rows <= max_rows) {
            true => self.materialise(CELL_MEANS.0, means).await,
            false => Ok(()),
        }
    }

    async fn physical_plan(&self, sql: &str) -> Result<Arc<dyn ExecutionPlan>> {
        self.state.create_physical_plan(&self.state.create_logical_plan(sql).await?).await
    }

    async fn materialise(&self, name: &str, plan: Arc<dyn ExecutionPlan>) -> Result<()> {
        let parts = collect_partitioned(plan.clone(), self.state.task_ctx()).await?;
        let rows = concat_batches(&plan.schema(), parts.iter().flatten())?;
        self.tables.deregister_table(name)?;
        self.tables.register_table(name.to_owned(), in_memory(rows)?).map(drop)
    }

    /// Whether a check reads the correlators, or their summaries.
    pub fn reads_correlators(&self, check: &Check) -> Result<bool> {
        let names = ["correlators", BIN_TOTALS.0, CELL_MEANS.0];
        Ok(self.tables_of(check)?.iter().any(|table| names.contains(&table.as_str())))
    }

    /// The tables that a check's query names.
    fn tables_of(&self, check: &Check) -> Result<Vec<String>> {
        let statement = parse(&self.state, &check.sql);
        let tables = self.state.resolve_table_references(
            &statement.map_err(|error| problem(&check.origin, message(&error)))?,
        )?;
        Ok(tables.iter().map(|table| table.table().to_owned()).collect())
    }

    /// Says why the check cannot run, as in "needs the VEVs"; `None` if it can.
    pub async fn skip_reason(&self, check: &Check) -> Result<Option<String>> {
        let tables = self.tables_of(check)?;
        let is_needed = |table: &str| {
            tables.iter().any(|name| name == table)
                && !check.optional.iter().any(|name| name == table)
        };
        if is_needed("vevs") && self.vevs.is_none() {
            return Ok(Some("needs the VEVs".to_owned()));
        }
        if is_needed("headers") && !self.has_headers {
            return Ok(Some(
                "needs files or header fields, and these tables know of neither".to_owned(),
            ));
        }
        for (what, query) in &check.needs {
            let rows: Vec<_> =
                self.execute(&self.plan(check, query).await?).await?.try_collect().await?;
            let answer = rows
                .iter()
                .find(|rows| rows.num_rows() > 0)
                .and_then(|rows| rows.columns().first());
            if answer.map(|answer| ScalarValue::try_from_array(answer, 0)).transpose()?
                != Some(true.into())
            {
                return Ok(Some(format!("needs {what}")));
            }
        }
        Ok(None)
    }

    /// Plans one of a check's queries. It may read, and nothing else.
    pub async fn plan(&self, check: &Check, sql: &str) -> Result<LogicalPlan> {
        let read_only = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false);
        let planning = async { plan_statement(&self.state, parse(&self.state, sql)?).await };
        let plan = planning.await.map_err(|error| problem(&check.origin, message(&error)))?;
        read_only
            .verify_plan(&plan)
            .map_err(|_| problem(&check.origin, "a check must be a SELECT"))?;
        Ok(plan)
    }

    pub async fn execute(&self, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
        execute_stream(self.state.create_physical_plan(plan).await?, self.state.task_ctx())
    }
}

fn view(plan: LogicalPlan) -> Arc<dyn TableProvider> {
    Arc::new(ViewTable::new(plan, None))
}

fn in_memory(rows: RecordBatch) -> Result<Arc<dyn TableProvider>> {
    let table = Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?);
    Ok(view(unnamed::scan("rows", table)?.build()?))
}

/// Makes the table `headers`: the columns of `read_headers`, and three more. These are the file's `format`,
/// its `position` in its table from 1, and whether the table is `whole`, that is, not a query over its
/// files.
async fn headers(inputs: Vec<InputFiles>) -> Result<RecordBatch> {
    let (mut rows, mut positions, mut whole) = (Vec::new(), Vec::new(), Vec::new());
    for input in inputs {
        let files = input.headers().await?;
        positions.extend((1..).take(files.len()));
        whole.extend(files.iter().map(|row| row.file.is_some() && input.is_whole()));
        rows.extend(files);
    }
    let listed = headers_batch(&rows)?;
    let more: [(_, ArrayRef); 3] = [
        ("format", Arc::new(rows.iter().map(|row| row.format).collect::<StringArray>())),
        ("position", Arc::new(Int32Array::from(positions))),
        ("whole", Arc::new(BooleanArray::from(whole))),
    ];
    let names = listed.schema_ref().fields().iter().map(|field| field.name().as_str());
    let columns = names.zip(listed.columns().iter().cloned()).chain(more);
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))?)
}
