//! Known results on real data. `LATTICEQL_SHARED` names the folder that holds it.

use crate::support::Lab;

pub fn shared(path: &str) -> String {
    format!("{}/{path}", std::env::var("LATTICEQL_SHARED").expect("LATTICEQL_SHARED is not set"))
}

#[tokio::test]
#[ignore = "needs LATTICEQL_SHARED"]
async fn charmonium_gives_the_mean_that_pyerrors_gives() {
    let file = shared("charmonium/corr_vector.dat");
    let sql = format!(
        "SELECT avg(correlation) FROM read_correlators('{file}') WHERE internal1 = 1 AND internal2 = 1 AND time = 6"
    );
    let mean: f64 = Lab::new().text(&sql).await.parse().unwrap();
    assert!((mean - 1.1725057791e-4).abs() < 1e-14, "{mean}");
}

#[tokio::test]
#[ignore = "needs LATTICEQL_SHARED"]
async fn charmonium_draws_no_error_or_warning() {
    for file in ["charmonium/corr_vector.dat", "charmonium/out_corr_vector"].map(shared) {
        let sql = format!("SELECT status, count(*) FROM validate('{file}') GROUP BY 1 ORDER BY 1");
        assert_eq!(Lab::new().rows(&sql).await, ["ok 10", "skipped 4"]);
    }
}
