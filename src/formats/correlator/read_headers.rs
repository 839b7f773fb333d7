//! `read_headers`: one row for each file, broken ones included.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use datafusion::common::Result;

use super::export_metadata::ExportMetadata;
use super::foreign::ForeignFormat;
use super::header::NBIN;
use super::options::Numbering;
use super::parquet::read_schema;
use super::probe::{Encoding, Probe, probe_all};
use super::{CorrelatorOptions, FIELDS, Header, Kind, TextFiles};
use crate::errors::{message, problem};
use crate::storage::Location;

/// One row of `read_headers`: what is known of a file.
#[derive(Clone, Debug, Default)]
pub(crate) struct HeaderRow {
    pub file: Option<String>,
    pub kind: Option<Kind>,
    pub fields: [Option<u32>; 9],
    pub first_mc_time: Option<i32>,
    pub bytes: Option<u64>,
    pub problem: Option<String>,
    /// The file's format, such as `binary`, `text`, `parquet` or `zarr`.
    pub format: Option<&'static str>,
}

impl HeaderRow {
    /// The row of a sound file that does not say where its bins start.
    pub(super) fn of_sound_file(
        probe: &Probe,
        kind: Kind,
        format: &'static str,
        fields: [Option<u32>; 9],
    ) -> Self {
        let (file, bytes) = (Some(probe.place.to_string()), Some(probe.version.size));
        Self { file, kind: Some(kind), fields, bytes, format: Some(format), ..Self::default() }
    }
}

pub(crate) async fn list_headers(
    places: Vec<Location>,
    options: &CorrelatorOptions,
) -> Result<RecordBatch> {
    let places = super::expand_parquet_folders(places).await?;
    if let [only] = &places[..]
        && matches!(only.version().await, Ok(None))
    {
        return Err(only.problem("no such file"));
    }
    let probes = probe_all(places.clone()).await;
    let mut rows = Vec::new();
    for (place, probe) in places.iter().zip(probes) {
        rows.push(match probe {
            Ok(probe) if let Ok(Some(format)) = ForeignFormat::of(&probe, options).await => {
                HeaderRow::of_sound_file(&probe, Kind::Correlators, format.name(), options.header)
            }
            Ok(probe) if probe.encoding() != Encoding::Binary => {
                describe_rows(probe, options).await
            }
            probe => describe_binary(place, probe, options),
        });
    }
    number_bins(&mut rows, options).map_err(|cause| problem(Location::describe(&places), cause))?;
    headers_batch(&rows)
}

/// Describes a text file or a Parquet export.
async fn describe_rows(probe: Probe, options: &CorrelatorOptions) -> HeaderRow {
    let found = async {
        let (kind, fields) = match probe.encoding() {
            Encoding::Text => (TextFiles::kind_of(probe.clone()).await?, [None; 9]),
            _ => {
                let exported = ExportMetadata::read(&read_schema(&probe, &[]).await?.0);
                exported
                    .map(|exported| (exported.kind, exported.fields))
                    .map_err(|cause| probe.place.problem(cause))?
            }
        };
        Ok((kind, options.complete(fields).map_err(|cause| probe.place.problem(cause))?))
    };
    match found.await {
        Ok((kind, fields)) => {
            HeaderRow::of_sound_file(&probe, kind, probe.encoding().name(), fields)
        }
        Err(error) => HeaderRow {
            bytes: Some(probe.version.size),
            ..describe_binary(&probe.place, Err(error), options)
        },
    }
}

/// Describes a binary file, or one that could not be read.
fn describe_binary(
    place: &Location,
    probe: Result<Probe>,
    options: &CorrelatorOptions,
) -> HeaderRow {
    let named = Kind::from_name(place.file_name());
    let mut row = HeaderRow { file: Some(place.to_string()), kind: named, ..Default::default() };
    let checked = probe
        .map_err(|error| message(&error).replacen(&format!("{place}: "), "", 1))
        .and_then(|probe| {
            row.format = Some(Encoding::Binary.name());
            let size = probe.version.size;
            row.bytes = Some(size);
            let header = Header::parse(&probe.first_bytes)?;
            row.fields = header.fields().map(Some);
            let exact =
                named.into_iter().chain(Kind::ALL).find(|kind| kind.file_bytes(&header) == size);
            // A file of no kind's size is most likely cut short.
            let by_size = [Kind::Vevs, Kind::Operators]
                .into_iter()
                .find(|kind| kind.file_bytes(&header) > size);
            let kind = *row.kind.insert(exact.or(named).or(by_size).unwrap_or(Kind::Correlators));
            kind.whole_bins(&header, size, options.partial)?;
            let mut stated = CorrelatorOptions { num_configs: None, ..options.clone() };
            stated.header[NBIN] = None;
            stated.complete(row.fields)
        });
    HeaderRow { problem: checked.err(), ..row }
}

/// Sets each row's `first_mc_time`. Bins run on across the files of each kind, as far as every header so
/// far could be read.
fn number_bins(rows: &mut [HeaderRow], options: &CorrelatorOptions) -> Result<(), String> {
    let mut rows: Vec<_> =
        rows.iter_mut().filter(|row| row.format == Some(Encoding::Binary.name())).collect();
    let mut totals = HashMap::new();
    for row in &rows {
        *totals.entry(row.kind).or_insert(0) += row.fields[NBIN].unwrap_or(0) as usize;
    }
    for (kind, total) in totals.into_iter().filter(|(_, total)| *total > 0) {
        let numbering = options.numbering(total)?;
        let mut slot = 0;
        for row in rows.iter_mut().filter(|row| row.kind == kind) {
            let Some(bins) = row.fields[NBIN] else { break };
            row.first_mc_time = (bins > 0).then(|| match numbering {
                Numbering::Listed(labels) => labels[slot],
                Numbering::Stepped { start, step } => (start + step * slot as i64) as i32,
            });
            slot += bins as usize;
        }
    }
    Ok(())
}

pub(crate) fn headers_batch(rows: &[HeaderRow]) -> Result<RecordBatch> {
    let text = |getter: fn(&HeaderRow) -> Option<&str>| {
        Arc::new(rows.iter().map(getter).collect::<StringArray>()) as ArrayRef
    };
    let mut columns = vec![
        ("file", text(|row| row.file.as_deref())),
        ("kind", text(|row| row.kind.map(Kind::name))),
    ];
    for (index, name) in FIELDS.into_iter().enumerate() {
        let values = rows.iter().map(|row| row.fields[index].map(u32::cast_signed));
        columns.push((name, Arc::new(values.collect::<Int32Array>())));
    }
    columns.push((
        "first_mc_time",
        Arc::new(rows.iter().map(|row| row.first_mc_time).collect::<Int32Array>()),
    ));
    columns.push((
        "bytes",
        Arc::new(rows.iter().map(|row| row.bytes.map(u64::cast_signed)).collect::<Int64Array>()),
    ));
    columns.push(("problem", text(|row| row.problem.as_deref())));
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, array)| (name, array, true)),
    )?)
}
