//! Pictures of a result: `\plot` in the terminal, and `COPY ... TO` an SVG or PNG file.
//!
//! [`roles`] decides what each column is for. [`figure`] turns the rows into a [`chart`] or a [`heat_map`] on
//! [`axis`] scales, and [`text`] or [`image`] draws that.

mod axis;
mod band;
mod chart;
mod colours;
mod columns;
mod curved_grid;
mod dates;
mod figure;
mod heat_map;
mod image;
mod options;
mod roles;
mod text;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;

use self::figure::Figure;
pub(crate) use self::options::OPTIONS;
use self::options::PlotOptions;
use super::copy::{MAX_ROWS, Renderer};
use crate::formats::options::Options;

/// The most cells of a heat map, with the empty ones.
const MAX_CELLS: usize = 4 * MAX_ROWS;

/// Draws rows for a terminal of so many columns and lines.
pub(crate) fn as_text(
    rows: &RecordBatch,
    options: Options,
    (columns, lines): (usize, usize),
    in_colour: bool,
) -> Result<String> {
    let spec = PlotOptions::new(options, 10..=1000)?;
    let width = spec.width.unwrap_or(columns.clamp(20, 120) - 1);
    let height = spec.height.unwrap_or(lines.clamp(14, 32) - 2);
    Ok(text::draw(&Figure::new(rows, &spec, (width, height))?, width, height, in_colour))
}

pub(crate) fn picture(is_svg: bool, options: Options) -> Result<Renderer> {
    let spec = PlotOptions::new(options, 300..=3000)?;
    let (size, draw) = (
        (spec.width.unwrap_or(900), spec.height.unwrap_or(560)),
        if is_svg { image::svg } else { image::png },
    );
    Ok(Box::new(move |rows| draw(&Figure::new(rows, &spec, size)?, size)))
}
