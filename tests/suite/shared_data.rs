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
        assert_eq!(Lab::new().rows(&sql).await, ["ok 12", "skipped 5"]);
    }
}

#[tokio::test]
#[ignore = "needs LATTICEQL_SHARED"]
async fn charmonium_gives_its_known_mass_and_errors() {
    let lab = Lab::new();
    for file in ["charmonium/corr_vector.dat", "charmonium/out_corr_vector"].map(shared) {
        let masses = format!(
            "effective_mass('{file}', t0 => 3, ts => 6, variant => 'cosh', lt => 64, samples => true)"
        );
        let plateau = format!(
            "SELECT sample, avg(value) AS m FROM {masses} WHERE t BETWEEN 5 AND 24 GROUP BY sample"
        );
        let cell = format!(
            "read_correlators('{file}') WHERE internal1 = 1 AND internal2 = 1 AND time = 6"
        );
        for (sql, expected, tolerance) in [
            (format!("SELECT m FROM ({plateau}) WHERE sample = 0"), 1.020_933_279_8, 1e-8),
            (format!("SELECT jackknife_error(m, sample) FROM ({plateau})"), 0.002_435_6, 1e-7),
            (
                format!("SELECT gamma_error(correlation, mc_time) FROM {cell}"),
                1.467_256_508_7e-6,
                1e-15,
            ),
            (format!("SELECT tau_int(correlation, mc_time) FROM {cell}"), 0.856_210_568_8, 1e-9),
        ] {
            let found: f64 = lab.text(&sql).await.parse().unwrap();
            assert!((found - expected).abs() < tolerance, "{sql}: {found}");
        }
    }
}
