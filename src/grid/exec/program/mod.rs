//! Evaluates an expression by kernels as far as there are any, and by DataFusion for the rest.
//!
//! In `atan(sqrt(u * u + v * v))`, the root becomes four instructions, which DataFusion's `atan` gets as a
//! column. A program evaluates every branch of a `CASE` for all cells. So if it fails, the plain expression decides
//! whether there is an error, and words it.

mod code;
mod graph;
mod lower;
#[cfg(test)]
mod tests;

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;

use self::lower::Lowered;
use super::kernels::Instructions;
use crate::grid::block::batch_of;

/// Larger expressions are left to DataFusion, since finding the types of their parts takes quadratic time.
const MAX_NODES: usize = 512;

type Expression = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(crate) struct Program {
    pub plain: Expression,
    /// Made at the first use. It is `None` if no part of the expression has a kernel.
    compiled: OnceLock<Option<Part>>,
}

impl Program {
    pub fn new(plain: Expression) -> Self {
        Self { plain, compiled: OnceLock::new() }
    }

    /// All batches must have the same schema.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let compiled = self.compiled.get_or_init(|| compile(&self.plain, batch.schema_ref()));
        match compiled.as_ref().map(|part| part.evaluate(batch, Instructions::Best)) {
            Some(Ok(values)) => Ok(values),
            _ => self.plain.evaluate(batch)?.into_array(batch.num_rows()),
        }
    }
}

fn compile(expr: &Expression, schema: &SchemaRef) -> Option<Part> {
    let mut nodes = 0;
    let count = |_: &Expression| {
        nodes += 1;
        Ok(if nodes > MAX_NODES { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    if expr.apply(count).ok()? == TreeNodeRecursion::Stop || is_volatile(expr) {
        return None;
    }
    Part::new(expr, schema).ok().filter(Part::has_kernels)
}

#[derive(Debug)]
enum Part {
    /// Instructions, and the parts that they read.
    Kernels(Box<Lowered>, Vec<Part>),
    /// An expression of DataFusion's. The results of `arguments` follow the batch's columns, in `schema`.
    Plain { expr: Expression, arguments: Vec<Part>, schema: SchemaRef },
}

impl Part {
    fn new(expr: &Expression, schema: &SchemaRef) -> Result<Self> {
        let Some((code, inputs)) = lower::lower(expr, schema)? else {
            return Self::plain(expr, schema);
        };
        let inputs = inputs.iter().map(|input| Self::plain(input, schema));
        Ok(Self::Kernels(Box::new(code), inputs.collect::<Result<_>>()?))
    }

    fn plain(expr: &Expression, schema: &SchemaRef) -> Result<Self> {
        let (mut arguments, mut fields) = (Vec::new(), schema.fields().to_vec());
        let mut children = Vec::from_iter(expr.children().into_iter().cloned());
        // Some functions need their constants as such.
        for child in children.iter_mut().filter(|child| !collect_columns(child).is_empty()) {
            let argument = Self::new(child, schema)?;
            if argument.has_kernels() {
                let field =
                    Field::new(format!("\0{}", fields.len()), child.data_type(schema)?, true);
                *child = Arc::new(Column::new(field.name(), fields.len()));
                fields.push(Arc::new(field));
                arguments.push(argument);
            }
        }
        Ok(match arguments.is_empty() {
            true => Self::Plain { expr: expr.clone(), arguments, schema: schema.clone() },
            false => Self::Plain {
                expr: expr.clone().with_new_children(children)?,
                arguments,
                schema: Arc::new(Schema::new(fields)),
            },
        })
    }

    fn has_kernels(&self) -> bool {
        !matches!(self, Self::Plain { arguments, .. } if arguments.is_empty())
    }

    fn evaluate(&self, batch: &RecordBatch, instructions: Instructions) -> Result<ArrayRef> {
        let (rows, values_of) =
            (batch.num_rows(), |part: &Self| part.evaluate(batch, instructions));
        match self {
            Self::Kernels(code, inputs) => {
                let inputs = inputs.iter().map(values_of).collect::<Result<Vec<_>>>()?;
                match inputs.iter().any(|input| input.null_count() > 0) {
                    true => code.with_nulls.run(&inputs, rows, instructions),
                    false => code.without_nulls.run(&inputs, rows, instructions),
                }
            }
            Self::Plain { expr, .. } if !self.has_kernels() => {
                expr.evaluate(batch)?.into_array(rows)
            }
            Self::Plain { expr, arguments, schema } => {
                let columns =
                    batch.columns().iter().cloned().map(Ok).chain(arguments.iter().map(values_of));
                expr.evaluate(&batch_of(schema, rows, columns)?)?.into_array(rows)
            }
        }
    }
}
