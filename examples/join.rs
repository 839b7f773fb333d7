//! An application that joins a correlator table with a Parquet table of its own.
//!
//! ```sh
//! latticeql demo run && cargo run --example join -- run
//! ```

use latticeql::CorrelatorTable;
use latticeql::datafusion::error::Result;
use latticeql::datafusion::prelude::{ParquetReadOptions, SessionContext};

#[tokio::main]
async fn main() -> Result<()> {
    let run = std::env::args().nth(1).unwrap_or_else(|| "run".to_owned());
    let ctx = SessionContext::new();

    // The application's own data: which Monte Carlo stream each bin belongs to.
    let scratch = tempfile::tempdir()?;
    let path = scratch.path().join("streams.parquet").display().to_string();
    let streams =
        "SELECT value AS mc_time, CASE WHEN value <= 30 THEN 'hot' ELSE 'cold' END AS start
                   FROM generate_series(1, 60)";
    ctx.sql(streams).await?.write_parquet(&path, Default::default(), None).await?;
    ctx.register_parquet("streams", &path, ParquetReadOptions::default()).await?;

    latticeql::register(&ctx)?;
    let corr = CorrelatorTable::correlators([format!("{run}/corr0RPpR.dat*")]);
    ctx.register_table("corr", corr.open(&ctx.state()).await?)?;

    let means = "SELECT start, time, avg(correlation) AS mean
                 FROM corr JOIN streams USING (mc_time)
                 WHERE internal1 = 1 AND internal2 = 1 AND time <= 3
                 GROUP BY start, time ORDER BY start, time";
    ctx.sql(means).await?.show().await
}
