//! Works around: some clauses are parsed and then ignored, so that `TABLESAMPLE` gives every row.
//!
//! Sampling is done here. The others are refused.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::functions::math::expr_fn::random;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{TableFactor, TableSample, TableSampleKind, TableSampleUnit};

use crate::query::rules::reach::Reach;
use crate::query::rules::rewrite::casts::constant;

/// Plans or refuses the clauses that follow a table's name.
#[derive(Debug)]
pub(crate) struct TableClauses(pub Reach);

impl RelationPlanner for TableClauses {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let Some((bare, sample, ignored)) = without_clauses(&relation) else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let plan = match (context.plan(bare)?, sample, ignored) {
            (plan, ..) if !self.0.covers(&plan) => {
                return Ok(RelationPlanning::Original(Box::new(relation)));
            }
            (plan, Some(sample), None) => sampled(plan, &sample, context)?,
            (_, _, clause) => return plan_err!("{} is not supported", clause.unwrap_or_default()),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

/// The bare table, its sample and the name of any other clause. `None` if the table has no clauses.
fn without_clauses(
    relation: &TableFactor,
) -> Option<(TableFactor, Option<TableSample>, Option<&'static str>)> {
    let ignored = match relation {
        TableFactor::Table { with_ordinality: true, .. } => Some("WITH ORDINALITY"),
        TableFactor::Table { version: Some(_), .. } => Some("a version of a table"),
        TableFactor::Table { partitions, .. } if !partitions.is_empty() => Some("PARTITION"),
        TableFactor::Table { sample: Some(_), .. }
        | TableFactor::Derived { sample: Some(_), .. } => None,
        _ => return None,
    };
    let mut bare = relation.clone();
    if let TableFactor::Table { with_ordinality, version, partitions, .. } = &mut bare {
        (*with_ordinality, *version, *partitions) = (false, None, Vec::new());
    }
    let (TableFactor::Table { sample, .. } | TableFactor::Derived { sample, .. }) = &mut bare
    else {
        return None;
    };
    let sample = sample.take().map(
        |(TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample))| {
            *sample
        },
    );
    Some((bare, sample, ignored))
}

fn sampled(
    plan: LogicalPlan,
    sample: &TableSample,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let usage = || {
        plan_err!(
            "TABLESAMPLE takes a share from 0 to 100, as in BERNOULLI (1) or (1 PERCENT), or a count, as in (100 ROWS). It has no seed or buckets"
        )
    };
    let TableSample {
        name, quantity: Some(quantity), seed: None, bucket: None, offset: None, ..
    } = sample
    else {
        return usage();
    };
    let amount = constant(&context.sql_to_expr(quantity.value.clone(), &DFSchema::empty())?);
    let Some(Ok(ScalarValue::Float64(Some(amount)))) =
        amount.map(|amount| amount.cast_to(&DataType::Float64))
    else {
        return usage();
    };
    let rows = LogicalPlanBuilder::from(plan);
    match (&quantity.unit, name) {
        (Some(TableSampleUnit::Rows), _) if amount >= 0.0 && amount.fract() == 0.0 => {
            rows.sort_by([random()])?.limit(0, Some(amount as usize))?.build()
        }
        (Some(TableSampleUnit::Percent), _) | (None, Some(_))
            if (0.0..=100.0).contains(&amount) =>
        {
            rows.filter(random().lt(lit(amount / 100.0)))?.build()
        }
        _ => usage(),
    }
}
