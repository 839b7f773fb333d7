//! Pictures of a result: `\plot` in the terminal, and `COPY ... TO` an SVG or PNG file.
//!
//! [`roles`] decides what each column is for, [`figure`] turns the rows into points or cells on
//! [`axis`] scales, and [`text`] or [`image`] draws them.

mod axis;
mod band;
mod figure;
mod image;
mod roles;
mod text;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::{Result, plan_err};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

use self::figure::{Figure, PlotOptions};
use super::lexer::{TokenKind, tokens};
use super::output::{may_colour, terminal_size};
use crate::formats::options::{Options, Value};

/// The most rows of a plot: a global map at a quarter of a degree fits.
pub(super) const MAX_ROWS: usize = 1 << 21;

/// The names that [`PlotOptions`] takes, for completion.
pub(super) const OPTIONS: &str = "kind x y value error series band logx logy log xmin xmax ymin ymax title xlabel ylabel width height";

/// Parses the arguments of `\plot`, such as `x=t title='A mass' logy`.
pub(super) fn options_of_command(arguments: &str) -> Result<Options> {
    let (mut words, mut has_gap, mut after_equals) = (vec![String::new()], false, false);
    for token in tokens(arguments) {
        if token.kind == TokenKind::Whitespace {
            has_gap = true;
            continue;
        }
        let is_equals = token.text == "=";
        match words.last_mut() {
            Some(word) if !has_gap || is_equals || after_equals => word.push_str(&token.value()),
            _ => words.push(token.value()),
        }
        (has_gap, after_equals) = (false, is_equals);
    }
    let mut options = Options::new("\\plot");
    for word in words.iter().filter(|word| !word.is_empty()) {
        let (name, value) = word.split_once('=').unwrap_or((word, "true"));
        options.insert(name, Value::Scalar(value.to_owned()))?;
    }
    Ok(options)
}

pub(super) async fn collect_rows(mut batches: SendableRecordBatchStream) -> Result<RecordBatch> {
    let (mut collected, mut rows) = (Vec::new(), 0);
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows();
        if rows > MAX_ROWS {
            return plan_err!(
                "a plot or a LaTeX table takes at most {MAX_ROWS} rows. Select or average some"
            );
        }
        collected.push(batch);
    }
    Ok(concat_batches(
        &collected.first().map_or_else(|| batches.schema(), RecordBatch::schema),
        &collected,
    )?)
}

pub(super) fn as_text(rows: &RecordBatch, options: Options) -> Result<String> {
    let spec = PlotOptions::new(options, 10..=1000)?;
    let (columns, lines) = terminal_size().unwrap_or((80, 24));
    let width = spec.width.unwrap_or(columns.clamp(20, 120) - 1);
    let height = spec.height.unwrap_or(lines.clamp(14, 32) - 2);
    Ok(text::draw(&Figure::new(rows, &spec)?, width, height, may_colour()))
}

/// Draws rows as the bytes of a file.
pub(super) type PictureRenderer = Box<dyn FnOnce(&RecordBatch) -> Result<Vec<u8>> + Send>;

pub(super) fn picture(is_svg: bool, options: Options) -> Result<PictureRenderer> {
    let spec = PlotOptions::new(options, 300..=3000)?;
    let (size, draw) = (
        (spec.width.unwrap_or(900), spec.height.unwrap_or(560)),
        if is_svg { image::svg } else { image::png },
    );
    Ok(Box::new(move |rows| draw(&Figure::new(rows, &spec)?, size)))
}
