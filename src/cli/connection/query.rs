//! A lazy query, which runs each time that its rows are wanted.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::LogicalPlan;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Callable, Connection, Dataset, Message, Windows};
use crate::cli::apart;
use crate::export::labelled::{all_columns, one_column};
use crate::query::rules::attributes;

/// A planned query. It reads the tables that it was planned with.
#[derive(Clone)]
pub struct Query {
    connection: Connection,
    sql: Arc<str>,
    source: QuerySource,
}

#[derive(Clone)]
enum QuerySource {
    Plan(Arc<LogicalPlan>),
    /// A lookup that has been read: its statement, its values, and its rows with their shape.
    Lookup(Arc<crate::Prepared>, Vec<ScalarValue>, (RecordBatch, Vec<usize>)),
}

impl QuerySource {
    fn plan(&self) -> Result<LogicalPlan> {
        match self {
            Self::Plan(plan) => Ok(attributes::restore_attributes(LogicalPlan::clone(plan))?.data),
            Self::Lookup(prepared, values, _) => prepared.bound(values),
        }
    }
}

impl Query {
    pub(super) fn of_plan(connection: &Connection, sql: &Arc<str>, plan: LogicalPlan) -> Self {
        Self {
            connection: connection.clone(),
            sql: sql.clone(),
            source: QuerySource::Plan(plan.into()),
        }
    }

    pub(super) fn of_lookup(
        Callable { connection, sql, prepared }: Callable,
        values: Vec<ScalarValue>,
        rows: (RecordBatch, Vec<usize>),
    ) -> Self {
        Self { connection, sql, source: QuerySource::Lookup(prepared, values, rows) }
    }

    /// The names and the metadata of the query's columns. Their types may yet be corrected.
    pub fn schema(&self) -> &SchemaRef {
        match &self.source {
            QuerySource::Plan(plan) => plan.schema().inner(),
            QuerySource::Lookup(.., (rows, _)) => rows.schema_ref(),
        }
    }

    /// The rows of a lookup, and their shape.
    pub fn at_hand(&self) -> Option<&(RecordBatch, Vec<usize>)> {
        if let QuerySource::Lookup(.., rows) = &self.source { Some(rows) } else { None }
    }

    /// Streams the query's batches as they are made. The caller will take at most `max_rows` rows.
    pub async fn stream(
        &self,
        max_rows: u64,
    ) -> Result<(SchemaRef, BoxStream<'static, Result<RecordBatch, Message>>), Message> {
        if let Some((rows, _)) = self.at_hand() {
            return Ok((rows.schema(), stream::iter([Ok(rows.clone())]).boxed()));
        }
        let Self { connection, sql, source } = self.clone();
        let session = connection.session.clone();
        let start =
            async move || session.execute(session.ctx.state(), source.plan()?, max_rows).await;
        let explain = move |error| connection.message(&sql, &error);
        let batches = apart::reply(start, None).await.map_err(&explain)?.batches;
        Ok((batches.schema(), batches.map_err(explain).boxed()))
    }

    /// Collects all of the query's batches. There is at least one.
    pub async fn collect(&self) -> Result<Vec<RecordBatch>, Message> {
        if let Some((rows, _)) = self.at_hand() {
            return Ok(vec![rows.clone()]);
        }
        self.with_plan(async |Connection { session, room }, plan| {
            room.collect(session.execute(session.ctx.state(), plan, u64::MAX).await?.batches, Ok)
                .await
        })
        .await
    }

    /// Reads one column as an array, with its shape.
    pub async fn column(&self, column: usize) -> Result<(Vec<usize>, ArrayRef), Message> {
        self.with_plan(async move |Connection { session, room }, plan| {
            one_column(&session.ctx.state(), &plan, column, room).await
        })
        .await
    }

    /// Reads all columns as arrays, whose dimensions are the columns in `dims` or else the usual ones.
    pub async fn arrays(&self, dims: Option<Vec<String>>) -> Result<Dataset, Message> {
        self.with_plan(async move |Connection { session, room }, plan| {
            all_columns(&session.ctx.state(), &plan, dims.as_deref(), room).await
        })
        .await
    }

    /// Binds the query, so that boxes of it can be read.
    pub async fn windows(&self) -> Result<Windows, Message> {
        self.with_plan(async |Connection { session, room }, plan| {
            Windows::new(session.ctx.state(), &plan, room).await
        })
        .await
    }

    async fn with_plan<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Connection, LogicalPlan) -> Result<T> + Send + 'static,
    ) -> Result<T, Message> {
        let source = self.source.clone();
        self.connection
            .apart(&self.sql, async move |connection| work(connection, source.plan()?).await)
            .await
    }
}
