//! Traces a value back to the columns of tables that it is made of.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, TableReference};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, ident};

use super::Scope;
use crate::grid::{Grid, Labels};
use crate::query::GridTable;

/// A column of a table.
pub(crate) struct ColumnOrigin {
    /// `None` if the column comes from a step that cannot be traced.
    pub table: Option<Arc<dyn TableProvider>>,
    /// The innermost alias of the table, which tells two uses of it apart.
    pub alias: Option<TableReference>,
    pub field: FieldRef,
    pub path: ColumnPath,
}

/// What happens to a column on its way to the value.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ColumnPath {
    pub is_computed: bool,
    /// Rows are merged or made distinct.
    pub is_grouped: bool,
}

impl ColumnOrigin {
    /// The table's grid, and the column's number in it.
    pub fn grid(&self) -> Option<(Arc<Grid>, usize)> {
        let grid = self.table.as_ref()?.downcast_ref::<GridTable>()?.grid();
        let column = grid.schema().index_of(self.field.name()).ok()?;
        Some((grid, column))
    }

    /// The labels, if the value is nothing but a stored index column.
    pub fn labels(&self) -> Option<ArrayRef> {
        let (grid, column) = self.grid().filter(|_| !self.path.is_computed)?;
        match grid.index(column)? {
            (_, Labels::Array(labels, _)) => Some(labels.clone()),
            _ => None,
        }
    }
}

/// Some columns of one node. They are traced together, so that no node is visited twice.
type TracedColumns = BTreeMap<usize, ColumnPath>;

#[derive(Default)]
struct Lineage {
    origins: Vec<ColumnOrigin>,
    /// The expressions on the way that do more than name a column.
    steps: Vec<Expr>,
}

/// How a column of a plan is computed, in words that do not depend on the names of tables.
pub(crate) fn derivation(plan: &LogicalPlan, column: &str) -> BTreeSet<String> {
    let steps = Scope::over(&[plan], None).lineage(&ident(column)).steps.into_iter();
    steps
        .map(|step| unnormalize_col(step).schema_name().to_string())
        .filter(|step| step != column)
        .collect()
}

impl Scope<'_> {
    pub fn origins(&self, expr: &Expr) -> Vec<ColumnOrigin> {
        self.lineage(expr).origins
    }

    fn lineage(&self, expr: &Expr) -> Lineage {
        let mut found = Lineage::default();
        follow(
            [(expr, ColumnPath::default())],
            &self.inputs.iter().collect::<Vec<_>>(),
            None,
            &mut found,
        );
        let path = ColumnPath { is_computed: !is_reference(expr), is_grouped: false };
        let _ = expr.apply(|part| {
            if let Expr::OuterReferenceColumn(_, column) = part
                && let Some(outer) = self.outwards().find(|outer| outer.schema.has_column(column))
            {
                let inputs: Vec<_> = outer.inputs.iter().collect();
                follow([(&Expr::Column(column.clone()), path)], &inputs, None, &mut found);
            }
            Ok(TreeNodeRecursion::Continue)
        });
        found
    }
}

/// Whether an expression gives values of one column as they are.
fn is_reference(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => is_reference(&alias.expr),
        Expr::AggregateFunction(call) if ["min", "max"].contains(&call.func.name()) => {
            call.params.filter.is_none() && call.params.args.iter().all(is_reference)
        }
        _ => matches!(
            expr,
            Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::ScalarSubquery(_)
        ),
    }
}

fn follow<'e>(
    exprs: impl IntoIterator<Item = (&'e Expr, ColumnPath)>,
    inputs: &[&LogicalPlan],
    alias: Option<&TableReference>,
    found: &mut Lineage,
) {
    let mut wanted = vec![TracedColumns::new(); inputs.len()];
    let mut want = |column: &Column, path: ColumnPath| {
        for (input, wanted) in inputs.iter().zip(&mut wanted) {
            if let Some(at) = input.schema().maybe_index_of_column(column) {
                wanted.entry(at).and_modify(|known| *known = path.max(*known)).or_insert(path);
            }
        }
    };
    for (expr, path) in exprs {
        let path = ColumnPath { is_computed: path.is_computed || !is_reference(expr), ..path };
        let step = if let Expr::Alias(alias) = expr { &alias.expr } else { expr };
        found.steps.extend(step.try_as_col().is_none().then(|| step.clone()));
        let _ = expr.apply(|part| {
            match part {
                Expr::Column(column) => want(column, path),
                Expr::ScalarSubquery(query) => {
                    let first = TracedColumns::from([(0, ColumnPath { is_grouped: true, ..path })]);
                    trace(&query.subquery, first, None, found)
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        });
    }
    inputs.iter().zip(wanted).for_each(|(input, wanted)| trace(input, wanted, alias, found));
}

fn trace(
    plan: &LogicalPlan,
    wanted: TracedColumns,
    alias: Option<&TableReference>,
    found: &mut Lineage,
) {
    if wanted.is_empty() {
        return;
    }
    let passed = |plan: &LogicalPlan| plan.schema().columns().into_iter().map(Expr::Column);
    let mut is_grouped = false;
    let outputs: Vec<Expr> = match plan {
        LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => return,
        LogicalPlan::SubqueryAlias(aliased) => {
            return trace(&aliased.input, wanted, Some(&aliased.alias), found);
        }
        LogicalPlan::Union(union) => {
            return union
                .inputs
                .iter()
                .for_each(|input| trace(input, wanted.clone(), alias, found));
        }
        LogicalPlan::Projection(projection) => projection.expr.clone(),
        LogicalPlan::Window(window) => {
            passed(&window.input).chain(window.window_expr.clone()).collect()
        }
        LogicalPlan::Aggregate(aggregate) => {
            is_grouped = true;
            let mut keys: Vec<_> = grouping_set_to_exprlist(&aggregate.group_expr)
                .into_iter()
                .flatten()
                .cloned()
                .collect();
            // Grouping sets add one more column after the keys.
            keys.resize(
                aggregate.schema.fields().len() - aggregate.aggr_expr.len(),
                Expr::default(),
            );
            [keys, aggregate.aggr_expr.clone()].concat()
        }
        LogicalPlan::Distinct(distinct) => {
            is_grouped = true;
            if let Distinct::On(on) = distinct {
                on.select_expr.clone()
            } else {
                passed(plan).collect()
            }
        }
        LogicalPlan::Unnest(unnest) => {
            let columns: Vec<_> = passed(&unnest.input).collect();
            unnest.dependency_indices.iter().map(|&at| columns[at].clone()).collect()
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Subquery(_)
        | LogicalPlan::Repartition(_) => passed(plan).collect(),
        _ => return found.origins.extend(leaves(plan, wanted, alias)),
    };
    let exprs = wanted.into_iter().filter_map(|(at, path)| {
        Some((outputs.get(at)?, ColumnPath { is_grouped: path.is_grouped || is_grouped, ..path }))
    });
    follow(exprs, &plan.inputs(), alias, found);
}

fn leaves(
    plan: &LogicalPlan,
    wanted: TracedColumns,
    alias: Option<&TableReference>,
) -> Vec<ColumnOrigin> {
    let table = match plan {
        LogicalPlan::TableScan(scan) => source_as_provider(&scan.source).ok(),
        _ => None,
    };
    let origin = |(at, path)| ColumnOrigin {
        table: table.clone(),
        alias: alias.cloned(),
        field: plan.schema().field(at).clone(),
        path,
    };
    wanted.into_iter().map(origin).collect()
}
