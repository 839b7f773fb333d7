//! Takes a query's `ORDER BY` off, and applies it to the dimensions instead.

use datafusion::arrow::array::UInt64Array;
use datafusion::arrow::compute::{LexicographicalComparator, SortColumn, SortOptions, take};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Sort};

use super::{DataArray, Dataset, Shapeless, ShapingJob, UnorderedArrays};
use crate::query::tables::unnamed::unused_name;

/// A query without its `ORDER BY`, and the keys of that sort.
pub(super) struct UnsortedQuery {
    /// The plan has the query's columns, and then any keys of its groups and its sort that are not among
    /// them.
    pub plan: LogicalPlan,
    pub selected_count: usize,
    /// If its rows are groups, the columns of their keys.
    pub group_keys: Option<Vec<usize>>,
    pub sort_keys: Vec<(usize, SortOptions)>,
}

impl UnsortedQuery {
    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        let (mut query, mut sort) = (OutputExprs::of(plan), &[][..]);
        if let LogicalPlan::Sort(node @ Sort { fetch: None, .. }) = query.input {
            (query.input, sort) = (&node.input, &node.expr);
        }
        let (shown, mut keys) = (query.columns.len(), Vec::new());
        for key in sort {
            let column = query.find_or_add(&key.expr, format!("key#{}", keys.len()));
            keys.push((column, SortOptions::new(!key.asc, key.nulls_first)));
        }
        let mut query = query.merged()?;
        let groups = keys_of_groups(query.input).map(|keys| {
            let add = |key: Column| query.find_or_add(&key.clone().into(), key.name);
            keys.into_iter().map(add).collect()
        });
        let plan = match sort.is_empty() && query.columns.len() == shown {
            true => plan.clone(),
            false => {
                LogicalPlanBuilder::from(query.input.clone()).project(query.columns)?.build()?
            }
        };
        Ok(Self { plan, selected_count: shown, group_keys: groups, sort_keys: keys })
    }

    /// The names of the columns that the query selects.
    pub fn names(&self) -> Vec<&str> {
        (0..self.selected_count).map(|column| self.name(column)).collect()
    }

    pub fn name(&self, column: usize) -> &str {
        self.plan.schema().field(column).name()
    }

    /// The name that a column has below any alias.
    pub fn stored_name(&self, column: usize) -> String {
        let expr = OutputExprs::of(&self.plan).columns.swap_remove(column).unalias();
        expr.try_as_col().map_or(self.name(column), |stored| &stored.name).to_owned()
    }

    pub fn is_limited(&self) -> bool {
        matches!(self.plan, LogicalPlan::Limit(_))
    }
}

/// A plan's output columns, as expressions on its input.
struct OutputExprs<'a> {
    columns: Vec<Expr>,
    input: &'a LogicalPlan,
}

impl<'a> OutputExprs<'a> {
    fn of(plan: &'a LogicalPlan) -> Self {
        match plan {
            LogicalPlan::Projection(projection) => {
                Self { columns: projection.expr.clone(), input: &projection.input }
            }
            input => Self {
                columns: input.schema().columns().into_iter().map(Expr::Column).collect(),
                input,
            },
        }
    }

    /// If the input is a projection, inlines it, so that the expressions are on that projection's input.
    fn merged(self) -> Result<Self> {
        let LogicalPlan::Projection(below) = self.input else { return Ok(self) };
        let inline = |expr: Expr| {
            let at =
                expr.try_as_col().and_then(|column| below.schema.maybe_index_of_column(column));
            Ok(at.map_or(Transformed::no(expr), |at| {
                Transformed::yes(below.expr[at].clone().unalias())
            }))
        };
        let names = NamePreserver::new_for_projection();
        let merge = |expr: Expr| Ok(names.save(&expr).restore(expr.transform_up(inline)?.data));
        Ok(Self {
            columns: self.columns.into_iter().map(merge).collect::<Result<_>>()?,
            input: &below.input,
        })
    }

    fn find_or_add(&mut self, expr: &Expr, name: String) -> usize {
        self.columns
            .iter()
            .position(|column| column.clone().unalias_nested().data == *expr)
            .unwrap_or_else(|| {
                let is_taken = |name: &str| {
                    self.columns.iter().any(|column| column.qualified_name().1 == name)
                };
                self.columns.push(expr.clone().alias(unused_name(&name, is_taken)));
                self.columns.len() - 1
            })
    }
}

fn keys_of_groups(plan: &LogicalPlan) -> Option<Vec<Column>> {
    match plan {
        LogicalPlan::Filter(filter) => keys_of_groups(&filter.input),
        LogicalPlan::Window(window) => keys_of_groups(&window.input),
        LogicalPlan::Aggregate(aggregate)
            if !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) =>
        {
            Some(aggregate.schema.columns()[..aggregate.group_expr.len()].to_vec())
        }
        _ => None,
    }
}

/// Orders the dimensions and their positions by the `ORDER BY`. A key that depends on one dimension sorts
/// it, and moves it to the front. A lone array that is sorted by any other key has no shape.
pub(super) fn arrange(
    job: &ShapingJob,
    found: UnorderedArrays,
) -> Result<Result<Dataset, Shapeless>> {
    let UnorderedArrays { dims, mut arrays, left_out, mut usual_order } = found;
    let keys = arrays.split_off(arrays.len() - job.query.sort_keys.len());
    if job.only_column.is_some() && keys.iter().any(|key| key.dims.len() > 1) {
        return Ok(Err("they are sorted by their values".to_owned()));
    }
    let mut ranks = Vec::new();
    for (number, dim) in dims.iter().enumerate() {
        let dim_keys =
            keys.iter().zip(&job.query.sort_keys).filter(|(key, _)| key.dims == [number]);
        let dim_keys = dim_keys.map(|(key, (_, options))| (key.values.clone(), *options));
        let by = dim_keys
            .chain(usual_order[number].take().map(|by| (by, SortOptions::new(false, false))));
        let by: Vec<_> =
            by.map(|(values, options)| SortColumn { values, options: Some(options) }).collect();
        let (comparator, mut order) =
            (LexicographicalComparator::try_new(&by)?, Vec::from_iter(0..dim.len));
        order.sort_by(|a, b| comparator.compare(*a, *b));
        ranks.push(order);
    }
    let mut order = Vec::from_iter(0..dims.len());
    order.sort_by_key(|dim| {
        let position = match &job.chosen_dims {
            Some(chosen) => chosen.iter().position(|column| Some(*column) == dims[*dim].column),
            None => keys.iter().position(|key| key.dims == [*dim]),
        };
        position.unwrap_or(usize::MAX)
    });
    let arrays = arrays.into_iter().chain(left_out).map(|array| arranged(array, &order, &ranks));
    let dims = order.iter().map(|dim| (dims[*dim].name.clone(), dims[*dim].len)).collect();
    Ok(Ok(Dataset { dims, arrays: arrays.collect::<Result<_>>()? }))
}

/// Transposes and sorts an array. `order` has the old dimensions in their new order, and `ranks` the same
/// for the positions of each.
fn arranged(array: DataArray, order: &[usize], ranks: &[Vec<usize>]) -> Result<DataArray> {
    let dims: Vec<_> = (0..order.len()).filter(|new| array.dims.contains(&order[*new])).collect();
    let old = || dims.iter().map(|new| order[*new]);
    if old().is_sorted() && old().all(|dim| ranks[dim].is_sorted()) {
        return Ok(DataArray { dims, ..array });
    }
    let cells = old().fold(vec![0], |cells, dim| {
        let inner = array.dims.iter().filter(|other| **other > dim);
        let stride: usize = inner.map(|other| ranks[*other].len()).product();
        let along = |cell: u64| ranks[dim].iter().map(move |at| cell + (at * stride) as u64);
        cells.into_iter().flat_map(along).collect()
    });
    Ok(DataArray { values: take(&array.values, &UInt64Array::from(cells), None)?, dims, ..array })
}
