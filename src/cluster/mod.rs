//! The same SQL on an [Apache Ballista](https://datafusion.apache.org/ballista/) cluster. Needs the
//! feature `cluster`.
//!
//! A client calls [`connect`]. The scheduler and the executors need the [`Codecs`], and nothing else:
//!
//! ```no_run
//! # async fn example() -> latticeql::datafusion::error::Result<()> {
//! let codecs = latticeql::cluster::Codecs::new();
//! let scheduler = ballista_scheduler::config::SchedulerConfig {
//!     override_logical_codec: Some(codecs.logical()),
//!     override_physical_codec: Some(codecs.physical()),
//!     ..Default::default()
//! };
//! // The same two fields are in `ExecutorProcessConfig`.
//!
//! let ctx = latticeql::datafusion::prelude::SessionContext::new();
//! latticeql::cluster::connect(&ctx, "df://head:50050").await?;
//! ctx.sql("SELECT * FROM validate('/shared/run/corr0RPpR.dat*')").await?.show().await?;
//! # Ok(())
//! # }
//! ```

mod codecs;
mod describe;
mod job;
mod key;
mod planner;
mod prebind;
mod safety;
mod scan;
mod scheduler_link;
#[cfg(feature = "cli")]
pub(crate) mod servers;
mod table_opener;

use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;

pub use self::codecs::Codecs;
use self::planner::ClusterPlanner;
use self::scheduler_link::SchedulerLink;
use crate::query::settings::{Resources, Settings};
use crate::session::{rebuild, register};

/// Ballista's own default.
const PARTITIONS: usize = 16;

/// Makes a session run its statements on the cluster of a scheduler at `df://HOST:PORT`.
///
/// The servers of the `latticeql` command accept only holders of the user's cluster key, which is the file
/// `~/.latticeql/cluster.key`, or the one that `LATTICEQL_CLUSTER_KEY` names. A session that has TLS or
/// endpoints of its own for Ballista uses those instead.
///
/// It calls [`register`](crate::register), and replaces the session's query planner. The session's
/// Ballista settings and codecs, if it has any, stay in use. Whatever part of a statement cannot be
/// distributed runs in this process, with a warning to the [`log`] crate. `target_partitions` is
/// raised to 16, unless the session is already set up for Ballista.
///
/// # Errors
///
/// If no Ballista scheduler answers at the address within a few seconds, or it wants a key that the user lacks.
pub async fn connect(ctx: &SessionContext, url: &str) -> Result<()> {
    register(ctx)?;
    let background = Resources::of(&ctx.state()).background.clone();
    let link = SchedulerLink::open(url, ctx.copied_config(), background).await?;

    let state = ctx.state_ref();
    let mut state = state.write();
    let config = state.config();
    let codecs = Codecs::around(
        config.ballista_logical_extension_codec(),
        config.ballista_physical_extension_codec(),
    );
    let options = state.config_mut().options_mut();
    if options.extensions.get::<ballista_core::config::BallistaConfig>().is_none() {
        options.execution.target_partitions = options.execution.target_partitions.max(PARTITIONS);
        options.extensions.insert(ballista_core::config::BallistaConfig::default());
    }
    options.extensions.insert(Settings { on_cluster: true, ..Settings::of(options) });
    // Keeps scalar subqueries in the plan, for the planner to run first.
    options.optimizer.enable_physical_uncorrelated_scalar_subquery = true;
    disable_shared_state(options)?;
    let planner = Arc::new(ClusterPlanner::new(link, codecs));
    rebuild(&mut state, |builder| builder.with_query_planner(planner));
    Ok(())
}

/// Turns off what shares state between the parts of a plan, which a cluster runs in different processes.
fn disable_shared_state(options: &mut ConfigOptions) -> Result<()> {
    options.optimizer.enable_round_robin_repartition = false;
    options.execution.enable_file_stream_work_stealing = false;
    options.set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false")
}
