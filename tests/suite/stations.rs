//! Lists of stations, as people and spreadsheets save them.

use crate::support::{Lab, assert_has};

const SAMPLED: &str =
    "SELECT id, lat, lon, v FROM at_points('$DIR/grid.zarr', '$DIR/stations.csv')";

async fn lab_with_grid() -> Lab {
    let lab = Lab::in_session(2, 8192);
    let cells = "VALUES (0.0, 0.0, 1), (0.0, 9.0, 2), (5.0, 0.0, 3), (5.0, 9.0, 4)";
    lab.rows(&format!("COPY (SELECT * FROM ({cells}) AS t(lat, lon, v)) TO '$DIR/grid.zarr' OPTIONS (dims 'lat,lon')")).await;
    lab
}

#[tokio::test]
async fn every_usual_form_reads_like_the_clean_one() {
    let (lab, clean) = (lab_with_grid().await, "id,lat,lon\n01001,0.5,8.5\n00260,4.5,0.5\n");
    let utf16 = |text: String| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for form in [
        clean.into(),
        clean.replace(',', ", ").into(),
        clean.replace(',', ";").replace('.', ",").into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        format!("Our stations,,\n,,\n{clean},,\n").into(),
        utf16(format!("\u{feff}{}", clean.replace(',', "\t"))),
    ] {
        lab.write("stations.csv", &form);
        assert_eq!(lab.rows(SAMPLED).await, ["01001 0.5 8.5 2", "00260 4.5 0.5 3"], "{form:?}");
    }
}

#[tokio::test]
async fn a_line_with_a_field_too_many_is_named() {
    let lab = lab_with_grid().await;
    lab.write("stations.csv", "id,lat,lon\na,0,0\nb,0,0\nc,4,5,0\n");
    assert_has(&lab.error(SAMPLED).await, &["stations.csv", "line 4 has 4 fields"]);
}

#[tokio::test]
async fn a_doubtful_number_is_named() {
    let lab = lab_with_grid().await;
    for (rows, message) in [
        ("a;0,5;1.450\n", "stations.csv: line 2: '1.450' is ambiguous"),
        ("a;0,5;1\nb;n/a;1\nc;1,5;1\n", "stations.csv: line 3: 'n/a' is no number"),
        ("a;120;5\n", "lat = 120, which is no latitude"),
    ] {
        lab.write("stations.csv", format!("id;lat;lon\n{rows}"));
        let ran = lab.run(&["-c", "FROM at_points('grid.zarr', 'stations.csv')"]);
        assert_has(&ran.err, &[message]);
    }
}
