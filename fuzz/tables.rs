//! Opens and reads a table of files in memory. An error is a good answer.

use std::sync::{Arc, LazyLock};

use futures::StreamExt;
use latticeql::datafusion::catalog::TableProvider;
use latticeql::datafusion::error::Result;
use latticeql::datafusion::execution::SessionState;
use latticeql::datafusion::execution::object_store::ObjectStoreUrl;
use latticeql::datafusion::object_store::ObjectStoreExt;
use latticeql::datafusion::object_store::memory::InMemory;
use latticeql::datafusion::object_store::path::Path;
use latticeql::datafusion::physical_plan::execute_stream;
use latticeql::datafusion::prelude::{SessionConfig, SessionContext};
use tokio::runtime::{Builder, Runtime};

/// A few bytes of metadata can describe any number of rows.
const ROWS: usize = 1000;

const BUCKET: &str = "memory://fuzz";

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

/// Without `register`, each table has caches of its own.
static SESSION: LazyLock<SessionState> = LazyLock::new(|| {
    SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1)).state()
});

/// For the readers that only SQL reaches. It sees the same files.
static WITH_FUNCTIONS: LazyLock<SessionContext> = LazyLock::new(|| {
    let ctx =
        SessionContext::new_with_config_rt(SESSION.config().clone(), SESSION.runtime_env().clone());
    latticeql::register(&ctx).unwrap();
    ctx
});

/// The files that the session sees, until the next are made.
pub struct Files(&'static SessionState);

impl Files {
    pub fn new<'a>(files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Self {
        let store = InMemory::new();
        for (name, content) in files {
            let path = Path::from(format!("input/{name}"));
            RUNTIME.block_on(store.put(&path, content.to_vec().into())).unwrap();
        }
        let bucket = ObjectStoreUrl::parse(BUCKET).unwrap();
        SESSION.runtime_env().register_object_store(bucket.as_ref(), Arc::new(store));
        Self(&SESSION)
    }

    pub fn url(&self, name: &str) -> String {
        format!("{BUCKET}/input/{name}")
    }

    pub fn session(&self) -> &SessionState {
        self.0
    }
}

/// Reads the first rows of each column by itself, so that one that fails hides no other.
pub fn read(opening: impl Future<Output = Result<Arc<dyn TableProvider>>>, files: &Files) {
    RUNTIME.block_on(async {
        let Ok(table) = opening.await else { return };
        for column in 0..table.schema().fields().len() {
            let plan = table.scan(files.session(), Some(&vec![column]), &[], Some(ROWS)).await;
            let rows = plan.and_then(|plan| execute_stream(plan, files.session().task_ctx()));
            let Ok(mut rows) = rows else { continue };
            if let Some(Ok(batch)) = rows.next().await {
                batch.column(0).to_data().validate_full().unwrap();
            }
        }
    });
}

/// Reads the first rows of a table function.
pub fn query(call: &str) {
    let sql = format!("SELECT * FROM {call} LIMIT {ROWS}");
    let batches = RUNTIME.block_on(async { WITH_FUNCTIONS.sql(&sql).await?.collect().await });
    if let Err(error) = &batches {
        assert!(!error.to_string().contains("panicked"), "{error}");
    }
    for column in batches.iter().flatten().flat_map(|batch| batch.columns()) {
        column.to_data().validate_full().unwrap();
    }
}
