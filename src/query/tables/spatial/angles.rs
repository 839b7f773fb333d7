//! Tells latitudes and longitudes from other coordinates, and radians from degrees.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Field;
use datafusion::common::{Result, plan_err};

use super::bound_grid::{BoundGrid, GridColumn};
use super::distances::floats;
use crate::formats::dataset::{is_latitude, is_longitude};
use crate::grid::spatial::AxisKind;

pub(crate) fn is_in_radians(field: &Field) -> bool {
    field.metadata().get("units").is_some_and(|units| units.starts_with("radian") || units == "rad")
}

/// Whether a coordinate's name or its standard name has a part, and its units allow it to be an angle.
fn is_angle_named(field: &Field, part: &str) -> bool {
    let metadata = field.metadata();
    let is_angle = is_in_radians(field)
        || metadata.get("units").is_none_or(|units| units.to_lowercase().starts_with("deg"));
    is_angle
        && [field.name()]
            .into_iter()
            .chain(metadata.get("standard_name"))
            .any(|name| name.to_lowercase().contains(part))
}

pub(super) fn seems_latitude(field: &Field) -> bool {
    is_latitude(field.metadata()) || is_angle_named(field, "lat")
}

pub(super) fn seems_longitude(field: &Field) -> bool {
    is_longitude(field.metadata()) || is_angle_named(field, "lon")
}

/// Whether a coordinate is the globe's latitude or longitude, and not that of a rotated grid. Its attributes say so, or
/// else its name does.
pub(crate) fn kind_of(field: &Field) -> AxisKind {
    let (metadata, name) = (field.metadata(), field.name().to_lowercase());
    let is_called = |names: [&str; 2]| match metadata.get("standard_name") {
        Some(standard_name) => standard_name == names[1],
        None => names.contains(&name.as_str()),
    };
    match field.data_type().is_numeric() {
        true if is_latitude(metadata) => AxisKind::Latitude,
        true if is_longitude(metadata) => AxisKind::Longitude,
        true if is_called(["lat", "latitude"]) && seems_latitude(field) => AxisKind::Latitude,
        true if is_called(["lon", "longitude"]) && seems_longitude(field) => AxisKind::Longitude,
        _ => AxisKind::Plain,
    }
}

/// The units that CF gives a latitude or a longitude.
pub(super) fn units_of(kind: AxisKind) -> Option<&'static str> {
    match kind {
        AxisKind::Latitude => Some("degrees_north"),
        AxisKind::Longitude => Some("degrees_east"),
        AxisKind::Plain => None,
    }
}

/// The factor that turns a coordinate's numbers into degrees, if they are angles.
pub(super) fn degrees_per_unit(field: &Field) -> f64 {
    if is_in_radians(field) { 1_f64.to_degrees() } else { 1.0 }
}

/// A coordinate's numbers, with angles in degrees.
pub(super) fn numbers(field: &Field, values: &ArrayRef) -> Result<Vec<f64>> {
    let factor = degrees_per_unit(field);
    Ok(floats(values)?.into_iter().map(|number| number * factor).collect())
}

/// The one latitude or longitude among some coordinates. Labels of an axis come before other coordinates.
pub(super) fn only_of_kind<'a, T>(
    coordinates: impl Iterator<Item = &'a T>,
    kind: AxisKind,
    describe: impl Fn(&T) -> (&Field, bool),
) -> Result<Option<&'a T>> {
    let mut found =
        Vec::from_iter(coordinates.filter(|column| kind_of(describe(column).0) == kind));
    if found.iter().any(|column| describe(column).1) {
        found.retain(|column| describe(column).1);
    }
    match found[..] {
        [] | [_] => Ok(found.pop()),
        _ => {
            let names =
                Vec::from_iter(found.iter().map(|column| describe(column).0.name().as_str()));
            plan_err!(
                "{} could each place a cell. Leave all but one out in a subquery",
                names.join(", ")
            )
        }
    }
}

impl BoundGrid {
    pub fn latitude_and_longitude(&self) -> Result<[GridColumn; 2]> {
        let of_kind = |kind| {
            let varying = self.columns.iter().filter(|column| !column.axes.is_empty());
            only_of_kind(varying, kind, |column| (&column.field, column.is_label))
        };
        match [of_kind(AxisKind::Latitude)?, of_kind(AxisKind::Longitude)?] {
            [Some(latitude), Some(longitude)] => Ok([latitude.clone(), longitude.clone()]),
            _ => plan_err!(
                "{} has no latitude and longitude. They are coordinates in degrees_north and degrees_east, or called lat and lon, and it has: {}",
                self.origin(),
                self.coordinate_names()
            ),
        }
    }
}
