//! `COPY` to a picture or a LaTeX table.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::concat_batches;
use datafusion::common::{Result, plan_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::sql::parser::Statement;
use futures::TryStreamExt;

use super::latex::{self, Headings};
use crate::export::write_whole;
use crate::formats::options::Options;
use crate::observable::shown::with_error_columns;
use crate::query::{execute_in_order, stream_of};

/// The most rows of a plot: a global map at a quarter of a degree fits.
pub(crate) const MAX_ROWS: usize = 1 << 21;

/// Turns rows into the bytes of a file.
pub(crate) type Renderer = Box<dyn FnOnce(&RecordBatch) -> Result<Vec<u8>> + Send>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Document {
    Svg,
    Png,
    Latex,
}

impl Document {
    /// The document that a statement copies to, if any. The statement then names a format that DataFusion
    /// knows, so that it can plan the source and the options.
    pub fn take_from(statement: &mut Statement) -> Option<Self> {
        let Statement::CopyTo(copy) = statement else { return None };
        let ending = copy.target.rsplit_once('.').map(|(_, ending)| ending);
        let document = match copy.stored_as.as_deref().or(ending)?.to_lowercase().as_str() {
            "svg" => Self::Svg,
            "png" => Self::Png,
            "tex" | "latex" => Self::Latex,
            _ => return None,
        };
        copy.stored_as = Some("CSV".to_owned());
        Some(document)
    }

    /// Runs the plan of such a `COPY`, and gives its count of rows.
    pub async fn copy(
        self,
        state: &SessionState,
        plan: LogicalPlan,
    ) -> Result<SendableRecordBatchStream> {
        let plan = match plan {
            LogicalPlan::Copy(plan) if plan.partition_by.is_empty() => plan,
            _ if self == Self::Latex => return plan_err!("a LaTeX table takes no PARTITIONED BY"),
            _ => {
                return plan_err!(
                    "a picture takes no PARTITIONED BY. The option series splits its rows"
                );
            }
        };
        let render = self.renderer(&plan)?;
        let query = state.create_physical_plan(&plan.input).await?;
        let rows = collect_rows(execute_in_order(query, state.task_ctx())?).await?;
        write_whole(state, &plan, render(&rows)?).await?;
        let count = Arc::new(UInt64Array::from(vec![rows.num_rows() as u64])) as ArrayRef;
        Ok(stream_of(RecordBatch::try_from_iter([("count", count)])?))
    }

    fn renderer(self, plan: &CopyTo) -> Result<Renderer> {
        match self {
            Self::Latex => {
                let mut options = Options::from_clause("COPY to LaTeX", &plan.options)?;
                let has_math = options.take("math")?.unwrap_or(false);
                options.finish()?;
                let headings = if has_math { Headings::WithFormulas } else { Headings::Text };
                Ok(Box::new(move |rows| Ok(latex::document(rows, headings)?.into_bytes())))
            }
            #[cfg(feature = "cli")]
            _ => super::plot::picture(
                self == Self::Svg,
                Options::from_clause("COPY to a picture", &plan.options)?,
            ),
            #[cfg(not(feature = "cli"))]
            _ => plan_err!("pictures need latticeql's feature `cli`"),
        }
    }
}

/// Collects the rows to draw, in which each column `x` of observables has become `x` and `x_error`.
pub(crate) async fn collect_rows(mut batches: SendableRecordBatchStream) -> Result<RecordBatch> {
    let (mut collected, mut rows) = (Vec::new(), 0);
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows();
        if rows > MAX_ROWS {
            return plan_err!(
                "a plot or a LaTeX table takes at most {MAX_ROWS} rows. Select or average some"
            );
        }
        collected.push(with_error_columns(&batch)?);
    }
    let empty = with_error_columns(&RecordBatch::new_empty(batches.schema()))?;
    Ok(concat_batches(collected.first().unwrap_or(&empty).schema_ref(), &collected)?)
}
