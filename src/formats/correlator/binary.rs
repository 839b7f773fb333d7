//! Checks a series of binary files and lays one grid over them.

use std::sync::Arc;

use datafusion::arrow::array::{Int32Array, StringArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, internal_datafusion_err};

use super::binary_source::{BinaryFile, BinaryFiles};
use super::header::{HEADER_BYTES, NBIN, check_same_fields};
use super::kind::ColumnRole;
use super::options::Numbering;
use super::probe::Probe;
use super::{CorrelatorOptions, Header, Kind};
use crate::errors::problem;
use crate::grid::{Axis, Column, Grid, Labels, Sequence};

pub(super) fn open(kind: Kind, probes: Vec<Probe>, options: &CorrelatorOptions) -> Result<Grid> {
    let places = probes.iter().map(|probe| probe.place.clone()).collect();
    let files = check_files(kind, probes, options)?;
    let source = Arc::new(BinaryFiles::new(kind, files, places, options.clone()));
    let first = source.files().first().ok_or_else(|| internal_datafusion_err!("no files"))?;
    let header = first.header;
    let table_error = |cause: String| problem(source.describe(), cause);

    let bins = source.files().last().map_or(0, |file| file.bins.end);
    let mc_time = bin_labels(source.files(), options).map_err(table_error)?;
    let fields = table_fields(source.files(), options).map_err(table_error)?;
    let lens = std::iter::once(bins).chain(kind.bin_shape(&header));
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
        let names = source.files().iter().flat_map(|file| {
            std::iter::repeat_n(Some(file.probe.place.to_string()), file.bins.len())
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
) -> Result<Vec<BinaryFile>> {
    // The job that is still running may not have written its header yet.
    if options.partial && probes.len() > 1 {
        probes.pop_if(|last| last.first_bytes.len() < HEADER_BYTES);
    }
    let mut files: Vec<BinaryFile> = Vec::with_capacity(probes.len());
    for probe in probes {
        let header =
            Header::parse(&probe.first_bytes).map_err(|cause| probe.place.problem(cause))?;
        if let Some(first) = files.first() {
            check_same_fields(
                header.fields().map(Some),
                first.header.fields().map(Some),
                &first.probe.place,
            )
            .map_err(|cause| probe.place.problem(cause))?;
        }
        let whole = kind.whole_bins(&header, probe.version.size, options.partial);
        let whole = whole.map_err(|cause| probe.place.problem(cause))?;
        let start = files.last().map_or(0, |file| file.bins.end);
        files.push(BinaryFile {
            probe,
            header,
            bins: start..start + whole,
            is_lost: Arc::default(),
        });
    }
    Ok(files)
}

/// The `mc_time` of each bin. A file that is still being written keeps the labels of its missing bins, so
/// that a bin's label does not change as files grow, and correlators and VEVs stay paired.
fn bin_labels(files: &[BinaryFile], options: &CorrelatorOptions) -> Result<Labels, String> {
    let promised: usize = files.iter().map(|file| file.header.bins()).sum();
    let present: usize = files.iter().map(|file| file.bins.len()).sum();
    let listed = |labels: Vec<i32>| Labels::from_array(Arc::new(Int32Array::from(labels)));
    let lists_present = options.mc_time.as_ref().is_some_and(|labels| labels.len() == present);
    let numbering = options.numbering(if lists_present { present } else { promised })?;
    let has_gaps = files.iter().rev().skip(1).any(|file| file.bins.len() < file.header.bins());
    let slots = files.iter().scan(0, |next, file| {
        let start = std::mem::replace(next, *next + file.header.bins());
        Some(start..start + file.bins.len())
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
fn table_fields(files: &[BinaryFile], options: &CorrelatorOptions) -> Result<[u32; 9], String> {
    let mut fields = files[0].header.fields();
    let total = |bins: usize| u32::try_from(bins).map_err(|_| format!("{bins} bins are too many"));
    let mut stated = options.clone();
    let matches_each_file =
        |nbin: &mut u32| files.iter().all(|file| file.header.bins() == *nbin as usize);
    stated.header[NBIN].take_if(matches_each_file);
    fields[NBIN] = total(files.iter().map(|file| file.header.bins()).sum())?;
    stated.complete(fields.map(Some))?;
    fields[NBIN] = total(files.iter().map(|file| file.bins.len()).sum())?;
    Ok(fields)
}
