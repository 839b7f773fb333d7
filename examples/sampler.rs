//! Draws random windows, as a training loop would: planned once, then called with values.
//!
//! ```sh
//! latticeql demo run && cargo run --example sampler -- run
//! ```

use latticeql::datafusion::arrow::array::AsArray;
use latticeql::datafusion::arrow::datatypes::{Float64Type, Int32Type};
use latticeql::datafusion::error::Result;
use latticeql::datafusion::prelude::SessionContext;
use latticeql::{CorrelatorTable, Prepared};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let run = std::env::args().nth(1).unwrap_or_else(|| "run".to_owned());
    let ctx = SessionContext::new();
    latticeql::register(&ctx)?;
    let corr = CorrelatorTable::correlators([format!("{run}/corr0RPpR.dat*")]);
    ctx.register_table("corr", corr.open(&ctx.state()).await?)?;

    // The axes answer this; no value is read.
    let last = ctx
        .sql("SELECT max(mc_time), max(internal1), max(time) FROM corr")
        .await?
        .collect()
        .await?;
    let [bins, operators, times] =
        [0, 1, 2].map(|at| last[0].column(at).as_primitive::<Int32Type>().value(0));

    let sql = "SELECT correlation FROM corr
               WHERE mc_time = $1 AND internal1 = $2 AND internal2 = $2 AND time BETWEEN $3 AND $3 + 2";
    let (window, mut random) = (Prepared::new(&ctx, sql).await?, StdRng::seed_from_u64(1));
    for _ in 0..10 {
        let [bin, operator, time] =
            [bins, operators, times - 2].map(|last| random.random_range(1..=last));
        for batch in window.execute(&[bin.into(), operator.into(), time.into()]).await? {
            let values: &[f64] = batch.column(0).as_primitive::<Float64Type>().values();
            println!("{bin} {operator} {time} {values:?}");
        }
    }
    Ok(())
}
