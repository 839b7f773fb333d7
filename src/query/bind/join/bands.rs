//! Finds the partners of a join on inequalities by binary search, so that a band costs only its matches.
//!
//! Keys are compared as doubles, and each range is made a little wider. It then holds all partners, whatever the types
//! round, and the conditions themselves are tried on those.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::functions::math::abs::AbsFunc;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

/// By this part of its operands' size, a difference may be wrong after rounding to `Float32`.
const ROUNDING: f64 = 1e-6;

/// Which of two lists of tuples an expression is evaluated on.
#[derive(Clone, Copy)]
pub(super) enum List {
    Old,
    New,
}

/// Evaluates an expression on a list, unless it needs other axes.
pub(super) type Evaluate<'a> = dyn Fn(&Expr, List) -> Option<ArrayRef> + 'a;

/// A key of each new tuple, and the bounds within which each old tuple's partners have it.
pub(super) struct Band {
    pub keys: Vec<f64>,
    bounds: Vec<[f64; 2]>,
}

impl Band {
    /// The band of `new < old`, of `new - old < width` or of `abs(new - old) < width`, in any of their orders.
    pub fn of(condition: &Expr, evaluate: &Evaluate) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
        let (less, greater) = match op {
            Operator::Lt | Operator::LtEq => (left, right),
            Operator::Gt | Operator::GtEq => (right, left),
            _ => return None,
        };
        if let Expr::ScalarFunction(call) = &**less
            && call.func.inner().is::<AbsFunc>()
        {
            return Some(
                Terms::of(difference(&call.args[0])?, Some(greater), evaluate)?.band([-1.0, 1.0]),
            );
        }
        // Each form says that its first term is at most its second, plus `sign` times the width.
        let forms = [
            (Some([&**less, greater]), None, 1.0),
            (difference(less), Some(&**greater), 1.0),
            (difference(greater).map(|[first, second]| [second, first]), Some(&**less), -1.0),
        ];
        forms.into_iter().find_map(|(terms, width, sign)| {
            let terms = Terms::of(terms?, width, evaluate)?;
            let reach =
                if terms.is_new_first { [f64::NEG_INFINITY, sign] } else { [-sign, f64::INFINITY] };
            Some(terms.band(reach))
        })
    }

    /// Narrows an old tuple's range of `members`, in which the keys rise.
    pub fn narrow(&self, old: usize, members: &[u32], range: &mut Range<usize>) {
        let ([low, high], members) = (self.bounds[old], &members[range.clone()]);
        let count = |is_early: &dyn Fn(f64) -> bool| {
            members.partition_point(|new| is_early(self.keys[*new as usize]))
        };
        let start = range.start + count(&|key| key < low);
        *range = start..start.max(range.start + count(&|key| key <= high));
    }
}

/// The values of an inequality's parts.
struct Terms {
    new: Vec<f64>,
    old: Vec<f64>,
    /// One for each old tuple.
    widths: Vec<f64>,
    is_new_first: bool,
}

impl Terms {
    fn of([first, second]: [&Expr; 2], width: Option<&Expr>, evaluate: &Evaluate) -> Option<Self> {
        let both = |new, old| Some((evaluate(new, List::New)?, evaluate(old, List::Old)?));
        let in_order = both(first, second).map(|terms| (terms, true));
        let ((new, old), is_new_first) =
            in_order.or_else(|| Some((both(second, first)?, false)))?;
        let has_unit = |width: &ArrayRef| measures(width.data_type(), new.data_type());
        let widths = match width {
            Some(width) => doubles(&evaluate(width, List::Old).filter(has_unit)?)?,
            None => vec![0.0; old.len()],
        };
        let terms = Self { new: doubles(&new)?, old: doubles(&old)?, widths, is_new_first };
        (new.data_type() == old.data_type()).then_some(terms)
    }

    /// `reach` says how many widths each bound lies from the old term.
    fn band(self, reach: [f64; 2]) -> Band {
        let bounds = |(old, width): (&f64, &f64)| {
            let slack = if *width == 0.0 {
                0.0
            } else {
                ROUNDING * width.abs() + 4.0 * f64::EPSILON * old.abs()
            };
            let [low, high] =
                reach.map(|reach| if reach.is_finite() { old + reach * width } else { reach });
            [low - slack, high + slack]
        };
        Band { bounds: self.old.iter().zip(&self.widths).map(bounds).collect(), keys: self.new }
    }
}

/// The two terms of a difference, which may have been widened to a double.
fn difference(expr: &Expr) -> Option<[&Expr; 2]> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right }) => Some([left, right]),
        Expr::Cast(cast) if *cast.field.data_type() == DataType::Float64 => difference(&cast.expr),
        _ => None,
    }
}

/// Whether a width has the unit of the keys, and their differences cannot wrap round.
fn measures(width: &DataType, key: &DataType) -> bool {
    match (width, key) {
        (DataType::Duration(unit), DataType::Timestamp(of_key, _) | DataType::Duration(of_key)) => {
            unit == of_key
        }
        _ => width.is_numeric() && (key.is_floating() || *key == DataType::Int64),
    }
}

/// Numbers and times as doubles, unless one is NULL, or so large that a difference could overflow.
fn doubles(values: &ArrayRef) -> Option<Vec<f64>> {
    let numbers = match values.data_type() {
        DataType::Timestamp(..) | DataType::Duration(_) | DataType::Date32 => {
            cast(values, &DataType::Int64).ok()?
        }
        number if number.is_integer() || number.is_floating() => values.clone(),
        _ => return None,
    };
    let doubles =
        cast(&numbers, &DataType::Float64).ok().filter(|doubles| doubles.null_count() == 0)?;
    let doubles = doubles.as_primitive::<Float64Type>().values();
    doubles.iter().all(|value| value.abs() < (1_u64 << 62) as f64).then(|| doubles.to_vec())
}
