//! Hands each partition of a series to DataFusion's own evaluator of a window function.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt32Array, new_null_array};
use datafusion::arrow::compute::{cast, concat, take, take_record_batch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{DFSchema, Result, exec_err};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_planner::create_window_expr_with_name;

use super::windows::EachSeries;
use crate::grid::expression::columns_of;
use crate::grid::{Block, Grid};

#[derive(Debug)]
pub(crate) struct Evaluator {
    function: Arc<dyn WindowExpr>,
    /// The grid's columns that it reads, and their schema.
    pub(super) columns: Vec<usize>,
    schema: SchemaRef,
}

impl Evaluator {
    pub fn new(grid: &Grid, mut call: WindowFunction, props: &ExecutionProps) -> Result<Self> {
        call.params.partition_by.clear();
        let (name, call) = (call.fun.to_string(), Expr::from(call));
        let columns = columns_of(grid, &call)?;
        let schema = Arc::new(grid.schema().project(&columns)?);
        let (names, context) =
            (DFSchema::try_from(schema.clone())?, PhysicalPlanningContext::default());
        let function = create_window_expr_with_name(&call, name, &names, props, &context)?;
        Ok(Self { function, columns, schema })
    }

    pub(super) fn evaluate(
        &self,
        block: &Block,
        each_series: &EachSeries,
        data_type: &DataType,
    ) -> Result<ArrayRef> {
        let batch = block.view(&self.columns, &self.schema, 0..block.tile.cells())?;
        // The cells that a mask leaves out take the first result, which is NULL.
        let (mut parts, mut count) = (vec![new_null_array(data_type, 1)], 1);
        let mut results = vec![0; batch.num_rows()];
        each_series(&mut |series, _| {
            for cells in series.partitions().map(|rows| &series.cells[rows]) {
                let rows = match batch.num_columns() {
                    0 => batch.slice(0, cells.len()),
                    _ => take_record_batch(&batch, &UInt32Array::from(cells.to_vec()))?,
                };
                let values = self.function.evaluate(&rows)?;
                if values.len() != cells.len() {
                    let (name, values, rows) = (self.function.name(), values.len(), cells.len());
                    return exec_err!("{name} gave {values} values for {rows} rows");
                }
                parts.push(cast(&values, data_type)?);
                cells
                    .iter()
                    .zip(count..)
                    .for_each(|(cell, result)| results[*cell as usize] = result);
                count += cells.len() as u32;
            }
            Ok(())
        })?;
        let values = concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?;
        Ok(take(&values, &UInt32Array::from(results), None)?)
    }
}
