//! Gives a plan's columns the nullability and metadata of another plan's. Behind a list or a grid of
//! totals, DataFusion no longer knows that a key is never NULL, nor its metadata.

use std::sync::Arc;

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::query::rules::rewrite::renamed_as;
use crate::query::rules::workarounds::restated;

pub(crate) fn with_fields_of(schema: &DFSchema, plan: LogicalPlan) -> Result<LogicalPlan> {
    let columns = plan.schema().columns().into_iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| restated(Expr::Column(column), field));
    renamed_as(schema, columns, Arc::new(plan))
}
