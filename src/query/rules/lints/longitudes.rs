//! Warns of a bound in the other convention of longitudes, which silently leaves cells out: on an axis from
//! 0 to 360, `BETWEEN -10 AND 10` is only the eastern half of the box.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::{cast, max, min};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};

use crate::formats::dataset::may_be_longitude;
use crate::query::rules::rewrite::Scope;
use crate::query::rules::rewrite::casts::{as_written, constant};
use crate::warnings::warning;

pub(super) fn warn(plan: &LogicalPlan) {
    let has_longitude = |input: &&LogicalPlan| {
        input.schema().fields().iter().any(|field| may_be_longitude(field.name(), field.metadata()))
    };
    if !plan.inputs().iter().any(has_longitude) {
        return;
    }
    let scope = Scope::of(plan);
    let visit = |expr: &Expr| {
        compared(expr).into_iter().for_each(|(column, bound)| _ = check(column, bound, &scope));
        Ok(TreeNodeRecursion::Continue)
    };
    let _ = plan.apply_expressions(|expr| expr.apply(visit));
}

/// The pairs of values that an expression compares.
fn compared(expr: &Expr) -> Vec<(&Expr, &Expr)> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq};
    match expr {
        Expr::BinaryExpr(binary) if matches!(binary.op, Eq | Gt | GtEq | Lt | LtEq) => {
            vec![(&binary.left, &binary.right), (&binary.right, &binary.left)]
        }
        Expr::Between(between) => {
            vec![(&between.expr, &between.low), (&between.expr, &between.high)]
        }
        Expr::InList(in_list) => in_list.list.iter().map(|item| (&*in_list.expr, item)).collect(),
        _ => Vec::new(),
    }
}

fn check(column: &Expr, bound: &Expr, scope: &Scope) -> Option<()> {
    let bound = constant(&as_written(bound, &scope.schema))?.cast_to(&DataType::Float64).ok()?;
    let ScalarValue::Float64(Some(bound)) = bound else { return None };
    let origin = scope.origins(&as_written(column, &scope.schema)).pop();
    let origin =
        origin.filter(|origin| may_be_longitude(origin.field.name(), origin.field.metadata()))?;
    let labels = cast(&origin.labels()?, &DataType::Float64).ok()?;
    let labels = labels.as_primitive::<Float64Type>();
    let (least, most) = (min(labels)?, max(labels)?);
    // Between 0 and 180 the two conventions agree.
    let (start, other) = if least < 0.0 { (-180.0, 0) } else { (0.0, -180) };
    let is_other_convention = (least < 0.0 || most > 180.0)
        && !(least.min(start)..=most.max(start + 360.0)).contains(&bound);
    is_other_convention.then(|| {
        warning!(
            "the longitude {bound} lies outside '{}', which runs from {} to {} and does not wrap around. Write {} for it, or read the table with longitudes => {other}",
            origin.field.name(),
            least as f32,
            most as f32,
            ((bound - start).rem_euclid(360.0) + start) as f32
        )
    })
}
