//! `COPY` to pictures and LaTeX tables, which only the command's session writes.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::sql::parser::{CopyToStatement, Statement};
use futures::stream;

use super::failure::Failure;
use super::output::latex;
use super::plot::{self, collect_rows};
use crate::export::write_whole;
use crate::formats::options::Options;
use crate::query::execute_in_order;

/// Runs a `COPY` to a picture or a LaTeX table, and returns its row count. Returns `None` for any other
/// statement.
pub(super) async fn copy(
    state: &SessionState,
    statement: &Statement,
) -> Result<Option<SendableRecordBatchStream>> {
    let Statement::CopyTo(copy) = statement else { return Ok(None) };
    let ending = copy.target.rsplit_once('.').map(|(_, ending)| ending);
    let kind = copy.stored_as.as_deref().or(ending).unwrap_or_default().to_lowercase();
    let is_picture = match kind.as_str() {
        "svg" | "png" => true,
        "tex" | "latex" => false,
        _ => return Ok(None),
    };
    // DataFusion plans the source and the options, for a format that it knows.
    let as_csv = CopyToStatement { stored_as: Some("CSV".to_owned()), ..copy.clone() };
    let plan = match state.statement_to_plan(Statement::CopyTo(as_csv)).await? {
        LogicalPlan::Copy(plan) if plan.partition_by.is_empty() => plan,
        _ if is_picture => {
            return plan_err!(
                "a picture takes no PARTITIONED BY. The option series splits its rows"
            );
        }
        _ => return plan_err!("a LaTeX table takes no PARTITIONED BY"),
    };
    let write = match is_picture {
        true => {
            plot::picture(kind == "svg", Options::from_clause("COPY to a picture", &plan.options)?)?
        }
        false => Options::from_clause("COPY to LaTeX", &plan.options)?
            .finish()
            .map(|()| Box::new(latex_table))?,
    };
    let query = state.create_physical_plan(&plan.input).await?;
    let rows = collect_rows(execute_in_order(query, state.task_ctx())?).await?;
    write_whole(state, &plan, write(&rows)?).await?;
    let count = Arc::new(UInt64Array::from(vec![rows.num_rows() as u64])) as ArrayRef;
    let count = RecordBatch::try_from_iter([("count", count)])?;
    Ok(Some(Box::pin(RecordBatchStreamAdapter::new(count.schema(), stream::iter([Ok(count)])))))
}

fn latex_table(rows: &RecordBatch) -> Result<Vec<u8>> {
    latex::document(rows).map_err(|failure| match failure {
        Failure::Error(cause) => exec_datafusion_err!("{cause}"),
        other => exec_datafusion_err!("{other:?}"),
    })
}
