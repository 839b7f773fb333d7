//! Turns a result into a figure, a chart of points or a heat map, whichever way it will be drawn.

use std::ops::RangeInclusive;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, plan_datafusion_err, plan_err};

use super::axis::{self, PlotAxis, Unit, label, numbers};
use super::roles::{Roles, combinations};
use super::{MAX_ROWS, band};
use crate::formats::options::Options;
use crate::warnings::warning;

const MAX_SERIES: usize = 16;

/// Series of more points than this are drawn as lines, unless they have errors.
const MANY_POINTS: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PlotKind {
    Points,
    Line,
    Heatmap,
}

/// The options of a plot.
pub(super) struct PlotOptions {
    pub kind: Option<PlotKind>,
    pub x: Option<String>,
    pub y: Option<String>,
    pub value: Option<String>,
    pub error: Option<String>,
    pub series: Option<Vec<String>>,
    pub band: Option<String>,
    log_x: bool,
    log_value: bool,
    x_limits: (Option<f64>, Option<f64>),
    value_limits: (Option<f64>, Option<f64>),
    title: Option<String>,
    x_title: Option<String>,
    y_title: Option<String>,
    pub width: Option<usize>,
    pub height: Option<usize>,
}

impl PlotOptions {
    pub fn new(mut given: Options, sizes: RangeInclusive<usize>) -> Result<Self> {
        let kind = match given.take::<String>("kind")?.map(|kind| kind.to_lowercase()).as_deref() {
            None => None,
            Some("points") => Some(PlotKind::Points),
            Some("line") => Some(PlotKind::Line),
            Some("heatmap") => Some(PlotKind::Heatmap),
            Some(other) => {
                return plan_err!("kind: expected points, line or heatmap, found '{other}'");
            }
        };
        let spec = Self {
            kind,
            x: given.take("x")?,
            y: given.take("y")?,
            value: given.take("value")?,
            error: given.take("error")?,
            series: given.take("series")?,
            band: given.take("band")?,
            log_x: given.take("logx")?.unwrap_or(false),
            log_value: given.take("logy")?.or(given.take("log")?).unwrap_or(false),
            x_limits: (given.take("xmin")?, given.take("xmax")?),
            value_limits: (given.take("ymin")?, given.take("ymax")?),
            title: given.take("title")?,
            x_title: given.take("xlabel")?,
            y_title: given.take("ylabel")?,
            width: given.take("width")?,
            height: given.take("height")?,
        };
        given.finish()?;
        if spec.width.iter().chain(&spec.height).any(|size| !sizes.contains(size)) {
            return plan_err!("width and height must be from {} to {}", sizes.start(), sizes.end());
        }
        Ok(spec)
    }
}

pub(super) struct Figure {
    pub title: String,
    pub body: Body,
}

pub(super) enum Body {
    Chart(Chart),
    HeatMap(HeatMap),
}

pub(super) struct Chart {
    pub x: PlotAxis,
    pub y: PlotAxis,
    /// Each series' name, and its points from left to right.
    pub series: Vec<(String, Vec<Point>)>,
    /// For each series, the middle and the edges of its band.
    pub bands: Vec<Vec<Point>>,
    pub is_line: bool,
}

/// A point's positions along the axes. Those from 0 to 1 lie within the frame.
#[derive(Clone, Copy)]
pub(super) struct Point {
    pub x: f64,
    pub y: f64,
    pub bar: Option<(f64, f64)>,
}

impl Point {
    pub fn is_visible(&self) -> bool {
        (0.0..=1.0).contains(&self.x) && (0.0..=1.0).contains(&self.y)
    }
}

/// The parts of a series' line that lie within the frame.
pub(super) fn segments(points: &[Point]) -> impl Iterator<Item = [(f64, f64); 2]> {
    points.windows(2).filter_map(|pair| {
        let (a, b, mut visible) = (pair[0], pair[1], (0.0_f64, 1.0_f64));
        for (from, to) in [(a.x, b.x), (a.y, b.y)] {
            if !(to - from).is_finite() || (from == to && !(0.0..=1.0).contains(&from)) {
                return None;
            } else if from != to {
                let [low, high] = [0.0, 1.0].map(|edge| (edge - from) / (to - from));
                visible = (visible.0.max(low.min(high)), visible.1.min(low.max(high)));
            }
        }
        let at = |fraction: f64| (a.x + fraction * (b.x - a.x), a.y + fraction * (b.y - a.y));
        (visible.0 < visible.1).then(|| [at(visible.0), at(visible.1)])
    })
}

/// One side of a heat map: a name for each cell along it, from the left or from the top.
pub(super) struct HeatMapAxis {
    pub title: String,
    pub names: Vec<String>,
}

pub(super) struct HeatMap {
    pub across: HeatMapAxis,
    pub down: HeatMapAxis,
    pub colours: PlotAxis,
    /// The cells' values, row after row; NaN where there is none.
    cells: Vec<f64>,
}

impl Figure {
    pub fn new(rows: &RecordBatch, spec: &PlotOptions) -> Result<Self> {
        if rows.num_rows() == 0 {
            return plan_err!("there are no rows to draw");
        }
        let roles = Roles::of(rows, spec)?;
        let body = match roles.x.zip(roles.y) {
            Some(keys) => Body::HeatMap(HeatMap::new(rows, keys, roles.value, spec)?),
            None => Body::Chart(Chart::new(rows, &roles, spec)?),
        };
        Ok(Self { title: label(spec.title.as_deref().unwrap_or_default()), body })
    }
}

fn name(rows: &RecordBatch, column: usize) -> &str {
    rows.schema_ref().field(column).name()
}

/// A column's name with its units, which CF writes as `1` if there are none.
fn title(rows: &RecordBatch, column: usize) -> String {
    let units = rows.schema_ref().field(column).metadata().get("units").map(|units| units.trim());
    match units.filter(|units| !["", "1"].contains(units)) {
        Some(units) => format!("{} [{units}]", name(rows, column)),
        None => name(rows, column).to_owned(),
    }
}

fn can_show(value: f64, is_log: bool) -> bool {
    value.is_finite() && (value > 0.0 || !is_log)
}

fn report_left_out(shown: usize, rows: usize, is_log: bool) -> Result<()> {
    let cause = if is_log { "NULL, not finite or not positive" } else { "NULL or not finite" };
    if shown == 0 {
        return plan_err!("there is nothing to draw: every row is {cause}");
    } else if shown < rows {
        warning!("not drawn, being {cause}: {} of {rows} rows", rows - shown);
    }
    Ok(())
}

fn limited(axis: PlotAxis, limits: (Option<f64>, Option<f64>), name: char) -> Result<PlotAxis> {
    axis.limited(limits).ok_or_else(|| {
        plan_datafusion_err!(
            "{name}min and {name}max leave no range. On a log axis they must be positive"
        )
    })
}

impl Chart {
    fn new(rows: &RecordBatch, roles: &Roles, spec: &PlotOptions) -> Result<Self> {
        let (xs, x_unit) = match roles.x {
            Some(x) => numbers(rows.column(x))?,
            None => ((1..=rows.num_rows()).map(|row| row as f64).collect(), Unit::Whole),
        };
        let (ys, y_unit) = numbers(rows.column(roles.value))?;
        let errors = match roles.error.map(|error| numbers(rows.column(error))).transpose()? {
            None => vec![f64::NAN; ys.len()],
            Some((errors, Unit::Real | Unit::Whole)) => errors,
            Some(_) => return plan_err!("the errors must be numbers"),
        };
        let shows =
            |row: &usize| can_show(xs[*row], spec.log_x) && can_show(ys[*row], spec.log_value);
        let shown: Vec<_> = (0..ys.len()).filter(shows).collect();
        let band = band::edges(rows, roles.band)?;
        let has_band =
            |row: &usize| can_show(xs[*row], spec.log_x) && can_show(band[*row][1], spec.log_value);
        let banded: Vec<_> = (0..ys.len()).filter(has_band).collect();
        let only_banded = banded.iter().filter(|row| ys[**row].is_nan()).count();
        report_left_out(shown.len(), ys.len() - only_banded, spec.log_x || spec.log_value)?;

        let without_error =
            shown.iter().filter(|&&row| roles.error.is_some() && errors[row].is_nan()).count();
        if without_error > 0 {
            warning!(
                "drawn without a bar, since the error is NULL: {without_error} of {} rows",
                ys.len()
            );
        }

        let x_title =
            spec.x_title.clone().or(roles.x.map(|x| title(rows, x))).unwrap_or("row".into());
        let x = PlotAxis::around(
            &x_title,
            x_unit,
            spec.log_x,
            shown.iter().chain(&banded).map(|&row| xs[row]),
            0.05,
        );
        let x = limited(x, spec.x_limits, 'x')?;
        let ends = |row: usize| [-1.0, 0.0, 1.0].map(|side| ys[row] + side * errors[row].abs());
        let within =
            || shown.iter().copied().filter(|&row| (0.0..=1.0).contains(&x.position(xs[row])));
        if within().next().is_none() {
            return plan_err!("no point lies between xmin and xmax");
        }
        let y_title = spec.y_title.clone().unwrap_or(title(rows, roles.value));
        let (lower_limit, upper_limit) = spec.value_limits;
        let reach = within().flat_map(|row| ends(row).into_iter().chain([ys[row]]));
        let reach = reach
            .chain(
                banded
                    .iter()
                    .filter(|&&row| (0.0..=1.0).contains(&x.position(xs[row])))
                    .flat_map(|&row| band[row]),
            )
            .filter(|end| !end.is_nan())
            .map(|end| {
                end.max(lower_limit.unwrap_or(f64::MIN)).min(upper_limit.unwrap_or(f64::MAX))
            });
        let y = limited(
            PlotAxis::around(&y_title, y_unit, spec.log_value, reach, 0.05),
            spec.value_limits,
            'y',
        )?;

        let (series_of_row, count) = combinations(rows, &roles.series)?;
        if count > MAX_SERIES {
            let names: Vec<_> = roles.series.iter().map(|&column| name(rows, column)).collect();
            return plan_err!(
                "{} would make {count} series, and a plot takes {MAX_SERIES}. Select or average rows, or set series to none",
                names.join(" and ")
            );
        }
        // A row without a value stays, as a gap in its line.
        let mut placed: Vec<_> =
            (0..xs.len()).filter(|&row| can_show(xs[row], spec.log_x)).collect();
        placed.sort_by(|a, b| xs[*a].total_cmp(&xs[*b]));
        let mut series = Vec::new();
        for first in (0..count)
            .filter_map(|number| series_of_row.iter().position(|series| *series == number))
        {
            let part = |&column: &usize| {
                Ok(format!(
                    "{} = {}",
                    name(rows, column),
                    array_value_to_string(rows.column(column), first)?
                ))
            };
            let parts = roles.series.iter().map(part).collect::<Result<Vec<_>>>()?;
            let series_rows =
                || placed.iter().filter(|&&row| series_of_row[row] == series_of_row[first]);
            let edges = series_rows().filter(|row| has_band(row)).map(|&row| {
                let [low, middle, high] = band[row].map(|edge| y.position(edge));
                Point { x: x.position(xs[row]), y: middle, bar: Some((low, high)) }
            });
            let points =
                series_rows().filter(|&&row| !(has_band(&row) && ys[row].is_nan())).map(|&row| {
                    let [low, _, high] = ends(row).map(|end| y.position(end));
                    let bar = (shows(&row) && !errors[row].is_nan()).then_some((low, high));
                    Point {
                        x: x.position(xs[row]),
                        y: if shows(&row) { y.position(ys[row]) } else { f64::NAN },
                        bar,
                    }
                });
            series.push(((label(&parts.join(", ")), points.collect::<Vec<_>>()), edges.collect()));
        }
        series.sort_by(|a, b| crate::storage::natural_order(&a.0.0, &b.0.0));
        let (series, bands): (Vec<_>, Vec<_>) = series.into_iter().unzip();
        let is_curve = |(_, points): &(String, Vec<Point>)| {
            points.len() > MANY_POINTS && points.is_sorted_by(|a, b| a.x < b.x)
        };
        let is_line =
            spec.kind.map_or(roles.error.is_none() && series.iter().all(is_curve), |kind| {
                kind == PlotKind::Line
            });
        Ok(Self { x, y, series, bands, is_line })
    }
}

impl HeatMapAxis {
    /// Makes the side for a key column, and returns each row's cell along it. Only values that occur get a
    /// cell.
    fn new(rows: &RecordBatch, column: usize, given: Option<&str>) -> Result<(Self, Vec<usize>)> {
        let (values, unit) = numbers(rows.column(column))?;
        if values.iter().any(|value| value.is_nan()) {
            return plan_err!("a heat map's key '{}' must not be NULL or NaN", name(rows, column));
        }
        let mut distinct = values.clone();
        distinct.sort_by(f64::total_cmp);
        distinct.dedup();
        let step = distinct
            .iter()
            .map(|at| at.rem_euclid(86400.0))
            .find(|rest| *rest > 0.0)
            .map_or(86400.0, |_| 60.0);
        let names = distinct.iter().map(|&value| match &unit {
            Unit::Names(names) => names[value as usize].clone(),
            Unit::Time => axis::time(value, step),
            Unit::Whole => value.to_string(),
            Unit::Real => format!("{:?}", value as f32).trim_end_matches(".0").to_owned(),
        });
        let side =
            Self { title: label(given.unwrap_or(&title(rows, column))), names: names.collect() };
        Ok((
            side,
            values.iter().map(|value| distinct.partition_point(|other| other < value)).collect(),
        ))
    }

    /// At most `max_ticks` names, each with the position of its cell's middle from 0 to 1.
    pub fn ticks(&self, max_ticks: usize) -> Vec<(f64, String)> {
        let len = self.names.len();
        let names = self.names.iter().enumerate().step_by(len.div_ceil(max_ticks.max(1)));
        names.map(|(cell, name)| ((cell as f64 + 0.5) / len as f64, name.clone())).collect()
    }
}

impl HeatMap {
    fn new(
        rows: &RecordBatch,
        (x, y): (usize, usize),
        value: usize,
        spec: &PlotOptions,
    ) -> Result<Self> {
        if spec.log_x
            || spec.x_limits != (None, None)
            || spec.error.is_some()
            || spec.series.is_some()
            || spec.band.is_some()
        {
            return plan_err!("a heat map takes no logx, xmin, xmax, error, series or band");
        }
        let (across, columns) = HeatMapAxis::new(rows, x, spec.x_title.as_deref())?;
        let (mut down, mut lines) = HeatMapAxis::new(rows, y, spec.y_title.as_deref())?;
        let (width, height) = (across.names.len(), down.names.len());
        if width * height > 4 * MAX_ROWS {
            return plan_err!(
                "a heat map of {width} by {height} cells is too large. Round its keys"
            );
        }
        // A matrix's rows run down the page; a map's coordinates run up.
        if !rows.column(y).data_type().is_integer()
            || name(rows, y).to_lowercase().starts_with("lat")
        {
            down.names.reverse();
            lines.iter_mut().for_each(|line| *line = height - 1 - *line);
        }
        if combinations(rows, &[x, y])?.1 < rows.num_rows() {
            let (x, y) = (name(rows, x), name(rows, y));
            return plan_err!(
                "several rows have the same {x} and {y}. Select one of each, or average them"
            );
        }
        let (values, mut cells) = (numbers(rows.column(value))?.0, vec![f64::NAN; width * height]);
        let shown = || (0..values.len()).filter(|&row| can_show(values[row], spec.log_value));
        report_left_out(shown().count(), values.len(), spec.log_value)?;
        shown().for_each(|row| cells[lines[row] * width + columns[row]] = values[row]);
        let colours = PlotAxis::around(
            &title(rows, value),
            Unit::Real,
            spec.log_value,
            cells.iter().copied(),
            0.0,
        );
        Ok(Self { across, down, colours: limited(colours, spec.value_limits, 'y')?, cells })
    }

    /// The colour, from 0 to 1, of each of `width` by `height` spots. A spot that covers several cells
    /// shows their mean.
    pub fn shades(&self, width: usize, height: usize) -> Vec<Vec<Option<f64>>> {
        let (columns, lines) = (self.across.names.len(), self.down.names.len());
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
                .then(|| self.colours.position(sum / count).clamp(0.0, 1.0))
                .filter(|shade| !shade.is_nan())
        };
        (0..height).map(|y| (0..width).map(|x| shade(x, y)).collect()).collect()
    }
}
