//! Works around: a filter is moved below a projection by writing out the columns that it names. If
//! each level uses the last one's column twice, that doubles it at each level.
//!
//! A column that would grow too large is put into a list of one and unnested. No rule moves a
//! filter on it below that.

use std::collections::HashMap;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_nested::expr_fn::make_array;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection};

use crate::query::rules::rewrite::renamed_as;

/// The nodes by which writing a column out may exceed all that the statement spells below it.
const MAX_GROWTH: usize = 1000;

pub(crate) fn stop_doubling(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    Ok(visit(plan)?.0)
}

/// How large a plan's columns are when they are written out.
#[derive(Default)]
struct Sizes {
    /// The sizes by column name. Where several columns have one name, the largest.
    columns: HashMap<String, usize>,
    /// The nodes of the projections below as they stand.
    written: usize,
}

fn visit(plan: LogicalPlan) -> Result<(Transformed<LogicalPlan>, Sizes)> {
    let mut sizes = Sizes::default();
    let plan = plan.map_subqueries(stop_doubling)?.transform_data(|plan| {
        plan.map_children(|input| {
            let (input, of_input) = visit(input)?;
            sizes.written = sizes.written.max(of_input.written);
            for (name, size) in of_input.columns {
                let known = sizes.columns.entry(name).or_default();
                *known = size.max(*known);
            }
            Ok(input)
        })
    })?;
    let plan = plan.transform_data(|plan| match plan {
        LogicalPlan::Projection(projection) => limit_growth(projection, &mut sizes),
        LogicalPlan::Unnest(ref unnest) => {
            unnest.exec_columns.iter().for_each(|column| _ = sizes.columns.remove(&column.name));
            Ok(Transformed::no(plan))
        }
        other => Ok(Transformed::no(other)),
    })?;
    Ok((plan, sizes))
}

/// Turns the sizes of a projection's input into those of its output, and unnests the columns that grow too
/// large.
fn limit_growth(projection: Projection, sizes: &mut Sizes) -> Result<Transformed<LogicalPlan>> {
    let (mut output, mut large) =
        (Sizes { written: sizes.written, ..Sizes::default() }, Vec::new());
    for (expr, column) in projection.expr.iter().zip(projection.schema.columns()) {
        let (nodes, size) = measure(expr, sizes)?;
        output.written += nodes - 1;
        if size > output.written + MAX_GROWTH {
            large.push(column);
        } else if size > 1 {
            output.columns.insert(column.name, size);
        }
    }
    *sizes = output;
    if large.is_empty() {
        return Ok(Transformed::no(LogicalPlan::Projection(projection)));
    }
    let Projection { expr, input, schema, .. } = projection;
    let listed = expr.into_iter().zip(schema.columns()).map(|(expr, column)| {
        if large.contains(&column) { make_array(vec![expr.unalias()]) } else { expr.unalias() }
    });
    let lists = LogicalPlanBuilder::from(renamed_as(&schema, listed, input)?);
    let rows = lists.unnest_columns_with_options(large.clone(), Default::default())?.build()?;
    let columns = rows.schema().columns().into_iter().map(Expr::Column);
    renamed_as(&schema, columns, rows.into()).map(Transformed::yes)
}

/// An expression's nodes as it stands, and with its columns written out.
fn measure(expr: &Expr, input: &Sizes) -> Result<(usize, usize)> {
    let (mut nodes, mut size) = (0, 0);
    expr.apply(|part| {
        nodes += 1;
        size += part.try_as_col().and_then(|column| input.columns.get(&column.name)).unwrap_or(&1);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok((nodes, size))
}
