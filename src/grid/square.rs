//! Rewrites `power(x, 2)` as one multiplication, which is rounded correctly and many times quicker than
//! `pow`.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, Float64Array};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::math::power::PowerFunc;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarUDF, Volatility, create_udf};

static SQUARE: LazyLock<ScalarUDF> = LazyLock::new(|| {
    let square = |arguments: &[ColumnarValue]| {
        let base = ColumnarValue::values_to_arrays(arguments)?;
        let squares: Float64Array = base[0].as_primitive::<Float64Type>().unary(|x| x * x);
        Ok(ColumnarValue::Array(Arc::new(squares)))
    };
    let double = DataType::Float64;
    create_udf("square", vec![double.clone()], double, Volatility::Immutable, Arc::new(square))
});

/// Replaces a call of `power(x, 2)` in an expression that has been coerced.
pub(super) fn rewrite_square(expr: Expr) -> Result<Transformed<Expr>> {
    Ok(match &expr {
        Expr::ScalarFunction(call)
            if call.func.inner().is::<PowerFunc>()
                && let [base, Expr::Literal(ScalarValue::Float64(Some(2.0)), _)] =
                    &call.args[..]
                && base.any_column_refs() =>
        {
            Transformed::yes(SQUARE.call(vec![base.clone()]))
        }
        _ => Transformed::no(expr),
    })
}
