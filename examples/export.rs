//! An export job: validates a run, and writes it as Parquet only if no check finds an error.
//!
//! ```sh
//! latticeql demo run && cargo run --example export -- run corr.parquet
//! ```

use latticeql::CorrelatorTable;
use latticeql::datafusion::common::plan_err;
use latticeql::datafusion::error::Result;
use latticeql::datafusion::prelude::SessionContext;

#[tokio::main]
async fn main() -> Result<()> {
    let [_, run, target] = &std::env::args().collect::<Vec<_>>()[..] else {
        return plan_err!("usage: export RUN_FOLDER TARGET.parquet");
    };
    let ctx = SessionContext::new();
    latticeql::register(&ctx)?;

    // The builders and `write_parquet` take paths as values, so no path is ever read as SQL.
    let corr =
        CorrelatorTable::correlators([format!("{run}/corr0RPpR.dat*")]).metadata("channel", "A1++");
    let vev = CorrelatorTable::vevs([format!("{run}/avac0.dat*")]);
    ctx.register_table("corr", corr.open(&ctx.state()).await?)?;
    ctx.register_table("vev", vev.open(&ctx.state()).await?)?;

    let findings = "SELECT * FROM validate(corr, vev, fail => true) WHERE status <> 'ok'";
    ctx.sql(findings).await?.show().await?;
    ctx.table("corr").await?.write_parquet(target, Default::default(), None).await?;
    println!("wrote {target}");
    Ok(())
}
