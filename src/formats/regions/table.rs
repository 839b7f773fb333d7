//! Takes regions from a table with a column of WKB or WKT. Its other columns are their properties.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use geo::Geometry;
use geo_traits::to_geo::ToGeoGeometry;
use wkt::TryFromWkt;

use super::{Features, Shape, is_in_degrees, projected};
use crate::errors::{catch_panic, problem};

/// The usual names of a column of shapes.
const NAMES: [&str; 7] = ["geometry", "geom", "the_geom", "wkb_geometry", "wkb", "wkt", "shape"];

/// The parsers call themselves for each collection within a collection.
const MAX_COLLECTIONS: usize = 16;

pub(crate) fn from_table(origin: String, mut rows: RecordBatch) -> Result<Features> {
    let column = shape_column(&rows).map_err(|cause| problem(&origin, cause))?;
    let stored = rows.remove_column(column);
    let shape = |parse: &dyn Fn() -> Result<Geometry, String>| {
        catch_panic(parse)
            .map_or_else(|cause| Shape::Broken(format!("{cause:.200}")), Shape::Geometry)
    };
    let shapes = if stored.data_type().is_string() {
        let texts = cast(&stored, &DataType::LargeUtf8)?;
        let texts = texts.as_string::<i64>().iter();
        texts.map(|text| text.map_or(Shape::NONE, |text| shape(&|| from_wkt(text)))).collect()
    } else {
        let bytes = cast(&stored, &DataType::LargeBinary)?;
        let bytes = bytes.as_binary::<i64>().iter();
        bytes.map(|bytes| bytes.map_or(Shape::NONE, |bytes| shape(&|| from_wkb(bytes)))).collect()
    };
    Features::new(origin, rows, shapes)
}

/// The only column that holds polygons. If that does not decide it, the name does.
fn shape_column(rows: &RecordBatch) -> Result<usize, String> {
    let (fields, all) = (rows.schema_ref().fields(), 0..rows.num_columns());
    let is_named = |at: &usize| {
        let data_type = fields[*at].data_type();
        NAMES.contains(&fields[*at].name().to_lowercase().as_str())
            && (data_type.is_string() || data_type.is_binary())
    };
    match Vec::from_iter(all.clone().filter(|at| may_hold_polygons(rows.column(*at))))[..] {
        [only] => Ok(only),
        _ => all.clone().find(is_named).ok_or_else(|| {
            let names = Vec::from_iter(fields.iter().map(|field| field.name().as_str())).join(", ");
            format!("expected one column of polygons in WKB or WKT, or one called geometry. The columns are: {names}")
        }),
    }
}

fn may_hold_polygons(values: &ArrayRef) -> bool {
    let first_text = || {
        let row = (0..values.len()).find(|row| values.is_valid(*row))?;
        let text = cast(&values.slice(row, 1), &DataType::LargeUtf8).ok()?;
        Some(text.as_string::<i64>().value(0).to_uppercase())
    };
    let is_wkt = |text: String| text.contains("POLYGON") && text.contains('(');
    values.data_type().is_binary()
        || (values.data_type().is_string() && first_text().is_some_and(is_wkt))
}

/// PostGIS puts the number of a coordinate system first, as in `SRID=4326;POLYGON(..)`.
fn from_wkt(text: &str) -> Result<Geometry, String> {
    let text = text.to_uppercase();
    let (system, text) = text.split_once(';').unwrap_or(("SRID=4326", &text));
    if !is_in_degrees(system.trim()) {
        return Err(projected(system));
    }
    if text.matches("COLLECTION").count() > MAX_COLLECTIONS {
        return Err(format!("has more than {MAX_COLLECTIONS} collections"));
    }
    Geometry::try_from_wkt_str(text).map_err(|error| format!("is no valid WKT: {error}"))
}

/// The low 16 bits of a geometry's type, less any thousands, are 7 for a collection.
fn from_wkb(bytes: &[u8]) -> Result<Geometry, String> {
    if let [0, _, _, high, low, ..] | [1, low, high, ..] = *bytes
        && u16::from_be_bytes([high, low]) % 1000 == 7
    {
        return Err("is a collection in WKB. Store its polygons as a MultiPolygon".to_owned());
    }
    let parsed =
        wkb::reader::read_wkb(bytes).map_err(|error| format!("is no valid WKB: {error}"))?;
    parsed.try_to_geometry().ok_or_else(|| "has an empty point, and no polygon".to_owned())
}
