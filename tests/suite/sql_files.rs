//! Runs `tests/sql/*.slt`, each in a fresh session on the files that [`write_fixtures`] makes.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use latticeql::datafusion::error::DataFusionError;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::ensemble::{SMALL, big_endian, spelled};
use crate::support::{Lab, cells, repository};

pub fn write_fixtures(lab: &Lab) {
    for (suffix, bins) in [("", 1..3), (".2", 3..4), (".10", 4..6)] {
        lab.write(&format!("run/corr0RPpR.dat{suffix}"), SMALL.correlators(bins.clone(), spelled));
        lab.write(
            &format!("run/avac0.dat{suffix}"),
            SMALL.vevs(bins, |bin, i| (10 * bin + i) as f64),
        );
    }
    lab.write("PL0RPpR.dat", SMALL.file(2, (0..32).map(f64::from)));
    lab.write("swapped.dat", big_endian(SMALL.correlators(1..3, spelled)));
    lab.write(
        "nan.dat",
        SMALL.correlators(1..2, |cell| if cell == [1, 2, 3, 1] { f64::NAN } else { 1.0 }),
    );
    lab.write("broken/corr.1", SMALL.correlators(1..3, spelled));
    lab.write("broken/corr.2", &SMALL.correlators(3..6, spelled)[..1000]);
    lab.write("broken/corr.3", SMALL.correlators(6..7, spelled));
    lab.write("broken/empty", "");
    crate::stores::write_netcdf(lab);
    crate::stores::write_weather(lab);
    crate::stores::write_series(lab);
}

struct Database(Lab);

#[async_trait]
impl AsyncDB for Database {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, DataFusionError> {
        let lab = &self.0;
        let batches = lab
            .batches(sql)
            .await
            .map_err(|e| DataFusionError::External(lab.shorten(&e.to_string()).into()))?;
        let mut rows = cells(&batches);
        rows.iter_mut().flatten().for_each(|cell| *cell = lab.shorten(cell));
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)],
            rows,
        })
    }

    async fn shutdown(&mut self) {}
}

pub fn files() -> Vec<PathBuf> {
    let files: Vec<_> =
        repository("tests/sql").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    files
}

/// The records of a file that fail in this session.
pub async fn failures(lab: Lab, file: &Path) -> Vec<String> {
    let (way_in, mut lab) = (lab.way_in(), Some(lab));
    let mut runner = Runner::new(|| std::future::ready(Ok(Database(lab.take().unwrap()))));
    runner.add_label(way_in);
    let mut failures = Vec::new();
    for record in sqllogictest::parse_file(file).unwrap() {
        failures.extend(runner.run_async(record).await.err().map(|error| error.to_string()));
    }
    failures
}

async fn assert_all_pass(files: &[PathBuf], new_lab: fn(usize, usize) -> Lab) {
    let mut found = Vec::new();
    for file in files {
        for pushdown in [true, false] {
            let lab = new_lab(3, 16);
            write_fixtures(&lab);
            lab.rows(&format!("SET latticeql.pushdown = {pushdown}")).await;
            let failures = failures(lab, file).await;
            found
                .extend(failures.iter().map(|failure| format!("pushdown = {pushdown}: {failure}")));
        }
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[tokio::test]
async fn every_file_passes_with_and_without_pushdown() {
    assert_all_pass(&files(), Lab::with).await;
}

#[tokio::test]
async fn the_workarounds_and_corrections_pass_in_a_session() {
    let files = ["workarounds", "comparisons", "calendars"];
    assert_all_pass(
        &files.map(|name| repository(&format!("tests/sql/{name}.slt"))),
        Lab::in_session,
    )
    .await;
}
