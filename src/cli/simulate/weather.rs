//! Writes the demo's weather: a year of daily maps, forecasts of it, a climate model's files, and an ocean on a
//! curved grid.

use std::sync::Arc;

use datafusion::arrow::array::{
    BooleanArray, DurationSecondArray, Float32Array, Float64Array, StringArray,
    TimestampSecondArray,
};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::json;

use super::atmosphere::{Continents, Place, Weather, season};
use crate::cli::failure::Outcome;
use crate::formats::host::variables::Variable;
use crate::query::ArrayTable;
use crate::session::Session;

const DAYS: usize = 365;
const DAY: i64 = 86_400;

/// Noon on the first of January 2021, in seconds since 1970.
const FIRST_NOON: i64 = 1_609_502_400;

const DAYS_BETWEEN_FORECASTS: usize = 30;
const LONGEST_LEAD: usize = 5;

/// The model's pressure levels, in pascals.
const LEVELS: [f64; 7] = [100_000.0, 85_000.0, 70_000.0, 50_000.0, 30_000.0, 20_000.0, 10_000.0];

pub(super) async fn write() -> Outcome {
    let (continents, rng) = (Continents::new()?, &mut StdRng::seed_from_u64(2));
    let session = Session::new()?;

    let globe = Globe::new(&continents, steps(90.0, -5.0, 37), steps(0.0, 5.0, 72));
    let year = Year::new(&globe.places, rng);
    copy(&session, forecasts(&globe, &year, rng), "forecast.zarr", "1,-1,-1,-1").await?;
    copy(&session, year.into_table(&globe), "weather.zarr", "32,19,36").await?;

    let coarse = Globe::new(&continents, steps(-85.0, 10.0, 18), steps(7.5, 15.0, 24));
    std::fs::create_dir_all("model")?;
    for year in [2021, 2022] {
        let (surface, aloft) = model(&coarse, year, rng);
        copy(&session, surface, &format!("model/tas_{year}.nc"), "-1,-1,-1").await?;
        copy(&session, aloft, &format!("model/ta_{year}.nc"), "1,-1,-1,-1").await?;
    }
    copy(&session, ocean(&continents), "ocean.nc", "-1,-1").await
}

async fn copy(session: &Session, arrays: ArrayTable, target: &str, chunks: &str) -> Outcome {
    session.context().register_table("arrays", arrays.open()?)?;
    session
        .sql(&format!("COPY arrays TO '{target}' OPTIONS (overwrite true, chunks '{chunks}')"))
        .await?;
    session.context().deregister_table("arrays")?;
    Ok(())
}

fn steps(first: f64, step: f64, count: u32) -> Vec<f64> {
    (0..count).map(|at| first + step * f64::from(at)).collect()
}

fn noons(days: impl Iterator<Item = usize>) -> Arc<TimestampSecondArray> {
    Arc::new(TimestampSecondArray::from_iter_values(days.map(|day| FIRST_NOON + day as i64 * DAY)))
}

fn coordinate(name: &str, dims: &[&str], labels: Vec<f64>, units: &str) -> Variable {
    Variable::new(name, dims.iter().copied(), Arc::new(Float64Array::from(labels)))
        .coordinate(true)
        .attributes(json!({"units": units}).to_string())
}

/// A variable of single precision, with two decimals. `about` has its long name and its units.
fn field(name: &str, dims: &[&str], values: &[f64], about: [&str; 2]) -> Variable {
    let rounded = values.iter().map(|value| ((100.0 * value).round() / 100.0) as f32);
    Variable::new(name, dims.iter().copied(), Arc::new(Float32Array::from_iter_values(rounded)))
        .attributes(json!({"long_name": about[0], "units": about[1]}).to_string())
}

/// A rectilinear grid.
struct Globe {
    lats: Vec<f64>,
    lons: Vec<f64>,
    places: Vec<Place>,
}

impl Globe {
    fn new(continents: &Continents, lats: Vec<f64>, lons: Vec<f64>) -> Self {
        Self { places: continents.grid(&lats, &lons), lats, lons }
    }

    /// Gives a table the latitude and the longitude as its last dimensions.
    fn beneath(&self, table: ArrayTable) -> ArrayTable {
        table
            .dimension("lat", self.lats.len())
            .dimension("lon", self.lons.len())
            .variable(coordinate("lat", &["lat"], self.lats.clone(), "degrees_north"))
            .variable(coordinate("lon", &["lon"], self.lons.clone(), "degrees_east"))
    }
}

/// A map for each day of each variable.
#[derive(Default)]
struct Year {
    t2m: Vec<f64>,
    sst: Vec<f64>,
    tp: Vec<f64>,
}

impl Year {
    fn new(places: &[Place], rng: &mut StdRng) -> Self {
        let (mut warmth, mut moisture) = (Weather::new(places, rng), Weather::new(places, rng));
        let mut year = Self::default();
        for season in (0..DAYS).map(|day| season(day as f64 / DAYS as f64)) {
            let anomalies = warmth.next_day(rng).into_iter().zip(moisture.next_day(rng));
            for (place, (warm, moist)) in places.iter().zip(anomalies) {
                year.t2m.push(place.air(season, warm));
                year.sst.push(place.sea(season, warm));
                year.tp.push(place.rain(moist));
            }
        }
        year
    }

    fn into_table(self, globe: &Globe) -> ArrayTable {
        let dims = ["time", "lat", "lon"];
        let land = BooleanArray::from_iter(globe.places.iter().map(|place| Some(place.is_land)));
        globe
            .beneath(ArrayTable::new("weather").axis("time", noons(0..DAYS)))
            .variable(field("t2m", &dims, &self.t2m, ["temperature at 2 m", "K"]))
            .variable(field("sst", &dims, &self.sst, ["sea surface temperature", "K"]))
            .variable(field("tp", &dims, &self.tp, ["total precipitation", "mm"]))
            .variable(Variable::new("land", ["lat", "lon"], Arc::new(land)))
    }
}

/// Forecasts of the temperature whose bias and noise grow with the lead time.
fn forecasts(globe: &Globe, truth: &Year, rng: &mut StdRng) -> ArrayTable {
    let (starts, leads) =
        ((0..DAYS - LONGEST_LEAD).step_by(DAYS_BETWEEN_FORECASTS), 1..=LONGEST_LEAD);
    let (cells, mut errors, mut t2m) =
        (globe.places.len(), Weather::new(&globe.places, rng), Vec::new());
    for (start, lead) in
        starts.clone().flat_map(|start| leads.clone().map(move |lead| (start, lead)))
    {
        let pairs = truth.t2m[(start + lead) * cells..][..cells].iter().zip(errors.next_day(rng));
        t2m.extend(pairs.map(|(truth, error)| truth + lead as f64 * (0.05 + 0.4 * error)));
    }
    let leads = DurationSecondArray::from_iter_values(leads.map(|lead| lead as i64 * DAY));
    globe
        .beneath(
            ArrayTable::new("forecast").axis("init", noons(starts)).axis("lead", Arc::new(leads)),
        )
        .variable(field("t2m", &["init", "lead", "lat", "lon"], &t2m, ["temperature at 2 m", "K"]))
}

/// A year of a climate model with 360 days: its monthly temperatures at the surface, and on pressure levels.
fn model(globe: &Globe, year: i32, rng: &mut StdRng) -> (ArrayTable, ArrayTable) {
    let (mut weather, mut tas, mut ta) = (Weather::new(&globe.places, rng), Vec::new(), Vec::new());
    for season in (0..12).map(|month| season((f64::from(month) + 0.5) / 12.0)) {
        let biased = |(place, anomaly): (&Place, f64)| {
            place.air(season, 0.3 * anomaly) + 1.5 - 3.0 * place.polarity.abs()
        };
        let surface = Vec::from_iter(globe.places.iter().zip(weather.next_day(rng)).map(biased));
        for level in LEVELS {
            let aloft = |(place, surface): (&Place, &f64)| {
                let stratosphere = 200.0 + 20.0 * place.polarity.abs();
                stratosphere.max(surface * libm::pow(level / LEVELS[0], 0.19))
            };
            ta.extend(globe.places.iter().zip(&surface).map(aloft));
        }
        tas.extend(surface);
    }
    let dates = (1..=12).map(|month| format!("{year}-{month:02}-16T00:00:00"));
    let time = Variable::new("time", ["time"], Arc::new(StringArray::from_iter_values(dates)));
    let months = ArrayTable::new("model").dimension("time", 12).variable(time.calendar("360_day"));
    let plev = coordinate("plev", &["plev"], LEVELS.into(), "Pa");
    let levels = months.clone().dimension("plev", LEVELS.len()).variable(plev);
    let tas = field("tas", &["time", "lat", "lon"], &tas, ["near-surface air temperature", "K"]);
    let ta = field("ta", &["time", "plev", "lat", "lon"], &ta, ["air temperature", "K"]);
    (globe.beneath(months).variable(tas), globe.beneath(levels).variable(ta))
}

/// The North Atlantic's mean temperature, on a grid in the shape of a fan.
fn ocean(continents: &Continents) -> ArrayTable {
    let (radii, angles) = (steps(85.0, -1.25, 40), steps(-0.59, 0.02, 60));
    let place = |radius: f64, angle: f64| {
        continents.place(100.0 - radius * libm::cos(angle), 1.2 * radius * libm::sin(angle) - 35.0)
    };
    let line = |radius: &f64| Vec::from_iter(angles.iter().map(|angle| place(*radius, *angle)));
    let (places, dims) = (Vec::from_iter(radii.iter().flat_map(line)), ["y", "x"]);
    let each = |of: fn(&Place) -> f64| Vec::from_iter(places.iter().map(of));
    ArrayTable::new("ocean")
        .dimension("y", radii.len())
        .dimension("x", angles.len())
        .variable(coordinate("lat", &dims, each(|place| place.lat), "degrees_north"))
        .variable(coordinate("lon", &dims, each(|place| place.lon), "degrees_east"))
        .variable(field(
            "sst",
            &dims,
            &each(|place| place.sea(0.0, 0.0)),
            ["sea surface temperature", "K"],
        ))
}
