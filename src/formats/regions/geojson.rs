//! Reads GeoJSON: a collection of features, one feature, or a bare geometry.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use serde::Deserialize;
use serde_json::Value;

use super::{Shape, is_in_degrees, projected, properties};
use crate::errors::catch_panic;
use crate::formats::json::{self, Object};
use crate::formats::probe::Probe;
use crate::formats::text::WholeText;
use crate::storage::{Location, Storage};

/// A parsed document takes about so much more memory than its text.
const MEMORY_PER_BYTE: usize = 16;

pub(super) async fn read(file: &Location, storage: &Storage) -> Result<(RecordBatch, Vec<Shape>)> {
    let text = WholeText::read(&Probe::of_any_file(file.clone()).await?, storage).await?;
    let _held = storage.reserve(file, MEMORY_PER_BYTE * text.bytes.len())?;
    let document = json::parse(&text.bytes).map_err(|cause| file.problem(cause))?;
    let system = document["crs"]["properties"]["name"].as_str();
    if let Some(system) = system.filter(|name| !is_in_degrees(name)) {
        return Err(file.problem(projected(system)));
    }
    let features = match (document["type"].as_str(), document["features"].as_array()) {
        (Some("FeatureCollection"), Some(features)) => &features[..],
        (Some("Topology"), _) => return Err(file.problem("is TopoJSON. Convert it to GeoJSON")),
        (None | Some("FeatureCollection"), _) => {
            return Err(file.problem("is no GeoJSON: it has no features, and no geometry"));
        }
        _ => std::slice::from_ref(&document),
    };
    let columns = properties::columns(&Vec::from_iter(features.iter().map(properties_of)))?;
    Ok((columns, features.iter().map(shape_of).collect()))
}

/// A feature's `id` is one more property. Python writes a missing value as NaN.
fn properties_of(feature: &Value) -> Object {
    let mut properties = feature["properties"].as_object().cloned().unwrap_or_default();
    if let Some(id) = feature.get("id") {
        properties.entry("id").or_insert_with(|| id.clone());
    }
    let nan = json::number(f64::NAN);
    properties.values_mut().filter(|value| **value == nan).for_each(|value| *value = Value::Null);
    properties
}

fn shape_of(feature: &Value) -> Shape {
    let geometry = feature.get("geometry").unwrap_or(feature);
    if geometry.is_null() {
        return Shape::NONE;
    }
    let converted = catch_panic(|| {
        let parsed = geojson::Geometry::deserialize(geometry).map_err(|error| error.to_string())?;
        geo::Geometry::try_from(&parsed.value).map_err(|error| error.to_string())
    });
    match converted {
        Ok(geometry) => Shape::Geometry(geometry),
        Err(cause) => Shape::Broken(format!("has no valid geometry: {cause:.200}")),
    }
}
