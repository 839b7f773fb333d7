//! Error bands, which show a fit beneath the points. A band is a further column of values and one of their
//! errors.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, plan_err};

use super::chart::Point;
use super::columns::numbers;
use super::roles::find_column;

/// The columns of the band that an option names, and of its error.
pub(super) fn columns(rows: &RecordBatch, name: &str) -> Result<[usize; 2]> {
    let (middle, error) = (find_column(rows, name)?, find_column(rows, &format!("{name}_error"))?);
    match [middle, error].iter().all(|at| rows.column(*at).data_type().is_numeric()) {
        true => Ok([middle, error]),
        false => plan_err!("the band '{name}' and its errors must be numbers"),
    }
}

/// The band's lower edge, middle and upper edge in each row; NaN where a row has none.
pub(super) fn edges(rows: &RecordBatch, columns: Option<[usize; 2]>) -> Result<Vec<[f64; 3]>> {
    let Some([middle, error]) = columns else { return Ok(vec![[f64::NAN; 3]; rows.num_rows()]) };
    let (middles, errors) = (numbers(rows, middle)?.0, numbers(rows, error)?.0);
    Ok(middles
        .iter()
        .zip(errors)
        .map(|(middle, error)| [-1.0, 0.0, 1.0].map(|side| middle + side * error.abs()))
        .collect())
}

/// The band's edges at position `x` of the key's axis, clipped to the frame.
pub(super) fn edges_at(band: &[Point], x: f64) -> Option<(f64, f64)> {
    let right = band.get(band.partition_point(|point| point.x < x))?;
    let left = band.get(band.partition_point(|point| point.x <= x).checked_sub(1)?)?;
    let fraction = if right.x > left.x { (x - left.x) / (right.x - left.x) } else { 0.0 };
    let ((a, b), (c, d)) = (left.bar?, right.bar?);
    let edge = |from: f64, to: f64| {
        if from.is_finite() && to.is_finite() {
            from + fraction * (to - from)
        } else {
            f64::NEG_INFINITY
        }
    };
    Some((edge(a, c), edge(b, d)))
        .filter(|(low, high)| *low <= 1.0 && *high >= 0.0)
        .map(|(low, high)| (low.max(0.0), high.min(1.0)))
}
