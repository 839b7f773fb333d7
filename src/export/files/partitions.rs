//! Sorts rows into the folders of `PARTITIONED BY`.
//!
//! An open file for each would take memory for each. So the rows wait in one scratch file, as
//! stretches of one partition, and the partitions are written in turn. Rows keep their order.

use std::io::BufWriter;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::arrow::ipc::CompressionType;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::PathPart;

use crate::export::bytes_of;
use crate::formats::hive_partitions::NULL_KEY;
use crate::query::Batches;
use crate::storage::ScratchFile;

/// Rows are gathered up to this many bytes before they are sorted into stretches.
const GATHERED_BYTES: usize = 16 << 20;

pub(super) struct Partition {
    /// The partition's folder, such as `time=3/`.
    pub folder: String,
    stretches: Vec<Range<u64>>,
    file: ScratchFile,
}

impl Partition {
    pub fn rows(self) -> Batches {
        let stretch =
            move |range| StreamReader::try_new(self.file.reader(range), None).map(stream::iter);
        stream::iter(self.stretches).map(stretch).try_flatten().err_into().boxed()
    }
}

struct Partitioner {
    keys: Vec<usize>,
    kept: Vec<usize>,
    schema: SchemaRef,
    numbers: Box<dyn GroupValues>,
    partitions: Vec<Partition>,
    file: ScratchFile,
    /// The rows that are not in the file yet, and the partition of each.
    gathered: Vec<RecordBatch>,
    owners: Vec<usize>,
}

/// Splits rows into partitions. `keys` are the columns that name the folders, and `kept` those that go into
/// the files.
pub(super) async fn split(
    mut rows: SendableRecordBatchStream,
    keys: Vec<usize>,
    kept: Vec<usize>,
) -> Result<Vec<Partition>> {
    let key_schema = Arc::new(rows.schema().project(&keys)?);
    let mut partitioner = Partitioner {
        schema: Arc::new(rows.schema().project(&kept)?),
        numbers: new_group_values(key_schema, &GroupOrdering::None)?,
        keys,
        kept,
        partitions: Vec::new(),
        file: ScratchFile::new()?,
        gathered: Vec::new(),
        owners: Vec::new(),
    };
    let mut bytes = 0;
    while let Some(batch) = rows.try_next().await? {
        bytes += bytes_of(&batch) + 12 * batch.num_rows();
        partitioner.add(&batch)?;
        if bytes >= GATHERED_BYTES {
            partitioner.flush()?;
            bytes = 0;
        }
    }
    partitioner.flush().map(|()| partitioner.partitions)
}

pub(super) fn check_key_types(keys: &Schema) -> Result<()> {
    match keys.fields().iter().find(|key| !can_name_a_folder(key.data_type())) {
        Some(key) => plan_err!(
            "PARTITIONED BY takes text, numbers, booleans and dates, but '{}' is {}. CAST it",
            key.name(),
            key.data_type()
        ),
        None => Ok(()),
    }
}

/// The types whose values DataFusion finds again from a folder's name.
fn can_name_a_folder(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => values.is_string(),
        DataType::Boolean | DataType::Date32 | DataType::Date64 => true,
        other => other.is_string() || other.is_integer() || other.is_floating(),
    }
}

pub(super) fn folder_of(keys: &RecordBatch, row: usize) -> Result<String> {
    let mut folder = String::new();
    for (field, column) in keys.schema().fields().iter().zip(keys.columns()) {
        let value = ScalarValue::try_from_array(column, row)?;
        let text = match value.to_string() {
            _ if value.is_null() => NULL_KEY.to_owned(),
            text if text == NULL_KEY => {
                return exec_err!("'{}' is {text}, which would read back as NULL", field.name());
            }
            text if text == "-0" && field.data_type().is_floating() => "0".to_owned(),
            text => text,
        };
        folder.extend([PathPart::from(format!("{}={text}", field.name())).as_ref(), "/"]);
    }
    Ok(folder)
}

impl Partitioner {
    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let (keys, mut owners) = (batch.project(&self.keys)?, Vec::new());
        self.numbers.intern(keys.columns(), &mut owners)?;
        let empty =
            || Partition { folder: String::new(), stretches: Vec::new(), file: self.file.clone() };
        self.partitions.resize_with(self.numbers.len(), empty);
        for (row, &owner) in owners.iter().enumerate() {
            if self.partitions[owner].folder.is_empty() {
                self.partitions[owner].folder = folder_of(&keys, row)?;
            }
        }
        self.owners.extend(owners);
        self.gathered.push(batch.project(&self.kept)?);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let rows = concat_batches(&self.schema, &std::mem::take(&mut self.gathered))?;
        let mut members = vec![Vec::new(); self.partitions.len()];
        self.owners.drain(..).zip(0..).for_each(|(owner, row)| members[owner].push(row));
        let options =
            IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME))?;
        for (partition, row_numbers) in self
            .partitions
            .iter_mut()
            .zip(members)
            .filter(|(_, row_numbers)| !row_numbers.is_empty())
        {
            let (start, file) = (self.file.len(), BufWriter::new(self.file.clone()));
            let mut writer =
                StreamWriter::try_new_with_options(file, &self.schema, options.clone())?;
            writer
                .write(&compacted(take_record_batch(&rows, &UInt32Array::from(row_numbers))?)?)?;
            writer.into_inner()?.into_inner().map_err(std::io::IntoInnerError::into_error)?;
            partition.stretches.push(start..self.file.len());
        }
        Ok(())
    }
}

/// Drops the unused bytes of view columns, which would hold on to the text of all other rows.
fn compacted(rows: RecordBatch) -> Result<RecordBatch> {
    use datafusion::arrow::array::{ArrayRef, AsArray};
    let compact = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()) as ArrayRef,
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => column.clone(),
    };
    Ok(RecordBatch::try_new(rows.schema(), rows.columns().iter().map(compact).collect())?)
}
