//! Draws a figure in characters, for a terminal.

use plotters::style::RGBColor;

use super::band::edges_at;
use super::chart::{Chart, segments};
use super::figure::{Body, Figure};
use super::heat_map::HeatMap;

const MARKS: [char; 8] = ['●', '■', '▲', '◆', '○', '□', '△', '◇'];
const COLOURS: [u8; 7] = [33, 208, 35, 170, 160, 44, 142];
const SHADES: [char; 5] = ['·', '░', '▒', '▓', '█'];
/// The shades of a diverging scale, from the most negative value to the most positive one.
const SIGNS: [char; 5] = ['=', '-', '·', '+', '#'];

/// The longest label of a tick, in characters.
const MAX_LABEL_LEN: usize = 19;

type Ticks = Vec<(f64, String)>;

/// The lines below and above the drawing: titles, ticks and the legend.
const OTHER_LINES: usize = 5;

pub(super) fn draw(figure: &Figure, width: usize, height: usize, colour: bool) -> String {
    let height = height.saturating_sub(OTHER_LINES + usize::from(!figure.title.is_empty())).max(4);
    let picture = match &figure.body {
        Body::Chart(chart) => draw_chart(chart, width, height, colour),
        Body::HeatMap(heat) => draw_heat_map(heat, width, height, colour),
    };
    if figure.title.is_empty() { picture } else { format!("{}\n{picture}", figure.title) }
}

fn cell(position: f64, cells: usize) -> usize {
    ((position * cells as f64) as usize).min(cells - 1)
}

fn longest(ticks: &Ticks) -> usize {
    ticks.iter().map(|(_, text)| text.chars().count()).max().unwrap_or(0).min(MAX_LABEL_LEN)
}

/// The characters of a chart, as if its key ran from the left and its values from the top.
struct Sheet<'a> {
    chart: &'a Chart,
    cells: Vec<Vec<String>>,
    in_colour: bool,
    /// Whether series stand side by side, so that their bars do not hide each other.
    is_staggered: bool,
}

fn painted(series: usize, glyph: char, in_colour: bool) -> String {
    match in_colour {
        true => format!("\x1b[38;5;{}m{glyph}\x1b[0m", COLOURS[series % COLOURS.len()]),
        false => glyph.to_string(),
    }
}

impl<'a> Sheet<'a> {
    fn new(chart: &'a Chart, width: usize, height: usize, in_colour: bool) -> Self {
        let (columns, lines) = if chart.is_upright { (height, width) } else { (width, height) };
        let is_staggered = chart.x.gap() * columns as f64 >= (chart.series.len() + 1) as f64;
        Self { chart, cells: vec![vec![" ".to_owned(); columns]; lines], in_colour, is_staggered }
    }

    fn columns(&self) -> usize {
        self.cells[0].len()
    }

    fn line(&self, y: f64) -> usize {
        cell(1.0 - y, self.cells.len())
    }

    fn put(&mut self, series: usize, x: f64, line: usize, glyph: char) {
        let (mut column, last) = (cell(x, self.columns()), self.columns() - 1);
        if self.is_staggered {
            column = (column + series).saturating_sub(self.chart.series.len() / 2).min(last);
        }
        self.cells[line][column] = painted(series, glyph, self.in_colour);
    }

    fn draw_band(&mut self, series: usize) {
        for column in 0..self.columns() {
            let x = (column as f64 + 0.5) / self.columns() as f64;
            let Some((low, high)) = edges_at(&self.chart.series[series].band, x) else { continue };
            for line in self.line(high)..=self.line(low) {
                self.cells[line][column] = painted(series, '░', self.in_colour);
            }
        }
    }

    fn draw_bars(&mut self, series: usize) {
        let chart = self.chart;
        let [upper, middle, lower] =
            if chart.is_upright { ['┤', '─', '├'] } else { ['┬', '│', '┴'] };
        for point in
            chart.series[series].points.iter().filter(|point| (0.0..=1.0).contains(&point.x))
        {
            let bar = point.bar.filter(|(low, high)| *low <= 1.0 && *high >= 0.0);
            let Some((low, high)) = bar else { continue };
            for line in self.line(high)..=self.line(low) {
                let glyph = match line {
                    _ if line == self.line(high) && high <= 1.0 => upper,
                    _ if line == self.line(low) && low >= 0.0 => lower,
                    _ => middle,
                };
                self.put(series, point.x, line, glyph);
            }
        }
    }

    fn draw_line(&mut self, series: usize) {
        let chart = self.chart;
        for [a, b] in segments(&chart.series[series].points).filter(|_| chart.is_line) {
            let (columns, lines) = (self.columns() as f64, self.cells.len() as f64);
            let steps = ((b.0 - a.0) * columns).max((b.1 - a.1).abs() * lines) as u32 + 1;
            for fraction in (0..=steps).map(|step| f64::from(step) / f64::from(steps)) {
                let (x, y) = (a.0 + fraction * (b.0 - a.0), a.1 + fraction * (b.1 - a.1));
                self.put(series, x, self.line(y), '·');
            }
        }
    }

    fn draw_marks(&mut self, series: usize) {
        let chart = self.chart;
        for point in chart.series[series].points.iter().filter(|point| point.is_visible()) {
            self.put(series, point.x, self.line(point.y), MARKS[series % MARKS.len()]);
        }
    }

    /// The lines of the screen.
    fn into_lines(self) -> Vec<Vec<String>> {
        let turned =
            |column: usize| self.cells.iter().rev().map(|line| line[column].clone()).collect();
        match self.chart.is_upright {
            true => (0..self.columns()).rev().map(turned).collect(),
            false => self.cells,
        }
    }
}

fn draw_chart(chart: &Chart, width: usize, height: usize, colour: bool) -> String {
    let (horizontal, vertical) = chart.axes();
    let left: Ticks =
        vertical.ticks(height / 2).into_iter().map(|(at, text)| (1.0 - at, text)).collect();
    let width = width.saturating_sub(longest(&left) + 2).max(8);
    let mut sheet = Sheet::new(chart, width, height, colour);
    for layer in [Sheet::draw_band, Sheet::draw_bars, Sheet::draw_line, Sheet::draw_marks] {
        (0..chart.series.len()).for_each(|series| layer(&mut sheet, series));
    }
    let bottom = horizontal.ticks(width / (longest(&horizontal.ticks(8)) + 4));
    let frame = framed(&sheet.into_lines(), (&horizontal.title, &bottom), (&vertical.title, &left));
    frame + &legend(chart, width, colour)
}

fn legend(chart: &Chart, width: usize, colour: bool) -> String {
    let names = || chart.series.iter().map(|series| &series.name);
    let entry = |(n, name)| format!("{} {name}", painted(n, MARKS[n % MARKS.len()], colour));
    let named = names().enumerate().filter(|(_, name)| !name.is_empty());
    let entries = Vec::from_iter(named.map(entry));
    let widest = names().map(|name| name.chars().count() + 5).max().unwrap_or(1);
    entries
        .chunks((width / widest).max(1))
        .map(|line| "\n".to_owned() + &line.join("   "))
        .collect()
}

fn draw_heat_map(heat: &HeatMap, width: usize, height: usize, colour: bool) -> String {
    let (columns, lines) = (heat.across.cells, heat.down.cells);
    // Each cell gets a whole number of characters, if the cells fit.
    let even = |room: usize, cells: usize, max_per_cell: usize| {
        if cells <= room { cells * (room / cells).min(max_per_cell) } else { room }
    };
    let height = even(height, lines, 2);
    let left = heat.down.ticks(height);
    let width = even(width.saturating_sub(longest(&left) + 2).max(8), columns, 5);
    let glyphs = if heat.colours.is_diverging() { SIGNS } else { SHADES };
    let paint = |shade: Option<f64>| match shade {
        None => " ".to_owned(),
        Some(shade) if colour => {
            let RGBColor(red, green, blue) = heat.colours.colour(shade);
            format!("\x1b[38;2;{red};{green};{blue}m█\x1b[0m")
        }
        Some(shade) => glyphs[cell(heat.colours.tone(shade), glyphs.len())].to_string(),
    };
    let shades = heat.shades(width, height).into_iter();
    let cells: Vec<Vec<_>> = shades.map(|line| line.into_iter().map(paint).collect()).collect();
    let bottom = heat.across.ticks(width / (longest(&heat.across.ticks(usize::MAX)) + 2));
    let text = framed(&cells, (&heat.across.title, &bottom), (&heat.down.title, &left));
    let bar: String = (0..40).map(|step| paint(Some((f64::from(step) + 0.5) / 40.0))).collect();
    let scale = &heat.colours.axis;
    format!("{text}\n{bar} {}\n{}", scale.title, labels(&scale.ticks(4), 0, 40))
}

/// A line with each label under its tick, unless it would touch the one before.
fn labels(ticks: &Ticks, indent: usize, width: usize) -> String {
    let mut line = String::new();
    for (at, text) in ticks {
        let (text, used): (String, _) =
            (text.chars().take(MAX_LABEL_LEN).collect(), line.chars().count());
        let len = text.chars().count();
        let start = (indent + cell(*at, width))
            .saturating_sub(len / 2)
            .min((indent + width).saturating_sub(len));
        if used == 0 || start > used {
            line += &format!("{}{text}", " ".repeat(start - used));
        }
    }
    line
}

/// Adds the axes, ticks and titles around the cells. The ticks on the left count from the top.
fn framed(
    cells: &[Vec<String>],
    (x_title, bottom): (&str, &Ticks),
    (y_title, left): (&str, &Ticks),
) -> String {
    let (margin, width) = (longest(left), cells[0].len());
    let mut text = format!("{y_title}\n");
    for (number, line) in cells.iter().enumerate() {
        let tick = left.iter().find(|(at, _)| cell(*at, cells.len()) == number);
        let (name, edge) = tick.map_or(("", '│'), |(_, name)| (name, '┤'));
        text += format!("{name:>margin$.margin$} {edge}{}", line.concat()).trim_end();
        text.push('\n');
    }
    let has_tick = |column: usize| bottom.iter().any(|(at, _)| cell(*at, width) == column);
    let rule: String = (0..width).map(|column| if has_tick(column) { '┬' } else { '─' }).collect();
    let (names, title) = (labels(bottom, margin + 2, width), format!("{x_title:^width$}"));
    text + &format!("{:margin$} └{rule}\n{names}\n{:margin$}  {}", "", "", title.trim_end())
}
