//! A toy atmosphere: a climate with continents and seasons, and random waves as its weather.
//!
//! It uses `libm`'s functions, which give the same bits on every machine, as the manual's outputs need.

use std::f64::consts::TAU;
use std::io;

use geo::{Geometry, GeometryCollection, Intersects, Point};
use geojson::GeoJson;
use libm::{cos, sin};
use rand::rngs::StdRng;

use super::REGIONS;
use super::ensemble::noise;

const ZERO_CELSIUS: f64 = 273.15;
const FREEZING_SEA: f64 = ZERO_CELSIUS - 1.8;

/// The correlation of the weather with that of the day before.
const PERSISTENCE: f64 = 0.8;

/// Each wave's number of crests around the globe, and from pole to pole.
const WAVES: [(f64, f64); 8] = [
    (1.0, 1.0),
    (2.0, 2.5),
    (3.0, 1.5),
    (4.0, 3.0),
    (5.0, 1.0),
    (6.0, 2.0),
    (7.0, 3.5),
    (8.0, 2.5),
];

pub(super) struct Continents(Vec<Geometry>);

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub lat: f64,
    pub lon: f64,
    pub is_land: bool,
    /// The sine of the latitude.
    pub polarity: f64,
}

impl Continents {
    pub fn new() -> io::Result<Self> {
        let regions: GeoJson = REGIONS.parse().map_err(io::Error::other)?;
        Ok(Self(GeometryCollection::try_from(&regions).map_err(io::Error::other)?.0))
    }

    pub fn place(&self, lat: f64, lon: f64) -> Place {
        let point = Point::new((lon + 180.0).rem_euclid(360.0) - 180.0, lat);
        let is_land = self.0.iter().any(|continent| continent.intersects(&point));
        Place { lat, lon, is_land, polarity: sin(lat.to_radians()) }
    }

    /// The places of a rectilinear grid, in C order.
    pub fn grid(&self, lats: &[f64], lons: &[f64]) -> Vec<Place> {
        lats.iter().flat_map(|lat| lons.iter().map(|lon| self.place(*lat, *lon))).collect()
    }
}

/// The season at some share of the year: 1 in the northern summer, and -1 in its winter.
pub(super) fn season(share_of_year: f64) -> f64 {
    -cos(TAU * (share_of_year - 0.05))
}

impl Place {
    /// The usual temperature of the air, in kelvin.
    pub fn normal(&self, season: f64) -> f64 {
        let (polar_cooling, swing) = if self.is_land { (38.0, 14.0) } else { (20.0, 6.0) };
        let poleward = self.polarity * self.polarity;
        let mean = ZERO_CELSIUS + 27.0 - 16.0 * poleward - polar_cooling * poleward * poleward;
        mean + swing * self.polarity * season
    }

    /// The temperature of the air, for an anomaly in standard deviations.
    pub fn air(&self, season: f64, anomaly: f64) -> f64 {
        let deviation = (0.8 + 3.0 * self.polarity.abs()) * if self.is_land { 1.3 } else { 0.7 };
        self.normal(season) + deviation * anomaly
    }

    /// The temperature of the sea, which is NaN on land.
    pub fn sea(&self, season: f64, anomaly: f64) -> f64 {
        let water = (self.normal(season) + 0.5 + 0.3 * anomaly).max(FREEZING_SEA);
        if self.is_land { f64::NAN } else { water }
    }

    /// A day's rain in millimetres, for an anomaly of moisture. The subtropics are dry.
    pub fn rain(&self, anomaly: f64) -> f64 {
        let threshold = if (15.0..35.0).contains(&self.lat.abs()) { 1.0 } else { 0.0 };
        (9.0 - 6.0 * self.polarity.abs()) * (anomaly - threshold).max(0.0)
    }
}

/// A smooth random field that changes from day to day. Away from the poles, its standard deviation is 1.
pub(super) struct Weather {
    /// For each place, the cosine and the sine of each wave.
    shapes: Vec<Vec<f64>>,
    amplitudes: Vec<f64>,
}

impl Weather {
    pub fn new(places: &[Place], rng: &mut StdRng) -> Self {
        let shapes = places.iter().map(|place| {
            let phases =
                WAVES.iter().zip([1.0, -1.0].iter().cycle()).map(|((around, up), tilt)| {
                    (around * place.lon + 2.0 * up * tilt * place.lat).to_radians()
                });
            // The waves fade towards a pole, which has the same weather at every longitude.
            let height = (3.0 * cos(place.lat.to_radians())).min(1.0);
            phases.flat_map(|phase| [height * cos(phase), height * sin(phase)]).collect()
        });
        Self { shapes: shapes.collect(), amplitudes: noise(2 * WAVES.len(), rng) }
    }

    /// Moves on by a day, and gives each place's anomaly.
    pub fn next_day(&mut self, rng: &mut StdRng) -> Vec<f64> {
        let novelty = (1.0 - PERSISTENCE * PERSISTENCE).sqrt();
        for (amplitude, new) in self.amplitudes.iter_mut().zip(noise(2 * WAVES.len(), rng)) {
            *amplitude = PERSISTENCE * *amplitude + novelty * new;
        }
        let norm = (WAVES.len() as f64).sqrt();
        let anomaly = |shape: &Vec<f64>| {
            shape
                .iter()
                .zip(&self.amplitudes)
                .map(|(shape, amplitude)| shape * amplitude)
                .sum::<f64>()
                / norm
        };
        self.shapes.iter().map(anomaly).collect()
    }
}
