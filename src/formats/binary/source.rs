//! The values of files of one layout: those of the records, and those that a header gives to all its records.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Int32Type};
use datafusion::common::Result;

use super::BinaryOptions;
use super::placing::{MARKER_BYTES, Marker};
use crate::formats::record_files::{RecordField, RecordFiles, RecordReader};
use crate::formats::zarr::element::Element;
use crate::grid::{Assembler, Grid, Layout, Placement, ReadRequest, Reader, Selection, Source};
use crate::storage::{Location, Storage};

#[derive(Debug)]
pub(crate) struct LaidOutFiles {
    pub(super) records: Arc<RecordFiles>,
    pub(super) markers: Vec<Marker>,
    pub(super) variables: Vec<Variable>,
    pub(super) rank: usize,
    pub locations: Vec<Location>,
    pub options: BinaryOptions,
    pub(super) storage: Storage,
}

#[derive(Debug)]
pub(super) enum Variable {
    Stored(RecordField),
    OfFiles {
        /// The values of each file.
        values: Vec<ArrayRef>,
        /// For each axis after the first, the values from one position to the next.
        strides: Vec<usize>,
        files_differ: bool,
    },
}

impl Variable {
    pub fn of_files(values: Vec<ArrayRef>, strides: Vec<usize>) -> Self {
        let files_differ = values.iter().any(|of_file| of_file != &values[0]);
        Self::OfFiles { values, strides, files_differ }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Stored(field) => field.element.data_type(),
            Self::OfFiles { values, .. } => values[0].data_type().clone(),
        }
    }

    fn cell_bytes(&self) -> usize {
        match self {
            Self::Stored(field) => field.element.memory_size(),
            Self::OfFiles { values, .. } => values[0].data_type().primitive_width().unwrap_or(64),
        }
    }
}

#[cfg(feature = "cluster")]
impl LaidOutFiles {
    pub fn identities(&self) -> Vec<(Location, String)> {
        self.records.identities()
    }
}

#[async_trait]
impl Source for LaidOutFiles {
    fn name(&self) -> String {
        Location::describe(&self.locations)
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        let bytes = variables.iter().map(|variable| self.variables[*variable].cell_bytes());
        self.records.layout(self.rank, bytes.sum())
    }

    async fn refresh(&self, _: Option<SystemTime>) -> Result<Option<Grid>> {
        self.records.verify_all().await?;
        if !self.options.partial {
            return Ok(None);
        }
        super::open(self.locations.clone(), &self.options, &self.storage).await.map(Some)
    }

    fn varies(&self, variable: usize, axis: usize) -> bool {
        match &self.variables[variable] {
            Variable::Stored(field) => axis == 0 || field.strides[axis - 1] > 0,
            Variable::OfFiles { files_differ, .. } if axis == 0 => *files_differ,
            Variable::OfFiles { strides, .. } => strides[axis - 1] > 0,
        }
    }

    fn repeats(&self, variable: usize, axis: usize) -> bool {
        !self.varies(variable, axis)
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        let stored =
            request.variables.iter().filter_map(|variable| match &self.variables[*variable] {
                Variable::Stored(field) => Some(field.clone()),
                Variable::OfFiles { .. } => None,
            });
        let markers = self.markers.iter().map(|marker| RecordField {
            element: Element::Int(MARKER_BYTES),
            is_big_endian: None,
            offset: marker.offset,
            strides: Vec::new(),
        });
        let of_records =
            ReadRequest { selection: records_of(&request.selection), ..request.clone() };
        Ok(Arc::new(LaidOutReader {
            fields: RecordReader::new(self.records.clone(), stored.collect(), request.clone()),
            markers: RecordReader::new(self.records.clone(), markers.collect(), of_records),
            variables: request.variables,
            source: self,
        }))
    }
}

fn records_of(cells: &Selection) -> Selection {
    Selection::new(vec![cells.positions(0).clone()])
}

struct LaidOutReader {
    source: Arc<LaidOutFiles>,
    variables: Vec<usize>,
    fields: RecordReader,
    markers: RecordReader,
}

#[async_trait]
impl Reader for LaidOutReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        self.check_markers(tile).await?;
        self.with_headers(tile, self.fields.read(tile).await?)
    }

    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        self.check_markers(tile).await?;
        self.with_headers(tile, self.fields.peek(tile).await?)
    }

    async fn confirm(&self, cells: &Selection) -> Result<()> {
        self.fields.confirm(cells).await
    }
}

impl LaidOutReader {
    async fn check_markers(&self, tile: &Selection) -> Result<()> {
        let LaidOutFiles { records, markers, .. } = &*self.source;
        if markers.is_empty() {
            return Ok(());
        }
        for (marker, found) in markers.iter().zip(self.markers.read(&records_of(tile)).await?) {
            let mut found =
                tile.positions(0).iter().zip(found.as_primitive::<Int32Type>().values());
            if let Some((record, value)) = found.find(|(_, value)| **value as usize != marker.value)
            {
                let file = &records.files
                    [records.files.partition_point(|file| file.records.end <= record)];
                let start =
                    file.header_bytes + (record - file.records.start) * records.record_bytes;
                marker.check(*value, start).map_err(|cause| file.probe.place.problem(cause))?;
            }
        }
        Ok(())
    }

    /// Puts the headers' values among those that are `stored` in the records.
    fn with_headers(&self, tile: &Selection, stored: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        let (mut stored, mut columns) = (stored.into_iter(), Vec::new());
        for variable in self.variables.iter().map(|variable| &self.source.variables[*variable]) {
            let Variable::OfFiles { values, strides, .. } = variable else {
                columns.extend(stored.next());
                continue;
            };
            let mut column = Assembler::new(variable.data_type(), tile.cells());
            for (number, file) in self.source.records.files_of(tile) {
                let placement = Placement::new(tile, |axis| match axis {
                    0 => (file.records.clone(), 0),
                    _ => (0..usize::MAX, strides[axis - 1]),
                });
                column.add(&values[number], &placement)?;
            }
            columns.push(column.finish()?);
        }
        Ok(columns)
    }
}
