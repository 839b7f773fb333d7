//! Warns of `sum(x * w) / sum(w)` where `x` has NULLs: their weights stay in the denominator.
//!
//! Only the rows can show that. So the aggregate also counts the terms of both sums, and the ratio goes through a
//! function that compares the counts.

use datafusion::arrow::array::Int64Array;
use datafusion::arrow::compute::and;
use datafusion::arrow::compute::kernels::cmp::lt;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, ident,
};

use crate::grid::reduce::Statistic;
use crate::query::bind::aggregate::calls::AggregateCall;
use crate::query::rules::rewrite::{Correction, Scope, map_named};
use crate::warnings::warning;

pub(crate) struct WeightedRatios;

impl Correction for WeightedRatios {
    fn node(&self, plan: &LogicalPlan, scope: &Scope) -> Result<Option<LogicalPlan>> {
        let LogicalPlan::Projection(projection) = plan else { return Ok(None) };
        let Some(aggregate) = aggregate_below(&projection.input) else { return Ok(None) };
        let mut calls = aggregate.aggr_expr.clone();
        let checked = map_named(plan.clone(), |expr| {
            let is_number = expr.get_type(&scope.schema).is_ok_and(|found| found.is_numeric());
            let Some(sums) = sums_of_ratio(&expr, aggregate).filter(|_| is_number) else {
                return Ok(Transformed::no(expr));
            };
            let [terms, weights] = sums.map(|sum| count_of(sum, &mut calls));
            let check = ScalarUDF::from(RatioCheck(Signature::any(3, Volatility::Immutable)));
            Ok(Transformed::yes(check.call(vec![expr, terms, weights])))
        })?;
        // A view is corrected twice.
        if calls.len() == aggregate.aggr_expr.len() {
            return Ok(None);
        }
        let keys = aggregate.group_expr.clone();
        let counting = Aggregate::try_new(aggregate.input.clone(), keys, calls)?;
        let input = with_aggregate(&projection.input, counting)?;
        checked.data.with_new_exprs(checked.data.expressions(), vec![input]).map(Some)
    }
}

/// The aggregate beneath a projection, perhaps with `HAVING` and windows between them.
fn aggregate_below(plan: &LogicalPlan) -> Option<&Aggregate> {
    match plan {
        LogicalPlan::Aggregate(aggregate) => Some(aggregate),
        LogicalPlan::Filter(_) | LogicalPlan::Window(_) => aggregate_below(plan.inputs()[0]),
        _ => None,
    }
}

fn with_aggregate(plan: &LogicalPlan, aggregate: Aggregate) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Aggregate(_) => Ok(LogicalPlan::Aggregate(aggregate)),
        _ => plan
            .with_new_exprs(plan.expressions(), vec![with_aggregate(plan.inputs()[0], aggregate)?]),
    }
}

/// The two sums of a weighted mean, if its values may be NULL.
fn sums_of_ratio(expr: &Expr, aggregate: &Aggregate) -> Option<[AggregateCall; 2]> {
    let Expr::BinaryExpr(ratio) = expr else { return None };
    let sum_in = |side: &Expr| {
        let [column] = Vec::from_iter(side.column_refs())[..] else { return None };
        sum_named(column, aggregate)
    };
    let (terms, weights) = (sum_in(&ratio.left)?, sum_in(&ratio.right)?);
    let [of_terms, of_weights] = [&terms, &weights].map(|sum| factors(&sum.arguments()[0]));
    let may_be_null = |factor: &&Expr| factor.nullable(aggregate.input.schema()).unwrap_or(false);
    let is_mean = ratio.op == Operator::Divide
        && terms.filter() == weights.filter()
        && of_weights.iter().all(|weight| of_terms.contains(weight))
        && of_terms.iter().filter(|factor| !of_weights.contains(factor)).any(may_be_null);
    is_mean.then_some([terms, weights])
}

fn sum_named(column: &Column, aggregate: &Aggregate) -> Option<AggregateCall> {
    let first_call = aggregate.schema.fields().len() - aggregate.aggr_expr.len();
    let number = aggregate.schema.maybe_index_of_column(column)?.checked_sub(first_call)?;
    let call = AggregateCall::new(aggregate.aggr_expr[number].clone().unalias_nested().data)?;
    (call.statistic() == Some(Statistic::Sum)).then_some(call)
}

fn factors(product: &Expr) -> Vec<&Expr> {
    match product {
        Expr::Cast(cast) => factors(&cast.expr),
        Expr::BinaryExpr(binary) if binary.op == Operator::Multiply => {
            [factors(&binary.left), factors(&binary.right)].concat()
        }
        _ => vec![product],
    }
}

/// The column that counts the terms of a sum. It is added to the calls unless they have it.
fn count_of(sum: AggregateCall, calls: &mut Vec<Expr>) -> Expr {
    let count =
        Expr::AggregateFunction(AggregateFunction { func: count_udaf(), params: sum.params });
    let name = format!("terms of {}", count.schema_name());
    if calls.iter().all(|call| call.schema_name().to_string() != name) {
        calls.push(count.alias(&name));
    }
    ident(name)
}

/// Gives its first argument, and warns if the second is less than the third. A cluster's executors lack it, so
/// it runs in the client, where the user sees the warning.
#[derive(Debug, PartialEq, Eq, Hash)]
struct RatioCheck(Signature);

impl ScalarUDFImpl for RatioCheck {
    fn name(&self) -> &str {
        "latticeql_checked_ratio"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let counts = ColumnarValue::values_to_arrays(&call.args[1..])?;
        let has_values = lt(&Int64Array::new_scalar(0), &counts[0])?;
        if and(&has_values, &lt(&counts[0], &counts[1])?)?.has_true() {
            warning!(
                "in sum(x * w) / sum(w), x has NULLs, whose weights stay in the denominator. weighted_avg(x, w) leaves them out, as do weighted_stddev and weighted_corr"
            );
        }
        Ok(call.args.swap_remove(0))
    }
}
