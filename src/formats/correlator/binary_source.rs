//! The binary files of a correlator table, as the source of its grid.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::datatypes::Int32Type;
use datafusion::common::Result;

use super::header::NBIN;
use super::probe::probe_all;
use super::{CorrelatorOptions, Header, HeaderRow, Kind, binary};
use crate::formats::record_files::{RecordField, RecordFile, RecordFiles, RecordReader};
use crate::grid::{Grid, Layout, ReadRequest, Reader, Source};
use crate::storage::{Location, Storage};

#[derive(Debug)]
pub(crate) struct BinaryFiles {
    pub kind: Kind,
    /// Each bin is a record, whose only field is `values`.
    pub(super) bins: Arc<RecordFiles>,
    pub(super) values: RecordField,
    /// The header of each of the files of `bins`.
    pub(super) headers: Vec<Header>,
    /// Every file that the patterns matched, including any that had no header yet.
    pub locations: Vec<Location>,
    pub options: CorrelatorOptions,
    pub(super) storage: Storage,
}

impl BinaryFiles {
    pub(super) fn files(&self) -> impl Iterator<Item = (&RecordFile, &Header)> + Clone {
        self.bins.files.iter().zip(&self.headers)
    }

    /// One row for each file, with the bins that the table has of it. `grid` is the table's.
    pub fn headers(&self, grid: &Grid) -> Result<Vec<HeaderRow>> {
        let labels = bin_labels(grid)?;
        let row = |(file, header): (&RecordFile, &Header)| {
            let mut fields = header.fields().map(Some);
            fields[NBIN] = u32::try_from(file.records.len()).ok();
            let first_mc_time = labels.get(file.records.clone()).and_then(<[i32]>::first).copied();
            HeaderRow {
                first_mc_time,
                ..HeaderRow::of_sound_file(&file.probe, self.kind, "binary", fields)
            }
        };
        Ok(self.files().map(row).collect())
    }

    /// The file that holds the bin with this label.
    pub fn file_of_bin(&self, grid: &Grid, mc_time: i64) -> Result<Option<String>> {
        let position = bin_labels(grid)?.iter().position(|label| i64::from(*label) == mc_time);
        let holds_it = |file: &&RecordFile| position.is_some_and(|at| file.records.contains(&at));
        Ok(self.bins.files.iter().find(holds_it).map(|file| file.probe.place.to_string()))
    }

    #[cfg(feature = "cluster")]
    pub fn identities(&self) -> Vec<(Location, String)> {
        self.bins.identities()
    }
}

fn bin_labels(grid: &Grid) -> Result<ScalarBuffer<i32>> {
    let whole = grid.select_all();
    let labels = grid.index(0).map(|(_, labels)| labels.take(whole.positions(0))).transpose()?;
    let labels = labels.as_ref().and_then(|labels| labels.as_primitive_opt::<Int32Type>());
    Ok(labels.map(|labels| labels.values().clone()).unwrap_or_default())
}

#[async_trait]
impl Source for BinaryFiles {
    fn name(&self) -> String {
        Location::describe(&self.locations)
    }

    fn layout(&self, _variables: &[usize]) -> Layout {
        self.bins.layout(self.kind.rank(), size_of::<f64>())
    }

    async fn refresh(&self, _: Option<SystemTime>) -> Result<Option<Grid>> {
        self.bins.verify_all().await?;
        let is_whole = self.files().all(|(file, header)| file.records.len() == header.bins());
        if self.headers.len() == self.locations.len() && is_whole {
            return Ok(None);
        }
        let probes = probe_all(self.locations.clone()).await.into_iter().collect::<Result<_>>()?;
        binary::open(self.kind, probes, &self.options, &self.storage).map(Some)
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(RecordReader::new(self.bins.clone(), vec![self.values.clone()], request)))
    }
}
