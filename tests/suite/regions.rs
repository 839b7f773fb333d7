//! Regions and regridding, against areas that are known exactly.

use std::f64::consts::PI;

use serde_json::json;

use crate::stores::{Array, coordinate};
use crate::support::{Lab, assert_has, check_warnings};

const SPHERE: f64 = 4.0 * PI * 6_371_000.0 * 6_371_000.0;

/// A global grid of 10 degrees from the north pole to the south, in chunks of 5 by 6 cells. `v` is the latitude.
fn with_globe() -> Lab {
    let lab = Lab::new();
    let steps = |first: f64, step: f64, len: u8| {
        Vec::from_iter((0..len).map(|at| first + step * f64::from(at)))
    };
    coordinate(&lab, "g.zarr", "lat", "<f8", json!({}), &steps(90.0, -10.0, 19));
    coordinate(&lab, "g.zarr", "lon", "<f8", json!({}), &steps(0.0, 10.0, 36));
    let values = Array::new(&["lat", "lon"], &[19, 36], &[5, 6], "<f8");
    values.write(&lab, "g.zarr/v", |at| 90.0 - 10.0 * at[0] as f64);
    lab
}

fn in_polygon(wkt: &str) -> String {
    format!("in_regions('$DIR/g.zarr', (SELECT 'A' AS name, '{wkt}' AS shape))")
}

async fn number(lab: &Lab, sql: &str) -> f64 {
    lab.text(sql).await.trim().parse().unwrap()
}

#[tokio::test]
async fn areas_are_exact() {
    let lab = with_globe();
    let band = |south: f64, north: f64, width: f64| {
        (north.to_radians().sin() - south.to_radians().sin()) / 2.0 * width / 360.0
    };
    for (wkt, share) in [
        ("POLYGON((-180 -90, 180 -90, 180 90, -180 90, -180 -90))", 1.0),
        ("POLYGON((0 66.5, 0 90, 360 90, 360 66.5, 0 66.5))", band(66.5, 90.0, 360.0)),
        ("POLYGON((171 -3, 193 -3, 193 8, 171 8, 171 -3))", band(-3.0, 8.0, 22.0)),
        (
            "POLYGON((-20 0, 20 0, 20 40, -20 40), (-1 1, 1 1, 1 2, -1 2))",
            band(0.0, 40.0, 40.0) - band(1.0, 2.0, 2.0),
        ),
        (
            "MULTIPOLYGON(((0 0, 16 0, 16 32, 0 32)), ((8 0, 32 0, 32 32, 8 32)))",
            band(0.0, 32.0, 32.0),
        ),
        // The integral of sin(x) from 0 to a quarter turn is 1.
        ("POLYGON((0 0, 90 0, 90 90, 0 0))", 1.0 / (4.0 * PI)),
    ] {
        let area = number(&lab, &format!("SELECT sum(weight) FROM {}", in_polygon(wkt))).await;
        assert!((area / SPHERE / share - 1.0).abs() < 1e-12, "{wkt}: {area}");
    }
}

#[tokio::test]
async fn only_the_chunks_of_a_region_are_read() {
    let lab = with_globe();
    let corners = in_polygon("MULTIPOLYGON(((1 81, 2 81, 2 82)), ((301 -81, 302 -81, 302 -82)))");
    let plan =
        lab.text(&format!("EXPLAIN ANALYZE SELECT weighted_avg(v, weight) FROM {corners}")).await;
    assert_has(&plan, &["chunks_read=2,"]);
}

#[tokio::test]
async fn a_filter_leaves_the_cells_as_they_are() {
    let lab = with_globe();
    let world = "(SELECT 'POLYGON((0 -90, 360 -90, 360 90, 0 90))' AS shape)";
    let caps =
        "(SELECT lat, lon, max(v) AS v FROM '$DIR/g.zarr' WHERE abs(lat) > 60 GROUP BY 1, 2)";
    let area = number(&lab, &format!("SELECT sum(weight) FROM in_regions({caps}, {world})")).await;
    assert!((area / SPHERE - (1.0 - 65_f64.to_radians().sin())).abs() < 1e-12, "{area}");
}

#[tokio::test]
async fn bad_regions_name_the_file_the_feature_and_the_cause() {
    let lab = with_globe();
    let square = json!([[0, 0], [9, 0], [9, 9], [0, 9], [0, 0]]);
    let polygon = |rings| json!({"type": "Polygon", "coordinates": rings});
    for (geometry, cause) in [
        (polygon(json!([[[0, 0], [9, 9], [9, 0], [0, 9], [0, 0]]])), "crosses itself"),
        (
            polygon(json!([square, [[20, 0], [22, 0], [22, 2], [20, 0]]])),
            "has a hole that reaches out",
        ),
        (polygon(json!([[[0, 0], [9, 9], [0, 0]]])), "fewer than three corners"),
        (polygon(json!([[[5e5, 4e6], [6e5, 4e6], [6e5, 5e6], [5e5, 4e6]]])), "projected"),
        (polygon(json!([[[0, 0], [9], [9, 9], [0, 0]]])), "no valid geometry"),
        (json!({"type": "Point", "coordinates": [1, 2]}), "has a point"),
    ] {
        let feature = |name, geometry| json!({"type": "Feature", "properties": {"name": name}, "geometry": geometry});
        let features = [feature("Good", polygon(json!([square]))), feature("Bad", geometry)];
        lab.write(
            "r.geojson",
            json!({"type": "FeatureCollection", "features": features}).to_string(),
        );
        let error = lab.error("SELECT * FROM in_regions('$DIR/g.zarr', '$DIR/r.geojson')").await;
        assert_has(&error, &["r.geojson", "feature 2 ('Bad')", cause]);
    }
    let zonal = "SELECT * FROM in_regions((SELECT lat, avg(v) FROM '$DIR/g.zarr' GROUP BY 1), '$DIR/r.geojson')";
    assert_has(&lab.error(zonal).await, &["g.zarr", "no latitude and longitude"]);
    let projected = in_polygon("SRID=3857;POLYGON((0 0, 9 0, 9 9, 0 0))");
    assert_has(&lab.error(&format!("SELECT * FROM {projected}")).await, &["projected", "3857"]);
    let nested = "GEOMETRYCOLLECTION(".repeat(100_000);
    assert_has(
        &lab.error(&format!("SELECT * FROM {}", in_polygon(&nested))).await,
        &["collections"],
    );
}

#[test]
fn doubtful_statements_get_warnings() {
    let lab = with_globe();
    let regions = |grid: &str, wkt: &str| {
        format!("SELECT count(*) FROM in_regions({grid}, (SELECT 'A' AS name, '{wkt}' AS shape))")
    };
    let ratio = |x: &str| {
        format!("SELECT sum({x} * cos(radians(lat))) / sum(cos(radians(lat))) FROM 'g.zarr'")
    };
    check_warnings(
        &lab,
        &[
            (
                &regions("(SELECT * FROM 'g.zarr' WHERE lat > 0)", "POLYGON((0 -9, 9 -9, 9 -8))"),
                &["feature 1 ('A') meets no cell"],
            ),
            (
                &regions("'g.zarr'", "POLYGON((160 -5, -150 -5, -150 5, 160 5))"),
                &["long way round", "210"],
            ),
            (&regions("'g.zarr'", "POLYGON((-180 -5, 180 -5, 180 5, -180 5))"), &[]),
            (&ratio("nullif(v, 10)"), &["weighted_avg"]),
            (&ratio("v"), &[]),
        ],
    );
}

#[tokio::test]
async fn conservative_regridding_keeps_the_global_mean() {
    let lab = with_globe();
    let (world, grid) = (
        "(SELECT 'POLYGON((0 -90, 360 -90, 360 90, 0 90))' AS shape)",
        "(SELECT lat, lon, v * v + lon AS v FROM '$DIR/g.zarr')",
    );
    let like = "(SELECT y.value AS lat, x.value AS lon FROM generate_series(-87, 87, 6) y, generate_series(-180, 179, 24) x)";
    let mean =
        |grid: &str| format!("SELECT weighted_avg(v, weight) FROM in_regions({grid}, {world})");
    let before = number(&lab, &mean(grid)).await;
    let after =
        number(&lab, &mean(&format!("regrid({grid}, {like}, method => 'conservative')"))).await;
    assert!((after / before - 1.0).abs() < 1e-12, "{before} and {after}");
}
