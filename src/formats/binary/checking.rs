//! Holds a layout against a file: its size, and its first and last markers.

use bytes::Bytes;
use datafusion::common::Result;

use super::placing::{Description, MARKER_BYTES, Placed, Unplaced};
use crate::formats::probe::Probe;

/// So many bytes hold nearly any header.
const USUAL_HEADER_BYTES: usize = 4 << 10;

pub(super) struct CheckedFile {
    pub probe: Probe,
    pub placed: Placed,
    pub records: usize,
}

/// What is wrong with a file's content, as opposed to the reading of it.
type Fitting<T> = Result<T, String>;

impl CheckedFile {
    /// With `partial`, the last record may be unfinished.
    pub async fn new(probe: Probe, description: Description<'_>, partial: bool) -> Result<Self> {
        match fit(&probe, description, partial).await? {
            Ok((placed, records)) => Ok(Self { probe, placed, records }),
            Err(cause) => Err(probe.place.problem(cause + &advice(&probe, description).await?)),
        }
    }
}

/// The file's layout and its number of whole records.
async fn fit(
    probe: &Probe,
    description: Description<'_>,
    partial: bool,
) -> Result<Fitting<(Placed, usize)>> {
    let placed = match place(probe, description).await? {
        Ok(placed) => placed,
        Err(cause) => return Ok(Err(cause)),
    };
    let body = probe.version.size as usize - placed.header.bytes;
    let records = body / placed.record.bytes;
    let mut faults = vec![wrong_marker(probe, description, &placed, 0).await?];
    if !body.is_multiple_of(placed.record.bytes) && !partial {
        faults.push(Some(wrong_size(&placed, records, probe.version.size)));
    } else if records > 1 {
        faults.push(wrong_marker(probe, description, &placed, records - 1).await?);
    }
    Ok(faults.into_iter().flatten().next().map_or(Ok((placed, records)), Err))
}

async fn place(probe: &Probe, description: Description<'_>) -> Result<Fitting<Placed>> {
    let mut start = probe.first_bytes.clone();
    loop {
        match Placed::new(description, &start, probe.version.size) {
            Ok(placed) if placed.record.bytes == 0 => {
                return Ok(Err(format!("{}a record has no bytes", placed.with_sizes())));
            }
            Ok(placed) => return Ok(Ok(placed)),
            Err(Unplaced::Fault(cause)) => return Ok(Err(cause)),
            Err(Unplaced::NeedsBytes(end)) => {
                start = read(probe, 0, end.max(2 * start.len()).max(USUAL_HEADER_BYTES)).await?;
            }
        }
    }
}

/// Reads up to `len` bytes.
async fn read(probe: &Probe, offset: usize, len: usize) -> Result<Bytes> {
    let end = probe.version.size.min((offset + len) as u64);
    probe.place.read_unchanged(offset as u64..end, &probe.version).await
}

/// The first fault among those of a record's markers that the file has.
async fn wrong_marker(
    probe: &Probe,
    description: Description<'_>,
    placed: &Placed,
    record: usize,
) -> Result<Option<String>> {
    let start = placed.header.bytes + record * placed.record.bytes;
    for marker in &placed.record.markers {
        let bytes = read(probe, start + marker.offset, MARKER_BYTES).await?;
        if bytes.len() == MARKER_BYTES
            && let Err(cause) = marker.check_bytes(&bytes, description.is_big_endian, start)
        {
            return Ok(Some(cause));
        }
    }
    Ok(None)
}

fn wrong_size(placed: &Placed, records: usize, size: u64) -> String {
    let (header, record) = (placed.header.bytes, placed.record.bytes);
    let header_words =
        if header > 0 { format!("a header of {header} bytes and ") } else { String::new() };
    let fewer = match records {
        0 => String::new(),
        _ => format!(", and {records} take {}", header + records * record),
    };
    format!(
        "the layout does not add up to the file's {size} bytes: {}{header_words}{} of {record} bytes take {}{fewer}",
        placed.with_sizes(),
        if records == 0 { "1 record".to_owned() } else { format!("{} records", records + 1) },
        header + (records + 1) * record,
    )
}

/// A sentence that names an option with which the layout would fit the file, or nothing.
async fn advice(probe: &Probe, given: Description<'_>) -> Result<String> {
    let endian = format!("endian => '{}'", if given.is_big_endian { "little" } else { "big" });
    let fortran = format!("fortran => {}", !given.fortran);
    let swapped = Description { is_big_endian: !given.is_big_endian, ..given };
    for (other, options) in [
        (swapped, endian.clone()),
        (Description { fortran: !given.fortran, ..given }, fortran.clone()),
        (Description { fortran: !given.fortran, ..swapped }, format!("{endian} and {fortran}")),
    ] {
        if matches!(fit(probe, other, false).await?, Ok((_, 1..))) {
            return Ok(format!(". The layout fits with {options}"));
        }
    }
    Ok(match fit(probe, given, true).await? {
        Ok((_, 1..)) => {
            ". If the file is still being written, partial => true reads its whole records"
        }
        _ => "",
    }
    .to_owned())
}
