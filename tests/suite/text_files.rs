//! The text format, however it was saved.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::{Lab, assert_has};

const CLEAN: &str =
    "Bin_index Time Op1_index Op2_index Correlation\n1 2 3 4 0.5\n7 1 1 2 -1.25e-100\n";
const QUERY: &str = "SELECT * FROM read_correlators('$DIR/data') ORDER BY mc_time";

fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn every_way_of_saving_gives_the_same_rows() {
    let (top, last) = CLEAN.split_at(CLEAN.find('7').unwrap());
    let header = CLEAN.lines().next().unwrap();
    let texts = [
        CLEAN.to_owned(),
        CLEAN.trim_end().to_owned(),
        CLEAN.to_uppercase().replace("OP1_INDEX", "Op_index1").replace("OP2_INDEX", "op_index2"),
        CLEAN.replace(' ', "\t").replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(' ', " , ").replace('\n', ",\n,,,,\n"),
        CLEAN.replace(' ', ";").replace('.', ","),
        format!("\"{}\"", CLEAN.trim_end().replace(' ', "\",\"").replace('\n', "\"\n\"")),
        format!("\u{feff}A1++ on 16^3 x 32\n\n# beta = 6.0\n{}", CLEAN.replace('\n', "\n  \n")),
        format!("Run 1\n{top}\u{feff}Run 2\n{header}\n{last}# end\n\u{1a}"),
        "  Correlation  Op_index2 Op_index1 Time Bin_index\n 0.5D+00  4  3  2  1\n-0.125-099  2  1  1  7\n".to_owned(),
        format!("# {header}\n1.0e+00 2.0e+00 3.0e+00 4.0e+00 5.0e-01\n7.0e+00 1.0e+00 1.0e+00 2.0e+00 -1.25e-100\n"),
        format!(",{}\n0,1,2,3,4,0.5\n1,7,1,1,2,-1.25e-100\n", header.replace(' ', ",")),
    ];
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let joined = [gzip(top), gzip(format!("{header}\n{last}"))].concat();
    let lab = Lab::new();
    for file in texts.map(String::into_bytes).into_iter().chain([utf16, gzip(CLEAN), joined]) {
        lab.write("data", &file);
        let expected = ["1 3 4 2 1 3 1 4 0.5", "7 1 2 1 1 1 1 2 -1.25e-100"];
        assert_eq!(lab.rows(QUERY).await, expected, "{}", String::from_utf8_lossy(&file));
    }
}

#[tokio::test]
async fn a_bad_line_is_located() {
    let fortran = format!("{CLEAN}{}", "1 1 1 1 0.12345E-03\n".repeat(70));
    let lab = Lab::new();
    for (text, expected) in [
        (
            format!("{CLEAN}1 1 1 1 *********\n"),
            "line 4, column 5 (Correlation): the field is asterisks",
        ),
        (
            format!("{CLEAN}\n1 *** 1 1 0.5\n").replace('\n', "\r\n"),
            "line 5, column 2 (Time): the field is asterisks",
        ),
        (format!("{CLEAN}1 1 1\n"), "line 4, column 4 (Op2_index): the line is short"),
        (format!("{CLEAN}1 1 1\n{CLEAN}"), "line 4, column 4 (Op2_index): the line is short"),
        (format!("{CLEAN}1 1 1 1 0.5 9\n"), "line 4, column 6: the line has 6 fields"),
        (format!("{CLEAN}1 1.5 1 1 0.5\n"), "line 4, column 2 (Time): expected a whole number"),
        (format!("{CLEAN}1 1 1 1 1,234\n"), "line 4, column 5 (Correlation): '1,234' is ambiguous"),
        (
            format!("{CLEAN}Killed\n"),
            "line 4, column 1 (Bin_index): expected a number, found 'Killed'",
        ),
        (
            format!("{CLEAN}Time Bin_index Op1_index Op2_index Correlation\n"),
            "line 4, column 1 (Bin_index): this header has other columns",
        ),
        (
            format!("{fortran}1 1 1 1 0.12345E-0"),
            "line 74, column 5 (Correlation): the last line has no line end",
        ),
        (
            format!("{fortran}1 1 1 1 0.123"),
            "line 74, column 5 (Correlation): the last line has no line end",
        ),
        (
            format!("1 1 1 1 0.5\n{CLEAN}"),
            "the line '1 1 1 1 0.5' above the header looks like data",
        ),
        ("1 1 1 1 0.5\n".to_owned(), "this is neither a binary file nor text with a header line"),
        (CLEAN.replace("Time", "T"), "the header line has no column for time"),
        ("Bin_index Op_index Vac_exp\n".to_owned(), "this is a VEV file"),
    ] {
        for file in [gzip(&text), text.into_bytes()] {
            lab.write("data", file);
            assert_has(&lab.error(QUERY).await, &[&format!("data: {expected}")]);
        }
    }
    let whole = gzip(fortran);
    lab.write("data", &whole[..whole.len() - 3]);
    assert_has(&lab.error(QUERY).await, &["data: the gzip data is damaged or cut off"]);
}

#[tokio::test]
async fn rows_at_the_edges_of_blocks_are_read_once() {
    let mut text = String::from("Bin_index Op_index Vac_exp\r\n");
    text.extend((1..=60_000).map(|n| format!("{n} 1 {n}.0{}\r\n", " ".repeat(n % 53))));
    assert!(text.len() > 2 << 20);
    let lab = Lab::with(3, 8192);
    let sql = "SELECT count(*), count(DISTINCT mc_time), sum(vac_exp) FROM read_vevs('$DIR/data')";
    for save in [|text: &str| gzip(text), |text: &str| text.into()] {
        lab.write("data", save(&text));
        assert_eq!(lab.text(sql).await, "60000 60000 1800030000.0");
        lab.write("data", save(&text.replace("59000.0", "*******")));
        assert_has(&lab.error(sql).await, &["line 59001, column 3"]);
    }
    let plan = lab.text("EXPLAIN SELECT * FROM read_vevs('$DIR/data') ORDER BY mc_time").await;
    assert_has(&plan, &["3 groups", "SortExec"]);
}

#[tokio::test]
async fn options_supply_what_text_lacks() {
    let lab = Lab::new();
    lab.write("data", CLEAN);
    let read = |options: &str| {
        format!("SELECT * FROM read_correlators('$DIR/data', {options}) ORDER BY time DESC")
    };
    assert_eq!(
        lab.rows(&read("nop => 2, mc_time => [30, 20], filename => true")).await[0],
        "30 3 4 2 2 1 2 2 0.5 data"
    );
    assert!(lab.rows(&read("mc_start => 100, mc_step => 10")).await[1].starts_with("160 "));
    let schema = lab.batches(&read("lt => 32, num_configs => 50")).await.unwrap()[0].schema();
    assert_eq!(schema.metadata()["latticeql.bin_size"], "25");
    assert_has(&lab.error(&read("num_configs => 51")).await, &["51", "2 bins"]);
    assert_has(
        &lab.error(&read("nop => 3, nbl => 1")).await,
        &["internal2 = 4, but nop * nbl is 3"],
    );
    assert_eq!(
        lab.text("SELECT kind, lt, problem FROM read_headers('$DIR/data')").await,
        "correlators NULL NULL"
    );

    lab.write("data", "Bin_index Op_index Vac_exp\n1 1 0.5\n1 2 0.5\n2 1 0.5\n2 2 0.");
    assert_eq!(
        lab.text("SELECT count(*), max(mc_time) FROM read_vevs('$DIR/data', partial => true)")
            .await,
        "2 1"
    );
}
