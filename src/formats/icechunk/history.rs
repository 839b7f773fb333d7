//! The rows of `list_snapshots`: one for each snapshot that leads to a version of a repository.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, ListBuilder, RecordBatch, StringArray, StringBuilder, TimestampMicrosecondArray,
};
use datafusion::common::{Result, plan_err};
use icechunk_format::snapshot::SnapshotInfo;

use super::repository::{Repository, Revision};
use crate::storage::{Location, Storage};

pub(crate) async fn list_snapshots(
    storage: &Storage,
    locations: &[Location],
    revision: &Revision,
) -> Result<RecordBatch> {
    let [root] = locations else {
        return plan_err!(
            "list_snapshots takes one repository. Tell several apart by a key, as in 'runs/{{run}}'"
        );
    };
    super::expect_repository(root).await?;
    let repository = Repository::open(root, storage).await?;
    let history = repository.history(repository.resolve(revision).await?).await?;
    // A web server lists no folders, and so shows no names of format 1.
    let names = match repository.names().await {
        Err(_) if root.is_remote() => None,
        names => Some(names?).filter(|names| !names.is_empty()),
    };
    let text = |property: fn(&SnapshotInfo) -> Option<String>| {
        Arc::new(history.iter().map(property).collect::<StringArray>()) as ArrayRef
    };
    let pointing = |kind: &str| {
        let mut lists = ListBuilder::new(StringBuilder::new());
        lists.extend(history.iter().map(|snapshot| {
            let own = names.as_ref()?.iter().filter(|(_, id)| *id == snapshot.id);
            let own = own.map(|(revision, _)| revision.kind_and_name());
            Some(own.filter(|named| named.0 == kind).map(|named| Some(named.1)))
        }));
        Arc::new(lists.finish()) as ArrayRef
    };
    let times = history.iter().map(|snapshot| snapshot.flushed_at.timestamp_micros());
    let columns = [
        ("snapshot", text(|snapshot| Some(snapshot.id.to_string()))),
        ("parent", text(|snapshot| snapshot.parent_id.as_ref().map(ToString::to_string))),
        ("written_at", Arc::new(TimestampMicrosecondArray::from_iter_values(times))),
        ("message", text(|snapshot| Some(snapshot.message.clone()))),
        ("branches", pointing("branch")),
        ("tags", pointing("tag")),
        ("metadata", text(|snapshot| serde_json::to_string(&snapshot.metadata).ok())),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))?)
}
