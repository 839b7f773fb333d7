//! Credentials in a statement show nowhere afterwards.

use crate::support::{Lab, assert_has};

#[tokio::test]
async fn a_definition_shows_no_credentials() {
    let lab = Lab::in_session(2, 8192);
    lab.rows(
        "CREATE VIEW v AS SELECT 's3://me:top/secret@bucket/a' AS u, 'https://h/a?sig=secret' AS w",
    )
    .await;
    for sql in ["SELECT definition FROM information_schema.views", "SHOW CREATE TABLE v"] {
        let shown = lab.text(sql).await;
        assert_has(&shown, &["s3://bucket/a", "https://h/a"]);
        assert!(!shown.contains("secret"), "{shown}");
    }
}

#[tokio::test]
async fn a_failed_export_shows_no_credentials() {
    let lab = Lab::in_session(2, 8192);
    for (before, name, after) in [
        ("", "t", ""),
        ("", "t.unknown", ""),
        ("", "t.csv", "STORED AS UNKNOWN"),
        ("EXPLAIN", "t.unknown", ""),
    ] {
        let target = format!("http://127.0.0.1:1/{name}?sig=secret");
        let error = lab.error(&format!("{before} COPY (SELECT 1) TO '{target}' {after}")).await;
        assert!(!error.to_lowercase().contains("secret"), "{error}");
    }
}
