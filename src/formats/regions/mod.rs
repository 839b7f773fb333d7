//! Reads regions and their properties: from [`geojson`], from a [`shapefile`], or from a [`table`] with WKB or WKT.

mod geojson;
mod properties;
mod shapefile;
mod table;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::Result;
use geo::{Geometry, LineString};

pub(crate) use self::table::from_table;
use crate::errors::{catch_panic, printable, problem};
use crate::grid::spatial::Region;
use crate::storage::{Location, Storage, redact};

/// A feature's shape as it is stored, or what is wrong with it.
#[derive(Clone)]
enum Shape {
    Geometry(Geometry),
    /// Rings whose directions tell outlines from holes.
    Rings(Vec<LineString>),
    Broken(String),
}

impl Shape {
    const NONE: Self = Self::Rings(Vec::new());
}

pub(crate) struct Features {
    /// Says in messages where the features are.
    pub origin: String,
    /// A row for each feature.
    pub properties: RecordBatch,
    shapes: Vec<Shape>,
}

impl Features {
    fn new(origin: String, properties: RecordBatch, shapes: Vec<Shape>) -> Result<Self> {
        Ok(Self { origin, properties: properties::numbered_if_none(properties)?, shapes })
    }

    /// Checks a feature's shape.
    pub fn region(&self, feature: usize) -> Result<Region> {
        let region = catch_panic(|| match self.shapes[feature].clone() {
            Shape::Geometry(geometry) => Region::of_geometry(geometry),
            Shape::Rings(rings) => Region::of_rings(rings),
            Shape::Broken(cause) => Err(cause),
        });
        region.map_err(|cause| problem(&self.origin, format!("{} {cause}", self.describe(feature))))
    }

    /// Names a feature by its number from 1, and by its `name` or else its first text.
    pub fn describe(&self, feature: usize) -> String {
        let fields = self.properties.schema_ref().fields().iter();
        let texts = fields
            .zip(self.properties.columns())
            .filter(|(field, values)| field.data_type().is_string() && values.is_valid(feature));
        let name = texts.min_by_key(|(field, _)| !field.name().eq_ignore_ascii_case("name"));
        match name.and_then(|(_, names)| array_value_to_string(names, feature).ok()) {
            Some(name) => format!("feature {} ('{:.60}')", feature + 1, printable(&name)),
            None => format!("feature {}", feature + 1),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum RegionFormat {
    GeoJson,
    Shapefile,
    ZippedShapefile,
}

impl RegionFormat {
    pub fn of_path(path: &str) -> Option<Self> {
        match redact(path).to_lowercase().trim_end_matches(".gz").rsplit_once('.')?.1 {
            "geojson" | "json" => Some(Self::GeoJson),
            "shp" => Some(Self::Shapefile),
            "zip" => Some(Self::ZippedShapefile),
            _ => None,
        }
    }

    pub async fn read(self, file: &Location, storage: &Storage) -> Result<Features> {
        let (properties, shapes) = match self {
            Self::GeoJson => geojson::read(file, storage).await?,
            Self::Shapefile => shapefile::read(file, storage).await?,
            Self::ZippedShapefile => shapefile::read_zipped(file, storage).await?,
        };
        Features::new(file.to_string(), properties, shapes)
    }
}

/// Whether a name ends in the number of WGS 84, NAD 83 or ETRS89.
fn is_in_degrees(system: &str) -> bool {
    system
        .rsplit([':', '=', '/'])
        .next()
        .is_some_and(|code| ["CRS84", "4326", "4269", "4258"].contains(&code))
}

fn projected(system: &str) -> String {
    format!(
        "has the projected coordinates of '{:.60}'. Convert it to longitudes and latitudes, as with ogr2ogr -t_srs EPSG:4326",
        printable(system)
    )
}
