//! Draws a figure as SVG or PNG.

use std::collections::HashSet;

use datafusion::common::{Result, exec_datafusion_err};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::band::edges_at;
use super::chart::{Chart, Point, segments};
use super::colours::ColourScale;
use super::figure::{Body, Figure};
use super::heat_map::HeatMap;

/// Okabe and Ito's colours, which readers with a colour deficiency can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
const INK: RGBColor = RGBColor(40, 40, 40);
const GRID: RGBColor = RGBColor(228, 228, 228);
/// Missing cells, where white stands for zero.
const MISSING: RGBColor = RGBColor(170, 170, 170);
const FONT: &str = "sans-serif";

/// About the width of a character of a label, in pixels.
const CHARACTER_WIDTH: f64 = 9.0;

/// The longest label of a tick or a series, in characters.
const MAX_LABEL_LEN: usize = 24;

/// A PNG is drawn this many times larger and then averaged, which smooths its edges.
const OVERSAMPLING: usize = 3;

type Spot = (f64, f64);
type Ticks = Vec<(f64, String)>;

fn failed(error: impl std::fmt::Display) -> datafusion::error::DataFusionError {
    exec_datafusion_err!("cannot draw the picture: {error}")
}

pub(super) fn svg(figure: &Figure, (width, height): (usize, usize)) -> Result<Vec<u8>> {
    let mut text = String::new();
    // Each cell of a heat map is an element of the file, so cells are made at least 3 pixels wide.
    draw(figure, SVGBackend::with_string(&mut text, (width as u32, height as u32)), 1, 3.0)?;
    Ok(text.into_bytes())
}

pub(super) fn png(figure: &Figure, (width, height): (usize, usize)) -> Result<Vec<u8>> {
    let (wide, high) = (width * OVERSAMPLING, height * OVERSAMPLING);
    let mut large = vec![0; wide * high * 3];
    draw(
        figure,
        BitMapBackend::with_buffer(&mut large, (wide as u32, high as u32)),
        OVERSAMPLING,
        1.0,
    )?;
    let mut sums = vec![0_u16; width * height * 3];
    for (y, line) in large.chunks(wide * 3).enumerate() {
        for (x, pixel) in line.chunks(3).enumerate() {
            let sums = &mut sums[(y / OVERSAMPLING * width + x / OVERSAMPLING) * 3..];
            sums.iter_mut().zip(pixel).for_each(|(sum, part)| *sum += u16::from(*part));
        }
    }
    let pixels: Vec<_> =
        sums.iter().map(|sum| (*sum as usize / OVERSAMPLING.pow(2)) as u8).collect();
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width as u32, height as u32);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header().map_err(failed)?;
    writer.write_image_data(&pixels).and_then(|()| writer.finish()).map_err(failed)?;
    Ok(bytes)
}

fn draw(
    figure: &Figure,
    backend: impl DrawingBackend,
    scale: usize,
    min_cell_size: f64,
) -> Result<()> {
    plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
        .map_err(|_| failed("the font is damaged"))?;
    let (area, scale) = (backend.into_drawing_area(), scale as f64);
    area.fill(&WHITE).map_err(failed)?;
    let (width, height) = area.dim_in_pixel();
    let size = (f64::from(width) / scale, f64::from(height) / scale);
    let top = if figure.title.is_empty() { 18.0 } else { 48.0 };
    let (start, end) = ((0.0, top), (size.0, size.1 - 60.0));
    let mut canvas = Canvas { area, scale, size, start, end, is_upright: false };
    canvas.text(&figure.title, (size.0 / 2.0, 24.0), HPos::Center, 22.0, false)?;
    match &figure.body {
        Body::Chart(chart) => canvas.chart(chart)?,
        Body::HeatMap(heat) => canvas.heat(heat, min_cell_size)?,
    }
    canvas.area.present().map_err(failed)
}

fn label_width<'a>(texts: impl Iterator<Item = &'a String>) -> f64 {
    texts.map(|text| text.chars().count().min(MAX_LABEL_LEN)).max().unwrap_or(0) as f64
        * CHARACTER_WIDTH
}

fn tick_label_width(ticks: &Ticks) -> f64 {
    label_width(ticks.iter().map(|(_, text)| text))
}

/// The drawing surface. Its methods take coordinates in pixels of the finished picture, from its top left.
struct Canvas<B: DrawingBackend> {
    area: DrawingArea<B, Shift>,
    scale: f64,
    size: Spot,
    /// The top left and the bottom right of the frame.
    start: Spot,
    end: Spot,
    /// Whether a chart's key runs up the frame.
    is_upright: bool,
}

impl<B: DrawingBackend> Canvas<B> {
    fn pixel(&self, (x, y): Spot) -> (i32, i32) {
        ((x * self.scale).round() as i32, (y * self.scale).round() as i32)
    }

    /// Converts positions along the axes, where (0, 0) is the bottom left of the frame, to the picture's
    /// coordinates.
    fn spot(&self, x: f64, y: f64) -> Spot {
        (self.start.0 + x * self.width(), self.end.1 - y * self.height())
    }

    /// Like [`Self::spot`], for the positions of a chart's key and value.
    fn place(&self, key: f64, value: f64) -> Spot {
        if self.is_upright { self.spot(value, key) } else { self.spot(key, value) }
    }

    /// The length of the key's axis.
    fn key_length(&self) -> f64 {
        if self.is_upright { self.height() } else { self.width() }
    }

    fn width(&self) -> f64 {
        self.end.0 - self.start.0
    }

    fn height(&self) -> f64 {
        self.end.1 - self.start.1
    }

    fn set_margins(&mut self, left: f64, right: f64) {
        self.start.0 = left.min(self.size.0 * 0.4);
        self.end.0 = self.size.0 - right.min(self.size.0 * 0.4);
    }

    fn line(&self, spots: &[Spot], colour: RGBColor, thickness: f64) -> Result<()> {
        let pixels: Vec<_> = spots.iter().map(|spot| self.pixel(*spot)).collect();
        let style = colour.stroke_width((thickness * self.scale).round() as u32);
        self.area.draw(&PathElement::new(pixels, style)).map_err(failed)
    }

    fn patch(&self, from: Spot, to: Spot, colour: RGBColor) -> Result<()> {
        let corners = [self.pixel(from), self.pixel(to)];
        self.area.draw(&Rectangle::new(corners, colour.filled())).map_err(failed)
    }

    fn text(&self, text: &str, at: Spot, side: HPos, size: f64, upright: bool) -> Result<()> {
        let turn = if upright { FontTransform::Rotate270 } else { FontTransform::None };
        let font = (FONT, size * self.scale).into_font().transform(turn);
        let style = font.color(&INK).pos(Pos::new(side, VPos::Center));
        if text.is_empty() {
            Ok(())
        } else {
            self.area.draw_text(text, &style, self.pixel(at)).map_err(failed)
        }
    }

    fn label(&self, text: &str, at: Spot, side: HPos) -> Result<()> {
        self.text(&text.chars().take(MAX_LABEL_LEN).collect::<String>(), at, side, 17.0, false)
    }

    fn mark(&self, series: usize, (x, y): Spot) -> Result<()> {
        let (corners, turn, radius) =
            [(16, 0.0, 4.2), (4, 0.5, 5.4), (3, 0.0, 6.0), (4, 0.0, 5.6), (3, 0.5, 6.0)]
                [series % 5];
        let corner = |n: i32| {
            let angle = std::f64::consts::TAU * (f64::from(n) + turn) / f64::from(corners);
            self.pixel((x + radius * angle.sin(), y - radius * angle.cos()))
        };
        let style = COLOURS[series % COLOURS.len()].filled();
        match series % 5 {
            0 => self.area.draw(&Circle::new(
                self.pixel((x, y)),
                (radius * self.scale) as i32,
                style,
            )),
            _ => self.area.draw(&Polygon::new((0..corners).map(corner).collect::<Vec<_>>(), style)),
        }
        .map_err(failed)
    }

    /// Draws the frame, with the ticks and the title of each axis.
    fn frame(
        &self,
        (x_title, bottom): (&str, &Ticks),
        (y_title, left): (&str, &Ticks),
    ) -> Result<()> {
        let corners = [(0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0), (0.0, 0.0)];
        self.line(&corners.map(|(x, y)| self.spot(x, y)), INK, 1.0)?;
        for (at, text) in bottom {
            let (x, y) = self.spot(*at, 0.0);
            self.line(&[(x, y), (x, y + 5.0)], INK, 1.0)?;
            self.label(text, (x, y + 17.0), HPos::Center)?;
        }
        for (at, text) in left {
            let (x, y) = self.spot(0.0, *at);
            self.line(&[(x - 5.0, y), (x, y)], INK, 1.0)?;
            self.label(text, (x - 9.0, y), HPos::Right)?;
        }
        self.text(x_title, (self.spot(0.5, 0.0).0, self.size.1 - 18.0), HPos::Center, 19.0, false)?;
        self.text(y_title, (18.0, self.spot(0.0, 0.5).1), HPos::Center, 19.0, true)
    }

    fn band(&self, band: &[Point], colour: RGBColor) -> Result<()> {
        let positions =
            (0..=self.key_length() as u32).map(|pixel| f64::from(pixel) / self.key_length());
        let columns: Vec<_> = positions
            .map(|x| {
                edges_at(band, x)
                    .map(|(low, high)| [low, high].map(|y| self.pixel(self.place(x, y))))
            })
            .collect();
        for run in columns.split(Option::is_none).filter(|run| !run.is_empty()) {
            let outline = run
                .iter()
                .flatten()
                .map(|edges| edges[0])
                .chain(run.iter().flatten().rev().map(|edges| edges[1]));
            self.area
                .draw(&Polygon::new(outline.collect::<Vec<_>>(), colour.mix(0.25).filled()))
                .map_err(failed)?;
        }
        segments(band)
            .try_for_each(|ends| self.line(&ends.map(|(x, y)| self.place(x, y)), colour, 1.0))
    }

    fn chart(&mut self, chart: &Chart) -> Result<()> {
        self.is_upright = chart.is_upright;
        let (horizontal, vertical) = chart.axes();
        let tick_height = if chart.is_upright { 30.0 } else { 45.0 };
        let left = vertical.ticks((self.height() / tick_height) as usize);
        let legend = label_width(chart.series.iter().map(|series| &series.name));
        self.set_margins(tick_label_width(&left) + 48.0, legend + 44.0);
        let tick_width = tick_label_width(&horizontal.ticks(8)) + 30.0;
        let bottom = horizontal.ticks((self.width() / tick_width) as usize);
        for (at, _) in &left {
            self.line(&[self.spot(0.0, *at), self.spot(1.0, *at)], GRID, 1.0)?;
        }
        for (number, series) in chart.series.iter().enumerate() {
            self.band(&series.band, COLOURS[number % COLOURS.len()])?;
        }
        let stagger = self.stagger(chart);
        for number in 0..chart.series.len() {
            let from_middle = number as f64 - (chart.series.len() - 1) as f64 / 2.0;
            self.series(chart, number, stagger * from_middle)?;
        }
        self.legend(chart)?;
        self.frame((&horizontal.title, &bottom), (&vertical.title, &left))
    }

    /// How far series stand apart along the key's axis, so that their bars do not hide each other. They stay next to
    /// their own whole number or name. On a continuous axis they are not moved, since that would show another key.
    fn stagger(&self, chart: &Chart) -> f64 {
        let mut points = chart.series.iter().flat_map(|series| &series.points);
        match points.any(|point| point.bar.is_some()) {
            true => (chart.x.gap() / (3 * chart.series.len()) as f64).min(7.0 / self.key_length()),
            false => 0.0,
        }
    }

    fn series(&self, chart: &Chart, number: usize, shift: f64) -> Result<()> {
        let (points, colour) = (&chart.series[number].points, COLOURS[number % COLOURS.len()]);
        let spot = |x: f64, y: f64| self.place(x + shift, y.clamp(0.0, 1.0));
        // Millions of points make few different strokes.
        let snap = |(x, y): Spot| ((3.0 * x).round() / 3.0, (3.0 * y).round() / 3.0);
        let strokes = segments(points).filter(|_| chart.is_line);
        for stroke in merge_strokes(strokes.map(|ends| ends.map(|(x, y)| snap(spot(x, y))))) {
            self.line(&stroke, colour, 1.4)?;
        }
        let is_gap = |at: usize| points.get(at).is_none_or(|point| point.y.is_nan());
        let mut drawn = HashSet::new();
        for (at, point) in
            points.iter().enumerate().filter(|(_, point)| (0.0..=1.0).contains(&point.x))
        {
            let is_alone = is_gap(at.wrapping_sub(1)) && is_gap(at + 1);
            let is_marked = !chart.is_line || points.len() < 50 || is_alone;
            let (low, high) = point.bar.unwrap_or((point.y, point.y));
            let pixels =
                [low, point.y, high].map(|y| spot(point.x, y)).map(|(x, y)| (x as i32, y as i32));
            if !(is_marked || point.bar.is_some()) || !drawn.insert(pixels) {
                continue;
            }
            if point.bar.is_some() && low <= 1.0 && high >= 0.0 {
                self.line(&[spot(point.x, low), spot(point.x, high)], colour, 1.4)?;
                let cap = 4.0 / self.key_length();
                for end in [low, high].into_iter().filter(|end| (0.0..=1.0).contains(end)) {
                    self.line(&[spot(point.x - cap, end), spot(point.x + cap, end)], colour, 1.4)?;
                }
            }
            if point.is_visible() && is_marked {
                self.mark(number, spot(point.x, point.y))?;
            }
        }
        Ok(())
    }

    fn legend(&self, chart: &Chart) -> Result<()> {
        let line_height = (self.height() / chart.series.len() as f64).min(24.0);
        for (number, series) in
            chart.series.iter().enumerate().filter(|(_, series)| !series.name.is_empty())
        {
            let y = self.start.1 + 10.0 + number as f64 * line_height;
            self.mark(number, (self.end.0 + 18.0, y))?;
            self.label(&series.name, (self.end.0 + 30.0, y), HPos::Left)?;
        }
        Ok(())
    }

    fn heat(&mut self, heat: &HeatMap, min_cell_size: f64) -> Result<()> {
        let left = heat.down.ticks((self.height() / 30.0) as usize);
        let left: Ticks = left.into_iter().map(|(at, text)| (1.0 - at, text)).collect();
        let scale = heat.colours.axis.ticks((self.height() / 50.0) as usize);
        self.set_margins(tick_label_width(&left) + 48.0, tick_label_width(&scale) + 84.0);
        let tick_width = tick_label_width(&heat.across.ticks(usize::MAX)) + 20.0;
        let bottom = heat.across.ticks((self.width() / tick_width) as usize);
        let columns = heat.across.cells.min((self.width() / min_cell_size) as usize);
        let lines = heat.down.cells.min((self.height() / min_cell_size) as usize);
        if heat.colours.is_diverging() {
            self.patch(self.start, self.end, MISSING)?;
        }
        let corner = |x: usize, y: usize| {
            self.spot(x as f64 / columns as f64, 1.0 - y as f64 / lines as f64)
        };
        for (y, line) in heat.shades(columns, lines).into_iter().enumerate() {
            for (x, shade) in
                line.into_iter().enumerate().filter_map(|(x, shade)| Some((x, shade?)))
            {
                self.patch(corner(x, y), corner(x + 1, y + 1), heat.colours.colour(shade))?;
            }
        }
        self.colour_bar(&heat.colours, &scale)?;
        self.frame((&heat.across.title, &bottom), (&heat.down.title, &left))
    }

    fn colour_bar(&self, colours: &ColourScale, ticks: &Ticks) -> Result<()> {
        let (x, y) = (self.end.0 + 16.0, |at: f64| self.spot(0.0, at).1);
        for step in (0..100).map(f64::from) {
            let (top, bottom) = (y((step + 1.0) / 100.0), y(step / 100.0));
            self.patch((x, top), (x + 18.0, bottom), colours.colour((step + 0.5) / 100.0))?;
        }
        for (at, text) in ticks {
            self.line(&[(x + 18.0, y(*at)), (x + 23.0, y(*at))], INK, 1.0)?;
            self.label(text, (x + 27.0, y(*at)), HPos::Left)?;
        }
        self.text(&colours.axis.title, (self.size.0 - 18.0, y(0.5)), HPos::Center, 19.0, true)
    }
}

/// Merges strokes that touch within one column of pixels. The result looks the same.
fn merge_strokes(strokes: impl Iterator<Item = [Spot; 2]>) -> Vec<[Spot; 2]> {
    let mut merged: Vec<[Spot; 2]> = Vec::new();
    for [a, b] in strokes.filter(|[a, b]| a != b) {
        let (low, high) = (a.1.min(b.1), a.1.max(b.1));
        match merged.last_mut() {
            Some([top, bottom])
                if [top.0, bottom.0, b.0] == [a.0; 3] && low <= bottom.1 && high >= top.1 =>
            {
                (top.1, bottom.1) = (top.1.min(low), bottom.1.max(high));
            }
            _ if a.0 == b.0 => merged.push([(a.0, low), (a.0, high)]),
            _ => merged.push([a, b]),
        }
    }
    merged
}
