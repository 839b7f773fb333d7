//! Widens arithmetic on integer columns to 64 bits.
//!
//! DataFusion would do it in the columns' own type and wrap, so that 1000 - 3000 is 63536.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr};

use crate::formats::dataset::ATTRIBUTES_KEY;
use crate::query::rules::rewrite::casts::explicit;
use crate::query::rules::rewrite::{Correction, Scope};

pub(crate) struct WideArithmetic;

impl Correction for WideArithmetic {
    fn expr(&self, expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
        let schema = &scope.schema;
        Ok(match expr {
            Expr::BinaryExpr(binary) => widened(&binary.left, binary.op, &binary.right, schema),
            Expr::Negative(value) => negatable(value, schema).map(|value| -value),
            Expr::ScalarFunction(ScalarFunction { func, args }) if func.name() == "abs" => args
                .first()
                .and_then(|value| negatable(value, schema))
                .map(|wide| func.call(vec![wide])),
            _ => None,
        })
    }
}

/// The operation in a wider type. `None` if it cannot wrap, or has no column in it.
pub(crate) fn widened(left: &Expr, op: Operator, right: &Expr, schema: &DFSchema) -> Option<Expr> {
    if !matches!(op, Operator::Plus | Operator::Minus | Operator::Multiply) {
        return None;
    }
    // The right side first: it is the short one in a long sum.
    let integer = |expr: &Expr| expr.get_type(schema).ok().filter(DataType::is_integer);
    let types = [integer(right).filter(|data_type| *data_type != DataType::Int64)?, integer(left)?];
    let wide = match op {
        _ if !left.any_column_refs() && !right.any_column_refs() => return None,
        Operator::Multiply if types == [DataType::UInt32, DataType::UInt32] => DataType::UInt64,
        _ if types.iter().all(|data_type| data_type.primitive_width() < Some(8)) => DataType::Int64,
        Operator::Minus if types.iter().all(DataType::is_unsigned_integer) => {
            DataType::Decimal128(20, 0)
        }
        _ => return None,
    };
    let result = binary_expr(explicit(left.clone(), &wide), op, explicit(right.clone(), &wide));
    Some(if wide.is_decimal() { explicit(result, &DataType::Int64) } else { result })
}

/// Arithmetic of a `UInt64`, such as a `row_number()`, with a signed integer. DataFusion's result is a decimal,
/// which then divides into fractions. Ours is an `Int64`, and an error if it does not fit.
pub(crate) fn signed_with_unsigned(
    left: &Expr,
    op: Operator,
    right: &Expr,
    schema: &DFSchema,
) -> Option<Expr> {
    let right_type = right.get_type(schema).ok().filter(DataType::is_integer)?;
    let types = [left.get_type(schema).ok()?, right_type];
    let is_mixed =
        types.contains(&DataType::UInt64) && types.iter().any(DataType::is_signed_integer);
    let exact = |value: &Expr| explicit(value.clone(), &DataType::Decimal128(20, 0));
    is_mixed.then(|| explicit(binary_expr(exact(left), op, exact(right)), &DataType::Int64))
}

/// The value as `Int64`, if it may be its type's least value, whose negative does not fit. The index
/// columns of correlators never hold that.
fn negatable(value: &Expr, schema: &DFSchema) -> Option<Expr> {
    let field = value.to_field(schema).ok().filter(|_| value.any_column_refs())?.1;
    let may_wrap = match field.data_type() {
        DataType::Int8 | DataType::Int16 => true,
        DataType::Int32 => field.metadata().contains_key(ATTRIBUTES_KEY),
        _ => false,
    };
    may_wrap.then(|| explicit(value.clone(), &DataType::Int64))
}
