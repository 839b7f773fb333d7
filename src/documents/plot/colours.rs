//! The colour scale of a heat map.

use datafusion::common::{Result, plan_err};
use plotters::style::RGBColor;
use plotters::style::colors::colormaps::{ColorMap, DerivedColorMap, ViridisRGB};

use super::axis::{PlotAxis, Unit};
use super::options::{AxisOptions, PlotOptions};

/// From the most negative value through zero to the most positive one.
const BLUE_TO_RED: [RGBColor; 5] = [
    RGBColor(10, 50, 110),
    RGBColor(75, 150, 205),
    RGBColor(246, 246, 246),
    RGBColor(225, 115, 70),
    RGBColor(120, 10, 25),
];

/// A *shade* is a position along the scale's axis, from 0 to 1.
pub(super) struct ColourScale {
    pub axis: PlotAxis,
    diverging: Option<DerivedColorMap<RGBColor>>,
}

impl ColourScale {
    /// Makes the scale that spans some values. By default it diverges if they lie on both sides of zero.
    pub fn new(title: &str, values: &[f64], spec: &PlotOptions) -> Result<Self> {
        let options = AxisOptions { title: None, ..spec.vertical };
        if options.is_log && spec.is_diverging == Some(true) {
            return plan_err!("a logarithmic scale has no zero, so it cannot be diverging");
        }
        let axis =
            PlotAxis::with_options(&options, title, Unit::Real, values.iter().copied(), 0.0)?;
        let has_both_signs = 0.0 < axis.position(0.0) && axis.position(0.0) < 1.0;
        let is_diverging = spec.is_diverging.unwrap_or(has_both_signs);
        Ok(Self { axis, diverging: is_diverging.then(|| DerivedColorMap::new(&BLUE_TO_RED)) })
    }

    pub fn is_diverging(&self) -> bool {
        self.diverging.is_some()
    }

    /// Where a shade lies among the scale's colours, from 0 to 1. On a diverging scale zero is in the middle, and
    /// opposite values are equally far from it.
    pub fn tone(&self, shade: f64) -> f64 {
        let zero = self.axis.position(0.0);
        match self.is_diverging() {
            true => (0.5 + 0.5 * (shade - zero) / zero.max(1.0 - zero)).clamp(0.0, 1.0),
            false => shade,
        }
    }

    pub fn colour(&self, shade: f64) -> RGBColor {
        match &self.diverging {
            Some(colours) => colours.get_color(self.tone(shade)),
            None => ViridisRGB::get_color(shade),
        }
    }
}
