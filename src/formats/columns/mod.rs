//! `read_columns`: tables of numbers in text, such as the logs of a simulation. They are read whole.

mod preamble;
mod values;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Int32Array, Int64Array, StringArray};
use datafusion::arrow::datatypes::Field;
use datafusion::common::{Result, plan_err};
use serde::{Deserialize, Serialize};

use self::preamble::Preamble;
use self::values::ColumnValues;
use super::format_metadata;
use super::memory::{LoadedFiles, MemoryArrays, StridedArray, c_strides};
use super::options::Options;
use super::probe::Probe;
use super::text::{WholeText, is_text};
use crate::errors::problem;
use crate::grid::{Axis, Column, Grid, Labels};
use crate::storage::{Location, Storage};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ColumnsOptions {
    names: Option<Vec<String>>,
    filename: bool,
    /// The `{mc_time}` in each file's path, in rising order.
    pub mc_times_of_files: Option<Vec<i32>>,
}

impl ColumnsOptions {
    pub fn take_from(options: &mut Options) -> Result<Self> {
        let (names, filename) =
            (options.take("names")?, options.take("filename")?.unwrap_or(false));
        Ok(Self { names, filename, mc_times_of_files: None })
    }
}

/// The rows of the files that have been read so far.
#[derive(Default)]
struct Rows {
    /// The first file that has a header, and that header.
    header: Option<(Location, Vec<String>)>,
    columns: Vec<ColumnValues>,
    /// The number of rows of each file.
    counts: Vec<usize>,
}

pub(crate) async fn open(
    locations: Vec<Location>,
    options: &ColumnsOptions,
    storage: &Storage,
) -> Result<Grid> {
    let (mut rows, mut versions) = (Rows::default(), Vec::new());
    let held = storage.reserve(&locations[0], 0)?;
    for location in &locations {
        let probe = Probe::new(location.clone()).await?;
        if !is_text(&probe.first_bytes) {
            let is_empty = probe.first_bytes.is_empty();
            let cause = if is_empty {
                "the file is empty"
            } else {
                "is no text. read_binary reads any fixed layout"
            };
            return Err(location.problem(cause));
        }
        let text = WholeText::read(&probe, storage).await?;
        rows.add(&text.bytes, location).map_err(|cause| location.problem(cause))?;
        held.try_resize(size_of::<f64>() * (rows.columns.len() + 2) * rows.columns[0].len())?;
        versions.push(probe.version);
    }
    let name = Location::describe(&locations);
    let names = rows.names(options).map_err(|cause| problem(&name, cause))?;
    let (axes, mut columns) = rows.indices(&locations, options);
    let shape = Vec::from_iter(axes.iter().map(|axis| axis.len));
    let (first_value, mut variables) = (columns.len() - usize::from(options.filename), Vec::new());
    for (number, (name, values)) in names.into_iter().zip(rows.columns).enumerate() {
        if columns.iter().any(|(field, _)| *field.name() == name) {
            return plan_err!(
                "{}: the table would have two columns '{name}'. Give others with names => [..]",
                locations[0]
            );
        }
        let values = values.finish();
        let field = Field::new(name, values.data_type().clone(), values.null_count() > 0);
        columns.insert(first_value + number, (field, Column::Value(number)));
        let strides = c_strides(&shape).into_iter().enumerate().collect();
        variables.push(StridedArray {
            parts: vec![values],
            strides,
            is_boolean: false,
            nan_is_null: false,
        });
    }
    let files = Some(LoadedFiles { locations, versions, _reservation: held });
    let source = MemoryArrays { name, shape, variables, side_arrays: Default::default(), files };
    Grid::try_new(axes, columns, format_metadata("columns"), Arc::new(source))
}

impl Rows {
    fn add(&mut self, text: &[u8], file: &Location) -> Result<(), String> {
        let preamble = Preamble::of(text)?;
        if self.columns.is_empty() {
            self.columns.extend(preamble.has_words.iter().copied().map(ColumnValues::new));
        } else if preamble.has_words.len() != self.columns.len() {
            let (width, expected) = (preamble.has_words.len(), self.columns.len());
            return Err(format!("has {width} columns, but the files before it have {expected}"));
        }
        match (&self.header, &preamble.header) {
            (Some((other, names)), Some(own)) if names != own => {
                let [own, names] = [own, names].map(|names| names.join(", "));
                return Err(format!("has the columns {own}, but {other} has {names}"));
            }
            (None, Some(own)) => self.header = Some((file.clone(), own.clone())),
            _ => {}
        }
        let before = self.columns[0].len();
        values::parse_lines(text, &preamble, &mut self.columns)?;
        self.counts.push(self.columns[0].len() - before);
        Ok(())
    }

    fn names(&self, options: &ColumnsOptions) -> Result<Vec<String>, String> {
        let width = self.columns.len();
        let header = self.header.as_ref().map(|(_, names)| names.clone());
        let names = options.names.clone().or(header).unwrap_or_else(|| vec![String::new(); width]);
        if names.len() != width {
            return Err(format!("has {width} columns, but names has {}", names.len()));
        }
        let or_numbered = |(number, name): (usize, String)| {
            if name.is_empty() { format!("column_{number}") } else { name }
        };
        Ok((1..).zip(names).map(or_numbered).collect())
    }

    /// The axes, and the columns `mc_time`, `line` and `file`. Lines count on across the files of one configuration.
    /// They are an axis of their own if each configuration has one file, and all are equally long.
    fn indices(
        &self,
        files: &[Location],
        options: &ColumnsOptions,
    ) -> (Vec<Axis>, Vec<(Field, Column)>) {
        let (counts, mc_times) = (&self.counts, options.mc_times_of_files.as_ref());
        let is_square = mc_times.is_some_and(|labels| labels.is_sorted_by(|a, b| a < b))
            && counts.iter().all(|count| *count == counts[0]);
        // The file of each position along the first axis.
        let owners = counts.iter().enumerate();
        let owners = owners.flat_map(|(file, count)| {
            std::iter::repeat_n(file, if is_square { 1 } else { *count })
        });
        let mc_time = |file: usize| mc_times.map(|labels| labels[file]);
        let lines = owners.clone().scan((None, 0), |(label, line), file| {
            *line = if std::mem::replace(label, mc_time(file)) == mc_time(file) {
                *line + 1
            } else {
                1
            };
            Some(*line)
        });
        let (axes, lines) = match is_square {
            true => (
                vec![Axis::new("mc_time", counts.len()), Axis::new("line", counts[0])],
                Int64Array::from_iter_values(1..=counts[0] as i64),
            ),
            false => {
                (vec![Axis::new("line", counts.iter().sum())], Int64Array::from_iter_values(lines))
            }
        };
        let index = |name: &str, axis: usize, labels: ArrayRef| {
            let field = Field::new(name, labels.data_type().clone(), false);
            (field, Column::Index { axis, labels: Labels::from_array(labels) })
        };
        let mut columns = Vec::from_iter(mc_times.map(|_| {
            index("mc_time", 0, Arc::new(Int32Array::from_iter(owners.clone().map(mc_time))))
        }));
        columns.push(index("line", axes.len() - 1, Arc::new(lines)));
        columns.extend(options.filename.then(|| {
            index(
                "file",
                0,
                Arc::new(StringArray::from_iter(owners.map(|file| Some(files[file].to_string())))),
            )
        }));
        (axes, columns)
    }
}
