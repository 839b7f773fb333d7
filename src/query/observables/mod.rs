//! Observables in SQL.
//!
//! [`functions`] and [`measuring`] make and read them. DataFusion's operators and functions know nothing of
//! them, so [`stand_ins`] let a statement be planned, and [`carry`] then puts ours where an argument is an
//! observable, among them the aggregates of [`combining`].

mod arguments;
mod carry;
mod combining;
mod functions;
mod measuring;
mod series_collector;
mod stand_ins;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};

pub(crate) use self::carry::{Carry, carried_expr, carry};
pub(crate) use self::measuring::Measuring;

/// Ends the message of an error that comes from using an observable as a number.
pub(crate) const ADVICE: &str = "obs_value(x) and obs_error(x) give an observable's numbers, and obs(x) makes an exact observable of a number";

pub(crate) fn register(state: &mut SessionState) -> Result<()> {
    stand_ins::register(state)
}

/// The functions that a statement can call.
pub(crate) fn scalar_functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    functions::callable()
}

pub(crate) fn aggregates() -> [AggregateUDF; 2] {
    [Measuring::Mean, Measuring::Samples].map(Measuring::function)
}

/// The functions that only [`carry`] puts into plans.
#[cfg(feature = "cluster")]
pub(crate) fn carrying_functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    crate::observable::Operation::all().iter().map(functions::carrying)
}

#[cfg(feature = "cluster")]
pub(crate) fn carrying_aggregates() -> [AggregateUDF; 4] {
    combining::Combining::ALL.map(combining::Combining::function)
}
