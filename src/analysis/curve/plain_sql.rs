//! Compiles the parts of a model that DataFusion evaluates, and a fit's conditions.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, Operator, cast};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias};

use crate::query::observables::carried_expr;
use crate::query::rules::workarounds::with_float_function;

pub(in crate::analysis) struct PlainSql {
    /// As it was written.
    pub text: String,
    expr: Arc<dyn PhysicalExpr>,
}

impl PlainSql {
    /// Compiles an expression of some columns, with a cast to `wanted`. In it, `3 / 2` is 1.5.
    pub fn new(
        state: &SessionState,
        written: &ast::Expr,
        columns: &SchemaRef,
        wanted: Option<DataType>,
    ) -> Result<Self> {
        let (known, parsed) = (DFSchema::try_from(columns.clone())?, written.clone());
        let expr = state.create_logical_expr_from_sql_expr(
            ExprWithAlias { expr: parsed, alias: None },
            &known,
        )?;
        let mend = |part: Expr| {
            Ok(Transformed::yes(match with_float_function(&part, &known).unwrap_or(part) {
                Expr::BinaryExpr(binary) if binary.op == Operator::Divide => {
                    cast(*binary.left, DataType::Float64) / *binary.right
                }
                other => other,
            }))
        };
        let expr = carried_expr(expr, &known)?.data.transform_up(mend)?.data;
        let expr = wanted.into_iter().fold(expr, cast);
        // The simplifier turns `coalesce` into the `CASE` that it needs to run.
        let context = SimplifyContext::builder().with_schema(Arc::new(known.clone())).build();
        let simplifier = ExprSimplifier::new(context);
        let expr = simplifier.simplify(simplifier.coerce(expr, &known)?)?;
        Ok(Self { text: written.to_string(), expr: state.create_physical_expr(expr, &known)? })
    }

    pub fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        self.expr.evaluate(rows)?.into_array(rows.num_rows())
    }
}
