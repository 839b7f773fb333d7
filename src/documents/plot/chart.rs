//! A chart: series of points or lines, with their error bars and bands.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, plan_err};

use super::axis::{PlotAxis, Unit, label};
use super::band;
use super::columns::{
    Direction, can_show, field, name, numbers, report_left_out, title, vertical_direction,
};
use super::options::{AxisOptions, PlotKind, PlotOptions};
use super::roles::{Roles, combinations};
use crate::storage::natural_order;
use crate::warnings::warning;

const MAX_SERIES: usize = 16;

/// Series of more points than this are drawn as lines, unless they have errors.
const MANY_POINTS: usize = 100;

/// The share of an axis's span that stays free at each end.
const MARGIN: f64 = 0.05;

pub(super) struct Chart {
    /// The axis of the key.
    pub x: PlotAxis,
    /// The axis of the values.
    pub y: PlotAxis,
    pub series: Vec<Series>,
    pub is_line: bool,
    /// Whether `x` is drawn as the vertical axis and `y` as the horizontal one, as in a profile.
    pub is_upright: bool,
}

pub(super) struct Series {
    pub name: String,
    /// In the order of their positions along `x`.
    pub points: Vec<Point>,
    /// The middle and the edges of its band, in the same order.
    pub band: Vec<Point>,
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

/// The numbers of a chart, for each row of the result.
struct Numbers<'a> {
    xs: Vec<f64>,
    ys: Vec<f64>,
    errors: Vec<f64>,
    band: Vec<[f64; 3]>,
    x_options: &'a AxisOptions,
    y_options: &'a AxisOptions,
}

impl Numbers<'_> {
    fn rows(&self) -> std::ops::Range<usize> {
        0..self.xs.len()
    }

    fn has_place(&self, row: usize) -> bool {
        can_show(self.xs[row], self.x_options.is_log)
    }

    fn has_point(&self, row: usize) -> bool {
        self.has_place(row) && can_show(self.ys[row], self.y_options.is_log)
    }

    fn has_band(&self, row: usize) -> bool {
        self.has_place(row) && can_show(self.band[row][1], self.y_options.is_log)
    }

    fn is_only_band(&self, row: usize) -> bool {
        self.has_band(row) && self.ys[row].is_nan()
    }

    fn bar(&self, row: usize) -> [f64; 2] {
        [-1.0, 1.0].map(|side| self.ys[row] + side * self.errors[row].abs())
    }

    /// Warns of rows without a point, and of points without the error bar that the others have.
    fn report_gaps(&self, has_errors: bool) -> Result<()> {
        let shown = || self.rows().filter(|row| self.has_point(*row));
        let meant = self.rows().filter(|row| !self.is_only_band(*row)).count();
        report_left_out(shown().count(), meant, self.x_options.is_log || self.y_options.is_log)?;
        let without_bar = shown().filter(|row| has_errors && self.errors[*row].is_nan()).count();
        if without_bar > 0 {
            let rows = self.xs.len();
            warning!("drawn without a bar, since the error is NULL: {without_bar} of {rows} rows");
        }
        Ok(())
    }

    fn x_axis(&self, title: &str, unit: Unit) -> Result<PlotAxis> {
        let drawn = self.rows().filter(|row| self.has_point(*row) || self.has_band(*row));
        let places = drawn.map(|row| self.xs[row]);
        PlotAxis::with_options(self.x_options, title, unit, places, MARGIN)
    }

    /// The axis that spans the bars and the bands within the ends of `x`.
    fn y_axis(&self, title: &str, unit: Unit, x: &PlotAxis) -> Result<PlotAxis> {
        let within = || self.rows().filter(|row| (0.0..=1.0).contains(&x.position(self.xs[*row])));
        let points = || within().filter(|row| self.has_point(*row));
        if points().next().is_none() {
            let letter = self.x_options.letter;
            return plan_err!("no point lies between {letter}min and {letter}max");
        }
        let bars = points().flat_map(|row| self.bar(row).into_iter().chain([self.ys[row]]));
        let bands = within().filter(|row| self.has_band(*row)).flat_map(|row| self.band[row]);
        let (lowest, highest) = self.y_options.limits;
        let limited =
            |end: f64| end.max(lowest.unwrap_or(f64::MIN)).min(highest.unwrap_or(f64::MAX));
        let reach = bars.chain(bands).filter(|end| !end.is_nan()).map(limited);
        PlotAxis::with_options(self.y_options, title, unit, reach, MARGIN)
    }

    /// The series of some rows. A row without a value stays, as a gap in its line.
    fn series(&self, name: String, mut rows: Vec<usize>, x: &PlotAxis, y: &PlotAxis) -> Series {
        let place = |row: usize| x.position(self.xs[row]);
        rows.retain(|row| self.has_place(*row));
        rows.sort_by(|a, b| place(*a).total_cmp(&place(*b)));
        let point = |&row: &usize| match self.has_point(row) {
            true => {
                let [low, high] = self.bar(row).map(|end| y.position(end));
                let bar = (!self.errors[row].is_nan()).then_some((low, high));
                Point { x: place(row), y: y.position(self.ys[row]), bar }
            }
            false => Point { x: place(row), y: f64::NAN, bar: None },
        };
        let edges = |&row: &usize| {
            let [low, middle, high] = self.band[row].map(|edge| y.position(edge));
            Point { x: place(row), y: middle, bar: Some((low, high)) }
        };
        Series {
            name,
            points: rows.iter().filter(|row| !self.is_only_band(**row)).map(point).collect(),
            band: rows.iter().filter(|row| self.has_band(**row)).map(edges).collect(),
        }
    }
}

impl Chart {
    pub fn new(rows: &RecordBatch, roles: &Roles, spec: &PlotOptions) -> Result<Self> {
        if spec.is_diverging.is_some() {
            return plan_err!("only a heat map takes the option diverging");
        }
        let (xs, x_unit) = match roles.x {
            Some(x) => numbers(rows, x)?,
            None => ((1..=rows.num_rows()).map(|row| row as f64).collect(), Unit::Whole),
        };
        let (ys, y_unit) = numbers(rows, roles.value)?;
        let errors = match roles.error.map(|error| numbers(rows, error)).transpose()? {
            None => vec![f64::NAN; ys.len()],
            Some((errors, Unit::Real | Unit::Whole)) => errors,
            Some(_) => return plan_err!("the errors must be numbers"),
        };
        let (x_options, y_options) = match roles.is_upright {
            true => (&spec.vertical, &spec.horizontal),
            false => (&spec.horizontal, &spec.vertical),
        };
        let band = band::edges(rows, roles.band)?;
        let numbers = Numbers { xs, ys, errors, band, x_options, y_options };
        numbers.report_gaps(roles.error.is_some())?;

        let direction = roles.x.and_then(|x| vertical_direction(field(rows, x)));
        let runs_down = direction == Some(Direction::Down) || matches!(x_unit, Unit::Names(_));
        let x = numbers.x_axis(&roles.x.map_or("row".into(), |x| title(rows, x)), x_unit)?;
        let x = if roles.is_upright && runs_down { x.reversed() } else { x };
        let y = numbers.y_axis(&title(rows, roles.value), y_unit, &x)?;
        let groups = rows_of_series(rows, &roles.series)?.into_iter();
        let series = Vec::from_iter(groups.map(|(name, rows)| numbers.series(name, rows, &x, &y)));

        let is_profile = roles.is_upright && direction.is_some();
        let is_curve = |Series { points, .. }: &Series| {
            (is_profile || points.len() > MANY_POINTS) && points.is_sorted_by(|a, b| a.x < b.x)
        };
        let is_line = match spec.kind {
            Some(kind) => kind == PlotKind::Line,
            None => roles.error.is_none() && series.iter().all(is_curve),
        };
        Ok(Self { x, y, series, is_line, is_upright: roles.is_upright })
    }

    /// The horizontal and the vertical axis.
    pub fn axes(&self) -> (&PlotAxis, &PlotAxis) {
        if self.is_upright { (&self.y, &self.x) } else { (&self.x, &self.y) }
    }
}

/// Each series' name and rows, in the order of the names.
fn rows_of_series(rows: &RecordBatch, columns: &[usize]) -> Result<Vec<(String, Vec<usize>)>> {
    let (series_of_row, count) = combinations(rows, columns)?;
    if count > MAX_SERIES {
        let names = Vec::from_iter(columns.iter().map(|&column| name(rows, column))).join(" and ");
        return plan_err!(
            "{names} would make {count} series, and a plot takes {MAX_SERIES}. Select or average rows, or set series to none"
        );
    }
    let mut groups = vec![Vec::new(); count];
    series_of_row.into_iter().zip(0..).for_each(|(series, row)| groups[series].push(row));
    let named = |group: Vec<usize>| {
        let part = |&column: &usize| {
            let value = array_value_to_string(rows.column(column), group[0])?;
            Ok(format!("{} = {value}", name(rows, column)))
        };
        let parts = columns.iter().map(part).collect::<Result<Vec<_>>>()?;
        Ok((label(&parts.join(", ")), group))
    };
    let mut series = groups.into_iter().map(named).collect::<Result<Vec<_>>>()?;
    series.sort_by(|a, b| natural_order(&a.0, &b.0));
    Ok(series)
}
