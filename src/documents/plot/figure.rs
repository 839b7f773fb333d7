//! Turns a result into a figure, a chart of points or a heat map, whichever way it will be drawn.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, plan_err};

use super::axis::label;
use super::chart::Chart;
use super::heat_map::HeatMap;
use super::options::PlotOptions;
use super::roles::Roles;

pub(super) struct Figure {
    pub title: String,
    pub body: Body,
}

pub(super) enum Body {
    Chart(Chart),
    HeatMap(HeatMap),
}

impl Figure {
    /// `size` is the width and the height of the drawing, in pixels or characters.
    pub fn new(rows: &RecordBatch, spec: &PlotOptions, size: (usize, usize)) -> Result<Self> {
        if rows.num_rows() == 0 {
            return plan_err!("there are no rows to draw");
        }
        let roles = Roles::of(rows, spec)?;
        let body = match roles.x.zip(roles.y) {
            Some(keys) => Body::HeatMap(HeatMap::new(rows, keys, roles.value, spec, size)?),
            None => Body::Chart(Chart::new(rows, &roles, spec)?),
        };
        Ok(Self { title: label(spec.title.as_deref().unwrap_or_default()), body })
    }
}
