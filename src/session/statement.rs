//! One statement of a session: its text, its warnings, and the ways in which it is run.

use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;

use super::diagnose::diagnose;
use super::dispatch::Reply;
use super::hints::left_out_array_hint;
use super::parameters::Parameters;
use super::parse::{can_defer, defined_table, parse};
use super::{Error, QueryResult, Session};
use crate::query::Prepared;
use crate::warnings::Warnings;

#[derive(Clone)]
pub(super) struct Statement {
    pub session: Session,
    pub warnings: Warnings,
    sql: Arc<str>,
}

impl Statement {
    pub fn new(session: &Session, sql: impl Into<Arc<str>>) -> Self {
        Self { session: session.clone(), warnings: Warnings::default(), sql: sql.into() }
    }

    pub fn error(&self, error: &DataFusionError) -> Error {
        Error::new(&diagnose(&self.session.ctx, &self.sql, error))
    }

    /// Does some of the statement's work on threads of its own.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let statement = self.clone();
        let work = async move || statement.with_hint(work(&statement).await).await;
        self.session.threads.run(&self.warnings, work).await.map_err(|error| self.error(&error))
    }

    /// Like [`Self::run`], for work that goes on while its batches are taken.
    pub async fn stream(
        &self,
        start: impl AsyncFnOnce(&Self) -> Result<Reply> + Send + 'static,
    ) -> Result<Reply, Error> {
        let statement = self.clone();
        let start = async move || statement.with_hint(start(&statement).await).await;
        let reply = self.session.threads.stream(&self.warnings, start).await;
        let Reply { effect, batches } = reply.map_err(|error| self.error(&error))?;
        let (schema, statement) = (batches.schema(), self.clone());
        let batches = batches.map_err(move |error| statement.error(&error).into());
        Ok(Reply { effect, batches: Box::pin(RecordBatchStreamAdapter::new(schema, batches)) })
    }

    async fn with_hint<T>(&self, outcome: Result<T>) -> Result<T> {
        let Err(error) = outcome else { return outcome };
        Err(left_out_array_hint(&self.session.ctx.state(), &self.sql, &error)
            .await
            .unwrap_or(error))
    }

    #[cfg(feature = "cli")]
    pub async fn start(&self, wanted: u64) -> Result<Reply> {
        let state = self.session.ctx.state();
        let syntax = parse(&state, &self.sql)?;
        self.session.dispatch(state, &self.sql, syntax, &[], wanted).await
    }

    pub async fn plan_or_run(&self, parameters: Parameters) -> Result<QueryResult> {
        let (session, state) = (&self.session, self.session.ctx.state());
        let mut syntax = parse(&state, &self.sql)?;
        let values = parameters.bind(&mut syntax)?;
        if can_defer(&syntax) {
            return Ok(QueryResult::deferred(self, session.plan(&state, syntax, &values).await?));
        }
        let table = defined_table(&syntax);
        let reply = session.dispatch(state, &self.sql, syntax, &values, u64::MAX).await?;
        QueryResult::finished(self, reply, table).await
    }

    pub async fn prepare(&self) -> Result<Prepared> {
        let syntax = parse(&self.session.ctx.state(), &self.sql)?;
        Ok(self
            .session
            .prepare_syntax(&self.sql, syntax)
            .await?
            .with_warnings(self.warnings.clone()))
    }

    /// Calls this statement, which has been prepared.
    pub async fn call(
        self,
        prepared: &Prepared,
        values: &[ScalarValue],
    ) -> Result<QueryResult, Error> {
        if let Some((rows, shape)) = self.warnings.collect_from(prepared.look_up(values)).await {
            return Ok(QueryResult::of_lookup(self, prepared, values, rows, shape));
        }
        let (prepared, values) = (prepared.clone(), values.to_vec());
        let plan_or_run = async move |statement: &Self| {
            let (plan, state) = (prepared.bound(&values)?, statement.session.ctx.state());
            if can_defer(&parse(&state, &statement.sql)?) {
                return Ok(QueryResult::deferred(statement, plan));
            }
            let reply = statement.session.start_plan(state, plan, u64::MAX).await?;
            QueryResult::finished(statement, reply, None).await
        };
        // Boxed, so that a lookup does not carry the planner's large state about.
        Box::pin(self.run(plan_or_run)).await
    }
}
