//! SQL expressions, compiled to run on the cells of a grid.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions,
};
use datafusion::arrow::compute::prep_null_mask_filter;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, internal_datafusion_err};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use super::exec::Program;
use super::hoisted::Hoisted;
use super::{Block, Grid, Positions};

/// Whether an expression is a function of one row's columns and of nothing else.
pub(crate) fn is_self_contained(expr: &Expr) -> bool {
    let reaches_out = |expr: &Expr| {
        Ok(match expr {
            Expr::ScalarFunction(call) => call.func.as_async().is_some(),
            Expr::Alias(_)
            | Expr::Column(_)
            | Expr::Literal(..)
            | Expr::BinaryExpr(_)
            | Expr::Like(_)
            | Expr::SimilarTo(_)
            | Expr::Not(_)
            | Expr::IsNotNull(_)
            | Expr::IsNull(_)
            | Expr::IsTrue(_)
            | Expr::IsFalse(_)
            | Expr::IsUnknown(_)
            | Expr::IsNotTrue(_)
            | Expr::IsNotFalse(_)
            | Expr::IsNotUnknown(_)
            | Expr::Negative(_)
            | Expr::Between(_)
            | Expr::Case(_)
            | Expr::Cast(_)
            | Expr::TryCast(_)
            | Expr::InList(_) => false,
            _ => true,
        })
    };
    !expr.is_volatile() && matches!(expr.exists(reaches_out), Ok(false))
}

/// The grid's columns that an expression uses, in table order.
pub(crate) fn columns_of(grid: &Grid, expr: &Expr) -> Result<Vec<usize>> {
    let columns = expr.column_refs().into_iter().map(|column| grid.schema().index_of(&column.name));
    let mut columns = columns.collect::<Result<Vec<_>, _>>()?;
    columns.sort_unstable();
    columns.dedup();
    Ok(columns)
}

/// Compiles an expression over columns of `schema`, whatever table they are qualified with.
pub(crate) fn compile(
    expr: &Expr,
    schema: &SchemaRef,
    props: &ExecutionProps,
) -> Result<Arc<dyn PhysicalExpr>> {
    if let Some(column) = expr.try_as_col() {
        return Ok(Arc::new(Column::new_with_schema(&column.name, schema)?));
    }
    let schema = DFSchema::try_from(schema.clone())?;
    let coercer = ExprSimplifier::new(SimplifyContext::builder().build());
    let expr = coercer.coerce(unnormalize_col(expr.clone()), &schema)?;
    create_physical_expr(&expr, &schema, props, &PhysicalPlanningContext::default())
}

/// An expression and the columns that it needs.
#[derive(Clone, Debug)]
pub(crate) struct CellExpr {
    columns: Vec<usize>,
    schema: SchemaRef,
    program: Arc<Program>,
    data_type: DataType,
    hoisted: Option<Arc<Hoisted>>,
}

impl CellExpr {
    pub fn new(grid: &Grid, expr: &Expr, props: &ExecutionProps) -> Result<Self> {
        let columns = columns_of(grid, expr)?;
        let schema = Arc::new(grid.schema().project(&columns)?);
        let physical = compile(expr, &schema, props)?;
        Ok(Self {
            data_type: physical.data_type(&schema)?,
            program: Arc::new(Program::new(physical)),
            columns,
            schema,
            hoisted: None,
        })
    }

    /// Compiles an expression for many cells: a subexpression that does not depend on all axes is evaluated
    /// only on those that it uses.
    pub fn for_cells(grid: &Grid, expr: &Expr, props: &ExecutionProps) -> Result<Self> {
        let plain = Self::new(grid, expr, props)?;
        let hoisted = Hoisted::new(grid, expr, props).ok().flatten();
        let hoisted = hoisted.filter(|hoisted| {
            hoisted.data_type().is_ok_and(|data_type| data_type == plain.data_type)
        });
        Ok(Self { hoisted: hoisted.map(Arc::new), ..plain })
    }

    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// Evaluates the expression for some of a block's cells.
    pub fn on_block(&self, block: &Block, rows: Range<usize>) -> Result<ArrayRef> {
        self.evaluate(&block.batch(&self.columns, &self.schema, rows)?)
    }

    /// Like [`Self::on_block`], but does not fail on the cells that `mask` leaves out.
    pub fn where_passing(
        &self,
        block: &Block,
        rows: Range<usize>,
        mask: Option<&BooleanArray>,
    ) -> Result<ArrayRef> {
        // A hoisted subexpression may fail where a `CASE` or the mask would have spared it.
        if let Some(Ok(Some(values))) =
            self.hoisted.as_ref().map(|hoisted| hoisted.evaluate(block, rows.clone()))
        {
            return Ok(values);
        }
        let batch = block.view(&self.columns, &self.schema, rows)?;
        self.evaluate(&batch).or_else(|error| match mask {
            Some(mask) => {
                self.program.plain.evaluate_selection(&batch, mask)?.into_array(mask.len())
            }
            None => Err(error),
        })
    }

    /// Evaluates the expression at some positions of the one axis that all its columns belong to.
    pub fn on_axis(&self, grid: &Grid, positions: &Positions) -> Result<ArrayRef> {
        let labels = self.columns.iter().map(|&column| {
            let (_, labels) = grid
                .index(column)
                .ok_or_else(|| internal_datafusion_err!("not an index column"))?;
            labels.take(positions)
        });
        let options = RecordBatchOptions::new().with_row_count(Some(positions.len()));
        let labels = labels.collect::<Result<_>>()?;
        self.evaluate(&RecordBatch::try_new_with_options(self.schema.clone(), labels, &options)?)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.program.evaluate(batch)
    }
}

impl std::fmt::Display for CellExpr {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        datafusion::physical_expr_common::physical_expr::fmt_sql(self.program.plain.as_ref()).fmt(f)
    }
}

/// The rows for which a predicate's value is true, not false or NULL.
pub(crate) fn passing(value: &ArrayRef) -> Result<BooleanArray> {
    if value.data_type().is_null() {
        return Ok(BooleanArray::from(vec![false; value.len()]));
    }
    let mask = value
        .as_boolean_opt()
        .ok_or_else(|| internal_datafusion_err!("a filter is not boolean"))?;
    Ok(if mask.null_count() > 0 { prep_null_mask_filter(mask) } else { mask.clone() })
}
