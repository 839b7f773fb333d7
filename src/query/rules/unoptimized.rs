//! A session whose planner leaves the physical rules out.
//!
//! A table that is scanned in it still finds the real session, and plans its own queries in full.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProviderList, Session};
use datafusion::common::config::TableOptions;
use datafusion::common::{DFSchema, Result};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::registry::ExtensionTypeRegistryRef;
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, ScalarUDF, WindowUDF,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;

/// Makes a physical plan without the physical rules. It must not run before they have seen it.
pub(crate) async fn plan_unoptimized(
    plan: &LogicalPlan,
    state: SessionState,
) -> Result<Arc<dyn ExecutionPlan>> {
    state.query_planner().clone().create_physical_plan(plan, &Unoptimized(state)).await
}

/// A session that keeps the trait's default for `physical_optimizers`, which is none.
struct Unoptimized(SessionState);

macro_rules! pass_on {
    ($($name:ident -> $result:ty;)*) => {
        $(fn $name(&self) -> $result { Session::$name(&self.0) })*
    };
}

#[async_trait]
impl Session for Unoptimized {
    pass_on! {
        as_any -> &dyn Any;
        session_id -> &str;
        config -> &SessionConfig;
        catalog_list -> Arc<dyn CatalogProviderList>;
        scalar_functions -> &HashMap<String, Arc<ScalarUDF>>;
        higher_order_functions -> &HashMap<String, Arc<HigherOrderUDF>>;
        aggregate_functions -> &HashMap<String, Arc<AggregateUDF>>;
        window_functions -> &HashMap<String, Arc<WindowUDF>>;
        extension_type_registry -> &ExtensionTypeRegistryRef;
        runtime_env -> &Arc<RuntimeEnv>;
        execution_props -> &ExecutionProps;
        table_options -> &TableOptions;
        task_ctx -> Arc<TaskContext>;
    }

    fn table_options_mut(&mut self) -> &mut TableOptions {
        self.0.table_options_mut()
    }

    fn optimize(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        self.0.optimize(plan)
    }

    async fn create_physical_plan(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.create_physical_plan(plan).await
    }

    fn create_physical_expr(&self, expr: Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        self.0.create_physical_expr(expr, schema)
    }
}
