//! Pictures of a result: `\plot` in the terminal, and `COPY ... TO` an SVG or PNG file.
//!
//! [`roles`] decides what each column is for, [`figure`] turns the rows into points or cells on
//! [`axis`] scales, and [`text`] or [`image`] draws them.

mod axis;
mod figure;
mod image;
mod roles;
mod text;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::concat_batches;
use datafusion::common::{Result, plan_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::sql::parser::{CopyToStatement, Statement};
use futures::{TryStreamExt, stream};

use self::figure::{Figure, Spec};
use super::lexer::{Kind, tokens};
use super::output::{may_colour, terminal_size};
use crate::export::write_whole;
use crate::formats::options::{Options, Value};
use crate::query::execute_in_order;

/// The most rows of a plot: a global map at a quarter of a degree fits.
pub(super) const MAX_ROWS: usize = 1 << 21;

/// The names that [`Spec`] takes, for completion.
pub(super) const OPTIONS: &str = "kind x y value error series logx logy log xmin xmax ymin ymax title xlabel ylabel width height";

/// From `x=t title='A mass' logy`.
pub(super) fn options_of_command(arguments: &str) -> Result<Options> {
    let (mut words, mut has_gap, mut after_sign) = (vec![String::new()], false, false);
    for token in tokens(arguments) {
        if token.kind == Kind::Blank {
            has_gap = true;
            continue;
        }
        let is_sign = token.text == "=";
        match words.last_mut() {
            Some(word) if !has_gap || is_sign || after_sign => word.push_str(&token.value()),
            _ => words.push(token.value()),
        }
        (has_gap, after_sign) = (false, is_sign);
    }
    let mut options = Options::new("\\plot");
    for word in words.iter().filter(|word| !word.is_empty()) {
        let (name, value) = word.split_once('=').unwrap_or((word, "true"));
        options.insert(name, Value::Scalar(value.to_owned()))?;
    }
    Ok(options)
}

pub(super) async fn gather(mut batches: SendableRecordBatchStream) -> Result<RecordBatch> {
    let (mut all, mut rows) = (Vec::new(), 0);
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows();
        if rows > MAX_ROWS {
            return plan_err!("a plot takes at most {MAX_ROWS} rows. Select or average some");
        }
        all.push(batch);
    }
    Ok(concat_batches(&all.first().map_or_else(|| batches.schema(), RecordBatch::schema), &all)?)
}

pub(super) fn as_text(rows: &RecordBatch, options: Options) -> Result<String> {
    let spec = Spec::new(options, 10..=1000)?;
    let (columns, lines) = terminal_size().unwrap_or((80, 24));
    let width = spec.width.unwrap_or(columns.clamp(20, 120) - 1);
    let height = spec.height.unwrap_or(lines.clamp(14, 32) - 2);
    Ok(text::draw(&Figure::new(rows, &spec)?, width, height, may_colour()))
}

/// Runs a `COPY` to a picture, and gives its count of rows. `None` for any other statement.
pub(super) async fn copy(
    state: &SessionState,
    statement: &Statement,
) -> Result<Option<SendableRecordBatchStream>> {
    let Statement::CopyTo(copy) = statement else { return Ok(None) };
    let ending = copy.target.rsplit_once('.').map(|(_, ending)| ending);
    let draw = match copy.stored_as.as_deref().or(ending).map(str::to_lowercase).as_deref() {
        Some("svg") => image::svg,
        Some("png") => image::png,
        _ => return Ok(None),
    };
    // DataFusion plans the source and the options, for a format that it knows.
    let as_csv = CopyToStatement { stored_as: Some("CSV".to_owned()), ..copy.clone() };
    let plan = match state.statement_to_plan(Statement::CopyTo(as_csv)).await? {
        LogicalPlan::Copy(plan) if plan.partition_by.is_empty() => plan,
        _ => {
            return plan_err!(
                "a picture takes no PARTITIONED BY. The option series splits its rows"
            );
        }
    };
    let spec = Spec::new(Options::from_clause("COPY to a picture", &plan.options)?, 300..=3000)?;
    let query = state.create_physical_plan(&plan.input).await?;
    let rows = gather(execute_in_order(query, state.task_ctx())?).await?;
    let size = (spec.width.unwrap_or(900), spec.height.unwrap_or(560));
    write_whole(state, &plan, draw(&Figure::new(&rows, &spec)?, size)?).await?;
    let count = Arc::new(UInt64Array::from(vec![rows.num_rows() as u64])) as ArrayRef;
    let count = RecordBatch::try_from_iter([("count", count)])?;
    Ok(Some(Box::pin(RecordBatchStreamAdapter::new(count.schema(), stream::iter([Ok(count)])))))
}
