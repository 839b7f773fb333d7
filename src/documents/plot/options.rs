//! The options of a plot.

use std::ops::RangeInclusive;

use datafusion::common::{Result, plan_err};

use crate::formats::options::Options;

/// The names that [`PlotOptions`] takes, for completion.
pub(crate) const OPTIONS: &str = "kind x y value error series band logx logy log xmin xmax ymin ymax diverging title xlabel ylabel width height";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PlotKind {
    Points,
    Line,
    Heatmap,
}

/// What the options say of the horizontal or the vertical axis.
pub(super) struct AxisOptions {
    /// The letter in the options' names.
    pub letter: char,
    pub is_log: bool,
    pub limits: (Option<f64>, Option<f64>),
    pub title: Option<String>,
}

pub(super) struct PlotOptions {
    pub kind: Option<PlotKind>,
    pub x: Option<String>,
    pub y: Option<String>,
    pub value: Option<String>,
    pub error: Option<String>,
    pub series: Option<Vec<String>>,
    pub band: Option<String>,
    pub horizontal: AxisOptions,
    /// In a heat map, its scale and its limits are those of the colours.
    pub vertical: AxisOptions,
    pub is_diverging: Option<bool>,
    pub title: Option<String>,
    pub width: Option<usize>,
    pub height: Option<usize>,
}

impl AxisOptions {
    fn take(given: &mut Options, letter: char, names: [&'static str; 4]) -> Result<Self> {
        let [log, min, max, label] = names;
        Ok(Self {
            letter,
            is_log: given.take(log)?.unwrap_or(false),
            limits: (given.take(min)?, given.take(max)?),
            title: given.take(label)?,
        })
    }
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
        let mut spec = Self {
            kind,
            x: given.take("x")?,
            y: given.take("y")?,
            value: given.take("value")?,
            error: given.take("error")?,
            series: given.take("series")?,
            band: given.take("band")?,
            horizontal: AxisOptions::take(&mut given, 'x', ["logx", "xmin", "xmax", "xlabel"])?,
            vertical: AxisOptions::take(&mut given, 'y', ["logy", "ymin", "ymax", "ylabel"])?,
            is_diverging: given.take("diverging")?,
            title: given.take("title")?,
            width: given.take("width")?,
            height: given.take("height")?,
        };
        spec.vertical.is_log |= given.take("log")?.unwrap_or(false);
        given.finish()?;
        if spec.width.iter().chain(&spec.height).any(|size| !sizes.contains(size)) {
            return plan_err!("width and height must be from {} to {}", sizes.start(), sizes.end());
        }
        Ok(spec)
    }
}
