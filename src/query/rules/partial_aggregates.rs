//! Splits an aggregate into partial aggregates over parts of its rows, and their merge.

use std::sync::Arc;

use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::{average, count, sum, variance};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ident,
};

use super::merge_functions::merge_function_for;
use super::rewrite::with_names_of;
use crate::grid::expression::is_self_contained;
use crate::grid::reduce::Statistic;
use crate::grid::reduce::weighted_groups::{Stage, WeightedCall};
use crate::query::bind::aggregate::calls::AggregateCall;
use crate::query::weighted::WeightedFunction;

pub(crate) struct Partials<'a> {
    whole: &'a Aggregate,
    partials: Vec<Expr>,
    merges: Vec<Expr>,
}

fn column(number: usize) -> String {
    format!("partial {number}")
}

type Function = Arc<AggregateUDF>;

/// The functions that give a part's totals for a call, and the one that merges these.
fn split(call: &AggregateCall, input: &DFSchema) -> Option<(Vec<Function>, Function)> {
    if let Some(weighted) = call.weighted().filter(|weighted| weighted.stage == Stage::Whole) {
        let at = |stage| Arc::new(WeightedFunction::of(WeightedCall { stage, ..weighted }));
        return Some((vec![at(Stage::Partial)], at(Stage::Merge)));
    }
    let (statistic, data_type) = (call.statistic()?, call.arguments()[0].get_type(input).ok()?);
    let needed = match statistic {
        other if !other.accepts(&data_type) => return None,
        Statistic::Count | Statistic::Sum | Statistic::Min | Statistic::Max => {
            vec![call.function.clone()]
        }
        Statistic::Mean => vec![count::count_udaf(), sum::sum_udaf()],
        Statistic::Variance { .. } | Statistic::Deviation { .. } => {
            vec![count::count_udaf(), average::avg_udaf(), variance::var_pop_udaf()]
        }
    };
    Some((needed, merge_function_for(statistic)))
}

impl<'a> Partials<'a> {
    /// Splits an aggregate. `None` unless the totals of parts can be merged.
    pub fn of(whole: &'a Aggregate) -> Option<Self> {
        let (mut partials, mut merges) = (Vec::new(), Vec::new());
        for (number, written) in whole.aggr_expr.iter().enumerate() {
            let call = AggregateCall::new(written.clone().unalias_nested().data)?;
            let (needed, merge) = split(&call, whole.input.schema())?;
            let mut arguments = Vec::new();
            for func in needed {
                let name = column(whole.group_expr.len() + partials.len());
                let partial = AggregateFunction { func, params: call.params.clone() };
                partials.push(Expr::AggregateFunction(partial).alias(&name));
                arguments.push(ident(name));
            }
            merges.push(merge.call(arguments).alias(format!("merged {number}")));
        }
        whole.group_expr.iter().all(is_self_contained).then_some(Self { whole, partials, merges })
    }

    /// The totals of a part of the rows.
    pub fn of_part(&self, rows: Arc<LogicalPlan>) -> Result<LogicalPlan> {
        Aggregate::try_new(rows, self.whole.group_expr.clone(), self.partials.clone())
            .map(LogicalPlan::Aggregate)
    }

    /// The columns of a part's totals, under the names that the merge knows.
    pub fn names_for(totals: &LogicalPlan) -> Result<DFSchema> {
        let fields = totals.schema().fields().iter().enumerate();
        let fields = fields.map(|(number, field)| field.as_ref().clone().with_name(column(number)));
        DFSchema::from_unqualified_fields(fields.collect(), totals.schema().metadata().clone())
    }

    /// The calls that merge the totals, under the names of [`Self::names_for`].
    pub fn into_merges(self) -> Vec<Expr> {
        self.merges
    }

    /// The whole aggregate, from the totals of all parts.
    pub fn merge(self, totals: LogicalPlan) -> Result<LogicalPlan> {
        let keys = (0..self.whole.group_expr.len()).map(|key| ident(column(key)));
        with_names_of(
            &self.whole.schema,
            LogicalPlanBuilder::from(totals).aggregate(keys, self.merges)?.build()?,
        )
    }
}
