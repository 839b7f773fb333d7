//! Icechunk repositories, from the samples in `tests/fixtures/icechunk`.

use rand::prelude::*;

use crate::support::{Lab, assert_has, repository};

const FORMATS: [&str; 2] = ["format-1", "format-2"];

/// Copies a sample to `repo`, and gives the names of its files.
pub fn with_sample(lab: &Lab, format: &str) -> Vec<String> {
    let sample = repository("tests/fixtures/icechunk").join(format);
    let files = glob::glob(sample.join("**/*").to_str().unwrap()).unwrap().flatten();
    let copy = |file: std::path::PathBuf| {
        let name = format!("repo/{}", file.strip_prefix(&sample).unwrap().display());
        lab.write(&name, std::fs::read(file).unwrap());
        name
    };
    files.filter(|file| file.is_file()).map(copy).collect()
}

#[tokio::test]
async fn each_format_gives_its_versions_and_is_never_written_to() {
    for format in FORMATS {
        let lab = Lab::in_session(2, 8);
        let files = with_sample(&lab, format);
        let changes = "SELECT x, old.a, new.a FROM read_zarr('$DIR/repo', tag => 'first') old \
            JOIN '$DIR/repo' new USING (x) WHERE old.a <> new.a";
        assert_eq!(lab.text(changes).await, "4 40.0 41.0");
        let history = "SELECT message, branches, tags FROM list_snapshots('$DIR/repo') LIMIT 2";
        assert_eq!(lab.rows(history).await, ["a correction [main] []", "four values [] [first]"]);

        lab.rows("CREATE EXTERNAL TABLE z STORED AS ZARR LOCATION '$DIR/repo'").await;
        for statement in [
            "INSERT INTO z VALUES (5, 50.0)",
            "COPY (SELECT 1 AS x) TO '$DIR/repo'",
            "COPY (SELECT 1 AS x) TO '$DIR/repo' STORED AS ZARR OPTIONS (overwrite true)",
            "COPY (SELECT 1 AS x) TO '$DIR/repo/' OPTIONS (append true)",
            "COPY (SELECT 1 AS x) TO '$DIR/repo/chunks/new.nc'",
            "COPY z TO '$DIR/new.icechunk'",
        ] {
            assert_has(&lab.error(statement).await, &["Icechunk repositor", "can only be read"]);
        }
        let now = glob::glob(lab.path("**/*").to_str().unwrap()).unwrap().flatten();
        assert_eq!(now.filter(|file| file.is_file()).count(), files.len());
    }
}

#[tokio::test]
async fn a_table_follows_its_branch() {
    let lab = Lab::new();
    with_sample(&lab, "format-1");
    lab.rows("CREATE EXTERNAL TABLE z STORED AS ZARR LOCATION '$DIR/repo'").await;
    assert_eq!(lab.text("SELECT sum(a) FROM z").await, "101.0");
    let first = std::fs::read(lab.path("repo/refs/tag.first/ref.json")).unwrap();
    lab.write("repo/refs/branch.main/ref.json", first);
    assert_eq!(lab.text("SELECT sum(a) FROM z").await, "100.0");
}

/// The bytes within a file's compression are damaged, so that the parser meets the damage.
#[tokio::test]
async fn damaged_metadata_never_ends_in_a_panic() {
    const HEADER_BYTES: usize = 39;
    let (mut rng, mut refused) = (StdRng::seed_from_u64(0), 0);
    for format in FORMATS {
        let lab = Lab::new();
        let mut files = with_sample(&lab, format);
        files.retain(|name| {
            ["/manifests/", "/snapshots/", "o/repo"].iter().any(|part| name.contains(part))
        });
        for _ in 0..150 {
            let name = files.choose(&mut rng).unwrap();
            let sound = std::fs::read(lab.path(name)).unwrap();
            let mut body = zstd::decode_all(&sound[HEADER_BYTES..]).unwrap();
            for _ in 0..rng.random_range(1..6) {
                *body.choose_mut(&mut rng).unwrap() = rng.random();
            }
            lab.write(
                name,
                [&sound[..HEADER_BYTES], &zstd::encode_all(&body[..], 1).unwrap()].concat(),
            );
            for table in ["read_zarr", "list_snapshots"] {
                if let Err(error) = lab.batches(&format!("FROM {table}('$DIR/repo')")).await {
                    assert_has(&error.to_string(), &["repo"]);
                    refused += 1;
                }
            }
            lab.write(name, sound);
        }
    }
    assert!(refused > 50, "{refused}");
}

#[tokio::test]
async fn a_manifest_that_unpacks_beyond_the_limit_is_refused() {
    let lab = Lab::new();
    let zeros = zstd::encode_all(&vec![0; 1 << 20][..], 1).unwrap().repeat(1025);
    for name in with_sample(&lab, "format-2").iter().filter(|name| name.contains("/manifests/")) {
        lab.write(name, [&std::fs::read(lab.path(name)).unwrap()[..39], &zeros].concat());
    }
    let error = lab.error("FROM read_zarr('$DIR/repo')").await;
    assert_has(&error, &["repo/manifests/", "more than the limit, 1024 MiB"]);
}

#[tokio::test]
async fn other_files_are_known_by_their_content() {
    let lab = Lab::in_session(2, 8);
    lab.write("gfs.t00z.f000", b"GRIB\0\0\0\x02 and a message");
    lab.write("bulletin.bin", b"\x01\r\r\n001\r\r\nHTXA50 ECMF 010000\r\r\nGRIB\0\0\0\x02");
    lab.write("MOD11.A2000.006", b"\x0e\x03\x13\x01 and a table");
    for (name, kind, tool) in [
        ("gfs.t00z.f000", "is a GRIB file", "cdo"),
        ("bulletin.bin", "is a GRIB file", "cfgrib"),
        ("MOD11.A2000.006", "is an HDF4 file", "h4toh5"),
    ] {
        assert_has(&lab.error(&format!("FROM '$DIR/{name}'")).await, &[name, kind, tool]);
    }
    for name in ["w_2.json", "w_2.nc"] {
        lab.write(name, std::fs::read(repository("tests/fixtures/netcdf").join(name)).unwrap());
    }
    assert_eq!(lab.text("SELECT max(t2m) FROM '$DIR/w_2.json'").await, "323.0");
    lab.write("rows.json", "{\"refs\": 2, \"name\": \".zgroup\"}\n{\"refs\": 3}\n");
    assert_eq!(lab.text("SELECT sum(refs) FROM '$DIR/rows.json'").await, "5");
}
