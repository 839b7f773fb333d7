//! Table functions that take named arguments and tables.
//!
//! DataFusion gives a table function the session but no named arguments, and a relation planner
//! the arguments but no session. So [`planner`] rewrites a call into positional arguments, and
//! [`arguments`] reads them back inside the function.

mod arguments;
mod planner;
pub(crate) mod read;

use std::sync::Arc;

pub(crate) use arguments::{Argument, Arguments};
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::Result;
use datafusion::execution::SessionState;

/// A table function of ours.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NamedArgsFunction {
    pub name: &'static str,
    /// Whether a bare name or a subquery among its arguments is a table.
    pub takes_tables: bool,
    pub call: fn(&SessionState, Arguments) -> Result<Arc<dyn TableProvider>>,
}

impl TableFunctionImpl for NamedArgsFunction {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        (self.call)(
            crate::query::settings::state_of(args.session())?,
            Arguments::decode(self.name, args.exprs())?,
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
