//! Joins subqueries to the input of a step, and gives the expressions that take their places.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{
    Column, DFSchemaRef, JoinType, Result, ScalarValue, TableReference, exec_err,
    plan_datafusion_err,
};
use datafusion::functions_aggregate::expr_fn::{bool_or, count, first_value, max, min};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator,
    ScalarUDF, Volatility, binary_expr, create_udf, ident, lit, scalar_subquery, when,
};

use super::domain::Domain;
use super::shapes::{Filtered, is_simple_test, is_simple_total, outer_references};
use crate::query::rules::rewrite::{Scope, replaced};
use crate::query::tables::unnamed::unique_name;

/// A step's input, with the subqueries that have been joined to it so far.
pub(super) struct JoinedInput<'a> {
    pub plan: LogicalPlan,
    original: &'a LogicalPlan,
    scope: &'a Scope<'a>,
    /// Whether DataFusion takes a correlated scalar subquery in this kind of step.
    takes_scalars: bool,
}

/// A subquery as one side of a join.
struct Partner {
    rows: LogicalPlan,
    /// The name of the table of `rows`.
    name: TableReference,
    value: Expr,
    /// The conditions under which one of `rows` is among the subquery's for an outer row.
    on: Vec<Expr>,
}

impl<'a> JoinedInput<'a> {
    pub fn new(input: &'a LogicalPlan, scope: &'a Scope<'a>, takes_scalars: bool) -> Self {
        Self { plan: input.clone(), original: input, scope, takes_scalars }
    }

    fn schema(&self) -> DFSchemaRef {
        self.plan.schema().clone()
    }

    /// Replaces the subqueries in a filter's condition. Under `AND` and `OR` alone, NULL acts as false, so
    /// that DataFusion's joins will do. `is_required` says that there is no `OR` above.
    pub fn condition(&mut self, condition: Expr, is_required: bool) -> Result<Expr> {
        match as_membership(condition) {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::And | Operator::Or),
                right,
            }) => {
                let is_required = is_required && op == Operator::And;
                let left = self.condition(*left, is_required)?;
                Ok(binary_expr(left, op, self.condition(*right, is_required)?))
            }
            Expr::Exists(test)
                if is_simple_test(&test.subquery.subquery, self.original.schema()) =>
            {
                Ok(Expr::Exists(test))
            }
            Expr::InSubquery(test) if self.can_leave(&test, is_required)? => {
                Ok(Expr::InSubquery(test))
            }
            other => Ok(other.transform_up(|expr| self.replace(expr))?.data),
        }
    }

    /// DataFusion's `NOT IN` knows of NULL only as a whole condition, on one column.
    fn can_leave(&self, test: &InSubquery, is_required: bool) -> Result<bool> {
        let (query, schema) = (&test.subquery.subquery, self.original.schema());
        if !is_simple_test(query, schema)
            || super::has_subquery(&test.expr)
            || test.expr.contains_outer()
        {
            return Ok(false);
        }
        let column = if let Expr::Cast(cast) = &*test.expr { &cast.expr } else { &test.expr };
        let knows_null =
            is_required && column.try_as_col().is_some() && outer_references(query).is_empty();
        let has_null = test.expr.nullable(schema)? || query.schema().field(0).is_nullable();
        Ok(!test.negated || knows_null || !has_null && !is_required)
    }

    /// Replaces an expression if it is a subquery.
    pub fn replace(&mut self, expr: Expr) -> Result<Transformed<Expr>> {
        let negated_if = |negated: bool, test: Expr| if negated { !test } else { test };
        let new = match &expr {
            Expr::ScalarSubquery(query) => self.scalar(&query.subquery)?,
            Expr::Exists(Exists { subquery, negated }) => {
                Some(negated_if(*negated, self.exists(&subquery.subquery)?))
            }
            Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                Some(negated_if(*negated, self.any(expr, Operator::Eq, &subquery.subquery)?))
            }
            Expr::SetComparison(SetComparison { expr, subquery, op, quantifier }) => {
                // `x < ALL` is `NOT (x >= ANY)`.
                let is_all = *quantifier == SetQuantifier::All;
                let operator = if is_all { op.negate() } else { Some(*op) };
                let operator =
                    operator.ok_or_else(|| plan_datafusion_err!("{op} ALL is not supported"))?;
                Some(negated_if(is_all, self.any(expr, operator, &subquery.subquery)?))
            }
            _ => None,
        };
        Ok(replaced(expr, new))
    }

    fn exists(&mut self, query: &LogicalPlan) -> Result<Expr> {
        if outer_references(query).is_empty() {
            let first = LogicalPlanBuilder::from(query.clone()).limit(0, Some(1))?.build()?;
            return Ok(total(&first, |_| count(lit(1)))?.gt(lit(0_i64)));
        }
        self.mark(query, |_| None)
    }

    /// `value op ANY (query)`: true if it holds for some row, and else NULL if it is NULL for some.
    fn any(&mut self, value: &Expr, op: Operator, query: &LogicalPlan) -> Result<Expr> {
        use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        let compared = |other: Expr| binary_expr(value.clone(), op, other);
        let is_constant =
            outer_references(query).is_empty() && matches!(op, Eq | NotEq | Gt | GtEq | Lt | LtEq);
        let holds = match op {
            Gt | GtEq if is_constant => compared(total(query, min)?),
            Lt | LtEq if is_constant => compared(total(query, max)?),
            NotEq if is_constant => compared(total(query, min)?).or(compared(total(query, max)?)),
            _ => self.mark(query, |other| Some(compared(other)))?,
        };
        if !value.nullable(&self.schema())? && !query.schema().field(0).is_nullable() {
            return Ok(holds.is_true());
        }
        let is_unknown = if is_constant {
            // This is NULL if there is no row.
            let has_null = total(query, |other| bool_or(other.is_null()))?;
            has_null.clone().is_not_null().and(has_null.or(value.clone().is_null()))
        } else {
            self.mark(query, |other| Some(compared(other).is_null()))?
        };
        when(holds, lit(true))
            .when(is_unknown, lit(ScalarValue::Boolean(None)))
            .otherwise(lit(false))
    }

    /// Adds a column that says whether the subquery has a row whose value passes a test.
    fn mark(&mut self, query: &LogicalPlan, test: impl Fn(Expr) -> Option<Expr>) -> Result<Expr> {
        let Partner { rows, name, value, on } = match Filtered::of(query) {
            Some(filtered) => self.partner_by_condition(filtered)?,
            None => self.partner_by_domain(query)?,
        };
        self.join(rows, JoinType::LeftMark, on.into_iter().chain(test(value)))?;
        Ok(Expr::Column(Column::new(Some(name), "mark")))
    }

    fn scalar(&mut self, query: &LogicalPlan) -> Result<Option<Expr>> {
        if outer_references(query).is_empty()
            || self.takes_scalars && is_simple_total(query, self.original.schema())
        {
            return Ok(None);
        }
        let Partner { rows, value, on, .. } = self.partner_by_domain(query)?;
        let keys = rows.schema().columns().into_iter().skip(1).map(Expr::Column);
        let (first, rows_found) = (unique_name("value"), unique_name("rows"));
        let calls =
            [first_value(value, Vec::new()).alias(&first), count(lit(1)).alias(&rows_found)];
        self.join(
            LogicalPlanBuilder::from(rows).aggregate(keys, calls)?.build()?,
            JoinType::Left,
            on,
        )?;
        when(IS_ONE_ROW.call(vec![ident(rows_found)]), ident(first)).end().map(Some)
    }

    fn join(
        &mut self,
        rows: LogicalPlan,
        kind: JoinType,
        on: impl IntoIterator<Item = Expr>,
    ) -> Result<()> {
        let on = on.into_iter().reduce(Expr::and).unwrap_or(lit(true));
        self.plan =
            LogicalPlanBuilder::from(self.plan.clone()).join_on(rows, kind, [on])?.build()?;
        Ok(())
    }

    /// The subquery's rows before its filter, which becomes the join's condition.
    fn partner_by_condition(&self, query: Filtered) -> Result<Partner> {
        let (old, (rows, name)) = (query.rows.schema(), named_apart(query.rows.clone())?);
        let (new, outer) = (rows.schema().columns(), self.original.schema());
        let joined = |expr: &Expr| {
            let renamed = expr.clone().transform_up(|part| {
                Ok(match part {
                    Expr::Column(column) => {
                        Transformed::yes(new[old.index_of_column(&column)?].clone().into())
                    }
                    Expr::OuterReferenceColumn(_, column) if outer.has_column(&column) => {
                        Transformed::yes(Expr::Column(column))
                    }
                    other => Transformed::no(other),
                })
            });
            renamed.map(|renamed| renamed.data)
        };
        let value = query.values.first().map_or(Ok(lit(true)), joined)?;
        let on = Vec::from_iter(query.condition.map(joined).transpose()?);
        Ok(Partner { rows, name, value, on })
    }

    /// The subquery's first column for each combination of the outer values that it uses.
    fn partner_by_domain(&self, query: &LogicalPlan) -> Result<Partner> {
        let mut outer = outer_references(query);
        outer.retain(|column| self.original.schema().has_column(column));
        let all = Domain::new(self.original, outer.clone(), self.scope)?.for_each_value(query)?;
        let first_key = all.schema().fields().len() - outer.len();
        let kept = [0].into_iter().chain(first_key..first_key + outer.len());
        let (rows, name) = named_apart(LogicalPlanBuilder::from(all).select(kept)?.build()?)?;
        let mut columns = rows.schema().columns().into_iter().map(Expr::Column);
        let value = columns.next().unwrap_or_default();
        let is_same =
            |(outer, key)| binary_expr(Expr::Column(outer), Operator::IsNotDistinctFrom, key);
        Ok(Partner { on: outer.into_iter().zip(columns).map(is_same).collect(), rows, name, value })
    }
}

/// Spells a test for membership in the one way that has a join.
fn as_membership(condition: Expr) -> Expr {
    match condition {
        Expr::SetComparison(SetComparison {
            expr,
            subquery,
            op: Operator::Eq,
            quantifier: SetQuantifier::Any,
        }) => Expr::InSubquery(InSubquery::new(expr, subquery, false)),
        Expr::SetComparison(SetComparison {
            expr,
            subquery,
            op: Operator::NotEq,
            quantifier: SetQuantifier::All,
        }) => Expr::InSubquery(InSubquery::new(expr, subquery, true)),
        Expr::Not(test) => match as_membership(*test) {
            Expr::InSubquery(test) => {
                Expr::InSubquery(InSubquery { negated: !test.negated, ..test })
            }
            Expr::Exists(test) => Expr::Exists(Exists { negated: !test.negated, ..test }),
            other => !other,
        },
        other => other,
    }
}

/// Gives rows and their columns names that nothing else has.
fn named_apart(rows: LogicalPlan) -> Result<(LogicalPlan, TableReference)> {
    let name = TableReference::bare(unique_name("subquery"));
    let columns = rows.schema().columns().into_iter();
    let columns =
        columns.map(|column| Expr::Column(column.clone()).alias(unique_name(&column.name)));
    Ok((LogicalPlanBuilder::from(rows).project(columns)?.alias(name.clone())?.build()?, name))
}

/// An aggregate of a query's first column, as a scalar subquery.
fn total(query: &LogicalPlan, function: impl FnOnce(Expr) -> Expr) -> Result<Expr> {
    let column = query.schema().columns().into_iter().next().map(Expr::Column);
    let call = function(column.unwrap_or_default()).alias("total");
    let plan = LogicalPlanBuilder::from(query.clone()).aggregate(Vec::<Expr>::new(), [call])?;
    Ok(scalar_subquery(plan.build()?.into()))
}

/// Takes the number of a scalar subquery's rows, and fails if there are several.
pub(in crate::query::rules::workarounds) static IS_ONE_ROW: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| {
        let check = |arguments: &[ColumnarValue]| {
            let counts = arguments[0].to_array(1)?;
            let counts = counts.as_primitive::<Int64Type>();
            if counts.iter().flatten().any(|count| count > 1) {
                return exec_err!("a subquery that is used as a value gave more than one row");
            }
            Ok(ColumnarValue::Array(Arc::new(BooleanArray::from_unary(counts, |count| count == 1))))
        };
        create_udf(
            "is_one_row",
            vec![DataType::Int64],
            DataType::Boolean,
            Volatility::Immutable,
            Arc::new(check),
        )
        .into()
    });
