//! Uncompressed Zarr stores, written from the specification without the library.

use serde_json::{Value, json};

use crate::support::Lab;

/// A version 2 array as xarray would describe it.
#[derive(Clone, Debug)]
pub struct Array {
    pub dims: Vec<&'static str>,
    pub shape: Vec<usize>,
    pub chunks: Vec<usize>,
    pub dtype: &'static str,
    pub fill: Value,
    pub attributes: Value,
}

/// Every index of a shape, in C order.
pub fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![Vec::new()], |heads, &len| {
        heads
            .iter()
            .flat_map(|head| (0..len).map(move |index| [&head[..], &[index]].concat()))
            .collect()
    })
}

impl Array {
    pub fn new(
        dims: &[&'static str],
        shape: &[usize],
        chunks: &[usize],
        dtype: &'static str,
    ) -> Self {
        Self {
            dims: dims.into(),
            shape: shape.into(),
            chunks: chunks.into(),
            dtype,
            fill: Value::Null,
            attributes: json!({}),
        }
    }

    pub fn with(self, fill: Value, attributes: Value) -> Self {
        Self { fill, attributes, ..self }
    }

    pub fn write(&self, lab: &Lab, path: &str, value: impl Fn(&[usize]) -> f64) {
        let Self { shape, chunks, dtype, fill, .. } = self;
        let array = json!({
            "zarr_format": 2, "shape": shape, "chunks": chunks, "dtype": dtype, "fill_value": fill,
            "order": "C", "compressor": null, "filters": null,
        });
        let mut attributes = self.attributes.clone();
        attributes["_ARRAY_DIMENSIONS"] = json!(self.dims);
        lab.write(
            &format!("{}/.zgroup", path.rsplit_once('/').unwrap().0),
            r#"{"zarr_format": 2}"#,
        );
        lab.write(&format!("{path}/.zarray"), array.to_string());
        lab.write(&format!("{path}/.zattrs"), attributes.to_string());
        let counts: Vec<_> =
            shape.iter().zip(chunks).map(|(len, chunk)| len.div_ceil(*chunk)).collect();
        for chunk in indices(&counts) {
            let cell = |inner: Vec<usize>| {
                let at: Vec<_> =
                    (0..shape.len()).map(|dim| chunk[dim] * chunks[dim] + inner[dim]).collect();
                let value =
                    if at.iter().zip(shape).all(|(at, len)| at < len) { value(&at) } else { 0.0 };
                match *dtype {
                    "<f8" => value.to_le_bytes().to_vec(),
                    "<f4" => (value as f32).to_le_bytes().to_vec(),
                    "<i8" => (value as i64).to_le_bytes().to_vec(),
                    "<i2" => (value as i16).to_le_bytes().to_vec(),
                    "<u2" => (value as u16).to_le_bytes().to_vec(),
                    other => panic!("cannot write {other}"),
                }
            };
            let key = chunk.iter().map(usize::to_string).collect::<Vec<_>>().join(".");
            lab.write(
                &format!("{path}/{}", if key.is_empty() { "0" } else { &key }),
                indices(chunks).into_iter().flat_map(cell).collect::<Vec<_>>(),
            );
        }
    }
}

pub fn coordinate(
    lab: &Lab,
    store: &str,
    dim: &'static str,
    dtype: &'static str,
    attributes: Value,
    labels: &[f64],
) {
    let array = Array::new(&[dim], &[labels.len()], &[2], dtype).with(Value::Null, attributes);
    array.write(lab, &format!("{store}/{dim}"), |at| labels[at[0]]);
}

/// Two stores of 4 times and 3 latitudes, with their own units and scaling; and some of odd calendars.
pub fn write_weather(lab: &Lab) {
    for (store, units, times, scale) in [
        ("w_1.zarr", "days since 2000-06-29", [0.0, 1.0, 2.0, 3.0], 0.5),
        ("w_2.zarr", "hours since 2000-07-02 00:00:00", [0.0, 24.0, 48.0, 72.0], 0.25),
    ] {
        coordinate(
            lab,
            store,
            "time",
            "<i8",
            json!({"units": units, "bounds": "time_bnds"}),
            &times,
        );
        coordinate(lab, store, "lat", "<f4", json!({}), &[0.3, 0.2, 0.1]);
        let packed = json!({"scale_factor": scale, "add_offset": 100, "units": "K"});
        let cell = |at: &[usize]| if at == [1, 1] { -99.0 } else { (10 * at[0] + at[1]) as f64 };
        Array::new(&["time", "lat"], &[4, 3], &[2, 2], "<i2").with(json!(-99), packed).write(
            lab,
            &format!("{store}/T2M"),
            cell,
        );
        Array::new(&["lat"], &[3], &[3], "<f8")
            .write(lab, &format!("{store}/weight"), |at| [1.0, f64::NAN, 3.0][at[0]]);
        Array::new(&[], &[], &[], "<f8").write(lab, &format!("{store}/height"), |_| 2.0);
        let bounds = Array::new(&["time", "nv"], &[4, 9], &[4, 9], "<i8");
        bounds.write(lab, &format!("{store}/time_bnds"), |at| times[at[0]] + at[1] as f64);
    }
    for (store, units, calendar) in [
        ("old.zarr", "days since 1500-02-28", "proleptic_gregorian"),
        ("julian.zarr", "days since 1500-02-28", "standard"),
        ("360.zarr", "days since 2000-02-28", "360_day"),
    ] {
        coordinate(
            lab,
            store,
            "time",
            "<f8",
            json!({"units": units, "calendar": calendar}),
            &[0.0, 1.0, 2.5],
        );
    }
}

/// Stores of one dimension each: forecast leads, narrow integers, and the days of model calendars.
pub fn write_series(lab: &Lab) {
    let series = |path: &str, dim, dtype, attributes, values: &[f64]| {
        let array = Array::new(&[dim], &[values.len()], &[values.len().div_ceil(3)], dtype);
        array.with(Value::Null, attributes).write(lab, path, |at| values[at[0]]);
    };
    let count = |len: u32, step: f64| Vec::from_iter((0..len).map(|at| f64::from(at) * step));
    let hours = json!({"units": "hours", "dtype": "timedelta64[ns]"});
    let since = json!({"units": "hours since 2001-03-29"});
    series("twice_daily.zarr/time", "time", "<i8", since, &count(6, 12.0));
    series("forecast.zarr/lead", "lead", "<i8", hours, &count(13, 6.0));
    series("forecast.zarr/v", "lead", "<f8", json!({}), &count(13, 1.0));
    for (name, dtype, values) in [
        ("a", "<u2", [3000.0, 1000.0, 60000.0]),
        ("b", "<u2", [1000.0, 3000.0, 60000.0]),
        ("c", "<i2", [-32768.0, 30000.0, 1.0]),
        ("z", "<f8", [-0.0, 0.0, 1.0]),
    ] {
        series(&format!("bands.zarr/{name}"), "x", dtype, json!({}), &values);
    }
    let ages = [-12.0, -2.0, 999.0, 9999.0, 10000.0].map(|year| (year - 1.0) * 365.0);
    for (store, calendar, start, days) in [
        ("noleap.zarr", "noleap", "1992-01-01", count(365, 1.0)),
        ("year360.zarr", "360_day", "2495-01-01", count(360, 1.0)),
        ("ages.zarr", "noleap", "0001-01-01", ages.into()),
    ] {
        let attributes = json!({"units": format!("days since {start}"), "calendar": calendar});
        series(&format!("{store}/time"), "time", "<i8", attributes, &days);
        series(&format!("{store}/v"), "time", "<f8", json!({}), &count(days.len() as u32, 1.0));
    }
}

/// Copies the files of `tests/fixtures/netcdf`.
pub fn write_netcdf(lab: &Lab) {
    for name in ["netcdf/w_1.nc", "netcdf/w_2.nc", "netcdf/w_2.json"] {
        let fixture = crate::support::repository("tests/fixtures").join(name);
        lab.write(name, std::fs::read(fixture).unwrap());
    }
}
