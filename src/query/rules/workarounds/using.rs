//! Works around: a key of `USING` or of a natural join is taken from a side that may have no row, so that
//! outer joins lose it. It is also "ambiguous" in a filter and in a further join.
//!
//! Where we parse, such joins are written out with `ON`, and each use of a key as the column that it stands
//! for. That needs the relations' columns, so each relation is planned beforehand, and its plan is kept. Where
//! a host has parsed, a statement that would lose a key is refused.

mod columns;
mod lost_keys;
mod relations;

use std::mem::take;
use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{
    self, Expr, JoinConstraint, JoinOperator, OrderBy, Query, Select, TableFactor, TableWithJoins,
    VisitMut, VisitorMut, With,
};

use self::columns::{Columns, constraint_of};
pub(super) use self::lost_keys::refuse_lost_keys;
use self::relations::PlannedRelations;
use super::name_clashes::{output_name, plan_with_distinct_names};
use super::syntax::visit;

pub(super) async fn plan_with_using(
    state: &SessionState,
    mut statement: Statement,
) -> Result<LogicalPlan> {
    if visit(&mut statement, &mut FindUsing).is_continue() {
        return plan_with_distinct_names(state, statement).await;
    }
    let view_as_written = match &statement {
        Statement::Statement(inner) if matches!(**inner, ast::Statement::CreateView(_)) => {
            Some(inner.to_string())
        }
        _ => None,
    };
    let mut writer = WriteOut::new(state)?;
    if let Break(error) = visit(&mut statement, &mut writer) {
        return Err(error);
    }
    let mut plan = plan_with_distinct_names(&writer.relations.state, statement).await?;
    if let LogicalPlan::Ddl(DdlStatement::CreateView(view)) = &mut plan {
        view.definition = view_as_written;
    }
    Ok(plan)
}

/// The relations of a chain of joins, and the joins between them.
#[derive(Default)]
struct Parts<'a> {
    relations: Vec<&'a mut TableFactor>,
    joins: Vec<&'a mut JoinOperator>,
}

impl<'a> Parts<'a> {
    fn of(from: &'a mut [TableWithJoins]) -> Self {
        let mut parts = Self::default();
        from.iter_mut().for_each(|table| parts.add_joins(table));
        parts
    }

    fn add_joins(&mut self, table: &'a mut TableWithJoins) {
        self.add_relation(&mut table.relation);
        for join in &mut table.joins {
            self.add_relation(&mut join.relation);
            self.joins.push(&mut join.join_operator);
        }
    }

    fn add_relation(&mut self, relation: &'a mut TableFactor) {
        match relation {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.add_joins(table_with_joins)
            }
            relation => self.relations.push(relation),
        }
    }

    fn has_using(&mut self) -> bool {
        self.joins.iter_mut().filter_map(|join| constraint_of(join)).any(|(constraint, _)| {
            matches!(constraint, JoinConstraint::Using(_) | JoinConstraint::Natural)
        })
    }
}

/// Stops at the first join that needs writing out.
struct FindUsing;

impl VisitorMut for FindUsing {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        if Parts::of(&mut select.from).has_using() { Break(()) } else { Continue(()) }
    }

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<()> {
        let TableFactor::NestedJoin { table_with_joins, .. } = relation else {
            return Continue(());
        };
        let has_using = Parts::of(std::slice::from_mut(table_with_joins)).has_using();
        if has_using { Break(()) } else { Continue(()) }
    }
}

type Flow<T = ()> = ControlFlow<DataFusionError, T>;

fn flow<T>(result: Result<T>) -> Flow<T> {
    result.map_or_else(Break, Continue)
}

/// Writes the joins out. The clauses that need another scope than the visitor's order would give them are
/// taken out of their query, visited by hand, and put back.
struct WriteOut {
    relations: PlannedRelations,
    normalizer: IdentNormalizer,
    /// The columns of each `SELECT` around the present expression. `None` where they are unknown.
    scopes: Vec<Option<Columns>>,
    /// The scope of the last `SELECT` that has ended, for its `ORDER BY`.
    ended: Option<Columns>,
    withs: Vec<Option<With>>,
    orders: Vec<Option<OrderBy>>,
    froms: Vec<Vec<TableWithJoins>>,
}

impl WriteOut {
    fn new(state: &SessionState) -> Result<Self> {
        let normalizes = state.config_options().sql_parser.enable_ident_normalization;
        Ok(Self {
            relations: PlannedRelations::new(state)?,
            normalizer: IdentNormalizer::new(normalizes),
            scopes: Vec::new(),
            ended: None,
            withs: Vec::new(),
            orders: Vec::new(),
            froms: Vec::new(),
        })
    }

    fn within(&mut self, scope: Option<Columns>, clause: &mut impl VisitMut) -> Flow {
        self.scopes.push(scope);
        clause.visit(self)?;
        self.scopes.pop();
        Continue(())
    }

    /// Brings a query's common tables into scope one by one. A recursive one cannot be planned in parts.
    fn enter_with(&mut self, mut with: Option<With>) -> Flow {
        let plain = with.as_mut().filter(|with| !with.recursive);
        let tables = plain.map(|with| take(&mut with.cte_tables)).unwrap_or_default();
        self.withs.push(with);
        for mut table in tables {
            table.query.visit(self)?;
            flow(self.relations.plan_query(&mut table.query, &self.withs))?;
            if let Some(Some(with)) = self.withs.last_mut() {
                with.cte_tables.push(table);
            }
        }
        Continue(())
    }

    /// Writes out the joins of a `FROM` clause, and gives its columns. If a relation cannot be planned by
    /// itself, as a lateral one cannot, the joins are left to DataFusion.
    fn write_from(&mut self, from: &mut [TableWithJoins]) -> Flow<Option<Columns>> {
        let mut parts = Parts::of(from);
        for relation in &mut parts.relations {
            flow(relations::as_subquery_if_named_join(relation))?;
            (**relation).visit(self)?;
        }
        let has_using = parts.has_using();
        if !flow(self.relations.plan_all(parts.relations, has_using, &self.withs))? {
            for join in parts.joins {
                self.within(None, join)?;
            }
            return Continue(None);
        }
        let mut columns = Columns::default();
        for table in from {
            columns.0.extend(self.write_joins(table)?.0);
        }
        Continue(Some(columns))
    }

    fn write_joins(&mut self, table: &mut TableWithJoins) -> Flow<Columns> {
        let mut left = self.columns_of(&mut table.relation)?;
        for join in &mut table.joins {
            let right = self.columns_of(&mut join.relation)?;
            let both = Columns([&left.0[..], &right.0].concat());
            self.within(Some(both), &mut join.join_operator)?;
            left = flow(left.joined(right, &mut join.join_operator, &self.normalizer))?;
        }
        Continue(left)
    }

    fn columns_of(&mut self, relation: &mut TableFactor) -> Flow<Columns> {
        match relation {
            TableFactor::NestedJoin { table_with_joins, .. } => self.write_joins(table_with_joins),
            planned => Continue(self.relations.columns_of(planned)),
        }
    }
}

impl VisitorMut for WriteOut {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        self.orders.push(query.order_by.take());
        self.enter_with(query.with.take())
    }

    /// In `ORDER BY`, a column of the result comes before one of the input.
    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        query.order_by = self.orders.pop().flatten();
        let scope = query.body.as_select().zip(self.ended.take()).map(|(select, mut columns)| {
            let names = select.projection.iter().map(|item| output_name(item, &self.normalizer));
            columns.shadow(&Vec::from_iter(names.flatten()));
            columns
        });
        self.within(scope, &mut query.order_by)?;
        query.with = self.withs.pop().flatten();
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        let mut from = take(&mut select.from);
        let columns = self.write_from(&mut from)?;
        if let Some(columns) = &columns {
            select.projection =
                flow(columns.spelt_out(take(&mut select.projection), &self.normalizer))?;
        }
        self.froms.push(from);
        self.scopes.push(columns);
        Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        select.from = self.froms.pop().unwrap_or_default();
        self.ended = self.scopes.pop().flatten();
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        let Expr::Identifier(name) = expr else { return Continue(()) };
        let name = self.normalizer.normalize(name.clone());
        let mut known = self.scopes.iter().rev().map_while(Option::as_ref);
        if let Some(key) = known.find(|scope| scope.has(&name)).and_then(|scope| scope.key(&name)) {
            *expr = key.clone();
        }
        Continue(())
    }
}
