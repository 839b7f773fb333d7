//! Checks a series of binary files and lays one grid over them.

use std::sync::Arc;

use datafusion::arrow::array::{Int32Array, StringArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, internal_datafusion_err};

use super::binary_source::BinaryFiles;
use super::header::{HEADER_BYTES, NBIN, check_same_fields};
use super::kind::ColumnRole;
use super::options::{Numbering, not_one_configuration};
use super::probe::Probe;
use super::{CorrelatorOptions, Header, Kind};
use crate::errors::problem;
use crate::formats::memory::c_strides;
use crate::formats::record_files::{FileAccess, RecordField, RecordFiles};
use crate::formats::zarr::element::Element;
use crate::grid::{Axis, Column, Grid, Labels, Sequence, Source};
use crate::storage::Storage;

pub(super) fn open(
    kind: Kind,
    probes: Vec<Probe>,
    options: &CorrelatorOptions,
    storage: &Storage,
) -> Result<Grid> {
    let source = Arc::new(check_files(kind, probes, options, storage)?);
    let (header, table_error) = (source.headers[0], |cause: String| problem(source.name(), cause));
    let mc_time = match &options.mc_times_of_files {
        Some(labels) => labels_of_files(&source, labels)?,
        None => bin_labels(&source, options).map_err(table_error)?,
    };
    let fields = table_fields(&source, options).map_err(table_error)?;
    let lens = std::iter::once(source.bins.len()).chain(kind.bin_shape(&header));
    let axes =
        kind.columns().iter().zip(lens).map(|((name, _), len)| Axis::new(*name, len)).collect();

    let from_one = Sequence::FROM_ONE;
    let index = |axis, sequence| Column::Index { axis, labels: Labels::Sequence(sequence) };
    let columns = kind.columns().iter().map(|(_, role)| match *role {
        ColumnRole::Bin => Column::Index { axis: 0, labels: mc_time.clone() },
        ColumnRole::Time(axis) | ColumnRole::Internal(axis) => index(axis, from_one),
        ColumnRole::Blocking(axis) => index(axis, Sequence { repeat: header.nop(), ..from_one }),
        ColumnRole::Operator(axis) => {
            index(axis, Sequence { period: Some(header.nop()), ..from_one })
        }
        ColumnRole::Value => Column::Value(0),
    });
    let mut columns: Vec<_> = kind.fields().zip(columns).collect();
    if options.filename {
        let names = source.files().flat_map(|(file, _)| {
            std::iter::repeat_n(Some(file.probe.place.to_string()), file.records.len())
        });
        let labels = Labels::from_array(Arc::new(names.collect::<StringArray>()));
        columns
            .push((Field::new("file", DataType::Utf8, false), Column::Index { axis: 0, labels }));
    }
    Grid::try_new(axes, columns, options.metadata(kind, fields.map(Some)), source.clone())
}

fn check_files(
    kind: Kind,
    mut probes: Vec<Probe>,
    options: &CorrelatorOptions,
    storage: &Storage,
) -> Result<BinaryFiles> {
    let locations = Vec::from_iter(probes.iter().map(|probe| probe.place.clone()));
    // The job that is still running may not have written its header yet.
    if options.partial && probes.len() > 1 {
        probes.pop_if(|last| last.first_bytes.len() < HEADER_BYTES);
    }
    let parse = |probe: &Probe| {
        Header::parse(&probe.first_bytes).map_err(|cause| probe.place.problem(cause))
    };
    let first = parse(probes.first().ok_or_else(|| internal_datafusion_err!("no files"))?)?;
    let access = FileAccess { may_grow: options.partial, may_map: !options.no_mmap };
    let (mut bins, mut headers) =
        (RecordFiles::new(kind.bin_bytes(&first) as usize, access), vec![]);
    for probe in probes {
        let header = parse(&probe)?;
        let whole =
            check_same_fields(header.fields().map(Some), first.fields().map(Some), &locations[0])
                .and_then(|()| kind.whole_bins(&header, probe.version.size, options.partial))
                .map_err(|cause| probe.place.problem(cause))?;
        bins.push(probe, HEADER_BYTES, whole, header.is_big_endian());
        headers.push(header);
    }
    let width = size_of::<f64>();
    let strides = c_strides(&kind.bin_shape(&first)).into_iter();
    let strides = strides.map(|stride| stride.unsigned_abs() * width).collect();
    Ok(BinaryFiles {
        kind,
        bins: bins.shared(storage),
        values: RecordField {
            element: Element::Float(width),
            is_big_endian: None,
            offset: 0,
            strides,
        },
        headers,
        locations,
        options: options.clone(),
        storage: storage.clone(),
    })
}

fn listed(labels: Vec<i32>) -> Labels {
    Labels::from_array(Arc::new(Int32Array::from(labels)))
}

/// The `mc_time` of each bin, where each file is one and has its label in its path.
fn labels_of_files(source: &BinaryFiles, labels: &[i32]) -> Result<Labels> {
    let mut present = Vec::new();
    for ((file, header), label) in source.files().zip(labels) {
        if header.bins() != 1 {
            return Err(file.probe.place.problem(not_one_configuration(header.bins())));
        } else if present.last() == Some(label) {
            return Err(file
                .probe
                .place
                .problem(format!("is a second file for mc_time = {label}")));
        }
        present.extend(file.records.clone().map(|_| *label));
    }
    Ok(listed(present))
}

/// The `mc_time` of each bin. A file that is still being written keeps the labels of its missing bins, so
/// that a bin's label does not change as files grow, and correlators and VEVs stay paired.
fn bin_labels(source: &BinaryFiles, options: &CorrelatorOptions) -> Result<Labels, String> {
    let (promised, present) = (source.headers.iter().map(Header::bins).sum(), source.bins.len());
    let lists_present = options.mc_time.as_ref().is_some_and(|labels| labels.len() == present);
    let numbering = options.numbering(if lists_present { present } else { promised })?;
    let mut before_last = source.files().take(source.headers.len() - 1);
    let has_gaps = before_last.any(|(file, header)| file.records.len() < header.bins());
    let slots = source.files().scan(0, |next, (file, header)| {
        let start = std::mem::replace(next, *next + header.bins());
        Some(start..start + file.records.len())
    });
    Ok(match numbering {
        Numbering::Listed(labels) if lists_present => listed(labels.to_vec()),
        Numbering::Listed(labels) => listed(slots.flatten().map(|slot| labels[slot]).collect()),
        Numbering::Stepped { start, step } => {
            let sequence = Sequence { start, step, ..Sequence::FROM_ONE };
            match has_gaps {
                true => listed(slots.flatten().map(|slot| sequence.at(slot) as i32).collect()),
                false => Labels::Sequence(sequence),
            }
        }
    })
}

/// The header of the table as a whole: its `nbin` counts the bins of all files.
fn table_fields(source: &BinaryFiles, options: &CorrelatorOptions) -> Result<[u32; 9], String> {
    let (mut fields, promised) =
        (source.headers[0].fields(), source.headers.iter().map(Header::bins));
    let total = |bins: usize| u32::try_from(bins).map_err(|_| format!("{bins} bins are too many"));
    let mut stated = options.clone();
    stated.header[NBIN].take_if(|nbin| promised.clone().all(|bins| bins == *nbin as usize));
    fields[NBIN] = total(promised.sum())?;
    stated.complete(fields.map(Some))?;
    fields[NBIN] = total(source.bins.len())?;
    Ok(fields)
}
