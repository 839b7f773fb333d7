//! What a statement gives: its rows, as batches or as arrays, and its warnings.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::catalog::MemTable;
use datafusion::common::{DataFusionError, ScalarValue};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;

use super::dispatch::Reply;
use super::statement::Statement;
use super::{Effect, Error, Result, Session};
use crate::export::labelled::{Dataset, Windows, all_columns, one_column};
use crate::observable::shown::format_observables;
use crate::query::rules::attributes::restore_attributes;
use crate::query::tables::unnamed;
use crate::query::{Prepared, stream_of};

/// The result of a statement.
///
/// A query runs each time that its rows are asked for, on the tables that it was planned with. Any other
/// statement has run already, and `COPY` and `INSERT` give their count of rows. A method that runs a query
/// fails if the query does, and is cancelled by dropping its future.
#[derive(Clone)]
pub struct QueryResult {
    statement: Statement,
    effect: Effect,
    defined_table: Option<String>,
    rows: Arc<ResultRows>,
}

enum ResultRows {
    Plan(Box<LogicalPlan>),
    /// A call of a window query, which has been read.
    Lookup {
        prepared: Prepared,
        values: Vec<ScalarValue>,
        batch: RecordBatch,
        shape: Vec<usize>,
    },
}

impl ResultRows {
    fn plan(&self) -> Result<LogicalPlan, DataFusionError> {
        match self {
            Self::Plan(plan) => Ok(restore_attributes(LogicalPlan::clone(plan))?.data),
            Self::Lookup { prepared, values, .. } => prepared.bound(values),
        }
    }
}

impl QueryResult {
    fn new(statement: Statement, rows: ResultRows) -> Self {
        Self { statement, effect: Effect::Rows, defined_table: None, rows: Arc::new(rows) }
    }

    pub(super) fn deferred(statement: &Statement, plan: LogicalPlan) -> Self {
        Self::new(statement.clone(), ResultRows::Plan(Box::new(plan)))
    }

    pub(super) fn of_lookup(
        statement: Statement,
        prepared: &Prepared,
        values: &[ScalarValue],
        batch: RecordBatch,
        shape: Vec<usize>,
    ) -> Self {
        let (prepared, values) = (prepared.clone(), values.to_vec());
        Self::new(statement, ResultRows::Lookup { prepared, values, batch, shape })
    }

    /// Runs a statement to its end, and keeps its rows.
    pub(super) async fn finished(
        statement: &Statement,
        Reply { effect, batches }: Reply,
        defined_table: Option<String>,
    ) -> Result<Self, DataFusionError> {
        let batches = statement.session.result_limit.collect(batches, Ok).await?;
        let table = Arc::new(MemTable::try_new(batches[0].schema(), vec![batches])?);
        let plan = unnamed::scan("rows", table)?.build()?;
        Ok(Self { effect, defined_table, ..Self::deferred(statement, plan) })
    }

    /// What the statement does.
    pub fn effect(&self) -> Effect {
        self.effect
    }

    /// The table or view that the statement has created or dropped, as SQL names it.
    pub fn defined_table(&self) -> Option<&str> {
        self.defined_table.as_deref()
    }

    /// The names and the metadata of the columns. A type may yet be widened when the query runs.
    pub fn schema(&self) -> &SchemaRef {
        match &*self.rows {
            ResultRows::Plan(plan) => plan.schema().inner(),
            ResultRows::Lookup { batch, .. } => batch.schema_ref(),
        }
    }

    /// What this statement has warned of so far, each once. Most warnings come when a query runs, so ask
    /// after its rows. They also go to the [`log`] crate.
    pub fn warnings(&self) -> Vec<String> {
        self.statement.warnings.to_vec()
    }

    /// All rows. There is at least one batch.
    pub async fn collect(&self) -> Result<Vec<RecordBatch>> {
        if let ResultRows::Lookup { batch, .. } = &*self.rows {
            return Ok(vec![batch.clone()]);
        }
        self.with_plan(async |session, plan| {
            let reply = session.start_plan(session.ctx.state(), plan, u64::MAX).await?;
            session.result_limit.collect(reply.batches, Ok).await
        })
        .await
    }

    /// The first `count` rows. The others are not worked out if the query allows it.
    pub async fn head(&self, mut count: usize) -> Result<Vec<RecordBatch>> {
        let mut stream = self.stream_first(count as u64).await?;
        let mut batches = vec![RecordBatch::new_empty(stream.schema())];
        while count > 0
            && let Some(batch) = stream.try_next().await?
        {
            let taken = batch.num_rows().min(count);
            batches.push(batch.slice(0, taken));
            count -= taken;
        }
        Ok(batches)
    }

    /// The rows as they are made. Dropping the stream cancels the query.
    pub async fn stream(&self) -> Result<SendableRecordBatchStream> {
        self.stream_first(u64::MAX).await
    }

    /// Prints all rows as a table.
    pub async fn show(&self) -> Result<()> {
        let batches = self.collect().await?;
        let batches = batches.iter().map(format_observables).collect::<Result<Vec<_>, _>>()?;
        let table = pretty_format_batches(&batches).map_err(DataFusionError::from)?;
        println!("{table}");
        Ok(())
    }

    /// All columns as N-dimensional arrays, with their coordinates.
    ///
    /// A grid and a `GROUP BY` know their dimensions; `dims` names other columns for them. It is an error if
    /// the rows have no dimensions, or if two have the same cell.
    pub async fn arrays(&self, dims: Option<&[&str]>) -> Result<Dataset> {
        let dims = dims.map(|names| Vec::from_iter(names.iter().map(|name| name.to_string())));
        self.with_plan(async move |session, plan| {
            all_columns(&session.ctx.state(), &plan, dims.as_deref(), session.result_limit).await
        })
        .await
    }

    /// The shape and the values, in C order, of the column with this 0-based number. It spans all the
    /// result's dimensions. Rows that have none give one value each.
    pub async fn array(&self, column: usize) -> Result<(Vec<usize>, ArrayRef)> {
        let count = self.schema().fields().len();
        if column >= count {
            return Err(Error::new(&format!(
                "the result has {count} columns, and no number {column}"
            )));
        }
        if let ResultRows::Lookup { batch, shape, .. } = &*self.rows {
            return Ok((shape.clone(), batch.column(column).clone()));
        }
        self.with_plan(async move |session, plan| {
            one_column(&session.ctx.state(), &plan, column, session.result_limit).await
        })
        .await
    }

    /// Binds a query whose rows fill a grid, so that many small boxes of it can be read.
    pub async fn windows(&self) -> Result<Windows> {
        self.with_plan(async |session, plan| {
            Windows::new(session.ctx.state(), &plan, session.result_limit).await
        })
        .await
    }

    async fn stream_first(&self, wanted: u64) -> Result<SendableRecordBatchStream> {
        if let ResultRows::Lookup { batch, .. } = &*self.rows {
            return Ok(stream_of(batch.clone()));
        }
        let rows = self.rows.clone();
        let start = async move |Statement { session, .. }: &Statement| {
            session.start_plan(session.ctx.state(), rows.plan()?, wanted).await
        };
        Ok(self.statement.stream(start).await?.batches)
    }

    async fn with_plan<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&Session, LogicalPlan) -> Result<T, DataFusionError> + Send + 'static,
    ) -> Result<T> {
        let rows = self.rows.clone();
        self.statement
            .run(async move |statement| work(&statement.session, rows.plan()?).await)
            .await
    }
}

impl fmt::Debug for QueryResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryResult").field("effect", &self.effect).finish_non_exhaustive()
    }
}
