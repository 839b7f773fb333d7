//! Draws a figure in characters, for a terminal.

use plotters::style::RGBColor;
use plotters::style::colors::colormaps::ViridisRGB;

use super::band::edges_at;
use super::figure::{Body, Chart, Figure, HeatMap, segments};

const MARKS: [char; 8] = ['●', '■', '▲', '◆', '○', '□', '△', '◇'];
const COLOURS: [u8; 7] = [33, 208, 35, 170, 160, 44, 142];
const SHADES: [char; 5] = ['·', '░', '▒', '▓', '█'];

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

fn draw_chart(chart: &Chart, width: usize, height: usize, colour: bool) -> String {
    let left: Ticks =
        chart.y.ticks(height / 2).into_iter().map(|(at, text)| (1.0 - at, text)).collect();
    let width = width.saturating_sub(longest(&left) + 2).max(8);
    let paint = |series: usize, glyph: char| match colour {
        true => format!("\x1b[38;5;{}m{glyph}\x1b[0m", COLOURS[series % COLOURS.len()]),
        false => glyph.to_string(),
    };
    let mut cells = vec![vec![" ".to_owned(); width]; height];
    let (line, count) = (|y: f64| cell(1.0 - y, height), chart.series.len());
    // Series stand side by side where there is room, so that their bars do not hide each other.
    let has_room = chart.series.iter().all(|(_, points)| points.len() * (count + 1) <= width);
    let column = |series: usize, x: f64| match has_room {
        true => (cell(x, width) + series).saturating_sub(count / 2).min(width - 1),
        false => cell(x, width),
    };
    for (series, band, at) in chart
        .bands
        .iter()
        .enumerate()
        .flat_map(|(series, band)| (0..width).map(move |at| (series, band, at)))
    {
        if let Some((low, high)) = edges_at(band, (at as f64 + 0.5) / width as f64) {
            cells[line(high)..=line(low)].iter_mut().for_each(|row| row[at] = paint(series, '░'));
        }
    }
    let points = || {
        chart
            .series
            .iter()
            .enumerate()
            .flat_map(|(n, (_, points))| points.iter().map(move |point| (n, point)))
    };
    for (series, point) in points().filter(|(_, point)| (0.0..=1.0).contains(&point.x)) {
        let Some((low, high)) = point.bar.filter(|(low, high)| *low <= 1.0 && *high >= 0.0) else {
            continue;
        };
        for (at, row) in cells.iter_mut().enumerate().take(line(low) + 1).skip(line(high)) {
            let glyph = match at {
                _ if at == line(high) && high <= 1.0 => '┬',
                _ if at == line(low) && low >= 0.0 => '┴',
                _ => '│',
            };
            row[column(series, point.x)] = paint(series, glyph);
        }
    }
    for (series, (_, points)) in chart.series.iter().enumerate().filter(|_| chart.is_line) {
        for [a, b] in segments(points) {
            let steps =
                ((b.0 - a.0) * width as f64).max((b.1 - a.1).abs() * height as f64) as u32 + 1;
            for fraction in (0..=steps).map(|step| f64::from(step) / f64::from(steps)) {
                let (x, y) = (a.0 + fraction * (b.0 - a.0), a.1 + fraction * (b.1 - a.1));
                cells[line(y)][column(series, x)] = paint(series, '·');
            }
        }
    }
    for (series, point) in points().filter(|(_, point)| point.is_visible()) {
        cells[line(point.y)][column(series, point.x)] = paint(series, MARKS[series % MARKS.len()]);
    }
    let bottom = chart.x.ticks(width / (longest(&chart.x.ticks(8)) + 4));
    let mut text = framed(&cells, (&chart.x.title, &bottom), (&chart.y.title, &left));
    let named = chart.series.iter().enumerate().filter(|(_, (name, _))| !name.is_empty());
    let legend: Vec<_> = named
        .map(|(n, (name, _))| format!("{} {name}", paint(n, MARKS[n % MARKS.len()])))
        .collect();
    let widest = chart.series.iter().map(|(name, _)| name.chars().count() + 5).max().unwrap_or(1);
    legend
        .chunks((width / widest).max(1))
        .for_each(|entries| text += &format!("\n{}", entries.join("   ")));
    text
}

fn draw_heat_map(heat: &HeatMap, width: usize, height: usize, colour: bool) -> String {
    let (columns, lines) = (heat.across.names.len(), heat.down.names.len());
    // Each cell gets a whole number of characters, if the cells fit.
    let even = |room: usize, cells: usize, max_per_cell: usize| {
        if cells <= room { cells * (room / cells).min(max_per_cell) } else { room }
    };
    let height = even(height, lines, 2);
    let left = heat.down.ticks(height);
    let width = even(width.saturating_sub(longest(&left) + 2).max(8), columns, 5);
    let paint = |shade: Option<f64>| match shade {
        None => " ".to_owned(),
        Some(shade) if colour => {
            let RGBColor(red, green, blue) = ViridisRGB::get_color(shade);
            format!("\x1b[38;2;{red};{green};{blue}m█\x1b[0m")
        }
        Some(shade) => SHADES[cell(shade, SHADES.len())].to_string(),
    };
    let shades = heat.shades(width, height).into_iter();
    let cells: Vec<Vec<_>> = shades.map(|line| line.into_iter().map(paint).collect()).collect();
    let bottom = heat.across.ticks(width / (longest(&heat.across.ticks(usize::MAX)) + 2));
    let text = framed(&cells, (&heat.across.title, &bottom), (&heat.down.title, &left));
    let bar: String = (0..40).map(|step| paint(Some((f64::from(step) + 0.5) / 40.0))).collect();
    format!("{text}\n{bar} {}\n{}", heat.colours.title, labels(&heat.colours.ticks(4), 0, 40))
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
