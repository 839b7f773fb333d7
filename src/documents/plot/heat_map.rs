//! A heat map: a colour for each combination of two keys.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, plan_err};

use super::axis::{PlotAxis, Unit, label};
use super::colours::ColourScale;
use super::columns::{
    Direction, can_show, field, name, numbers, report_left_out, title, vertical_direction,
};
use super::curved_grid::{CurvedGrid, length_of_even_axis};
use super::options::{AxisOptions, PlotOptions};
use super::roles::combinations;
use super::{MAX_CELLS, dates};
use crate::grid::spatial::AxisKind;
use crate::query::tables::spatial::angles::{is_in_radians, kind_of};

/// Up to so many evenly spaced keys are each named. More get ticks at round numbers.
const FEW_KEYS: usize = 12;

pub(super) struct HeatMap {
    pub across: HeatMapAxis,
    pub down: HeatMapAxis,
    pub colours: ColourScale,
    /// The cells' values, row after row; NaN where there is none.
    cells: Vec<f64>,
}

/// One side of a heat map. It runs from the left or from the top.
pub(super) struct HeatMapAxis {
    pub title: String,
    pub cells: usize,
    labels: Labels,
}

enum Labels {
    /// A name for each cell.
    Names(Vec<String>),
    Scale(PlotAxis),
}

impl HeatMapAxis {
    /// Makes the side for a key column, and returns each row's cell along it. Only values that occur get a
    /// cell, but a map keeps the room of the latitudes and longitudes that a filter has taken out.
    fn of_key(rows: &RecordBatch, column: usize, title: String) -> Result<(Self, Vec<usize>)> {
        let (values, unit) = numbers(rows, column)?;
        if values.iter().any(|value| value.is_nan()) {
            return plan_err!("a heat map's key '{}' must not be NULL or NaN", name(rows, column));
        }
        let mut keys = values.clone();
        keys.sort_by(f64::total_cmp);
        keys.dedup();
        if kind_of(field(rows, column)) != AxisKind::Plain && length_of_even_axis(&keys).is_some() {
            keys = with_gaps_filled(&keys);
        }
        let cell = |value: &f64| keys.partition_point(|key| key < value);
        let side = Self { title, cells: keys.len(), labels: Labels::of_keys(&keys, unit) };
        Ok((side, values.iter().map(cell).collect()))
    }

    fn reversed(self) -> Self {
        let labels = match self.labels {
            Labels::Names(names) => Labels::Names(names.into_iter().rev().collect()),
            Labels::Scale(scale) => Labels::Scale(scale.reversed()),
        };
        Self { labels, ..self }
    }

    /// At most about `max_ticks` labels, each with its position from 0 to 1.
    pub fn ticks(&self, max_ticks: usize) -> Vec<(f64, String)> {
        match &self.labels {
            Labels::Scale(scale) => scale.ticks(max_ticks.min(FEW_KEYS)),
            Labels::Names(names) => {
                let shown = names.iter().enumerate().step_by(self.cells.div_ceil(max_ticks.max(1)));
                let middle = |cell: usize| (cell as f64 + 0.5) / self.cells as f64;
                shown.map(|(cell, name)| (middle(cell), name.clone())).collect()
            }
        }
    }
}

/// Adds the steps that some rising keys leave out.
fn with_gaps_filled(keys: &[f64]) -> Vec<f64> {
    let step = keys.windows(2).map(|pair| pair[1] - pair[0]).fold(f64::INFINITY, f64::min);
    let up_to_next = |pair: &[f64]| {
        let (from, gap) = (pair[0], pair[1] - pair[0]);
        let steps = (gap / step).round();
        (0..steps as u32).map(move |done| from + gap * f64::from(done) / steps)
    };
    keys.windows(2).flat_map(up_to_next).chain(keys.last().copied()).collect()
}

impl Labels {
    /// The labels of some distinct keys, which rise.
    fn of_keys(keys: &[f64], unit: Unit) -> Self {
        let is_even =
            |step: f64| keys.windows(2).all(|pair| ((pair[1] - pair[0]) / step - 1.0).abs() < 0.01);
        if keys.len() > FEW_KEYS && !matches!(unit, Unit::Names(_)) && is_even(keys[1] - keys[0]) {
            let half_a_cell = 0.5 / (keys.len() - 1) as f64;
            return Self::Scale(PlotAxis::around(
                "",
                unit,
                false,
                keys.iter().copied(),
                half_a_cell,
            ));
        }
        let are_days = keys.iter().all(|seconds| seconds.rem_euclid(dates::DAY) == 0.0);
        let name = |&key: &f64| match &unit {
            Unit::Names(names) => names[key as usize].clone(),
            Unit::Time(calendar) => {
                dates::label(*calendar, key, if are_days { dates::DAY } else { dates::MINUTE })
            }
            Unit::Whole => key.to_string(),
            Unit::Real => format!("{:?}", key as f32).trim_end_matches(".0").to_owned(),
        };
        Self::Names(keys.iter().map(name).collect())
    }
}

/// Whether a key grows down the page, as the rows of a matrix and the pressure do.
fn runs_down(rows: &RecordBatch, column: usize) -> bool {
    let field = field(rows, column);
    match vertical_direction(field) {
        Some(direction) => direction == Direction::Down,
        None => field.data_type().is_integer() && !field.name().to_lowercase().starts_with("lat"),
    }
}

/// The two sides of a heat map, and its cells.
type Raster = (HeatMapAxis, HeatMapAxis, Vec<f64>);

/// Gives each combination of the keys one cell.
fn by_keys(
    rows: &RecordBatch,
    (x, y): (usize, usize),
    [x_title, y_title]: [String; 2],
    values: &[f64],
) -> Result<Raster> {
    let (across, columns) = HeatMapAxis::of_key(rows, x, x_title)?;
    let (mut down, mut lines) = HeatMapAxis::of_key(rows, y, y_title)?;
    let (width, height) = (across.cells, down.cells);
    if width * height > MAX_CELLS {
        return plan_err!("a heat map of {width} by {height} cells is too large. Round its keys");
    }
    if combinations(rows, &[x, y])?.1 < rows.num_rows() {
        let (x, y) = (name(rows, x), name(rows, y));
        return plan_err!(
            "several rows have the same {x} and {y}. Select one of each, or average them"
        );
    }
    if !runs_down(rows, y) {
        down = down.reversed();
        lines.iter_mut().for_each(|line| *line = height - 1 - *line);
    }
    let mut cells = vec![f64::NAN; width * height];
    (0..values.len()).for_each(|row| cells[lines[row] * width + columns[row]] = values[row]);
    Ok((across, down, cells))
}

/// Gives each spot of the drawing the value of the curved grid's cell that covers it.
fn by_places(
    grid: &CurvedGrid,
    (width, height): (usize, usize),
    [x_title, y_title]: [String; 2],
    values: &[f64],
) -> Result<Raster> {
    let (longitudes, latitudes) = grid.axes();
    let latitudes = latitudes.reversed();
    let cells = grid.sample(values, &latitudes.middles(height), &longitudes.middles(width))?;
    let side = |title, cells, scale| HeatMapAxis { title, cells, labels: Labels::Scale(scale) };
    Ok((side(x_title, width, longitudes), side(y_title, height, latitudes), cells))
}

impl HeatMap {
    pub fn new(
        rows: &RecordBatch,
        (x, y): (usize, usize),
        value: usize,
        spec: &PlotOptions,
        size: (usize, usize),
    ) -> Result<Self> {
        if spec.horizontal.is_log
            || spec.horizontal.limits != (None, None)
            || spec.error.is_some()
            || spec.series.is_some()
            || spec.band.is_some()
        {
            return plan_err!("a heat map takes no logx, xmin, xmax, error, series or band");
        }
        let (mut values, is_log) = (numbers(rows, value)?.0, spec.vertical.is_log);
        let hidden = values.iter_mut().filter(|value| !can_show(**value, is_log));
        hidden.for_each(|value| *value = f64::NAN);

        let curved = CurvedGrid::of(rows, x, y)?;
        let title_of = |options: &AxisOptions, column| match &options.title {
            Some(title) => label(title),
            None if curved.is_some() && is_in_radians(field(rows, column)) => {
                label(&format!("{} [degrees]", name(rows, column)))
            }
            None => label(&title(rows, column)),
        };
        let titles = [title_of(&spec.horizontal, x), title_of(&spec.vertical, y)];
        let (across, down, cells) = match curved {
            Some(grid) => by_places(&grid, size, titles, &values)?,
            None => by_keys(rows, (x, y), titles, &values)?,
        };
        report_left_out(
            values.iter().filter(|value| !value.is_nan()).count(),
            values.len(),
            is_log,
        )?;
        Ok(Self {
            across,
            down,
            colours: ColourScale::new(&title(rows, value), &values, spec)?,
            cells,
        })
    }

    /// The shade, from 0 to 1, of each of `width` by `height` spots. A spot that covers several cells
    /// shows their mean.
    pub fn shades(&self, width: usize, height: usize) -> Vec<Vec<Option<f64>>> {
        let (columns, lines) = (self.across.cells, self.down.cells);
        let covered = |spot: usize, spots: usize, cells: usize| match cells <= spots {
            true => {
                ((2 * spot + 1) * cells / (2 * spots))..((2 * spot + 1) * cells / (2 * spots) + 1)
            }
            false => spot * cells / spots..(spot + 1) * cells / spots,
        };
        let shade = |x: usize, y: usize| {
            let cells = covered(y, height, lines)
                .flat_map(|line| &self.cells[line * columns..][covered(x, width, columns)]);
            let (sum, count) = cells
                .filter(|cell| !cell.is_nan())
                .fold((0.0, 0.0), |(sum, count), cell| (sum + cell, count + 1.0));
            (count > 0.0)
                .then(|| self.colours.axis.position(sum / count).clamp(0.0, 1.0))
                .filter(|shade| !shade.is_nan())
        };
        (0..height).map(|y| (0..width).map(|x| shade(x, y)).collect()).collect()
    }
}
