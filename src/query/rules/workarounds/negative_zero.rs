//! Works around: -0.0 equals 0.0 for operators, joins and groups, but not in `IN`, `CASE`, `nullif`,
//! tuples, `DISTINCT` aggregates, windows and sorts.
//!
//! Subtracting -0.0 makes the two zeros one. So would adding 0.0, but after `WHERE x = 0` that literal may
//! be replaced by `x`. A list of constants gets both zeros instead, so that it can still select chunks.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, lit};

use crate::grid::expression::is_self_contained;
use crate::query::rules::rewrite::{ColumnOrigin, Correction, Operand, Relation, map_named};

pub(super) struct Zeros;

/// Whether a float is the negative zero, if it is a zero.
fn zero_sign(value: &ScalarValue) -> Option<bool> {
    match value {
        ScalarValue::Float32(Some(zero @ 0.0)) => Some(zero.is_sign_negative()),
        ScalarValue::Float64(Some(zero @ 0.0)) => Some(zero.is_sign_negative()),
        _ => None,
    }
}

fn may_be_zero(operand: &Operand) -> bool {
    operand.constant().is_none_or(|value| {
        value.cast_to(&DataType::Float64).is_ok_and(|value| zero_sign(&value).is_some())
    })
}

fn may_be_negative_zero(operand: &Operand) -> bool {
    let has_none = |origin: &ColumnOrigin| {
        let labels = origin.labels().and_then(|labels| cast(&labels, &DataType::Float64).ok());
        labels.is_some_and(|labels| {
            let mut labels = labels.as_primitive::<Float64Type>().values().iter();
            labels.all(|label| label.to_bits() != (-0.0_f64).to_bits())
        })
    };
    match (&operand.expr, operand.constant()) {
        _ if !operand.data_type().is_floating() => false,
        (_, Some(value)) => zero_sign(&value) == Some(true),
        (Expr::Cast(cast), _)
            if cast.expr.as_literal().is_some_and(|literal| literal.data_type().is_integer()) =>
        {
            false
        }
        (Expr::BinaryExpr(sum), _)
            if sum.op == Operator::Minus
                && sum.right.as_literal().and_then(zero_sign) == Some(true) =>
        {
            false
        }
        _ => Some(operand.origins())
            .is_none_or(|origins| origins.is_empty() || !origins.iter().all(has_none)),
    }
}

impl Correction for Zeros {
    fn operands(&self, relation: Relation, operands: &mut [Operand]) -> Result<bool> {
        if !operands.iter().any(|operand| operand.data_type().is_floating()) {
            return Ok(false);
        }
        let is_affected = match relation {
            Relation::InList
                if operands[1..].iter().all(|operand| !operand.expr.any_column_refs()) =>
            {
                false
            }
            Relation::InList | Relation::Matched => {
                operands.iter().filter(|operand| may_be_zero(operand)).count() > 1
            }
            Relation::Distinct | Relation::Key { has_peers: true } => true,
            // The simplifier compares literals by their bits.
            Relation::Equal | Relation::Ordered => false,
            _ => return Ok(false),
        };
        let mut changed = false;
        for operand in operands {
            let is_literal = operand.constant().is_some();
            let is_folded = !operand.expr.any_column_refs() && is_self_contained(&operand.expr);
            if (is_affected || is_folded) && may_be_negative_zero(operand) {
                let zero = ScalarValue::new_zero(operand.data_type())?;
                let negative = lit(zero.arithmetic_negate()?);
                operand.change(|expr| if is_literal { lit(zero) } else { expr - negative })?;
                changed = true;
            }
        }
        Ok(changed)
    }
}

/// Gives an `IN` list with one zero the other one too. It runs in the optimiser, which also makes such
/// lists out of `OR`.
pub(super) fn list_both_zeros(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    map_named(plan, |mut expr| {
        let Expr::InList(test) = &mut expr else { return Ok(Transformed::no(expr)) };
        let zeros = || {
            test.list
                .iter()
                .filter_map(Expr::as_literal)
                .filter(|literal| zero_sign(literal).is_some())
        };
        let lone = zeros()
            .next()
            .filter(|first| zeros().all(|literal| zero_sign(literal) == zero_sign(first)));
        let Some(lone) = lone else { return Ok(Transformed::no(expr)) };
        test.list.push(lit(lone.arithmetic_negate()?));
        Ok(Transformed::yes(expr))
    })
}
