//! Plans a statement's relations ahead of it. A name takes each one's place in the statement, so that no file
//! is opened twice.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Query, SetExpr, TableFactor, TableWithJoins, With};
use parking_lot::Mutex;

use super::columns::Columns;
use crate::query::rules::workarounds::name_clashes::plan_with_distinct_names;
use crate::query::rules::workarounds::templates::parser_of;
use crate::query::settings::Resources;
use crate::query::tables::unnamed::unique_name;

pub(super) struct PlannedRelations {
    /// The statement's state, which also knows the names of the planned relations.
    pub state: SessionState,
    plans: Arc<Plans>,
}

/// Each plan, under the name that has taken its relation's place.
#[derive(Debug, Default)]
struct Plans(Mutex<HashMap<TableFactor, LogicalPlan>>);

impl RelationPlanner for Plans {
    fn plan_relation(
        &self,
        relation: TableFactor,
        _: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let is_name = matches!(relation, TableFactor::Table { args: None, .. });
        Ok(match is_name.then(|| self.0.lock().get(&relation).cloned()).flatten() {
            Some(plan) => RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))),
            None => RelationPlanning::Original(Box::new(relation)),
        })
    }
}

impl PlannedRelations {
    pub fn new(state: &SessionState) -> Result<Self> {
        let (mut state, plans) = (state.clone(), Arc::new(Plans::default()));
        state.register_relation_planner(plans.clone())?;
        Ok(Self { state, plans })
    }

    pub fn columns_of(&self, planned: &TableFactor) -> Columns {
        self.plans.0.lock().get(planned).map(|plan| Columns::of(plan.schema())).unwrap_or_default()
    }

    /// Plans the query of a common table.
    pub fn plan_query(&self, query: &mut Query, withs: &[Option<With>]) -> Result<()> {
        if let Some(plan) = self.plan(derived(query.clone(), None), withs)? {
            *query = select_all(without_joins(self.keep(plan)?))?;
        }
        Ok(())
    }

    /// Plans the relations of one `FROM` clause, and says whether all of them could be. With `names_apart`,
    /// one without an alias gets one if its columns could not be told from the others'.
    pub fn plan_all(
        &self,
        relations: Vec<&mut TableFactor>,
        names_apart: bool,
        withs: &[Option<With>],
    ) -> Result<bool> {
        let plans = relations.iter().map(|relation| self.plan((**relation).clone(), withs));
        let plans = plans.collect::<Result<Vec<_>>>()?;
        for (at, relation) in relations.into_iter().enumerate() {
            let Some(mut plan) = plans[at].clone() else { continue };
            let mut others = plans.iter().enumerate().filter(|(other, _)| *other != at);
            if names_apart
                && is_anonymous(relation)
                && others
                    .any(|(_, other)| other.as_ref().is_some_and(|other| clashes(&plan, other)))
            {
                let alias = TableReference::bare(format!("subquery{}", at + 1));
                plan = LogicalPlanBuilder::from(plan).alias(alias)?.build()?;
            }
            *relation = self.keep(plan)?;
        }
        Ok(plans.iter().all(Option::is_some))
    }

    /// Plans a relation by itself. `None` if that fails: either it refers to its surroundings, or the whole
    /// statement will report the error.
    fn plan(&self, relation: TableFactor, withs: &[Option<With>]) -> Result<Option<LogicalPlan>> {
        let mut query = select_all(without_joins(relation))?;
        for with in withs.iter().rev().flatten().filter(|with| !with.cte_tables.is_empty()) {
            let outer =
                Query { with: Some(with.clone()), ..*parser_of("VALUES (1)")?.parse_query()? };
            query = Query { body: Box::new(SetExpr::Query(Box::new(query))), ..outer };
        }
        let statement = Statement::Statement(Box::new(ast::Statement::Query(Box::new(query))));
        let planning = plan_with_distinct_names(&self.state, statement);
        Ok(match Resources::of(&self.state).background.block_on(planning) {
            Ok(LogicalPlan::Projection(all)) => Some(Arc::unwrap_or_clone(all.input)),
            _ => None,
        })
    }

    fn keep(&self, plan: LogicalPlan) -> Result<TableFactor> {
        let name = parser_of(&format!("\"{}\"", unique_name("planned")))?.parse_table_factor()?;
        self.plans.0.lock().insert(name.clone(), plan);
        Ok(name)
    }
}

/// `(a JOIN b USING (x)) AS j` means `(SELECT * FROM a JOIN b USING (x)) AS j`.
pub(super) fn as_subquery_if_named_join(relation: &mut TableFactor) -> Result<()> {
    if let TableFactor::NestedJoin { table_with_joins, alias } = relation {
        *relation = derived(select_all((**table_with_joins).clone())?, alias.take());
    }
    Ok(())
}

fn is_anonymous(relation: &TableFactor) -> bool {
    matches!(
        relation,
        TableFactor::Derived { alias: None, .. }
            | TableFactor::Table { alias: None, args: Some(_), .. }
    )
}

/// Whether a column of `plan` has no name by which it differs from all of `other`'s.
fn clashes(plan: &LogicalPlan, other: &LogicalPlan) -> bool {
    plan.schema().columns().iter().any(|column| match column.relation {
        Some(_) => other.schema().has_column(column),
        None => other.schema().has_column_with_unqualified_name(&column.name),
    })
}

fn derived(query: Query, alias: Option<ast::TableAlias>) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery: Box::new(query), alias, sample: None }
}

fn without_joins(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

fn select_all(from: TableWithJoins) -> Result<Query> {
    let mut query = parser_of("SELECT * FROM relation")?.parse_query()?;
    if let SetExpr::Select(select) = &mut *query.body {
        select.from = vec![from];
    }
    Ok(*query)
}
