//! How far apart two places are: in a straight line, or on the sphere.

use super::kd_tree::Point3;

#[derive(Clone, Copy)]
pub(crate) enum Metric {
    /// Of up to three coordinates.
    Euclidean,
    /// In degrees of arc. It holds the numbers of the two coordinates, which are in degrees.
    Sphere { latitude: usize, longitude: usize },
}

impl Metric {
    /// The place of one row of some coordinates, in a space where a straight line finds the nearest.
    pub(super) fn embed(self, coordinates: &[Vec<f64>], row: usize) -> Point3 {
        match self {
            Self::Euclidean => {
                std::array::from_fn(|at| coordinates.get(at).map_or(0.0, |values| values[row]))
            }
            Self::Sphere { latitude, longitude } => {
                on_sphere(coordinates[latitude][row], coordinates[longitude][row])
            }
        }
    }

    /// The distance of two places that a straight line of this length joins.
    pub(super) fn distance(self, chord: f64) -> f64 {
        match self {
            Self::Euclidean => chord,
            Self::Sphere { .. } => 2.0 * (chord / 2.0).min(1.0).asin().to_degrees(),
        }
    }
}

/// A point on the unit sphere. It is NaN for latitudes such as 1e20, by which models mark cells without a
/// location.
pub(crate) fn on_sphere(latitude: f64, longitude: f64) -> Point3 {
    let latitude = if latitude.abs() <= 90.001 { latitude } else { f64::NAN };
    let ((height, radius), (y, x)) =
        (latitude.to_radians().sin_cos(), longitude.to_radians().sin_cos());
    [radius * x, radius * y, height]
}
