//! Lays one grid over files of one layout.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, ListArray, StringArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use futures::{StreamExt, TryStreamExt, stream};

use super::BinaryOptions;
use super::checking::CheckedFile;
use super::placing::{Description, PlacedField};
use super::source::{LaidOutFiles, Variable};
use super::syntax::{self, Parts};
use crate::errors::suggestion;
use crate::formats::format_metadata;
use crate::formats::memory::c_strides;
use crate::formats::probe::Probe;
use crate::formats::record_files::{FileAccess, RecordField, RecordFiles};
use crate::grid::{Axis, Column, Grid, Labels};
use crate::storage::{CONCURRENT_REQUESTS, Location, Storage};

const MAX_DIMS: usize = 32;

pub(crate) async fn open(
    locations: Vec<Location>,
    options: &BinaryOptions,
    storage: &Storage,
) -> Result<Grid> {
    let files = check_all(&locations, options).await?;
    let access = FileAccess { may_grow: options.partial, may_map: options.mmap };
    let (record, shown) = (&files[0].placed.record, Shown::of(&files[0], options)?);
    let mut records = RecordFiles::new(record.bytes, access);
    for file in &files {
        records.push(
            file.probe.clone(),
            file.placed.header.bytes,
            file.records,
            options.is_big_endian,
        );
    }
    let axes = [&[Axis::new("record", records.len())][..], &shown.dims].concat();
    let index = |(axis, Axis { name, .. }): (usize, &Axis)| {
        (
            Field::new(name, DataType::Int64, false),
            Column::Index { axis, labels: Labels::POSITIONS },
        )
    };
    let mut columns = Vec::from_iter(axes.iter().enumerate().map(index));
    columns.extend(options.mc_times_of_files.as_deref().map(|labels| mc_time(&files, labels)));
    let (names, variables): (Vec<_>, Vec<_>) = shown.variables(&files, options).into_iter().unzip();
    for (number, (name, variable)) in names.into_iter().zip(&variables).enumerate() {
        columns.push((Field::new(name, variable.data_type(), false), Column::Value(number)));
    }
    let mut seen = HashSet::new();
    if let Some((twice, _)) = columns.iter().find(|(field, _)| !seen.insert(field.name())) {
        return plan_err!("the layout gives two columns the name '{}'. Rename one", twice.name());
    }
    let source = LaidOutFiles {
        records: records.shared(storage),
        markers: record.markers.clone(),
        variables,
        rank: axes.len(),
        locations,
        options: options.clone(),
        storage: storage.clone(),
    };
    Grid::try_new(axes, columns, format_metadata("binary"), Arc::new(source))
}

async fn check_all(locations: &[Location], options: &BinaryOptions) -> Result<Vec<CheckedFile>> {
    let parse = |option: &str, text: &str| -> Result<Parts> {
        syntax::parse(text).map_err(|cause| plan_datafusion_err!("the option {option}: {cause}"))
    };
    let (header, record) = (parse("header", &options.header)?, parse("record", &options.record)?);
    if record.is_empty() {
        return plan_err!("give the layout of a record, as in record => 'nc i4, c f8[t = 32]'");
    }
    let &BinaryOptions { is_big_endian, fortran, partial, .. } = options;
    let description = Description { header: &header, record: &record, is_big_endian, fortran };
    let checks = Vec::from_iter(locations.iter().map(|location| async move {
        CheckedFile::new(Probe::of_any_file(location.clone()).await?, description, partial).await
    }));
    let files: Vec<_> = stream::iter(checks).buffered(CONCURRENT_REQUESTS).try_collect().await?;
    let first = &files[0];
    match files.iter().find(|file| file.placed.record != first.placed.record) {
        Some(other) => Err(other.probe.place.problem(format!(
            "{}its records have another shape than those of {}, {}which is the first file. A key in the path, such as {{run}}, gives each its own",
            other.placed.with_sizes(),
            first.probe.place,
            first.placed.with_sizes(),
        ))),
        None => Ok(files),
    }
}

fn mc_time(files: &[CheckedFile], labels: &[i32]) -> (Field, Column) {
    let of_records = files
        .iter()
        .zip(labels)
        .flat_map(|(file, label)| std::iter::repeat_n(*label, file.records));
    let labels = Labels::from_array(Arc::new(Int32Array::from_iter_values(of_records)));
    (Field::new("mc_time", DataType::Int32, false), Column::Index { axis: 0, labels })
}

/// The fields of a record that are columns, and their dimensions.
struct Shown<'a> {
    fields: Vec<&'a PlacedField>,
    dims: Vec<Axis>,
}

impl<'a> Shown<'a> {
    fn of(file: &'a CheckedFile, options: &BinaryOptions) -> Result<Self> {
        let (all, wanted) = (&file.placed.record.fields, options.variables.as_ref());
        let names =
            || all.iter().chain(&file.placed.header.fields).map(|field| field.name.as_str());
        if let Some(name) =
            wanted.into_iter().flatten().find(|name| !names().any(|known| known == *name))
        {
            let hint = suggestion(name, names());
            return plan_err!("variables names '{name}', which is no field of the layout.{hint}");
        }
        let is_wanted =
            |field: &&PlacedField| wanted.is_none_or(|names| names.contains(&field.name));
        let (fields, mut dims) = (Vec::from_iter(all.iter().filter(is_wanted)), Vec::new());
        for field in &fields {
            for (at, dim) in field.dims.iter().enumerate() {
                if field.dims[..at].contains(dim) {
                    let (field, dim) = (&field.name, &dim.name);
                    return plan_err!(
                        "the field {field} has the dimension {dim} twice. Name the second apart, as in {dim}2 = {dim}"
                    );
                }
                dims.extend((!dims.contains(dim)).then(|| dim.clone()));
            }
        }
        if dims.len() > MAX_DIMS {
            return plan_err!("the layout has {} dimensions; the limit is {MAX_DIMS}", dims.len());
        }
        Ok(Self { fields, dims })
    }

    /// For each of the table's dimensions, the cells of a field from one position to the next.
    fn strides(&self, field: &PlacedField) -> Vec<usize> {
        let own = c_strides(&Vec::from_iter(field.dims.iter().map(|dim| dim.len)));
        let along = |axis: &Axis| {
            let strides = field.dims.iter().zip(&own).filter(|(dim, _)| *dim == axis);
            strides.map(|(_, stride)| stride.unsigned_abs()).sum()
        };
        self.dims.iter().map(along).collect()
    }

    /// The record's fields, the header's, and the file's name.
    fn variables(&self, files: &[CheckedFile], options: &BinaryOptions) -> Vec<(String, Variable)> {
        let stored = self.fields.iter().map(|field| {
            let &&PlacedField { element, is_big_endian, offset, .. } = field;
            let strides =
                self.strides(field).iter().map(|cells| cells * element.memory_size()).collect();
            let stored =
                RecordField { element, is_big_endian: Some(is_big_endian), offset, strides };
            (field.name.clone(), Variable::Stored(stored))
        });
        let header = files[0].placed.header.fields.iter().enumerate();
        let header =
            header.map(|(number, field)| (field.name.clone(), self.of_header(files, number)));
        let names = options.filename.then(|| {
            let name = |file: &CheckedFile| {
                Arc::new(StringArray::from(vec![file.probe.place.to_string()])) as _
            };
            (
                "file".to_owned(),
                Variable::of_files(files.iter().map(name).collect(), vec![0; self.dims.len()]),
            )
        });
        stored.chain(header).chain(names).collect()
    }

    /// An array in the header runs along the records' dimensions if it has no others. Otherwise it is a list.
    fn of_header(&self, files: &[CheckedFile], number: usize) -> Variable {
        let field = &files[0].placed.header.fields[number];
        let values = files.iter().map(|file| file.placed.header_values[number].clone());
        let shared_dims = self.dims.iter().filter(|dim| field.dims.contains(dim)).count();
        if shared_dims == field.dims.len() {
            return Variable::of_files(values.collect(), self.strides(field));
        }
        let as_list = |items: ArrayRef| {
            let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
            Arc::new(ListArray::new(item, OffsetBuffer::from_lengths([items.len()]), items, None))
                as _
        };
        Variable::of_files(values.map(as_list).collect(), vec![0; self.dims.len()])
    }
}
