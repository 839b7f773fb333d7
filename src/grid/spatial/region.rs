//! A region of the globe, whose edges are straight in longitude and latitude.

use geo::bool_ops::FillRule;
use geo::winding_order::WindingOrder;
use geo::{
    Area, BooleanOps, BoundingRect, Euclidean, Geometry, Length, Line, LineString, MultiPolygon,
    Polygon, Rect, Winding,
};

use super::TURN;

/// By so many degrees a file's rounding may put a place beyond a pole, or beyond a whole turn.
const ROUNDING: f64 = 1e-3;

/// Rings that wind around each place once or not at all: outlines counterclockwise, and holes clockwise.
#[derive(Debug)]
pub(crate) struct Region(MultiPolygon);

impl Region {
    /// The region of some polygons. An error completes a sentence about them.
    pub fn of_geometry(geometry: Geometry) -> Result<Self, String> {
        let mut rings = Vec::new();
        add_rings(geometry, &mut rings)?;
        Self::of_rings(rings)
    }

    /// Takes rings whose directions tell outlines from holes.
    pub fn of_rings(rings: Vec<LineString>) -> Result<Self, String> {
        let mut rings = as_polygons(rings.into_iter().filter(|ring| !ring.0.is_empty()));
        check_places(&rings)?;
        if rings.signed_area() < 0.0 {
            rings.iter_mut().for_each(|ring| ring.exterior_mut(|ring| ring.0.reverse()));
        }
        if has_area(&rings, FillRule::EvenOdd, rings.signed_area()) {
            return Ok(Self(rings));
        }
        if let Some(ring) = rings.iter().find(|ring| crosses_itself(ring)) {
            let start = ring.exterior()[0];
            return Err(format!(
                "has a ring that crosses itself. It begins at ({}, {})",
                start.x, start.y
            ));
        }
        let union = filled(&rings, FillRule::Positive);
        if !has_area(&rings, FillRule::NonZero, union.unsigned_area()) {
            return Err("has a hole that reaches out of its polygon, or into another hole".into());
        }
        let mut rings = Vec::new();
        add_rings(union.into(), &mut rings)?;
        Ok(Self(as_polygons(rings)))
    }

    pub(super) fn edges(&self) -> impl Iterator<Item = Line> {
        self.0.iter().flat_map(|ring| ring.exterior().lines())
    }

    pub(super) fn bounding_box(&self) -> Option<Rect> {
        self.0.bounding_rect()
    }

    /// The longitudes of an edge that goes the long way round, as one does that was meant to cross the seam.
    pub fn long_edge(&self) -> Option<[f64; 2]> {
        let is_on_seam = |x: &f64| (x / 180.0 - (x / 180.0).round()).abs() < ROUNDING;
        let mut edges = self.edges().map(|edge| [edge.start.x, edge.end.x]);
        edges.find(|ends| (ends[0] - ends[1]).abs() > 180.0 && !ends.iter().any(is_on_seam))
    }
}

fn as_polygons(rings: impl IntoIterator<Item = LineString>) -> MultiPolygon {
    rings.into_iter().map(|ring| Polygon::new(ring, Vec::new())).collect()
}

fn add_rings(geometry: Geometry, rings: &mut Vec<LineString>) -> Result<(), String> {
    match geometry {
        Geometry::Polygon(polygon) => {
            let (mut outline, mut holes) = polygon.into_inner();
            outline.make_winding_order(WindingOrder::CounterClockwise);
            holes.iter_mut().for_each(|hole| hole.make_winding_order(WindingOrder::Clockwise));
            rings.extend([outline].into_iter().chain(holes));
            Ok(())
        }
        Geometry::MultiPolygon(parts) => {
            parts.into_iter().try_for_each(|part| add_rings(part.into(), rings))
        }
        Geometry::GeometryCollection(parts) => {
            parts.into_iter().try_for_each(|part| add_rings(part, rings))
        }
        Geometry::Point(_) | Geometry::MultiPoint(_) => {
            Err("has a point, which has no area. at_points gives the values at points".into())
        }
        _ => Err("has a line, which has no area".into()),
    }
}

fn check_places(rings: &MultiPolygon) -> Result<(), String> {
    let mut places = rings.iter().flat_map(|ring| ring.exterior().coords());
    let is_on_globe = |x: f64, y: f64| x.abs() <= 2.0 * TURN && y.abs() <= 90.0 + ROUNDING;
    if let Some(place) = places.find(|place| !is_on_globe(place.x, place.y)) {
        return Err(format!(
            "has the place ({}, {}), which is no longitude and latitude in degrees. If its coordinates are projected or swapped, convert them to EPSG:4326",
            place.x, place.y
        ));
    }
    if rings.iter().any(|ring| ring.exterior().0.len() < 4) {
        return Err("has a ring of fewer than three corners".into());
    }
    match rings.bounding_rect().is_some_and(|hull| hull.width() > TURN + ROUNDING) {
        true => Err("spans more than 360 degrees of longitude".into()),
        false => Ok(()),
    }
}

fn filled(rings: &MultiPolygon, rule: FillRule) -> MultiPolygon {
    rings.union_with_fill_rule(&MultiPolygon::empty(), rule)
}

/// Whether a rule fills about this area. Filling moves each corner to a lattice of about 2^29 steps.
fn has_area(rings: &MultiPolygon, rule: FillRule, area: f64) -> bool {
    let Some(hull) = rings.bounding_rect() else { return true };
    let length: f64 = rings.iter().map(|ring| Euclidean.length(ring.exterior())).sum();
    let rounding = length * hull.width().max(hull.height()) / f64::from(1 << 27);
    (filled(rings, rule).unsigned_area() - area).abs() <= 1e-6 * area + rounding
}

fn crosses_itself(ring: &Polygon) -> bool {
    !has_area(&ring.clone().into(), FillRule::EvenOdd, ring.unsigned_area())
}
