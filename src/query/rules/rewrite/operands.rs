//! Finds the operands that meet in a comparison, however it is spelt, or in one column, and shows them to
//! the rules.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_nested::expr_fn::make_array;
use datafusion::logical_expr::expr::{InSubquery, ScalarFunction, SetComparison, WindowFunction};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Operator, Projection, SortExpr, Subquery, Union, WindowFrame,
    WindowFrameBound, WindowFrameUnits,
};

use super::casts::{as_written, constant};
use super::{ColumnOrigin, Correction, Scope, renamed_as, schemas};

/// How some operands meet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Relation {
    /// They are tested for equality by an operator or a join.
    Equal,
    /// The first is `IN` a list of the others.
    InList,
    /// They are tested for equality by a function, by `CASE`, or as parts of tuples.
    Matched,
    Ordered,
    /// Each may be the result, as in `coalesce`.
    Either,
    /// They are one column of a union.
    UnionColumn,
    /// One value, by which rows are sorted.
    Key {
        /// Whether rows with equal keys are treated alike, or sorted further.
        has_peers: bool,
    },
    /// One value, by which rows are told apart.
    Distinct,
}

impl Relation {
    pub fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::InList | Self::Matched)
    }

    pub fn is_comparison(self) -> bool {
        self.is_equality() || self == Self::Ordered
    }

    pub fn is_choice(self) -> bool {
        matches!(self, Self::Either | Self::UnionColumn)
    }

    fn of(operator: Operator) -> Option<Self> {
        use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
        match operator {
            Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom => Some(Self::Equal),
            Lt | LtEq | Gt | GtEq => Some(Self::Ordered),
            _ => None,
        }
    }
}

/// A value as it was written.
pub(crate) struct Operand<'a> {
    pub expr: Expr,
    pub field: FieldRef,
    pub scope: &'a Scope<'a>,
}

impl<'a> Operand<'a> {
    pub fn new(expr: &Expr, scope: &'a Scope<'a>) -> Result<Self> {
        let expr = as_written(expr, &scope.schema);
        Ok(Self { field: expr.to_field(&scope.schema)?.1, expr, scope })
    }

    pub fn data_type(&self) -> &DataType {
        self.field.data_type()
    }

    pub fn constant(&self) -> Option<ScalarValue> {
        constant(&self.expr)
    }

    /// The columns of tables that the value is made of.
    pub fn origins(&self) -> Vec<ColumnOrigin> {
        self.scope.origins(&self.expr)
    }

    pub fn change(&mut self, change: impl FnOnce(Expr) -> Expr) -> Result<()> {
        self.expr = change(std::mem::take(&mut self.expr));
        self.field = self.expr.to_field(&self.scope.schema)?.1;
        Ok(())
    }
}

type OperandGroup<'e> = (Relation, Vec<&'e mut Expr>);

/// Whether a frame reaches a distance from the current row's key.
pub(crate) fn has_offsets(frame: &WindowFrame) -> bool {
    let is_offset =
        |bound: &WindowFrameBound| *bound != WindowFrameBound::CurrentRow && !bound.is_unbounded();
    frame.units == WindowFrameUnits::Range
        && (is_offset(&frame.start_bound) || is_offset(&frame.end_bound))
}

/// The values of which an expression gives one.
pub(crate) fn possible_results(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::Case(case) => {
            let thens = case.when_then_expr.iter().map(|(_, then)| then);
            thens.chain(&case.else_expr).map(AsRef::as_ref).collect()
        }
        Expr::ScalarFunction(call) if call.name() == "nullif" => call.args.iter().take(1).collect(),
        Expr::ScalarFunction(call) if let Some(first) = first_result(call) => {
            call.args.iter().skip(first).collect()
        }
        _ => Vec::new(),
    }
}

fn first_result(call: &ScalarFunction) -> Option<usize> {
    match call.name() {
        "coalesce" | "nvl" | "greatest" | "least" => Some(0),
        "nvl2" => Some(1),
        _ => None,
    }
}

fn keys(keys: &mut [SortExpr], last_has_peers: bool) -> impl Iterator<Item = OperandGroup<'_>> {
    let count = keys.len();
    (1..).zip(keys).map(move |(number, key)| {
        (Relation::Key { has_peers: last_has_peers || number < count }, vec![&mut key.expr])
    })
}

fn distinct(values: &mut [Expr]) -> impl Iterator<Item = OperandGroup<'_>> {
    values.iter_mut().map(|value| (Relation::Distinct, vec![value]))
}

/// The argument by which a function picks a row.
fn ranked<'e>(function: &str, arguments: &'e mut [Expr]) -> Vec<OperandGroup<'e>> {
    match (function, arguments) {
        ("arg_min" | "arg_max", [_, value]) => {
            vec![(Relation::Key { has_peers: true }, vec![value])]
        }
        _ => Vec::new(),
    }
}

fn groups(expr: &mut Expr) -> Vec<OperandGroup<'_>> {
    match expr {
        Expr::BinaryExpr(binary) => Vec::from_iter(
            Relation::of(binary.op)
                .map(|relation| (relation, vec![&mut *binary.left, &mut *binary.right])),
        ),
        Expr::Between(between) => {
            vec![(Relation::Ordered, vec![&mut between.expr, &mut between.low, &mut between.high])]
        }
        Expr::InList(in_list) => {
            vec![(
                Relation::InList,
                [&mut *in_list.expr].into_iter().chain(&mut in_list.list).collect(),
            )]
        }
        Expr::Case(case) => {
            let (mut tested, mut results): (Vec<_>, Vec<_>) = case
                .when_then_expr
                .iter_mut()
                .map(|(when, then)| (&mut **when, &mut **then))
                .unzip();
            results.extend(case.else_expr.as_deref_mut());
            let matched = case.expr.as_deref_mut().map(|value| {
                tested.insert(0, value);
                (Relation::Matched, tested)
            });
            matched.into_iter().chain([(Relation::Either, results)]).collect()
        }
        Expr::ScalarFunction(call) => match first_result(call) {
            Some(first) => vec![(Relation::Either, call.args.iter_mut().skip(first).collect())],
            None if call.name() == "nullif" => {
                vec![(Relation::Matched, call.args.iter_mut().collect())]
            }
            None => Vec::new(),
        },
        Expr::AggregateFunction(call) => {
            let (function, call) = (call.func.name(), &mut call.params);
            let arguments = match call.distinct && call.order_by.is_empty() {
                true => distinct(&mut call.args).collect(),
                false => ranked(function, &mut call.args),
            };
            keys(&mut call.order_by, false).chain(arguments).collect()
        }
        Expr::WindowFunction(call) => {
            let WindowFunction { fun, params: call } = &mut **call;
            let is_plain = !has_offsets(&call.window_frame);
            let order = keys(&mut call.order_by, true).filter(|_| is_plain);
            distinct(&mut call.partition_by)
                .chain(order)
                .chain(ranked(fun.name(), &mut call.args))
                .collect()
        }
        _ => Vec::new(),
    }
}

/// Shows the rules what meets in an expression, and says whether they changed it.
pub(super) fn of_expr(expr: &mut Expr, scope: &Scope, rules: &[&dyn Correction]) -> Result<bool> {
    match expr {
        Expr::InSubquery(InSubquery { expr, subquery, .. }) => {
            offer_subquery(Relation::Equal, expr, subquery, scope, rules)
        }
        Expr::SetComparison(SetComparison { expr, subquery, op, .. }) => offer_subquery(
            Relation::of(*op).unwrap_or(Relation::Ordered),
            expr,
            subquery,
            scope,
            rules,
        ),
        Expr::ScalarFunction(call) if call.name() == "array_has" => offer_array(call, scope, rules),
        _ => offer_all(groups(expr), scope, rules),
    }
}

/// Like [`of_expr`], for what a node itself brings together.
pub(super) fn of_node(
    plan: &mut LogicalPlan,
    scope: &Scope,
    rules: &[&dyn Correction],
) -> Result<bool> {
    match plan {
        LogicalPlan::Sort(sort) => offer_all(keys(&mut sort.expr, false).collect(), scope, rules),
        LogicalPlan::Join(join) => {
            let pairs =
                join.on.iter_mut().map(|(left, right)| (Relation::Equal, vec![left, right]));
            offer_all(pairs.collect(), scope, rules)
        }
        LogicalPlan::Union(union) => {
            Ok(offer_union(union, scope, rules)?.map(|new| *plan = new).is_some())
        }
        _ => Ok(false),
    }
}

fn offer_all(groups: Vec<OperandGroup>, scope: &Scope, rules: &[&dyn Correction]) -> Result<bool> {
    groups.into_iter().try_fold(false, |changed, (relation, slots)| {
        Ok(changed | offer(relation, slots.into_iter().map(|slot| (slot, scope)).collect(), rules)?)
    })
}

fn offer(
    relation: Relation,
    slots: Vec<(&mut Expr, &Scope)>,
    rules: &[&dyn Correction],
) -> Result<bool> {
    let operands = slots.iter().map(|(expr, scope)| Operand::new(expr, scope));
    // What has no type is for DataFusion to refuse.
    let Ok(mut operands) = operands.collect::<Result<Vec<_>>>() else { return Ok(false) };
    let mut changed = offer_parts(relation, &mut operands, rules)?;
    for rule in rules {
        changed |= rule.operands(relation, &mut operands)?;
    }
    if changed {
        slots.into_iter().zip(operands).for_each(|((slot, _), operand)| *slot = operand.expr);
    }
    Ok(changed)
}

/// Shows the rules the operands part by part, if they are all tuples.
fn offer_parts(
    relation: Relation,
    operands: &mut [Operand],
    rules: &[&dyn Correction],
) -> Result<bool> {
    let tuples = operands.iter_mut().map(|Operand { expr, scope, .. }| match expr {
        Expr::ScalarFunction(call) if call.name() == "struct" => Some((&mut call.args, &**scope)),
        _ => None,
    });
    let Some(mut tuples) = tuples.collect::<Option<Vec<_>>>() else { return Ok(false) };
    let relation = if relation.is_equality() { Relation::Matched } else { relation };
    let width = tuples.iter().map(|(parts, _)| parts.len()).min().unwrap_or(0);
    (0..width).try_fold(false, |changed, part| {
        let slots = tuples.iter_mut().map(|(parts, scope)| (&mut parts[part], *scope));
        Ok(changed | offer(relation, slots.collect(), rules)?)
    })
}

/// Shows the rules the operands of `x = ANY([..])`.
fn offer_array(
    call: &mut ScalarFunction,
    scope: &Scope,
    rules: &[&dyn Correction],
) -> Result<bool> {
    let [array, value] = &mut call.args[..] else { return Ok(false) };
    let list = spelled_out(as_written(array, &scope.schema))?;
    let Expr::ScalarFunction(mut items) = list else { return Ok(false) };
    let is_literal = items.name() == "make_array";
    let group = (Relation::Matched, [value].into_iter().chain(&mut items.args).collect());
    let changed = is_literal && offer_all(vec![group], scope, rules)?;
    if changed {
        *array = Expr::ScalarFunction(items);
    }
    Ok(changed)
}

/// A list that is a parameter's value, as it would be written.
fn spelled_out(list: Expr) -> Result<Expr> {
    let Some(ScalarValue::List(array)) = list.as_literal().filter(|literal| !literal.is_null())
    else {
        return Ok(list);
    };
    let items = array.value(0);
    let item = |at| ScalarValue::try_from_array(&items, at).map(|value| Expr::Literal(value, None));
    Ok(make_array((0..items.len()).map(item).collect::<Result<_>>()?))
}

/// Shows the rules a value and a subquery of many rows, which they see as a scalar subquery.
fn offer_subquery(
    relation: Relation,
    value: &mut Expr,
    query: &mut Subquery,
    scope: &Scope,
    rules: &[&dyn Correction],
) -> Result<bool> {
    let mut other = Expr::ScalarSubquery(query.clone());
    if !offer_all(vec![(relation, vec![value, &mut other])], scope, rules)? {
        return Ok(false);
    }
    let mut rows = query.subquery.clone();
    let of_row = other.transform_up(|expr| {
        let Expr::ScalarSubquery(inner) = expr else { return Ok(Transformed::no(expr)) };
        rows = inner.subquery;
        Ok(Transformed::yes(Expr::from(rows.schema().qualified_field(0))))
    })?;
    if !matches!(of_row.data, Expr::Column(_)) {
        rows = LogicalPlan::Projection(Projection::try_new(vec![of_row.data], rows)?).into();
    }
    *query = query.with_plan(rows);
    Ok(true)
}

fn offer_union(
    union: &Union,
    scope: &Scope,
    rules: &[&dyn Correction],
) -> Result<Option<LogicalPlan>> {
    let branch = |plan: &Arc<LogicalPlan>| match plan.as_ref() {
        LogicalPlan::Projection(projection) => (projection.expr.clone(), projection.input.clone()),
        _ => (plan.schema().columns().into_iter().map(Expr::Column).collect(), plan.clone()),
    };
    let (mut columns, inputs): (Vec<Vec<Expr>>, Vec<_>) = union.inputs.iter().map(branch).unzip();
    let scopes: Vec<_> = inputs.iter().map(|input| Scope::over(&[input], scope.outer)).collect();
    let mut changed = false;
    for at in 0..union.schema.fields().len() {
        let slots = columns.iter_mut().map(|exprs| &mut exprs[at]).zip(&scopes);
        changed |= offer(Relation::UnionColumn, slots.collect(), rules)?;
    }
    if !changed {
        return Ok(None);
    }
    let branches = columns.into_iter().zip(inputs).map(|(exprs, input)| {
        renamed_as(&union.schema, exprs.into_iter().map(Expr::unalias), input).map(Arc::new)
    });
    schemas::union(branches.collect::<Result<_>>()?).map(Some)
}
