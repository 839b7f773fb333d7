//! Answers a comparison on ordered labels by binary search, whatever the length of the axis.

use std::cmp::Ordering;

use datafusion::arrow::array::make_comparator;
use datafusion::arrow::compute::SortOptions;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

use crate::grid::{Labels, Positions};

/// The positions below `len` where `label <op> value` is true; `None` if a search cannot tell.
pub(crate) fn search(
    labels: &Labels,
    len: usize,
    op: Operator,
    value: &ScalarValue,
) -> Option<Positions> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let descending = labels.trend()?.descending;
    let op = if descending { op.swap()? } else { op };
    if !matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq) || value.data_type() != labels.data_type()
    {
        return None;
    }
    if value.is_null() {
        return Some(Positions::default());
    }
    let (equal, above) = match (labels, value) {
        (Labels::Sequence(sequence), ScalarValue::Int32(Some(value))) => {
            bounds(len, descending, |at| sequence.at(at).cmp(&i64::from(*value)))
        }
        (Labels::Sequence(sequence), ScalarValue::Int64(Some(value))) => {
            bounds(len, descending, |at| sequence.at(at).cmp(value))
        }
        (Labels::Array(array, _), _) if !is_float_zero(value) => {
            let compare =
                make_comparator(array, &value.to_array().ok()?, SortOptions::default()).ok()?;
            bounds(len, descending, |at| compare(at, 0))
        }
        _ => return None,
    };
    Some(match op {
        Eq => Positions::from(equal..above),
        Lt => Positions::from(0..equal),
        LtEq => Positions::from(0..above),
        Gt => Positions::from(above..len),
        GtEq => Positions::from(equal..len),
        _ => [0..equal, above..len].into_iter().collect(),
    })
}

/// Whether a value is a float zero. Sorting tells the two zeros apart; whether a comparison does is left to
/// DataFusion.
fn is_float_zero(value: &ScalarValue) -> bool {
    matches!(value, ScalarValue::Float32(Some(0.0)) | ScalarValue::Float64(Some(0.0)))
        || matches!(value, ScalarValue::Float16(Some(half)) if half.to_f32() == 0.0)
}

/// The first position that does not come before the value, and the first that comes after it.
fn bounds(len: usize, descending: bool, compare: impl Fn(usize) -> Ordering) -> (usize, usize) {
    let first = |reached: fn(Ordering) -> bool| {
        let (mut low, mut high) = (0, len);
        while low < high {
            let middle = low + (high - low) / 2;
            match reached(if descending { compare(middle).reverse() } else { compare(middle) }) {
                true => high = middle,
                false => low = middle + 1,
            }
        }
        low
    };
    (first(Ordering::is_ge), first(Ordering::is_gt))
}
