//! Table functions that take named arguments and tables.
//!
//! DataFusion gives a table function the session but no named arguments, and a relation planner
//! the arguments but no session. So [`planner`] rewrites a call into positional arguments, and
//! [`arguments`] reads them back inside the function.

mod arguments;
mod planner;
pub(crate) mod read;

use std::sync::Arc;

pub(crate) use arguments::{Argument, Arguments, value_at};
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::Result;
use datafusion::execution::SessionState;

/// A table function of ours.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NamedArgsFunction {
    pub name: &'static str,
    /// Whether a bare name or a subquery among its arguments is a table.
    pub takes_tables: bool,
    /// The named arguments that may be tables.
    pub named_tables: &'static [&'static str],
    pub call: Call,
}

type Call = fn(&SessionState, Arguments) -> Result<Arc<dyn TableProvider>>;

impl NamedArgsFunction {
    pub fn of_paths(name: &'static str, call: Call) -> Self {
        Self { name, takes_tables: false, named_tables: &[], call }
    }

    pub fn of_tables(name: &'static str, call: Call) -> Self {
        Self { takes_tables: true, ..Self::of_paths(name, call) }
    }

    /// A function whose `call` is [`table_by_groups`](super::by_group::table_by_groups).
    pub fn of_groups(name: &'static str, call: Call) -> Self {
        Self { named_tables: &["per_group"], ..Self::of_tables(name, call) }
    }
}

impl TableFunctionImpl for NamedArgsFunction {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        (self.call)(
            crate::query::settings::state_of(args.session())?,
            Arguments::decode(self, args.exprs())?,
        )
    }
}

pub(crate) fn register(
    state: &mut SessionState,
    mut functions: Vec<NamedArgsFunction>,
) -> Result<()> {
    functions.retain(|function| !state.table_functions().contains_key(function.name));
    for function in &functions {
        state.register_udtf(function.name, Arc::new(*function));
    }
    state.register_relation_planner(Arc::new(planner::CallPlanner { functions }))
}
