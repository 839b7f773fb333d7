//! Reads an ESRI shapefile with the files beside it, or a zip archive of them.

use std::io::{Cursor, Read};

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use geo::LineString;
use serde_json::Value;
use shapefile::dbase::encoding::DynEncoding;
use shapefile::dbase::{FieldValue, ReaderBuilder};
use shapefile::record::traits::HasXY;
use shapefile::{PolygonRing, ShapeReader};
use zip::ZipArchive;

use super::{Shape, projected, properties};
use crate::errors::catch_panic;
use crate::formats::json::Object;
use crate::storage::{FileRange, Location, Storage};

/// The size limit of each file.
const MAX_BYTES: u64 = 1 << 30;

/// Shapes and properties take about so much more memory than their files.
const MEMORY_PER_BYTE: usize = 4;

/// The endings of the files with the shapes, the properties, the coordinate system and the encoding.
const ENDINGS: [&str; 4] = ["shp", "dbf", "prj", "cpg"];

/// The content of the files with these [`ENDINGS`], as far as they exist.
type Parts = [Option<Bytes>; 4];

/// The name of another part of a shapefile, in the case of its own ending.
fn part_name(shapes: &str, ending: &str) -> String {
    let (stem, own) = shapes.rsplit_once('.').unwrap_or((shapes, ""));
    format!("{stem}.{}", if own == "SHP" { ending.to_uppercase() } else { ending.to_owned() })
}

async fn content(file: &Location) -> Result<Option<Bytes>> {
    Ok(file.read(&FileRange::Whole { limit: MAX_BYTES }).await?.map(|(bytes, _)| bytes))
}

pub(super) async fn read(file: &Location, storage: &Storage) -> Result<(RecordBatch, Vec<Shape>)> {
    let mut parts = Parts::default();
    parts[0] = Some(content(file).await?.ok_or_else(|| file.problem("no such file"))?);
    let folder = file.parent().ok_or_else(|| file.problem("lies in no folder"))?;
    for (part, ending) in parts.iter_mut().zip(ENDINGS).skip(1) {
        *part = content(&folder.child(&part_name(file.file_name(), ending))).await?;
    }
    parse(parts, file, storage)
}

pub(super) async fn read_zipped(
    file: &Location,
    storage: &Storage,
) -> Result<(RecordBatch, Vec<Shape>)> {
    let archive = content(file).await?.ok_or_else(|| file.problem("no such file"))?;
    parse(unzipped(archive).map_err(|cause| file.problem(cause))?, file, storage)
}

fn unzipped(archive: Bytes) -> Result<Parts, String> {
    let damaged = |error: &dyn std::error::Error| format!("is no sound zip archive: {error}");
    let mut archive = ZipArchive::new(Cursor::new(archive)).map_err(|error| damaged(&error))?;
    let is_shapes =
        |name: &String| name.to_lowercase().ends_with(".shp") && !name.starts_with("__MACOSX");
    let names = Vec::from_iter(archive.file_names().flatten().map(String::from).filter(is_shapes));
    let [shapes] = &names[..] else {
        return Err(format!("has {} shapefiles, and must have one. Unpack it", names.len()));
    };
    let mut parts = Parts::default();
    for (part, ending) in parts.iter_mut().zip(ENDINGS) {
        let Some(number) = archive.index_for_name(&part_name(shapes, ending)) else { continue };
        let (entry, mut bytes) =
            (archive.by_index(number).map_err(|error| damaged(&error))?, Vec::new());
        let size = Some(entry.size()).filter(|size| *size <= MAX_BYTES);
        let size = size.ok_or_else(|| format!("its .{ending} file is larger than 1 GiB"))?;
        entry.take(size + 1).read_to_end(&mut bytes).map_err(|error| damaged(&error))?;
        *part = Some(bytes.into());
    }
    Ok(parts)
}

fn parse(parts: Parts, file: &Location, storage: &Storage) -> Result<(RecordBatch, Vec<Shape>)> {
    let _held = storage
        .reserve(file, MEMORY_PER_BYTE * parts.iter().flatten().map(Bytes::len).sum::<usize>())?;
    let [shapes, table, system, encoding] = parts;
    let text =
        |part: Option<Bytes>| String::from_utf8_lossy(&part.unwrap_or_default()).into_owned();
    let (system, encoding) = (text(system), text(encoding));
    if system.contains("PROJCS[") || system.contains("PROJCRS[") {
        return Err(file.problem(projected(system.split('"').nth(1).unwrap_or_default())));
    }
    let parsed = catch_panic(|| {
        let shapes = shapes_in(shapes.unwrap_or_default())
            .map_err(|error| format!("is no sound shapefile: {error}"))?;
        let records =
            records_in(table.ok_or("lacks its .dbf file, which has the properties")?, &encoding)
                .map_err(|error| format!("its .dbf file is damaged: {error}"))?;
        match (shapes.len(), records.len()) {
            (a, b) if a != b => Err(format!("has {a} shapes, but its .dbf file has {b} records")),
            _ => Ok((shapes, records)),
        }
    });
    let (shapes, records) = parsed.map_err(|cause| file.problem(cause))?;
    Ok((properties::columns(&records)?, shapes))
}

fn shapes_in(bytes: Bytes) -> Result<Vec<Shape>, shapefile::Error> {
    let convert = |shape: shapefile::Shape| match shape {
        shapefile::Shape::NullShape => Shape::NONE,
        shapefile::Shape::Polygon(polygon) => rings_of(polygon.rings()),
        shapefile::Shape::PolygonM(polygon) => rings_of(polygon.rings()),
        shapefile::Shape::PolygonZ(polygon) => rings_of(polygon.rings()),
        other => Shape::Broken(format!("is a {}, and no polygon", other.shapetype())),
    };
    ShapeReader::new(Cursor::new(bytes))?.iter_shapes().map(|shape| shape.map(convert)).collect()
}

fn rings_of<P: HasXY>(rings: &[PolygonRing<P>]) -> Shape {
    let ring = |ring: &PolygonRing<P>| {
        LineString::from_iter(ring.points().iter().map(|point| (point.x(), point.y())))
    };
    Shape::Rings(rings.iter().map(ring).collect())
}

fn records_in(bytes: Bytes, encoding: &str) -> Result<Vec<Object>, shapefile::dbase::Error> {
    let builder = DynEncoding::from_name(encoding).into_iter();
    let builder = builder.fold(ReaderBuilder::new(), ReaderBuilder::with_encoding);
    let mut table = builder.build(Cursor::new(bytes))?;
    let names = Vec::from_iter(table.fields().iter().map(|field| field.name().to_owned()));
    let object = |mut record: shapefile::dbase::Record| {
        names
            .iter()
            .filter_map(|name| Some((name.clone(), value_of(record.remove(name)?))))
            .collect()
    };
    table.iter_records().map(|record| record.map(object)).collect()
}

fn value_of(field: FieldValue) -> Value {
    let number = |number: f64| match number.fract() == 0.0 && number.abs() < 9e15 {
        true => Value::from(number as i64),
        false => Value::from(number),
    };
    match field {
        FieldValue::Character(text) => text.into(),
        FieldValue::Memo(text) => text.into(),
        FieldValue::Numeric(value) => value.map(number).into(),
        FieldValue::Float(value) => value.into(),
        FieldValue::Integer(value) => value.into(),
        FieldValue::Currency(value) | FieldValue::Double(value) => value.into(),
        FieldValue::Logical(value) => value.into(),
        FieldValue::Date(date) => date.map(iso_date).into(),
        FieldValue::DateTime(instant) => {
            let (day, time) = (iso_date(instant.date()), instant.time());
            format!("{day}T{:02}:{:02}:{:02}", time.hours(), time.minutes(), time.seconds()).into()
        }
    }
}

fn iso_date(date: shapefile::dbase::Date) -> String {
    format!("{:04}-{:02}-{:02}", date.year(), date.month(), date.day())
}
