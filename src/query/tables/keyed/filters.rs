//! Follows a statement's filters down to a keyed table, and tries them on its keys.
//!
//! The filters stay in the plan. So one that cannot be followed or tried costs only the opening of more files.

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, plan_datafusion_err};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Distinct, EmptyRelation, Expr, ExprSchemable, Join, JoinType, LogicalPlan,
    LogicalPlanBuilder, Operator,
};

use crate::grid::expression::{compile, is_self_contained};
use crate::query::rules::corrected;

/// For each input of a step, filters that its rows must pass to matter. `filters` are those of the step's own rows.
pub(super) fn filters_of_inputs(step: &LogicalPlan, mut filters: Vec<Expr>) -> Vec<Vec<Expr>> {
    let through = |source: &dyn Fn(usize) -> Option<Expr>| {
        replaced(&filters, |column| source(step.schema().maybe_index_of_column(column)?))
    };
    let column_of =
        |input: &LogicalPlan, at: usize| Some(Expr::from(input.schema().iter().nth(at)?));
    match step {
        LogicalPlan::Filter(filter) => {
            filters.extend(conjuncts(&filter.predicate));
            vec![filters]
        }
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => vec![filters],
        LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => {
            step.inputs().into_iter().map(|input| through(&|at| column_of(input, at))).collect()
        }
        LogicalPlan::Projection(projection) => vec![through(&|at| simple(&projection.expr[at]))],
        LogicalPlan::Aggregate(aggregate)
            if !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) =>
        {
            vec![through(&|at| simple(aggregate.group_expr.get(at)?))]
        }
        LogicalPlan::Window(window) => {
            let is_key = |column: &Expr| {
                window.window_expr.iter().all(|call| {
                    matches!(call.clone().unalias(), Expr::WindowFunction(call) if call.params.partition_by.contains(column))
                })
            };
            vec![through(&|at| column_of(&window.input, at).filter(is_key))]
        }
        LogicalPlan::Join(join) => filters_of_sides(join, &filters),
        _ => Vec::new(),
    }
}

fn conjuncts(condition: &Expr) -> impl Iterator<Item = Expr> {
    split_conjunction(condition).into_iter().filter(|part| is_self_contained(part)).cloned()
}

/// An expression that names a column once at most, so that filters do not double with each step.
fn simple(expr: &Expr) -> Option<Expr> {
    let mut columns = 0;
    let _ = expr.apply(|part| {
        columns += usize::from(matches!(part, Expr::Column(_)));
        Ok(TreeNodeRecursion::Continue)
    });
    (columns <= 1 && is_self_contained(expr)).then(|| expr.clone().unalias())
}

/// What filters demand of the columns that have a `source`, in terms of those sources.
fn replaced(filters: &[Expr], source: impl Fn(&Column) -> Option<Expr>) -> Vec<Expr> {
    filters.iter().filter_map(|filter| implied(filter, &source)).collect()
}

fn implied(filter: &Expr, source: &dyn Fn(&Column) -> Option<Expr>) -> Option<Expr> {
    if let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) =
        filter
    {
        return match (implied(left, source), implied(right, source)) {
            (Some(left), Some(right)) => {
                Some(Expr::BinaryExpr(BinaryExpr::new(left.into(), *op, right.into())))
            }
            (left, right) => left.or(right).filter(|_| *op == Operator::And),
        };
    }
    let replaced = filter.clone().transform_up(|part| match &part {
        Expr::Column(column) => {
            source(column).map(Transformed::yes).ok_or_else(|| plan_datafusion_err!(""))
        }
        _ => Ok(Transformed::no(part)),
    });
    Some(replaced.ok()?.data)
}

fn filters_of_sides(join: &Join, filters: &[Expr]) -> Vec<Vec<Expr>> {
    // Whether each side's rows stay if they have no partner.
    let is_kept = match join.join_type {
        JoinType::Inner => [false, false],
        JoinType::Left => [true, false],
        JoinType::Right => [false, true],
        _ => return Vec::new(),
    };
    let conditions = Vec::from_iter(join.filter.iter().flat_map(conjuncts));
    let equalities = conditions.iter().filter_map(|condition| match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => Some((&**left, &**right)),
        _ => None,
    });
    let pairs = join.on.iter().map(|(left, right)| (left, right)).chain(equalities);
    let pairs =
        pairs.filter(|(a, b)| a.get_type(&join.schema).ok() == b.get_type(&join.schema).ok());
    let pairs = Vec::from_iter(pairs.filter_map(|(a, b)| a.try_as_col().zip(b.try_as_col())));
    let of_side = |(side, input): (usize, &LogicalPlan)| {
        let own = |column: &Column| {
            input.schema().has_column(column).then(|| Expr::Column(column.clone()))
        };
        let partner = |column: &Column| {
            let both_ways = pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
            both_ways
                .filter(|(from, _)| *from == column && own(from).is_none())
                .find_map(|(_, to)| own(to))
        };
        let mut found = Vec::new();
        if !is_kept[1 - side] {
            found.extend(replaced(filters, own));
        }
        if !is_kept[side] {
            found.extend(replaced(&conditions, own));
            found.extend(
                [filters, &conditions].into_iter().flat_map(|some| replaced(some, partner)),
            );
        }
        found
    };
    [&*join.left, &*join.right].into_iter().enumerate().map(of_side).collect()
}

/// The numbers of the rows of `keys` that may pass some filters.
pub(super) fn passing(keys: &RecordBatch, filters: &[Expr], options: &ConfigOptions) -> Vec<usize> {
    let key = |column: &Column| {
        keys.column_by_name(&column.name).map(|_| unnormalize_col(Expr::Column(column.clone())))
    };
    let mut rows = Vec::from_iter(0..keys.num_rows());
    for filter in replaced(filters, key) {
        if let Ok(passes) = evaluate(filter, keys, options) {
            rows.retain(|row| passes[*row]);
        }
    }
    rows
}

/// Tries a filter with the meaning that our corrections will give it.
fn evaluate(filter: Expr, keys: &RecordBatch, options: &ConfigOptions) -> Result<Vec<bool>> {
    let schema = DFSchema::try_from(keys.schema())?.into();
    let no_rows = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema });
    let filtered = corrected(LogicalPlanBuilder::from(no_rows).filter(filter)?.build()?, options)?;
    let LogicalPlan::Filter(filter) = filtered else { return Ok(vec![true; keys.num_rows()]) };
    let passes =
        compile(&filter.predicate, keys.schema_ref(), &ExecutionProps::new())?.evaluate(keys)?;
    let passes = passes.into_array(keys.num_rows())?;
    let passes =
        passes.as_boolean_opt().ok_or_else(|| plan_datafusion_err!("a filter is no condition"))?;
    Ok(passes.iter().map(|passes| passes == Some(true)).collect())
}
