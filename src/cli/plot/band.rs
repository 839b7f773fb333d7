//! A fit as a band beneath the points: a further column of values, and one of their errors.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, plan_err};

use super::axis::numbers;
use super::figure::Point;
use super::roles::find;

/// The columns of the band that an option names, and of its error.
pub(super) fn columns(rows: &RecordBatch, name: &str) -> Result<[usize; 2]> {
    let (middle, error) = (find(rows, name)?, find(rows, &format!("{name}_error"))?);
    match [middle, error].iter().all(|at| rows.column(*at).data_type().is_numeric()) {
        true => Ok([middle, error]),
        false => plan_err!("the band '{name}' and its errors must be numbers"),
    }
}

/// For each row its lower edge, middle and upper edge; NaN where it has none.
pub(super) fn edges(rows: &RecordBatch, columns: Option<[usize; 2]>) -> Result<Vec<[f64; 3]>> {
    let Some([middle, error]) = columns else { return Ok(vec![[f64::NAN; 3]; rows.num_rows()]) };
    let (middles, errors) = (numbers(rows.column(middle))?.0, numbers(rows.column(error))?.0);
    Ok(middles
        .iter()
        .zip(errors)
        .map(|(own, error)| [-1.0, 0.0, 1.0].map(|side| own + side * error.abs()))
        .collect())
}

/// Its edges at a place along the horizontal axis, within the frame. `band` runs from left to right.
pub(super) fn across(band: &[Point], x: f64) -> Option<(f64, f64)> {
    let right = band.get(band.partition_point(|own| own.x < x))?;
    let left = band.get(band.partition_point(|own| own.x <= x).checked_sub(1)?)?;
    let part = if right.x > left.x { (x - left.x) / (right.x - left.x) } else { 0.0 };
    let ((a, b), (c, d)) = (left.bar?, right.bar?);
    let edge = |from: f64, to: f64| {
        if from.is_finite() && to.is_finite() {
            from + part * (to - from)
        } else {
            f64::NEG_INFINITY
        }
    };
    Some((edge(a, c), edge(b, d)))
        .filter(|(low, high)| *low <= 1.0 && *high >= 0.0)
        .map(|(low, high)| (low.max(0.0), high.min(1.0)))
}
