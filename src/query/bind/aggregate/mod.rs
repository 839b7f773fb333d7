//! Binds an aggregate of a grid, as the grid of its groups.
//!
//! When every grouping expression depends on one axis, the groups are all combinations of each
//! axis's groups. The keys are its index columns, and the aggregates are its values, worked out by
//! reducing cells when a tile is read.
//!
//! What the axes alone can answer becomes an index column too, and reads nothing: `DISTINCT`,
//! `count(*)`, and `min`, `max` and `count(DISTINCT ..)` of labels. A search for duplicate keys is
//! then a filter on such a column, which selects no position.

pub(crate) mod by_values;
pub(crate) mod calls;
mod choice;
pub(crate) mod groups;
pub(crate) mod methods;
mod products;
mod restore_fields;
mod weights;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Column as ColumnName, Result, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Aggregate, Expr, ident, lit};

use self::calls::AggregateCall;
pub(crate) use self::choice::bind;
use self::groups::{group, on_axis};
use self::methods::{accumulator_of, add_call};
use self::products::contraction;
use super::filters::{axis_of, column_number};
use super::slice::substitute;
use super::{Declined, Slice, decline};
use crate::grid::expression::is_self_contained;
use crate::grid::ops::Reduction;
use crate::grid::reduce::{Aggregates, Grouping};
use crate::grid::{Axis, Budget, Column, Grid, Labels, Mask, Metadata, Positions, Source};
use crate::query::tables::unnamed::{unique_fields, unused_name};

/// The extra column that counts a group's cells that pass the filters.
const PASSING_CELLS: &str = "passing_cells";

/// An aggregate of labels is worked out group by group, for at most this many.
const MAX_LABEL_GROUPS: usize = 1 << 12;

/// An aggregate's keys and calls, as expressions on a grid's columns.
pub(crate) struct GridAggregate {
    pub keys: Vec<Expr>,
    pub calls: Vec<AggregateCall>,
    /// The output fields of the keys, and then of the calls.
    pub fields: Vec<Field>,
    pub metadata: Metadata,
}

impl GridAggregate {
    pub fn of(cells: &Slice, aggregate: &Aggregate) -> Result<Self> {
        let resolve =
            |expr| cells.resolve(expr, |column| aggregate.input.schema().index_of_column(column));
        let keys = aggregate.group_expr.iter().map(resolve).collect::<Result<Vec<_>>>()?;
        if !keys.iter().all(is_self_contained) {
            return decline(Declined::Volatile);
        }
        let call = |expr| Ok(AggregateCall::new(resolve(expr)?).ok_or(Declined::Volatile)?);
        Ok(Self {
            keys,
            calls: aggregate.aggr_expr.iter().map(call).collect::<Result<_>>()?,
            fields: unique_fields(aggregate.schema.fields()),
            metadata: aggregate.schema.metadata().clone(),
        })
    }

    pub fn reads(&self, column: &str) -> bool {
        let mut exprs =
            self.keys.iter().chain(self.calls.iter().flat_map(AggregateCall::arguments));
        exprs.any(|expr| expr.column_refs().iter().any(|used| used.name == column))
    }

    /// Makes the grid of all groups, with a mask for the empty ones, which SQL does not have.
    pub fn bind(
        self,
        cells: Slice,
        budget: Budget,
        props: &ExecutionProps,
    ) -> Result<(Slice, Arc<Reduction>)> {
        let Self { keys, mut calls, mut fields, metadata } = self;
        let (axes, mut columns) = group(&cells, &keys, budget, props)?;
        let shown = fields.iter().map(|field| ident(field.name())).collect();
        let (mut on_groups, on_cells) = split_mask(cells.mask, &keys, &calls, &fields)?;

        let Slice { grid, selection, .. } = cells;
        let group_axes = grid.axes().iter().zip(&axes);
        let group_axes = group_axes
            .map(|(axis, groups)| Axis { len: groups.sizes().len(), ..axis.clone() })
            .collect();
        let aggregates = Aggregates::new(grid.clone(), Mask::new(&grid, &on_cells, props)?);
        let mut reduction =
            Reduction { aggregates, grouping: Grouping { selection, axes }, budget };
        // A mask may leave a group without cells.
        if !on_cells.is_empty() && !keys.is_empty() {
            let name =
                unused_name(PASSING_CELLS, |name| fields.iter().any(|field| field.name() == name));
            on_groups.push(ident(&name).gt(lit(0_i64)));
            fields.push(Field::new(name, DataType::Int64, false));
            calls.push(AggregateCall::count());
        }
        let mut reduced = Vec::new();
        for (call, field) in calls.iter().zip(&fields[keys.len()..]) {
            let column = result_column(&mut reduction, call, field.data_type(), props)?;
            reduced.extend(matches!(column, Column::Value(_)).then_some((call, field.data_type())));
            columns.push(column);
        }

        let (results, reduction) = ((keys.len()..fields.len()).collect(), Arc::new(reduction));
        let source: Arc<dyn Source> = match contraction(&reduction, &reduced, &on_cells, props)? {
            Some(contraction) => Arc::new(contraction),
            None => reduction.clone(),
        };
        let columns = fields.into_iter().zip(columns).map(with_true_nullability).collect();
        let groups = Grid::try_new(group_axes, columns, metadata, source)?;
        let all_groups = Slice::whole(Arc::new(groups.with_results(results)));
        Ok((Slice { columns: shown, mask: on_groups, ..all_groups }, reduction))
    }
}

/// A key that is never NULL in a row may be so in the label of a group that the mask leaves out.
fn with_true_nullability((field, column): (Field, Column)) -> (Field, Column) {
    let has_nulls = matches!(&column, Column::Index { labels: Labels::Array(labels, _), .. } if labels.logical_null_count() > 0);
    (if has_nulls { field.with_nullable(true) } else { field }, column)
}

/// Splits a mask into filters for the groups, on their `fields`, and filters for the cells. A filter on the
/// keys alone is far cheaper on the groups, if no argument can fail without it.
fn split_mask(
    mask: Vec<Expr>,
    keys: &[Expr],
    calls: &[AggregateCall],
    fields: &[Field],
) -> Result<(Vec<Expr>, Vec<Expr>)> {
    let is_plain = |expr: &Expr| matches!(expr, Expr::Column(_) | Expr::Literal(..));
    let cannot_fail = calls.iter().all(|call| {
        call.statistic().is_some()
            && call.filter().is_none()
            && call.arguments().iter().all(is_plain)
    });
    let key_of = |column: &ColumnName| keys.iter().position(|key| key.try_as_col() == Some(column));
    let is_on_keys =
        |filter: &Expr| filter.column_refs().into_iter().all(|column| key_of(column).is_some());
    let (on_groups, on_cells): (Vec<_>, _) =
        mask.into_iter().partition(|filter| cannot_fail && !keys.is_empty() && is_on_keys(filter));
    let field_of =
        |column: &ColumnName| Ok(ident(fields[key_of(column).unwrap_or_default()].name()));
    let on_groups = on_groups.iter().map(|filter| substitute(filter, field_of));
    Ok((on_groups.collect::<Result<_>>()?, on_cells))
}

fn result_column(
    reduction: &mut Reduction,
    call: &AggregateCall,
    data_type: &DataType,
    props: &ExecutionProps,
) -> Result<Column> {
    let Reduction { aggregates, grouping, budget } = reduction;
    if aggregates.mask.is_empty() && call.filter().is_none() {
        let from_axes = match call.counts_cells(&aggregates.grid) {
            true => group_sizes(grouping),
            false => aggregate_of_labels(&aggregates.grid, grouping, call, props)?,
        };
        if let Some(column) = from_axes {
            return Ok(column);
        }
    }
    let mut call = call.clone();
    if call.series_function().is_some() && comes_in_order(&aggregates.grid, grouping, &call) {
        call.params.order_by.clear();
    }
    add_call(aggregates, &call, data_type, (grouping.largest(), *budget), props).map(Column::Value)
}

/// Whether a call is ordered by rising labels of the only axis that its groups span, and so meets its cells in order.
fn comes_in_order(grid: &Grid, grouping: &Grouping, call: &AggregateCall) -> bool {
    let [key] = &call.params.order_by[..] else { return false };
    let index = column_number(grid, &key.expr).and_then(|column| grid.index(column));
    index.is_some_and(|(axis, labels)| {
        let mut axes = grouping.axes.iter().enumerate();
        key.asc
            && labels.trend().is_some_and(|trend| !trend.descending)
            && axes.all(|(other, groups)| other == axis || groups.are_single())
    })
}

/// Computes a call on one axis's labels as an index column, if repeated values do not change its result.
fn aggregate_of_labels(
    grid: &Grid,
    grouping: &Grouping,
    call: &AggregateCall,
    props: &ExecutionProps,
) -> Result<Option<Column>> {
    let ([argument], true) = (call.arguments(), call.ignores_repeats()) else { return Ok(None) };
    let Some(axis) = axis_of(grid, &grouping.selection, argument)? else { return Ok(None) };
    let (groups, function) = (&grouping.axes[axis], accumulator_of(grid, call, props)?.0);
    let of_group = |group: usize| -> Option<ScalarValue> {
        let values =
            on_axis(grid, argument, &groups.members(&Positions::from(group..group + 1)), props)?;
        let mut accumulator = function.create_accumulator().ok()?;
        accumulator.update_batch(&[values]).ok()?;
        accumulator.evaluate().ok()
    };
    let count = Some(groups.sizes().len()).filter(|count| *count <= MAX_LABEL_GROUPS);
    let values = count.and_then(|count| (0..count).map(of_group).collect::<Option<Vec<_>>>());
    let labels: Option<ArrayRef> = values.map(ScalarValue::iter_to_array).transpose()?;
    Ok(labels.map(|labels| Column::Index { axis, labels: Labels::from_array(labels) }))
}

/// `count(*)` as labels, if groups differ in size along one axis at most.
fn group_sizes(grouping: &Grouping) -> Option<Column> {
    let sizes = |axis: usize| grouping.axes[axis].sizes();
    let mut uneven = (0..grouping.axes.len())
        .filter(|&axis| sizes(axis).windows(2).any(|pair| pair[0] != pair[1]));
    let axis = uneven.next().or((0..grouping.axes.len()).min_by_key(|&axis| sizes(axis).len()))?;
    let others: usize = (0..grouping.axes.len())
        .filter(|&other| other != axis)
        .map(|other| sizes(other)[0])
        .product();
    let counts =
        Int64Array::from_iter_values(sizes(axis).iter().map(|size| (size * others) as i64));
    uneven
        .next()
        .is_none()
        .then(|| Column::Index { axis, labels: Labels::from_array(Arc::new(counts)) })
}
