//! The factories for `CREATE EXTERNAL TABLE ... STORED AS` one of our formats.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::CreateExternalTable;

use super::builders::TableFormat;
use crate::formats::options::Options;

/// Each factory with its keyword.
pub(crate) fn factories() -> impl Iterator<Item = (String, Arc<dyn TableProviderFactory>)> {
    TableFormat::all().map(|format| (format.name().to_uppercase(), Arc::new(format) as _))
}

#[async_trait]
impl TableProviderFactory for TableFormat {
    async fn create(
        &self,
        session: &dyn Session,
        statement: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let owner = format!("STORED AS {}", self.name().to_uppercase());
        let unsupported = [
            (!statement.schema.fields().is_empty(), "a list of columns"),
            (!statement.table_partition_cols.is_empty(), "PARTITIONED BY"),
            (!statement.order_exprs.is_empty(), "WITH ORDER"),
            (statement.unbounded, "UNBOUNDED"),
        ];
        if let Some((_, clause)) = unsupported.iter().find(|(given, _)| *given) {
            return plan_err!(
                "{owner} does not take {clause}: columns and order come from the files"
            );
        }
        let options = Options::from_clause(owner, &statement.options)?;
        self.open(session, statement.locations.clone(), options).await
    }
}
