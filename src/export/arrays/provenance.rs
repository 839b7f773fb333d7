//! Finds out whether a result's column holds nothing but stored values, and how those were stored.

use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Distinct, Expr, JoinType, LogicalPlan};

use crate::formats::Origin;
use crate::formats::dataset::StoredForm;
use crate::query::GridTable;

/// A column whose values are copied unchanged from arrays of one form.
pub(super) struct Unchanged {
    pub form: StoredForm,
    /// Whether it may be NULL where no stored value is missing.
    pub may_gain_nulls: bool,
}

/// Follows a column down to its tables. Any step that is not known to pass values on as they are ends the search: a
/// computed value would be rounded by its source's packing.
pub(super) fn unchanged(plan: &LogicalPlan, column: usize) -> Option<Unchanged> {
    match plan {
        LogicalPlan::TableScan(scan) => {
            let table = source_as_provider(&scan.source).ok()?;
            let grid = table.downcast_ref::<GridTable>()?.grid();
            let form = StoredForm::of_column(&grid, plan.schema().field(column).name())?;
            let may_gain_nulls = matches!(Origin::of(&grid), Some(Origin::Combined(_)));
            Some(Unchanged { form, may_gain_nulls })
        }
        LogicalPlan::Projection(projection) => named(&projection.expr[column], &projection.input),
        LogicalPlan::Aggregate(aggregate) => match &aggregate.group_expr[..] {
            [Expr::GroupingSet(_)] => None,
            keys => named(keys.get(column)?, &aggregate.input),
        },
        LogicalPlan::Union(union) => {
            let branches: Option<Vec<_>> =
                union.inputs.iter().map(|branch| unchanged(branch, column)).collect();
            let may_gain_nulls = branches.as_ref()?.iter().any(|branch| branch.may_gain_nulls);
            let form = StoredForm::shared(branches?.into_iter().map(|branch| Some(branch.form)))?;
            Some(Unchanged { form, may_gain_nulls })
        }
        LogicalPlan::Join(join) => {
            let passed = Expr::from(plan.schema().qualified_field(column));
            let mut found = named(&passed, &join.left).or_else(|| named(&passed, &join.right))?;
            found.may_gain_nulls |= join.join_type != JoinType::Inner;
            Some(found)
        }
        LogicalPlan::Window(_)
        | LogicalPlan::Distinct(Distinct::All(_))
        | LogicalPlan::Filter(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::SubqueryAlias(_) => {
            let input =
                plan.inputs().pop().filter(|input| column < input.schema().fields().len())?;
            unchanged(input, column)
        }
        _ => None,
    }
}

/// Follows an expression that does nothing but name a column of `input`.
fn named(expr: &Expr, input: &LogicalPlan) -> Option<Unchanged> {
    match expr {
        Expr::Alias(alias) => named(&alias.expr, input),
        Expr::Column(column) => unchanged(input, input.schema().maybe_index_of_column(column)?),
        _ => None,
    }
}
