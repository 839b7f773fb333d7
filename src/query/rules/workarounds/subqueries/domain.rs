//! Works a correlated subquery out for all outer rows at once, after Neumann and Kemper, "Unnesting Arbitrary
//! Queries" (2015).
//!
//! The *domain* is the distinct combinations of the outer values that the subquery uses. It is joined to the
//! subquery's tables, and each step above treats it as a further key.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, NullEquality, Result, plan_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, ExprSchemable, FetchType, Join, Limit, LogicalPlan,
    LogicalPlanBuilder, Operator, Projection, SkipType, SortExpr, Union, Window, binary_expr,
    ident, lit,
};

use super::shapes::outer_references;
use crate::query::rules::rewrite::{Scope, replaced};
use crate::query::tables::unnamed::unique_name;

pub(super) struct Domain {
    rows: LogicalPlan,
    /// The outer columns, and their names in the domain.
    outer: Vec<Column>,
    names: Vec<String>,
}

fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

fn unsupported<T>(what: &str) -> Result<T> {
    plan_err!("a correlated subquery with {what} is not supported. Write it as a join")
}

impl Domain {
    /// The outer rows are worked out a second time for the domain, and must come out the same to the last bit.
    pub fn new(outer_rows: &LogicalPlan, outer: Vec<Column>, scope: &Scope) -> Result<Self> {
        let is_random =
            outer_rows.exists(|step| Ok(step.expressions().iter().any(Expr::is_volatile)))?;
        let is_float_total = |column: &Column| {
            let column = Expr::Column(column.clone());
            column.get_type(outer_rows.schema()).is_ok_and(|data_type| data_type.is_floating())
                && scope
                    .origins(&column)
                    .iter()
                    .any(|origin| origin.path.is_grouped && origin.path.is_computed)
        };
        if is_random || outer.iter().any(is_float_total) {
            return plan_err!(
                "this correlated subquery needs its outer rows twice, and random values or sums of floats may differ the second time. Put the outer rows into a table first, with CREATE TABLE .. AS"
            );
        }
        let names: Vec<_> = outer.iter().map(|column| unique_name(&column.name)).collect();
        let values =
            outer.iter().zip(&names).map(|(column, name)| Expr::Column(column.clone()).alias(name));
        let rows = match outer.is_empty() {
            true => LogicalPlanBuilder::empty(true),
            false => LogicalPlanBuilder::from(outer_rows.clone()).project(values)?.distinct()?,
        };
        Ok(Self { rows: rows.build()?, outer, names })
    }

    /// A plan's rows for each value of the domain, whose columns follow the plan's own.
    pub fn for_each_value(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        if !outer_references(plan).iter().any(|column| self.outer.contains(column)) {
            return LogicalPlanBuilder::from(plan.clone()).cross_join(self.rows.clone())?.build();
        }
        let below = |input: &LogicalPlan| self.for_each_value(input).map(LogicalPlanBuilder::from);
        match plan {
            LogicalPlan::Filter(filter) => {
                below(&filter.input)?.filter(self.bound(&filter.predicate)?)?.build()
            }
            LogicalPlan::Projection(projection) => {
                let values = self.all_bound(&projection.expr)?;
                self.project(plan.schema(), values, self.for_each_value(&projection.input)?)
            }
            LogicalPlan::SubqueryAlias(alias) => self.project(
                plan.schema(),
                columns(&alias.input),
                self.for_each_value(&alias.input)?,
            ),
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => self.for_each_value(&sort.input),
            LogicalPlan::Distinct(Distinct::All(input)) => below(input)?.distinct()?.build(),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Join(join) => self.join(join),
            _ => unsupported("DISTINCT ON, UNNEST or recursion"),
        }
    }

    fn keys(&self) -> Vec<Expr> {
        self.names.iter().map(ident).collect()
    }

    /// An expression with the domain's columns in the place of the outer ones.
    fn bound(&self, expr: &Expr) -> Result<Expr> {
        let bound = expr.clone().unalias().transform_up(|part| {
            let Expr::OuterReferenceColumn(_, column) = &part else {
                return Ok(Transformed::no(part));
            };
            let at = self.outer.iter().position(|outer| outer == column);
            Ok(replaced(part, at.map(|at| ident(&self.names[at]))))
        });
        Ok(bound?.data)
    }

    fn all_bound(&self, exprs: &[Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.bound(expr)).collect()
    }

    /// Selects `values` under the names of a schema, and then the domain.
    fn project(
        &self,
        names: &DFSchema,
        values: Vec<Expr>,
        input: LogicalPlan,
    ) -> Result<LogicalPlan> {
        let named = names.columns().into_iter().zip(values);
        let named = named.map(|(name, value)| value.alias_qualified(name.relation, name.name));
        Projection::try_new(named.chain(self.keys()).collect(), input.into())
            .map(LogicalPlan::Projection)
    }

    /// Renames the domain's columns of a plan, so that it can be joined to another that has them. Gives
    /// their new names too.
    fn renamed(&self, plan: LogicalPlan) -> Result<(LogicalPlan, Vec<Expr>)> {
        let mut selected = columns(&plan);
        selected.truncate(selected.len() - self.names.len());
        let names: Vec<_> = self.names.iter().map(|name| unique_name(name)).collect();
        selected.extend(self.keys().into_iter().zip(&names).map(|(key, name)| key.alias(name)));
        let plan = LogicalPlan::Projection(Projection::try_new(selected, plan.into())?);
        Ok((plan, names.into_iter().map(ident).collect()))
    }

    fn is_same_as(&self, keys: &[Expr]) -> Vec<Expr> {
        let pairs = self.keys().into_iter().zip(keys.iter().cloned());
        pairs.map(|(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right)).collect()
    }

    fn aggregate(&self, aggregate: &Aggregate) -> Result<LogicalPlan> {
        if matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) {
            return unsupported("grouping sets");
        }
        let (mut input, mut calls) =
            (self.for_each_value(&aggregate.input)?, self.all_bound(&aggregate.aggr_expr)?);
        if aggregate.group_expr.is_empty() {
            input = self.with_every_value(input, &mut calls)?;
        }
        let keys = with_unique_names(self.all_bound(&aggregate.group_expr)?);
        let key_count = keys.len();
        let new = Aggregate::try_new(
            input.into(),
            [keys, self.keys()].concat(),
            with_unique_names(calls),
        )?;
        let new = LogicalPlan::Aggregate(new);
        let mut values = columns(&new);
        values.drain(key_count..key_count + self.names.len());
        self.project(&aggregate.schema, values, new)
    }

    /// An aggregate without keys has a row also for a value without input. That value gets a row of NULLs,
    /// which the calls then leave out.
    fn with_every_value(&self, input: LogicalPlan, calls: &mut [Expr]) -> Result<LogicalPlan> {
        let (rows, keys) = self.renamed(input)?;
        let is_row = unique_name("is row");
        let marked = [columns(&rows), vec![lit(true).alias(&is_row)]].concat();
        let rows = LogicalPlan::Projection(Projection::try_new(marked, rows.into())?);
        for call in calls {
            if let Expr::AggregateFunction(call) = call {
                let filters = call.params.filter.take().map(|filter| *filter).into_iter();
                let filter = filters.fold(ident(&is_row).is_not_null(), Expr::and);
                call.params.filter = Some(Box::new(filter));
            }
        }
        let on = self.is_same_as(&keys).into_iter().chain([lit(true)]);
        LogicalPlanBuilder::from(self.rows.clone()).join_on(rows, JoinType::Left, on)?.build()
    }

    fn window(&self, window: &Window) -> Result<LogicalPlan> {
        let mut calls = self.all_bound(&window.window_expr)?;
        for call in &mut calls {
            if let Expr::WindowFunction(call) = call {
                call.params.partition_by.extend(self.keys());
            }
        }
        let input = self.for_each_value(&window.input)?;
        let first_call = input.schema().fields().len();
        let new = LogicalPlan::Window(Window::try_new(with_unique_names(calls), input.into())?);
        let values = [columns(&window.input), columns(&new).split_off(first_call)].concat();
        self.project(&window.schema, values, new)
    }

    /// Numbers each value's rows in the order of the sort below, and keeps those within the limit.
    fn limit(&self, limit: &Limit) -> Result<LogicalPlan> {
        let order = match &*limit.input {
            LogicalPlan::Projection(projection) => {
                let below =
                    LogicalPlan::Limit(Limit { input: projection.input.clone(), ..limit.clone() });
                let mut above = projection.clone();
                above.input = Arc::new(below);
                return self.for_each_value(&LogicalPlan::Projection(above));
            }
            LogicalPlan::Sort(sort) => &sort.expr[..],
            _ => &[],
        };
        let order = order.iter().map(|key| Ok(key.with_expr(self.bound(&key.expr)?)));
        let order = order.collect::<Result<Vec<SortExpr>>>()?;
        let (kept, name) = (constant_rows(limit)?, unique_name("row"));
        let number = row_number().partition_by(self.keys()).order_by(order).build()?.alias(&name);
        let is_kept = ident(name).between(lit(kept.start + 1), lit(kept.end));
        let rows = LogicalPlanBuilder::from(self.for_each_value(&limit.input)?).window([number])?;
        self.project(limit.input.schema(), columns(&limit.input), rows.filter(is_kept)?.build()?)
    }

    fn union(&self, union: &Union) -> Result<LogicalPlan> {
        let branch = |input: &Arc<LogicalPlan>| {
            self.project(&union.schema, columns(input), self.for_each_value(input)?).map(Arc::new)
        };
        let branches = union.inputs.iter().map(branch).collect::<Result<_>>()?;
        let new = LogicalPlan::Union(Union::try_new_with_loose_types(branches)?);
        self.project(&union.schema, columns(&new), new)
    }

    fn join(&self, join: &Join) -> Result<LogicalPlan> {
        let (right, right_keys) = self.renamed(self.for_each_value(&join.right)?)?;
        let equals = match join.null_equality {
            NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
            NullEquality::NullEqualsNothing => Operator::Eq,
        };
        let on =
            join.on.iter().map(|(left, right)| binary_expr(left.clone(), equals, right.clone()));
        let on = self.all_bound(&Vec::from_iter(on.chain(join.filter.clone())))?;
        let left = LogicalPlanBuilder::from(self.for_each_value(&join.left)?);
        let new =
            left.join_on(right, join.join_type, [on, self.is_same_as(&right_keys)].concat())?;
        let keys = self.names.iter().zip(right_keys).map(|(name, right)| match join.join_type {
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => {
                right.alias(name)
            }
            JoinType::Full => coalesce(vec![ident(name), right]).alias(name),
            _ => ident(name),
        });
        let selected = join.schema.columns().into_iter().map(Expr::Column).chain(keys).collect();
        Projection::try_new(selected, new.build()?.into()).map(LogicalPlan::Projection)
    }
}

fn with_unique_names(exprs: Vec<Expr>) -> Vec<Expr> {
    exprs.into_iter().map(|expr| expr.alias(unique_name("column"))).collect()
}

/// The rows that a limit keeps, counted from 0.
fn constant_rows(limit: &Limit) -> Result<std::ops::Range<u64>> {
    let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
        (limit.get_skip_type()?, limit.get_fetch_type()?)
    else {
        return unsupported("a LIMIT that is no plain number");
    };
    Ok(skip as u64..fetch.map_or(u64::MAX, |fetch| skip.saturating_add(fetch) as u64))
}
