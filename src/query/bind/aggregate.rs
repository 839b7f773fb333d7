//! Builds the grid of an aggregate's groups.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Aggregate, Expr, ident, lit};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::Column as PhysicalColumn;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::calls::Call;
use super::filters::{MAX_EVALUATED_POSITIONS, Narrowed, axis_of, narrow};
use super::view::GridView;
use crate::grid::expression::{CellExpr, columns_of, is_self_contained};
use crate::grid::ops::reduce::{Budget, Output, Reduction};
use crate::grid::reduce::{AxisGroups, Grouping, Statistic};
use crate::grid::{Axis, Column, Grid, Labels, Positions};

/// The extra column that counts a group's cells that pass the filters.
const PASSING_CELLS: &str = "passing_cells";

/// An aggregate of labels is worked out group by group, for at most this many.
const MAX_LABEL_GROUPS: usize = 1 << 12;

/// About what it takes to group one position of an axis by one key.
const BYTES_PER_POSITION: usize = 64;

pub(crate) struct Derived {
    /// Its first columns are those of the aggregate.
    pub grid: Grid,
    /// Which of its rows are groups of the aggregate.
    pub filter: Option<Expr>,
}

/// `None` leaves the aggregate to DataFusion.
pub(crate) fn derive(
    grid: &Arc<Grid>,
    view: &GridView,
    aggregate: &Aggregate,
    budget: Budget,
    props: &ExecutionProps,
) -> Result<Option<Derived>> {
    let resolve =
        |exprs: &[Expr]| exprs.iter().map(|expr| view.resolve(expr)).collect::<Result<Vec<_>>>();
    let keys = resolve(&aggregate.group_expr)?;
    let calls: Option<Vec<_>> = resolve(&aggregate.aggr_expr)?.into_iter().map(Call::new).collect();
    let Some(calls) = calls.filter(|_| keys.iter().chain(&view.filters).all(is_self_contained))
    else {
        return Ok(None);
    };
    let Narrowed { selection, residual } = narrow(grid, &view.filters, props)?;
    let key_axes: Option<Vec<_>> =
        keys.iter().map(|key| axis_of(grid, &selection, key)).collect::<Result<_>>()?;
    let Some(key_axes) = key_axes.filter(|_| selection.cells() > 0) else { return Ok(None) };

    // The tables that give each position its group cannot spill.
    let positions: usize = key_axes.iter().map(|&axis| selection.extent(axis)).sum();
    if positions.saturating_mul(BYTES_PER_POSITION) > (budget.memory / 4).max(16 << 20) {
        return Ok(None);
    }

    let mut columns = vec![None; keys.len()];
    let mut axes = Vec::new();
    for axis in 0..selection.rank() {
        let own: Vec<_> = (0..keys.len()).filter(|&key| key_axes[key] == axis).collect();
        let positions = if selection.is_tied(axis) {
            &Positions::from(0..1)
        } else {
            selection.positions(axis)
        };
        let Some((groups, labels)) = group_axis(
            grid,
            positions,
            &own.iter().map(|&key| &keys[key]).collect::<Vec<_>>(),
            props,
        ) else {
            return Ok(None);
        };
        own.iter().zip(labels).for_each(|(&key, labels)| {
            columns[key] = Some(Column::Index { axis, labels: Labels::from_array(labels) })
        });
        axes.push(groups);
    }
    let mut columns: Vec<_> = columns.into_iter().flatten().collect();
    // A filter on the keys alone is far cheaper on the groups, if no argument can fail without it.
    let cannot_fail = calls.iter().all(|call| {
        call.filter.is_none() && matches!(call.argument, Expr::Column(_) | Expr::Literal(..))
    });
    let key_of = |column: &datafusion::common::Column| {
        keys.iter().position(|key| key.try_as_col() == Some(column))
    };
    let (on_groups, residual): (Vec<_>, Vec<_>) = residual.into_iter().partition(|filter| {
        cannot_fail
            && !keys.is_empty()
            && filter.column_refs().into_iter().all(|column| key_of(column).is_some())
    });
    // A filter on cells may leave a group without any, and SQL has no such groups.
    let has_empty_groups = !residual.is_empty() && !keys.is_empty();
    let mut reduction = Reduction::new(
        grid.clone(),
        Grouping { selection, axes },
        conjunction(residual),
        budget,
        props,
    )?;

    let mut fields: Vec<_> =
        aggregate.schema.fields().iter().map(|field| field.as_ref().clone()).collect();
    for (call, field) in calls.iter().zip(&fields[keys.len()..]) {
        let from_axes = if reduction.has_predicate() || call.filter.is_some() {
            None
        } else {
            from_axes(&mut reduction, grid, call, props)?
        };
        let column = match from_axes {
            Some(column) => Some(column),
            None if call.distinct => None,
            None => reduction.add(
                call.statistic,
                &call.argument,
                call.filter.as_ref(),
                field.data_type(),
                props,
            )?,
        };
        let Some(column) = column else { return Ok(None) };
        columns.push(column);
    }
    if has_empty_groups {
        columns.extend(reduction.add(
            Statistic::Count,
            &lit(true),
            None,
            &DataType::Int64,
            props,
        )?);
        fields.push(Field::new(PASSING_CELLS, DataType::Int64, false));
    }
    for at in (0..aggregate.schema.fields().len()).rev() {
        if fields.iter().filter(|other| other.name() == fields[at].name()).count() > 1 {
            fields[at] = fields[at].clone().with_name(format!("{} #{at}", fields[at].name()));
        }
    }
    let rename = |expr: Expr| {
        Ok(expr
            .try_as_col()
            .and_then(key_of)
            .map_or(Transformed::no(expr), |key| Transformed::yes(ident(fields[key].name()))))
    };
    let on_groups = on_groups
        .into_iter()
        .map(|filter| Ok(filter.transform_up(rename)?.data))
        .collect::<Result<Vec<_>>>()?;
    let filter = conjunction(
        on_groups.into_iter().chain(has_empty_groups.then(|| ident(PASSING_CELLS).gt(lit(0_i64)))),
    );
    let axes = grid
        .axes()
        .iter()
        .zip(&reduction.grouping().axes)
        .map(|(axis, groups)| Axis::new(&axis.name, groups.sizes().len()))
        .collect();
    let metadata = aggregate.schema.metadata().clone();
    let grid = Grid::try_new(
        axes,
        fields.into_iter().zip(columns).collect(),
        metadata,
        Arc::new(reduction),
    )?;
    Ok(Some(Derived { grid: grid.with_results_from(keys.len()), filter }))
}

/// Groups an axis's positions by some keys, and gives each key's value in each group. `None` if the
/// axis is too long, or a key fails on a label, which a filter on cells may be there to prevent.
fn group_axis(
    grid: &Grid,
    positions: &Positions,
    keys: &[&Expr],
    props: &ExecutionProps,
) -> Option<(AxisGroups, Vec<ArrayRef>)> {
    if keys.is_empty() {
        return Some((AxisGroups::one(positions), Vec::new()));
    }
    let values =
        keys.iter().map(|key| on_axis(grid, key, positions, props)).collect::<Option<Vec<_>>>()?;
    let never_repeats = |key: &&Expr| {
        let column = key
            .try_as_col()
            .and_then(|column| grid.index(grid.schema().index_of(&column.name).ok()?));
        column.is_some_and(|(_, labels)| {
            labels.trend().is_some_and(|trend| trend.strict) && !labels.data_type().is_floating()
        })
    };
    if keys.iter().any(never_repeats) {
        return Some((AxisGroups::by_key(positions, 0..positions.len()).0, values));
    }
    // DataFusion's own grouping decides which labels are equal.
    let fields: Vec<_> =
        values.iter().map(|values| Field::new("key", values.data_type().clone(), true)).collect();
    let mut numbers = Vec::new();
    new_group_values(Arc::new(Schema::new(fields)), &GroupOrdering::None)
        .ok()?
        .intern(&values, &mut numbers)
        .ok()?;
    let (groups, firsts) = AxisGroups::by_key(positions, numbers.into_iter());
    let firsts = UInt32Array::from(firsts);
    Some((
        groups,
        values.iter().map(|values| take(values, &firsts, None).ok()).collect::<Option<_>>()?,
    ))
}

fn on_axis(
    grid: &Grid,
    expr: &Expr,
    positions: &Positions,
    props: &ExecutionProps,
) -> Option<ArrayRef> {
    let expr = CellExpr::new(grid, expr, props)
        .ok()
        .filter(|_| positions.len() <= MAX_EVALUATED_POSITIONS)?;
    expr.on_axis(grid, positions).ok()
}

/// The column of a call that needs no value read.
fn from_axes(
    reduction: &mut Reduction,
    grid: &Grid,
    call: &Call,
    props: &ExecutionProps,
) -> Result<Option<Column>> {
    let grouping = reduction.grouping();
    let never_null = match &call.argument {
        Expr::Literal(value, _) => !value.is_null(),
        Expr::Column(_) => columns_of(grid, &call.argument)?
            .iter()
            .all(|&column| !grid.schema().field(column).is_nullable()),
        _ => false,
    };
    if call.statistic == Statistic::Count && !call.distinct && never_null {
        return Ok(Some(group_sizes(grouping).unwrap_or_else(|| reduction.push(Output::Cells))));
    }
    let Some(axis) =
        axis_of(grid, &grouping.selection, &call.argument)?.filter(|_| call.ignores_repeats())
    else {
        return Ok(None);
    };
    let groups = &grouping.axes[axis];
    let of_group = |group: usize| -> Option<ScalarValue> {
        let values = on_axis(
            grid,
            &call.argument,
            &groups.members(&Positions::from(group..group + 1)),
            props,
        )?;
        let schema = Schema::new(vec![Field::new("label", values.data_type().clone(), true)]);
        let function = AggregateExprBuilder::new(
            call.function.clone(),
            vec![Arc::new(PhysicalColumn::new("label", 0))],
        );
        let function = function
            .schema(Arc::new(schema))
            .alias("of_labels")
            .with_distinct(call.distinct)
            .build()
            .ok()?;
        let mut accumulator = function.create_accumulator().ok()?;
        accumulator.update_batch(&[values]).ok()?;
        accumulator.evaluate().ok()
    };
    let count = Some(groups.sizes().len()).filter(|count| *count <= MAX_LABEL_GROUPS);
    let Some(values) = count.and_then(|count| (0..count).map(of_group).collect::<Option<Vec<_>>>())
    else {
        return Ok(None);
    };
    Ok(Some(Column::Index {
        axis,
        labels: Labels::from_array(ScalarValue::iter_to_array(values)?),
    }))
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
