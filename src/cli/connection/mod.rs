//! The command's session, for a program in another language. Its futures need a [`runtime`], and dropping one
//! cancels its statement.

mod arguments;
mod query;
mod syntax;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::{Result, ScalarValue};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use futures::FutureExt;

pub use self::arguments::Arguments;
pub use self::query::Query;
pub use super::apart::settle;
use super::diagnose::diagnose;
use super::failure::Failure;
use super::parse::parse;
pub use super::runtime;
use super::session::{Effect, Reply, Session};
use super::{apart, cluster, parse_memory_limit, splitter};
use crate::Prepared;
use crate::errors::message;
pub use crate::export::labelled::{DataArray, Dataset, ResultLimit, Windows};
use crate::formats::memory;
pub use crate::formats::memory::{Strided, Variable};
use crate::query::GridTable;
use crate::query::tables::unnamed;
use crate::storage::{redact, survive_truncation};

/// An error, in the words that the command would print.
#[derive(Debug)]
pub struct Message(pub String);

impl From<DataFusionError> for Message {
    fn from(error: DataFusionError) -> Self {
        Self(redact(&message(&error)))
    }
}

/// A handle to a session. Its clones share that session.
#[derive(Clone)]
pub struct Connection {
    session: Session,
    room: ResultLimit,
}

/// The outcome of a statement.
pub enum Ran {
    /// The statement has rows.
    Query(Query),
    /// The statement has created or dropped the table with this quoted name, or else changed a setting.
    Altered(Option<String>),
    /// The statement has written rows.
    Wrote,
}

/// A prepared statement, which is planned once and called many times.
#[derive(Clone)]
pub struct Callable {
    connection: Connection,
    sql: Arc<str>,
    prepared: Arc<Prepared>,
}

/// The statements of a script.
pub fn statements(script: &str) -> Vec<String> {
    splitter::statements(script)
}

impl Connection {
    /// Opens a session. `room` bounds the size of a result that is collected.
    pub async fn open(
        memory_limit: Option<&str>,
        address: Option<&str>,
        room: ResultLimit,
    ) -> Result<Self, Message> {
        survive_truncation();
        let invalid = |name| move |cause| Message(format!("{name}: {cause}"));
        let memory_limit =
            memory_limit.map(parse_memory_limit).transpose().map_err(invalid("memory_limit"))?;
        let address = address.map(cluster::address).transpose().map_err(invalid("cluster"))?;
        match Session::new(memory_limit, address.as_deref()).await {
            Ok(session) => Ok(Self { session, room }),
            Err(Failure::Error(text) | Failure::Usage(text)) => Err(Message(redact(&text))),
            Err(other) => Err(Message(format!("{other:?}"))),
        }
    }

    /// Plans a query, and runs any other statement.
    pub async fn run(&self, sql: &str, arguments: Arguments) -> Result<Ran, Message> {
        let text = Arc::<str>::from(sql);
        self.apart(sql, async move |connection| {
            let ran = connection.plan_or_run(&text, arguments).await;
            connection.session.explaining(&text, ran).await
        })
        .await
    }

    async fn plan_or_run(&self, sql: &Arc<str>, arguments: Arguments) -> Result<Ran> {
        let (session, state) = (&self.session, self.session.ctx.state());
        let mut statement = parse(&state, sql)?;
        let values = arguments.bind(&mut statement)?;
        let (table, can_wait) = (syntax::defined_table(&statement), syntax::can_wait(&statement));
        let reply = if values.is_empty() && !can_wait {
            session.dispatch(state, statement, u64::MAX).await?
        } else {
            let plan = self.plan(statement, &values).await?;
            if can_wait {
                return Ok(Ran::Query(Query::of_plan(self, sql, plan)));
            }
            session.execute(state, plan, u64::MAX).await?
        };
        self.finish(sql, reply, table).await
    }

    async fn plan(&self, statement: Statement, values: &[ScalarValue]) -> Result<LogicalPlan> {
        match values {
            [] => self.session.ctx.state().statement_to_plan(statement).await,
            _ => Prepared::of_statement(&self.session.ctx, statement).await?.bound(values),
        }
    }

    async fn finish(&self, sql: &Arc<str>, reply: Reply, table: Option<String>) -> Result<Ran> {
        let batches = self.room.collect(reply.batches, Ok).await?;
        Ok(match reply.effect {
            Effect::Rows => {
                let rows = Arc::new(MemTable::try_new(batches[0].schema(), vec![batches])?);
                Ran::Query(Query::of_plan(self, sql, unnamed::scan("rows", rows)?.build()?))
            }
            Effect::Written => Ran::Wrote,
            Effect::Nothing => Ran::Altered(table),
        })
    }

    /// Plans a statement with parameters `$1`, `$2`, ...
    pub async fn prepare(&self, sql: &str) -> Result<Callable, Message> {
        let text = Arc::<str>::from(sql);
        self.apart(sql, async move |connection| {
            let prepared = connection
                .session
                .explaining(&text, connection.session.prepare(&text).await)
                .await?;
            Ok(Callable { connection, sql: text, prepared: Arc::new(prepared) })
        })
        .await
    }

    /// Registers batches as a table, replacing any of this name. Names are read as in SQL.
    pub fn register_rows(
        &self,
        name: &str,
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
    ) -> Result<(), Message> {
        self.register(name, Arc::new(MemTable::try_new(schema, vec![batches])?))
    }

    /// Registers arrays over some dimensions as a grid, replacing any table of this name.
    pub fn register_arrays(
        &self,
        name: &str,
        dims: Vec<(String, usize)>,
        variables: Vec<Variable>,
        attributes: &str,
    ) -> Result<(), Message> {
        self.register(
            name,
            Arc::new(GridTable::new(memory::grid(name, dims, variables, attributes)?)),
        )
    }

    fn register(&self, name: &str, table: Arc<dyn TableProvider>) -> Result<(), Message> {
        self.session.ctx.deregister_table(name)?;
        Ok(self.session.ctx.register_table(name, table).map(drop)?)
    }

    /// Whether there is a table of this name.
    pub fn has_table(&self, name: &str) -> bool {
        self.session.ctx.table_exist(name).unwrap_or(false)
    }

    /// The rows of a table that is in memory. This needs no runtime, and so works after a fork.
    pub fn rows_of(&self, name: &str) -> Option<Vec<RecordBatch>> {
        let name = Some(name).filter(|name| self.has_table(name))?;
        let table = self.session.ctx.table_provider(name).now_or_never()?.ok()?;
        let mut batches = vec![RecordBatch::new_empty(table.schema())];
        for partition in &table.downcast_ref::<MemTable>()?.batches {
            batches.extend(partition.try_read().ok()?.iter().cloned());
        }
        Some(batches)
    }

    async fn apart<T: Send + 'static>(
        &self,
        sql: &str,
        work: impl AsyncFnOnce(Self) -> Result<T> + Send + 'static,
    ) -> Result<T, Message> {
        let connection = self.clone();
        apart::value(async move || work(connection).await)
            .await
            .map_err(|error| self.message(sql, &error))
    }

    fn message(&self, sql: &str, error: &DataFusionError) -> Message {
        Message(redact(&diagnose(&self.session.ctx, sql, error)))
    }
}

impl Callable {
    /// Calls the statement. A lookup is read at once, any other query is deferred, and any other statement
    /// runs.
    pub async fn call(&self, values: Vec<ScalarValue>) -> Result<Ran, Message> {
        if let Some(rows) = self.prepared.look_up(&values).await {
            return Ok(Ran::Query(Query::of_lookup(self.clone(), values, rows)));
        }
        let Self { connection, sql, prepared } = self.clone();
        let call = async move |connection: Connection| {
            let plan = prepared.bound(&values)?;
            if syntax::can_wait(&parse(&connection.session.ctx.state(), &sql)?) {
                return Ok(Ran::Query(Query::of_plan(&connection, &sql, plan)));
            }
            let reply =
                connection.session.execute(connection.session.ctx.state(), plan, u64::MAX).await?;
            connection.finish(&sql, reply, None).await
        };
        Box::pin(connection.apart(&self.sql, call)).await
    }
}
