//! An aggregate of a grid, as the grid of its groups.
//!
//! When every grouping expression depends on one axis, the groups are all combinations of each
//! axis's groups. The keys are its index columns, and the aggregates are its values, worked out by
//! reducing cells when a tile is read.
//!
//! What the axes alone can answer becomes an index column too, and reads nothing: `DISTINCT`,
//! `count(*)`, and `min`, `max` and `count(DISTINCT ..)` of labels. A search for duplicate keys is
//! then a filter on such a column, which selects no position.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column as ColumnName, Result, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Aggregate, Expr, ident, lit};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::Column as PhysicalColumn;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::calls::Call;
use super::filters::{MAX_EVALUATED_POSITIONS, axis_of};
use super::slice::substitute;
use super::{Declined, Slice, decline};
use crate::grid::expression::{CellExpr, columns_of, is_self_contained};
use crate::grid::ops::reduce::{Output, Reduction};
use crate::grid::reduce::{AxisGroups, Grouping, Statistic};
use crate::grid::{Axis, Budget, Column, Grid, Labels, Mask, Positions};
use crate::query::tables::unnamed::{unique_fields, unused_name};

/// The extra column that counts a group's cells that pass the filters.
const PASSING_CELLS: &str = "passing_cells";

const NO_KERNEL: Declined = Declined("an aggregate function has no kernel for grids");

/// An aggregate of labels is worked out group by group, for at most this many.
const MAX_LABEL_GROUPS: usize = 1 << 12;

/// About what it takes to group one position of an axis by one key.
const BYTES_PER_POSITION: usize = 64;

pub(super) fn bind(
    cells: Slice,
    aggregate: &Aggregate,
    budget: Budget,
    props: &ExecutionProps,
) -> Result<Slice> {
    let (keys, calls) = keys_and_calls(&cells, aggregate)?;
    let (axes, mut columns) = group(&cells, &keys, budget, props)?;
    let mut fields = unique_fields(aggregate.schema.fields());
    let shown = fields.iter().map(|field| ident(field.name())).collect();
    let (mut on_groups, on_cells) = divide_mask(cells.mask, &keys, &calls, &fields)?;

    let Slice { grid, selection, .. } = cells;
    let group_axes = grid.axes().iter().zip(&axes);
    let group_axes =
        group_axes.map(|(own, groups)| Axis { len: groups.sizes().len(), ..own.clone() }).collect();
    let mask = Mask::new(&grid, &on_cells, props)?;
    let mut reduction = Reduction::new(grid.clone(), Grouping { selection, axes }, mask, budget);
    for (call, field) in calls.iter().zip(&fields[keys.len()..]) {
        columns.push(result_of(&mut reduction, &grid, call, field.data_type(), props)?);
    }
    // A mask may leave a group without cells, and SQL has no such groups.
    if reduction.has_mask() && !keys.is_empty() {
        columns.extend(reduction.add(
            Statistic::Count,
            &lit(true),
            None,
            &DataType::Int64,
            props,
        )?);
        let name = unused_name(PASSING_CELLS, |name| fields.iter().any(|own| own.name() == name));
        on_groups.push(ident(&name).gt(lit(0_i64)));
        fields.push(Field::new(name, DataType::Int64, false));
    }

    let (results, metadata) =
        ((keys.len()..fields.len()).collect(), aggregate.schema.metadata().clone());
    let columns = fields.into_iter().zip(columns).collect();
    let groups = Grid::try_new(group_axes, columns, metadata, Arc::new(reduction))?;
    let all = Slice::whole(Arc::new(groups.with_results(results)));
    Slice { columns: shown, ..all }.filtered(on_groups, props)
}

/// Both on the grid's columns.
fn keys_and_calls(cells: &Slice, aggregate: &Aggregate) -> Result<(Vec<Expr>, Vec<Call>)> {
    let resolve = |expr| cells.resolve(expr, |own| aggregate.input.schema().index_of_column(own));
    let keys = aggregate.group_expr.iter().map(resolve).collect::<Result<Vec<_>>>()?;
    if !keys.iter().all(is_self_contained) {
        return decline("it has grouping sets, or a volatile key");
    }
    let call = |expr| Ok(Call::new(resolve(expr)?).ok_or(NO_KERNEL)?);
    Ok((keys, aggregate.aggr_expr.iter().map(call).collect::<Result<_>>()?))
}

/// The groups along each axis, and the column of each key.
fn group(
    cells: &Slice,
    keys: &[Expr],
    budget: Budget,
    props: &ExecutionProps,
) -> Result<(Vec<AxisGroups>, Vec<Column>)> {
    let Slice { grid, selection, .. } = cells;
    let axis = |key| {
        Ok(axis_of(grid, selection, key)?
            .ok_or(Declined("it groups by a value, or by two axes in one key"))?)
    };
    let key_axes = keys.iter().map(axis).collect::<Result<Vec<_>>>()?;
    if selection.cells() == 0 {
        return decline("it has no rows");
    }
    // The tables that give each position its group cannot spill.
    let positions: usize = key_axes.iter().map(|&axis| selection.extent(axis)).sum();
    if positions.saturating_mul(BYTES_PER_POSITION) > (budget.memory / 4).max(16 << 20) {
        return decline("its keys do not fit the memory limit");
    }

    let (mut axes, mut columns, one) = (Vec::new(), vec![None; keys.len()], Positions::from(0..1));
    for axis in 0..selection.rank() {
        let own: Vec<_> = (0..keys.len()).filter(|&key| key_axes[key] == axis).collect();
        let exprs: Vec<_> = own.iter().map(|&key| &keys[key]).collect();
        let positions = if selection.is_tied(axis) { &one } else { selection.positions(axis) };
        let (groups, labels) = group_axis(grid, positions, &exprs, props)
            .ok_or(Declined("a key fails on a label, or its axis is too long"))?;
        for (key, labels) in own.into_iter().zip(labels) {
            columns[key] = Some(Column::Index { axis, labels: Labels::from_array(labels) });
        }
        axes.push(groups);
    }
    Ok((axes, columns.into_iter().flatten().collect()))
}

/// The filters for the groups, on their `fields`, and those for the cells. One on the keys alone is
/// far cheaper on the groups, if no argument can fail without it.
fn divide_mask(
    mask: Vec<Expr>,
    keys: &[Expr],
    calls: &[Call],
    fields: &[Field],
) -> Result<(Vec<Expr>, Vec<Expr>)> {
    let cannot_fail = calls.iter().all(|call| {
        call.filter.is_none() && matches!(call.argument, Expr::Column(_) | Expr::Literal(..))
    });
    let key_of = |column: &ColumnName| keys.iter().position(|key| key.try_as_col() == Some(column));
    let is_on_keys =
        |filter: &Expr| filter.column_refs().into_iter().all(|own| key_of(own).is_some());
    let (on_groups, on_cells): (Vec<_>, _) =
        mask.into_iter().partition(|filter| cannot_fail && !keys.is_empty() && is_on_keys(filter));
    let field_of =
        |column: &ColumnName| Ok(ident(fields[key_of(column).unwrap_or_default()].name()));
    let on_groups = on_groups.iter().map(|filter| substitute(filter, field_of));
    Ok((on_groups.collect::<Result<_>>()?, on_cells))
}

fn result_of(
    reduction: &mut Reduction,
    grid: &Grid,
    call: &Call,
    data_type: &DataType,
    props: &ExecutionProps,
) -> Result<Column> {
    let takes_all_cells = !reduction.has_mask() && call.filter.is_none();
    if takes_all_cells && let Some(column) = from_axes(reduction, grid, call, props)? {
        return Ok(column);
    }
    if call.distinct {
        return decline("it counts distinct values");
    }
    let column =
        reduction.add(call.statistic, &call.argument, call.filter.as_ref(), data_type, props)?;
    Ok(column.ok_or(NO_KERNEL)?)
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
