//! The SQL examples in the README and the manual run, on the demo's files.

use crate::support::{Lab, repository};

#[test]
fn every_sql_example_runs() {
    let pages = repository("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut examples = 0;
    for page in pages
        .chain([repository("README.md")])
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"))
    {
        let text = std::fs::read_to_string(&page).unwrap();
        let blocks: Vec<_> =
            text.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
        if blocks.is_empty() {
            continue;
        }
        let lab = Lab::new();
        assert_eq!(lab.run(&["demo", "run"]).status, Some(0));
        crate::stores::write_weather(&lab);
        crate::stores::write_series(&lab);
        crate::stores::write_netcdf(&lab);
        crate::repositories::with_sample(&lab, "format-2");
        std::fs::rename(lab.path("repo"), lab.path("forecasts.icechunk")).unwrap();
        lab.write(
            "out_corr",
            "Bin_index Time Op1_index Op2_index Correlation\n1 1 1 1 0.5\n2 1 1 1 0.25\n",
        );
        let tables =
            "CREATE EXTERNAL TABLE corr STORED AS CORRELATORS LOCATION 'run/corr0RPpR.dat*';
                      CREATE EXTERNAL TABLE vev STORED AS VEVS LOCATION 'run/avac0.dat*';";
        let setup = if text.contains("CREATE EXTERNAL TABLE corr") { "" } else { tables };
        let ran = lab.run(&["-c", setup, "-c", &blocks.concat()]);
        assert_eq!(ran.status, Some(0), "{page:?}: {}", ran.err);
        examples += blocks.len();
    }
    assert!(examples >= 8);
}
