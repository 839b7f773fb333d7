//! `TableProvider::scan` in a form that is quick to compile.
//!
//! `#[async_trait]` gives a method `where` clauses on lifetimes, and under those rustc does not remember that
//! a type is `Send`. It then walks through all of SQL's syntax tree for each plan or expression that the
//! future holds, which takes seconds for each method.

/// Within `impl TableProvider for $table`, defines `scan` as a call of the table's `async fn plan_scan`.
macro_rules! scan_by_plan_scan {
    ($table:ty) => {
        fn scan<'table, 'session, 'projection, 'filters, 'future>(
            &'table self,
            session: &'session dyn Session,
            projection: Option<&'projection Vec<usize>>,
            filters: &'filters [Expr],
            limit: Option<usize>,
        ) -> futures::future::BoxFuture<'future, Result<Arc<dyn ExecutionPlan>>>
        where
            'table: 'future,
            'session: 'future,
            'projection: 'future,
            'filters: 'future,
            Self: 'future,
        {
            fn boxed<'a>(
                table: &'a $table,
                session: &'a dyn Session,
                projection: Option<&'a Vec<usize>>,
                filters: &'a [Expr],
                limit: Option<usize>,
            ) -> futures::future::BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>> {
                Box::pin(table.plan_scan(session, projection, filters, limit))
            }
            boxed(self, session, projection, filters, limit)
        }
    };
}
pub(crate) use scan_by_plan_scan;
