//! On a cluster, rewrites an aggregate with few groups into partial aggregates and their merge.
//!
//! The grid of groups is shared out by groups. If these are few, one machine would read every cell.
//! So the cells are cut into shares instead, each share is reduced on its grid, and only each
//! share's totals travel.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::functions_aggregate::{average, count, sum, variance};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, ident};

use super::merge::merging;
use crate::grid::ops::reduce::Reduction;
use crate::grid::reduce::Statistic;
use crate::grid::{Grid, Tiling};
use crate::query::bind::calls::Call;
use crate::query::shares::{ROWS, Shares, cut};

/// `groups` is the aggregate's grid. `None` if that is shared out well enough.
pub(crate) fn split(
    aggregate: &Aggregate,
    groups: &Grid,
    options: &ConfigOptions,
) -> Result<Option<LogicalPlan>> {
    let variables = groups.variables(0..groups.schema().fields().len());
    let reduction = (groups.source().as_ref() as &dyn Any).downcast_ref::<Reduction>();
    let Some((cells, layout)) = reduction.and_then(|reduction| reduction.stored_cells(&variables))
    else {
        return Ok(None);
    };
    let (all, batch_size) = (groups.select_all(), options.execution.batch_size.into());
    let tiles = Tiling::ordered(all.clone(), &groups.layout(&variables), batch_size).len();
    let parts = cut(cells, &layout, options.execution.target_partitions / tiles.max(1));
    if parts.len() < 2 {
        return Ok(None);
    }

    let keys = aggregate.group_expr.len();
    let column = |number: usize| format!("partial {number}");
    let (mut partials, mut merges) = (Vec::new(), Vec::new());
    for (number, written) in aggregate.aggr_expr.iter().enumerate() {
        let written = written.clone().unalias();
        let (Expr::AggregateFunction(function), Some(call)) =
            (&written, Call::new(written.clone()))
        else {
            return Ok(None);
        };
        let needed = match call.statistic {
            _ if call.distinct => return Ok(None),
            Statistic::Count | Statistic::Sum | Statistic::Min | Statistic::Max => {
                vec![call.function]
            }
            Statistic::Mean => vec![count::count_udaf(), sum::sum_udaf()],
            Statistic::Variance { .. } | Statistic::Deviation { .. } => {
                vec![count::count_udaf(), average::avg_udaf(), variance::var_pop_udaf()]
            }
        };
        let mut arguments = Vec::new();
        for func in needed {
            let name = column(keys + partials.len());
            let partial = AggregateFunction { func, params: function.params.clone() };
            partials.push(Expr::AggregateFunction(partial).alias(&name));
            arguments.push(ident(name));
        }
        merges.push(merging(call.statistic).call(arguments).alias(format!("merged {number}")));
    }
    let partial =
        Aggregate::try_new(aggregate.input.clone(), aggregate.group_expr.clone(), partials)?;
    let fields = partial
        .schema
        .fields()
        .iter()
        .enumerate()
        .map(|(number, field)| field.as_ref().clone().with_name(column(number)));
    let shares = Shares {
        task: ROWS,
        arguments: serde_json::Value::Null,
        schema: Arc::new(Schema::new_with_metadata(
            fields.collect::<Vec<_>>(),
            aggregate.schema.metadata().clone(),
        )),
        inputs: vec![LogicalPlan::Aggregate(partial)],
        rows: all.cells(),
        parts,
    };
    let merged = LogicalPlanBuilder::from(shares.into_plan()?)
        .aggregate((0..keys).map(|key| ident(column(key))), merges)?;
    super::recognise::named_as(aggregate, merged.build()?).map(Some)
}
