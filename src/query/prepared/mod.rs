//! Statements that are planned once and then called with values.

mod lookup;
mod parameters;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use futures::TryStreamExt;

use self::lookup::WindowLookup;
use self::parameters::Parameters;
use super::rules::workarounds::{parse, stop_doubling};
use super::{execute_in_order, stream_of};
use crate::query::rules::workarounds::plan_statement;
use crate::warnings::Warnings;

/// A statement with parameters `$1`, `$2`, ..., planned and checked once.
///
/// A *window* query selects columns of one binary or Zarr table, under conditions that compare index
/// columns with parameters (`=`, `<`, `BETWEEN`, `IN`, ..., also with arithmetic such as `$1 + 4`).
/// A call of one skips the optimiser: it finds the positions, reads them, and returns the rows in
/// storage order. Any other statement works too, at the usual cost.
///
/// ```no_run
/// # async fn example(ctx: latticeql::datafusion::prelude::SessionContext) -> latticeql::datafusion::error::Result<()> {
/// let sql = "SELECT correlation FROM corr WHERE mc_time = $1 AND internal1 = $2 AND internal2 = $2";
/// let diagonal = latticeql::Prepared::new(&ctx, sql).await?;
/// let batches = diagonal.execute(&[7.into(), 3.into()]).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Prepared {
    ctx: SessionContext,
    sql: Arc<str>,
    plan: Arc<LogicalPlan>,
    schema: SchemaRef,
    parameters: Arc<Parameters>,
    window: Option<Arc<WindowLookup>>,
    warnings: Warnings,
}

impl Prepared {
    /// Plans a statement. A parameter takes the type of the column that it is compared with; to
    /// state the types, write `PREPARE name(INT, DOUBLE) AS ...`.
    ///
    /// # Errors
    ///
    /// If the statement cannot be planned, or its parameters are not `$1` to `$n` without gaps.
    pub async fn new(ctx: &SessionContext, sql: &str) -> Result<Self> {
        let (syntax, warnings) = (parse(&ctx.state(), sql)?, Warnings::default());
        Ok(warnings
            .collect_from(Self::of_syntax(ctx, sql.into(), syntax))
            .await?
            .with_warnings(warnings))
    }

    pub(crate) async fn of_syntax(
        ctx: &SessionContext,
        sql: Arc<str>,
        statement: Statement,
    ) -> Result<Self> {
        let state = ctx.state();
        let (statement, declared) = parameters::unwrap_prepare(&state, statement)?;
        let plan = plan_statement(&state, statement).await?;
        if let LogicalPlan::Statement(statement) = &plan {
            return plan_err!("a {} statement cannot be prepared", statement.name());
        }
        let parameters = Parameters::of(&plan, declared)?;
        let window = WindowLookup::new(&state, &stop_doubling(plan.clone())?.data, &parameters);
        // Corrections may change a column's type. They fail where a parameter has none yet.
        let analyzed =
            state.analyzer().execute_and_check(plan.clone(), state.config_options(), |_, _| {});
        let schema = analyzed.as_ref().unwrap_or(&plan).schema().inner().clone();
        let (plan, parameters, window) =
            (Arc::new(plan), Arc::new(parameters), window.map(Arc::new));
        Ok(Self {
            ctx: ctx.clone(),
            sql,
            plan,
            schema,
            parameters,
            window,
            warnings: Warnings::default(),
        })
    }

    pub(crate) fn with_warnings(self, warnings: Warnings) -> Self {
        Self { warnings, ..self }
    }

    /// What planning the statement has warned of.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.to_vec()
    }

    /// The columns of the result.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// The type of each parameter; `None` where any type will do.
    pub fn parameter_types(&self) -> Vec<Option<DataType>> {
        self.parameters.types()
    }

    /// Whether this is a window query, whose calls skip the optimiser.
    pub fn is_window(&self) -> bool {
        self.window.is_some()
    }

    /// Calls the statement and collects its rows.
    ///
    /// Values are converted to their parameters' types, and text is parsed.
    ///
    /// # Errors
    ///
    /// If the number of values is wrong, if a conversion would change a value (2.7 for an integer),
    /// or if the statement fails.
    pub async fn execute(&self, values: &[ScalarValue]) -> Result<Vec<RecordBatch>> {
        match self.call(values).await? {
            Reply::Rows(rows) => Ok(vec![rows]),
            Reply::Stream(batches) => batches.try_collect().await,
        }
    }

    /// Like [`Self::execute`], for results that need not fit in memory.
    ///
    /// # Errors
    ///
    /// As for [`Self::execute`].
    pub async fn execute_stream(
        &self,
        values: &[ScalarValue],
    ) -> Result<SendableRecordBatchStream> {
        Ok(match self.call(values).await? {
            Reply::Rows(rows) => stream_of(rows),
            Reply::Stream(batches) => batches,
        })
    }

    async fn call(&self, values: &[ScalarValue]) -> Result<Reply> {
        let values = self.parameters.bind(values)?;
        if let Some(window) = &self.window
            && let Some((rows, _)) = window.read(&self.ctx, &values).await?
        {
            return Ok(Reply::Rows(rows));
        }
        // Boxed, so that a window's call does not carry the planner's large state about.
        Box::pin(async {
            let frame = self
                .ctx
                .execute_logical_plan(
                    self.plan().clone().replace_params_with_values(&values.into())?,
                )
                .await?;
            let context = Arc::new(frame.task_ctx());
            execute_in_order(frame.create_physical_plan().await?, context).map(Reply::Stream)
        })
        .await
    }

    /// The plan with a call's values in place of its parameters.
    pub(crate) fn bound(&self, values: &[ScalarValue]) -> Result<LogicalPlan> {
        self.plan().clone().replace_params_with_values(&self.parameters.bind(values)?.into())
    }

    /// The rows of a call and their shape, if it is a lookup and succeeds.
    pub(crate) async fn look_up(
        &self,
        values: &[ScalarValue],
    ) -> Option<(RecordBatch, Vec<usize>)> {
        self.window.as_ref()?.read(&self.ctx, &self.parameters.bind(values).ok()?).await.ok()?
    }

    #[cfg(feature = "cli")]
    pub(crate) fn partitions(&self) -> usize {
        self.ctx.state_ref().read().config().target_partitions()
    }

    /// Makes the next call look at the table's storage again.
    pub(crate) fn expire(&self) {
        self.window.iter().for_each(|window| window.expire());
    }

    pub(crate) fn sql(&self) -> &Arc<str> {
        &self.sql
    }

    pub(crate) fn plan(&self) -> &LogicalPlan {
        &self.plan
    }

    /// Reads a field of text as the value of the parameter with this 0-based number.
    #[cfg(feature = "cli")]
    pub(crate) fn parse(&self, number: usize, text: &str) -> ScalarValue {
        self.parameters.parse(number, text)
    }
}

enum Reply {
    Rows(RecordBatch),
    Stream(SendableRecordBatchStream),
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared")
            .field("parameters", &self.parameters)
            .field("is_window", &self.is_window())
            .finish_non_exhaustive()
    }
}
