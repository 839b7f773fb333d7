//! Works around: DataFusion's own formats open a file anew for each range of it, so one that is
//! replaced meanwhile gives rows of both versions.
//!
//! When such a scan ends, its files must be those that were listed.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};

use super::physical::Plan;
use crate::errors::{CHANGED_DURING_STATEMENT, problem};
use crate::query::scan::partitioned::config_of;
use crate::query::settings::Settings;
use crate::storage::CONCURRENT_REQUESTS;

pub(super) fn watch_files(plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    // A cluster could not be sent the added step.
    if Settings::of(options).on_cluster
        || options.extensions.iter().any(|(prefix, _)| prefix == "ballista")
    {
        return Ok(plan);
    }
    let watch = |plan: Plan| {
        Ok(match config_of(plan.as_ref()).is_some_and(|scan| !tagged_files(scan).is_empty()) {
            true => Transformed::yes(UnchangedExec::over(plan)),
            false => Transformed::no(plan),
        })
    };
    Ok(plan.transform_up(watch)?.data)
}

/// The files of a scan that have an ETag. Those of our scans have none, since these check for changes
/// themselves.
fn tagged_files(scan: &FileScanConfig) -> Vec<ObjectMeta> {
    let files = scan.file_groups.iter().flat_map(|group| group.iter());
    let mut tagged: Vec<_> =
        files.map(|file| file.object_meta.clone()).filter(|meta| meta.e_tag.is_some()).collect();
    tagged.dedup();
    tagged
}

async fn check_unchanged(scan: &dyn ExecutionPlan, context: &TaskContext) -> Result<()> {
    let Some(scan) = config_of(scan) else { return Ok(()) };
    let store = &context.runtime_env().object_store(&scan.object_store_url)?;
    // Some listings leave the quotes out.
    let tag = |meta: &ObjectMeta| Some(meta.e_tag.as_ref()?.trim_matches('"').to_owned());
    let look = |file: ObjectMeta| async move {
        match store.head(&file.location).await {
            Ok(now) if tag(&now).is_none_or(|now| Some(now) == tag(&file)) => Ok(()),
            Ok(_) | Err(object_store::Error::NotFound { .. }) => Err(problem(
                format!("{}{}", scan.object_store_url, file.location),
                CHANGED_DURING_STATEMENT,
            )),
            Err(error) => Err(error.into()),
        }
    };
    stream::iter(tagged_files(scan))
        .map(look)
        .buffer_unordered(CONCURRENT_REQUESTS)
        .try_collect()
        .await
}

#[derive(Debug)]
struct UnchangedExec {
    scan: Plan,
    /// Partitions take over each other's files, so the last to end looks at them all.
    ended: Arc<AtomicUsize>,
}

impl UnchangedExec {
    fn over(scan: Plan) -> Plan {
        Arc::new(Self { scan, ended: Arc::default() })
    }
}

impl DisplayAs for UnchangedExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format == DisplayFormatType::TreeRender { Ok(()) } else { f.write_str(self.name()) }
    }
}

impl ExecutionPlan for UnchangedExec {
    fn name(&self) -> &str {
        "UnchangedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.scan.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.scan]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::over(children.swap_remove(0)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let rows = self.scan.execute(partition, context.clone())?;
        let start = (rows, self.scan.clone(), self.ended.clone(), context);
        let checked = stream::try_unfold(start, |(mut rows, scan, ended, context)| async move {
            let next = rows.try_next().await;
            let partitions = scan.output_partitioning().partition_count();
            let is_over = matches!(next, Ok(None))
                && (ended.fetch_add(1, Ordering::SeqCst) + 1).is_multiple_of(partitions);
            // A change explains an error better than the decoder does.
            if is_over || next.is_err() {
                check_unchanged(scan.as_ref(), &context).await?;
            }
            Ok(next?.map(|batch| (batch, (rows, scan, ended, context))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), checked)))
    }
}
