//! Other programs' text: what is damaged is refused, and what is merely written differently is read.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::{Lab, assert_has};

const TAGGED: &str = "SELECT correlation FROM read_correlators('$DIR/c')";
const PLAIN: &str =
    "SELECT correlation FROM read_correlators('$DIR/c', columns => {t: 1, correlation: 2})";
const PYERRORS: &str = r#"{"obsdata": [{"type": "Obs", "layout": "1", "value": [2.5],
    "data": [{"id": "A", "replica": [{"name": "A", "deltas": [[1, -0.5], [2, 0.5]]}]}]}]}"#;

/// Without compression, so that the text can be damaged in place.
fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn gzip_that_is_cut_or_corrupt_is_refused() {
    let lab = Lab::new();
    for (sql, text) in
        [(TAGGED, "pion 2.0\npion 3.0\n"), (PLAIN, "0 2.0\n0 3.0\n"), (TAGGED, PYERRORS)]
    {
        let whole = gzipped(text);
        lab.write("c", &whole);
        assert_eq!(lab.rows(sql).await, ["2.0", "3.0"], "{text}");

        let mut corrupt = whole.clone();
        corrupt[whole.windows(2).position(|pair| pair == b"2.").unwrap()] = b'7';
        for damaged in [&whole[..whole.len() - 8], &corrupt] {
            lab.write("c", damaged);
            assert_has(&lab.error(sql).await, &["c: ", "gzip"]);
        }
    }
}

#[tokio::test]
async fn a_last_number_that_is_cut_is_refused() {
    let lab = Lab::new();
    for (sql, first_column) in [(TAGGED, "pion"), (PLAIN, "0")] {
        let whole = format!("{first_column} 1.25e-07\n").repeat(9);
        lab.write("c", whole.trim_end());
        assert_eq!(lab.rows(sql).await, ["1.25e-7"; 9]);
        for lost in 2..7 {
            lab.write("c", &whole[..whole.len() - lost]);
            assert_has(&lab.error(sql).await, &["line 9"]);
        }
    }
}

#[tokio::test]
async fn a_lost_line_is_noticed() {
    let lab = Lab::new();
    lab.write("c", "0 1.0\n1 1.1\n1 2.1\n0 3.0\n1 3.1\n");
    assert_has(&lab.error(PLAIN).await, &["from line 3 has other times", "Is a line lost?"]);
}

#[tokio::test]
async fn decimal_commas_are_read_unless_they_are_ambiguous() {
    let lab = Lab::new();
    for (sql, text) in
        [(TAGGED, "pion 1,5 0,25\n"), (PLAIN, "0 1,5\n1 0,25\n"), (PLAIN, "0;1,5\n1;0,25\n")]
    {
        lab.write("c", text);
        assert_eq!(lab.rows(sql).await, ["1.5", "0.25"], "{text}");
    }
    lab.write("c", "pion 1,5\npion 2,5\n");
    assert_has(&lab.error(TAGGED).await, &["'1,5' is ambiguous"]);
}
