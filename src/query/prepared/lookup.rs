//! The fast path of a prepared window query: from a call's values straight to a selection and its rows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, SortExpr, Volatility, ident, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::datum::apply_cmp;
use datafusion::physical_plan::ColumnarValue;
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;

use super::parameters::{Parameters, cast_exactly, parameter_number};
use crate::grid::exec::Allowance;
use crate::grid::expression::{compile, is_self_contained, passing};
use crate::grid::{Block, Grid, Labels, Meter, Positions, ReadRequest, Selection};
use crate::query::GridTable;
use crate::query::bind::filters::{
    Comparison, MAX_EVALUATED_POSITIONS, column_number, comparisons, narrow, union_of,
};
use crate::query::bind::label_search::search;
use crate::query::bind::view::GridView;
use crate::query::rules::calendar::{calendar_of, plain_label, sorts_as_text};
use crate::query::rules::rewrite::casts::constant;
use crate::query::rules::types::{floats, instants};
use crate::query::scan::meter::{StatementMeter, allowance};
use crate::query::settings::{Resources, Settings};
use crate::query::tables::unnamed;

/// A larger window is streamed by the ordinary path.
const MAX_CELLS: usize = 1 << 20;

/// Every call checks the files and chunks that it reads. The rest of the table, such as its
/// coordinates, is looked at again when this much time has passed.
const RECHECK_AFTER: Duration = Duration::from_millis(100);

pub(super) struct WindowLookup {
    view: GridView,
    projection: Vec<usize>,
    schema: SchemaRef,
    /// The `ORDER BY`, as columns and whether they descend.
    order: Vec<(usize, bool)>,
    /// Filters without parameters.
    fixed: Vec<Expr>,
    conditions: Vec<Comparison<ComparedValue>>,
    /// The schema of a call's values, with one column for each parameter.
    arguments: SchemaRef,
    allowance: Allowance,
    meter: Arc<dyn Meter>,
    base: Mutex<Option<CheckedGrid>>,
}

/// A grid, when it was last checked, and its cells that pass the fixed filters: `None` if this
/// query is no window on it.
type CheckedGrid = (Arc<Grid>, Instant, Option<Arc<Selection>>);

enum ComparedValue {
    Parameter(usize),
    Constant(ScalarValue),
    Computed(Arc<dyn PhysicalExpr>),
}

impl WindowLookup {
    pub fn new(state: &SessionState, plan: &LogicalPlan, parameters: &Parameters) -> Option<Self> {
        let (view, order) = view_and_order(plan)?;
        let grid = view.table().grid();
        let fields = parameters
            .usual_types()
            .into_iter()
            .enumerate()
            .map(|(at, usual)| Field::new(format!("${}", at + 1), usual, true));
        let mut query = Self {
            projection: view.projection()?,
            schema: plan.schema().inner().clone(),
            order,
            fixed: Vec::new(),
            conditions: Vec::new(),
            arguments: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            allowance: allowance(state).on_one_thread(),
            meter: Arc::new(StatementMeter::new(state, None)),
            base: Mutex::new(None),
            view: view.clone(),
        };
        for filter in &view.filters {
            query.add_filter(state, &grid, filter)?;
        }
        query.fixed = optimized(state, &grid, query.fixed)?;
        query.base_selection(&grid).is_some().then_some(query)
    }

    fn add_filter(&mut self, state: &SessionState, grid: &Grid, filter: &Expr) -> Option<()> {
        let changes_with_time = |expr: &Expr| {
            Ok(
                matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable),
            )
        };
        if filter.exists(changes_with_time).ok()? {
            return None;
        }
        if is_self_contained(filter) {
            self.fixed.push(filter.clone());
        } else {
            let as_bound = |bound| ComparedValue::new(state, bound, &self.arguments);
            let conditions = comparisons(grid, filter, as_bound)?;
            self.conditions.extend(conditions);
        }
        Some(())
    }

    fn base_selection(&self, grid: &Grid) -> Option<Arc<Selection>> {
        let mut compared = self
            .conditions
            .iter()
            .map(|condition| condition.column)
            .chain(self.order.iter().map(|key| key.0));
        let is_searchable = compared.all(|column| has_usual_order(grid, column));
        let narrowed = narrow(grid, grid.select_all(), &self.fixed, &Default::default())
            .ok()
            .filter(|narrowed| narrowed.residual.is_empty() && is_searchable)?;
        let is_sorted = self.order.is_empty()
            || grid
                .orderings(&narrowed.selection)
                .iter()
                .any(|order| order.starts_with(&self.order));
        is_sorted.then(|| Arc::new(narrowed.selection))
    }

    pub fn expire(&self) {
        *self.base.lock() = None;
    }

    /// The table's grid and the base selection; and whether they have been checked just now.
    async fn base(
        &self,
        ctx: &SessionContext,
    ) -> Result<(Arc<Grid>, Option<Arc<Selection>>, bool)> {
        let table = self.view.table();
        let known = self.base.lock().clone().filter(|(grid, ..)| Arc::ptr_eq(grid, &table.grid()));
        if let Some((grid, _, selection)) =
            known.clone().filter(|(_, checked, _)| checked.elapsed() < RECHECK_AFTER)
        {
            return Ok((grid, selection, false));
        }
        Resources::configured(&*ctx.state_ref().read())?;
        let grid = table.current(None).await?;
        let selection = match known {
            Some((known, _, selection)) if Arc::ptr_eq(&known, &grid) => selection,
            _ => self.base_selection(&grid),
        };
        *self.base.lock() = Some((grid.clone(), Instant::now(), selection.clone()));
        Ok((grid, selection, true))
    }

    /// Reads a call's rows, with their shape; `None` if the call has to take the ordinary path.
    pub async fn read(
        &self,
        ctx: &SessionContext,
        values: &[ScalarValue],
    ) -> Result<Option<(RecordBatch, Vec<usize>)>> {
        if !Settings::pushes_down(ctx.state_ref().read().config_options()) {
            return Ok(None);
        }
        loop {
            let (grid, base, is_fresh) = self.base(ctx).await?;
            let selection = base
                .and_then(|base| self.select(&grid, &base, values))
                .filter(|selection| selection.cells() <= MAX_CELLS);
            let Some(selection) = selection else { return Ok(None) };
            let variables = grid.variables(self.projection.iter().copied());
            let reads_nothing = selection.cells() == 0 || variables.is_empty();
            let shape = self.shape(&grid, &selection);
            let rows = self.rows(&grid, selection, variables).await;
            // A failure may mean that the table has changed, and so may rows that are not there.
            if is_fresh || (rows.is_ok() && !reads_nothing) {
                return rows.map(|rows| Some((rows, shape)));
            }
            self.base.lock().iter_mut().for_each(|(_, checked, _)| {
                *checked = checked.checked_sub(RECHECK_AFTER).unwrap_or(*checked)
            });
        }
    }

    /// The lengths of the result's dimensions. One of length 1 is kept only if the query selects its
    /// column.
    fn shape(&self, grid: &Grid, cells: &Selection) -> Vec<usize> {
        let axes = || self.projection.iter().filter_map(|column| grid.index(*column));
        let is_shown =
            |axis: usize| axes().any(|(column_axis, _)| cells.leader(column_axis) == axis);
        let kept = cells.free_axes().filter(|axis| cells.extent(*axis) != 1 || is_shown(*axis));
        kept.map(|axis| cells.extent(axis)).collect()
    }

    async fn rows(
        &self,
        grid: &Grid,
        selection: Selection,
        variables: Vec<usize>,
    ) -> Result<RecordBatch> {
        if selection.cells() == 0 {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        }
        let request = ReadRequest::new(
            selection.clone(),
            variables.clone(),
            self.allowance,
            self.meter.clone(),
        );
        let values = grid.reader(request)?.read(&selection).await?;
        Block::new(grid, &selection, &variables, &values).batch(
            &self.projection,
            &self.schema,
            0..selection.cells(),
        )
    }

    fn select(&self, grid: &Grid, base: &Selection, values: &[ScalarValue]) -> Option<Selection> {
        let (mut selection, mut arguments) = (base.clone(), None);
        for Comparison { column, op, bounds } in &self.conditions {
            let (field, (axis, labels)) = (grid.schema().field(*column), grid.index(*column)?);
            let matches = union_of(bounds, |bound| {
                let value = match bound {
                    ComparedValue::Parameter(number) => as_label(&values[*number], field),
                    ComparedValue::Constant(value) => as_label(value, field),
                    ComparedValue::Computed(expr) => {
                        if arguments.is_none() {
                            let arrays = values
                                .iter()
                                .map(|value| value.to_array().ok())
                                .collect::<Option<_>>()?;
                            let one_row = RecordBatchOptions::new().with_row_count(Some(1));
                            arguments = RecordBatch::try_new_with_options(
                                self.arguments.clone(),
                                arrays,
                                &one_row,
                            )
                            .ok();
                        }
                        let value = expr.evaluate(arguments.as_ref()?).ok()?.into_array(1).ok()?;
                        let value = ScalarValue::try_from_array(&value, 0).ok()?;
                        as_label(&value, field)
                    }
                }?;
                search(labels, grid.axes()[axis].len, *op, &value)
                    .or_else(|| compare_each(labels, selection.positions(axis), *op, value))
            })?;
            selection.restrict(axis, &matches);
        }
        Some(selection)
    }
}

impl ComparedValue {
    fn new(state: &SessionState, expr: &Expr, arguments: &SchemaRef) -> Option<Self> {
        match expr {
            Expr::Placeholder(placeholder) => {
                parameter_number(&placeholder.id).map(Self::Parameter)
            }
            _ if let Some(value) = constant(expr) => Some(Self::Constant(value)),
            _ if expr.any_column_refs() => None,
            _ => {
                let as_column = |expr| {
                    Ok(if let Expr::Placeholder(placeholder) = &expr {
                        Transformed::yes(ident(&placeholder.id))
                    } else {
                        Transformed::no(expr)
                    })
                };
                let expr = Some(expr.clone().transform_up(as_column).ok()?.data)
                    .filter(is_self_contained)?;
                compile(&expr, arguments, state.execution_props()).ok().map(Self::Computed)
            }
        }
    }
}

/// The candidates where `label <op> value` is true, for labels that no search can answer.
fn compare_each(
    labels: &Labels,
    candidates: &Positions,
    op: Operator,
    value: ScalarValue,
) -> Option<Positions> {
    if candidates.len() > MAX_EVALUATED_POSITIONS {
        return None;
    }
    let labels = ColumnarValue::Array(labels.take(candidates).ok()?);
    let compared = apply_cmp(op, &labels, &value.into()).ok()?.into_array(candidates.len()).ok()?;
    Some(candidates.filter(passing(&compared).ok()?.values()))
}

/// Optimises filters on a grid, as any other statement would.
fn optimized(state: &SessionState, grid: &Arc<Grid>, filters: Vec<Expr>) -> Option<Vec<Expr>> {
    let Some(filter) = conjunction(filters) else { return Some(Vec::new()) };
    let scan = unnamed::scan("window", Arc::new(GridTable::pinned(grid.clone()))).ok()?;
    match state.optimize(&scan.filter(filter).ok()?.build().ok()?).ok()? {
        LogicalPlan::EmptyRelation(_) => Some(vec![lit(false)]),
        plan => Some(GridView::of_stored(&plan)?.filters),
    }
}

/// Whether a column's labels compare as stored. Dates of a model calendar sort as text only while their
/// years have four digits.
fn has_usual_order(grid: &Grid, column: usize) -> bool {
    calendar_of(grid.schema().field(column)).is_none()
        || matches!(grid.index(column), Some((_, Labels::Array(labels, _))) if sorts_as_text(labels))
}

/// Converts a bound to its column's type, if any other statement would compare the two in that type.
fn as_label(bound: &ScalarValue, column: &Field) -> Option<ScalarValue> {
    match column.data_type() {
        _ if calendar_of(column).is_some() => plain_label(bound),
        DataType::Float32 => floats::rounded(bound),
        DataType::Timestamp(unit, None) if bound.data_type().is_string() => {
            instants::in_unit(bound, *unit)
        }
        other => cast_exactly(bound, other),
    }
}

/// The view beneath a plan, and the plan's `ORDER BY` if it has one.
fn view_and_order(plan: &LogicalPlan) -> Option<(GridView, Vec<(usize, bool)>)> {
    match plan {
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
            let view = GridView::of_stored(&sort.input)?;
            let grid = view.table().grid();
            let key = |key: &SortExpr| {
                Some((column_number(&grid, &view.resolve(&key.expr).ok()?)?, !key.asc))
            };
            let order = sort.expr.iter().map(key).collect::<Option<_>>()?;
            Some((view, order))
        }
        LogicalPlan::Projection(projection)
            if matches!(*projection.input, LogicalPlan::Sort(_)) =>
        {
            let (mut view, order) = view_and_order(&projection.input)?;
            view.columns = projection
                .expr
                .iter()
                .map(|expr| view.resolve(expr).ok())
                .collect::<Option<_>>()?;
            Some((view, order))
        }
        _ => Some((GridView::of_stored(plan)?, Vec::new())),
    }
}
