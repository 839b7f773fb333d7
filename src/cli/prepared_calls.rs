//! Runs many calls of a prepared statement and yields their results in order. Lookups are read ahead on all
//! cores.

use std::path::Path;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::failure::{Failure, Outcome};
use super::params::{Call, is_stdin};
use crate::grid::spawned;
use crate::query::{Prepared, stream_of};

/// A task takes this many calls, and reads them until their rows fill [`BLOCK_BYTES`].
const BLOCK_CALLS: usize = 32;
const BLOCK_BYTES: usize = 1 << 20;
const MAX_TASKS: usize = 8;

/// A call, and its rows if they have been read.
type PrefetchedCall = (Outcome<Call>, Option<RecordBatch>);

/// Yields each call with its result. `path` is the file that the calls come from, for error messages.
pub(super) fn execute_calls<'a>(
    prepared: &'a Prepared,
    calls: impl Iterator<Item = Outcome<Call>> + 'a,
    path: &'a Path,
) -> impl Stream<Item = Outcome<(Call, SendableRecordBatchStream)>> + 'a {
    // A program that feeds the lines may wait for each answer before it sends the next.
    let calls = match prepared.is_window() && !is_stdin(path) {
        true => read_ahead(prepared, calls).left_stream(),
        false => stream::iter(calls.map(|call| Ok((call, None)))).right_stream(),
    };
    calls.and_then(move |(call, rows)| async move {
        let call = call?;
        let batches: SendableRecordBatchStream = match rows {
            Some(rows) => stream_of(rows),
            None => (prepared.execute_stream(&call.values).await)
                .map_err(|error| call.failure(path, &error))?,
        };
        Ok((call, batches))
    })
}

fn read_ahead<'a>(
    prepared: &'a Prepared,
    calls: impl Iterator<Item = Outcome<Call>> + 'a,
) -> impl Stream<Item = Outcome<PrefetchedCall>> + 'a {
    let tasks = (2 * prepared.partitions()).min(MAX_TASKS);
    let start = move |block| {
        let prepared = prepared.clone();
        spawned(async move { Ok(read_block(&prepared, block).await) })
    };
    let blocks = stream::iter(calls).chunks(BLOCK_CALLS).map(start).buffered(tasks);
    blocks.map_err(Failure::from).map_ok(|block| stream::iter(block).map(Ok)).try_flatten()
}

/// Reads the lookups of a block of calls. A call that fails is left unread, and reports its error when its
/// turn comes.
async fn read_block(prepared: &Prepared, calls: Vec<Outcome<Call>>) -> Vec<PrefetchedCall> {
    let (mut block, mut bytes) = (Vec::with_capacity(calls.len()), 0);
    for call in calls {
        let rows = match &call {
            Ok(call) if bytes < BLOCK_BYTES => {
                prepared.look_up(&call.values).await.map(|result| result.0)
            }
            _ => None,
        };
        bytes += rows.as_ref().map_or(0, RecordBatch::get_array_memory_size);
        block.push((call, rows));
    }
    block
}
