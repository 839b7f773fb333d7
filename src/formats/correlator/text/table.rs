//! A series of text files as batches with the columns of the binary files.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int32Array, RecordBatch, RecordBatchOptions, StringArray,
};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::error::DataFusionError;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::blocks::{BLOCK_BYTES, Block, Input};
use super::dialect::Dialect;
use super::rows::{Fault, Parser, Rows};
use crate::errors::problem;
use crate::formats::correlator::header::{LT, NBIN, NBL, NOP};
use crate::formats::correlator::kind::Role;
use crate::formats::correlator::options::Numbering;
use crate::formats::correlator::probe::Probe;
use crate::formats::correlator::{CorrelatorOptions, FileRow, Kind};
use crate::grid::{Counter, Metadata, Meter, spawned};
use crate::storage::Place;

/// Weighs text against cells in the progress of a statement.
const TYPICAL_LINE_BYTES: usize = 32;

#[derive(Debug)]
struct TextFile {
    input: Input,
    dialect: Dialect,
}

/// The files of one table.
#[derive(Debug)]
pub(crate) struct TextFiles {
    kind: Kind,
    files: Vec<Arc<TextFile>>,
    fields: [Option<u32>; 9],
    metadata: Metadata,
    /// The label of each stored bin that is to be read, where options change either.
    labels: Option<HashMap<i32, i32>>,
}

/// One block of a seekable file, or all of another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TextPart {
    file: usize,
    block: Option<u64>,
}

impl TextFile {
    async fn open(probe: Probe, partial: bool) -> Result<Self> {
        let input = Input { probe, partial };
        let place = &input.probe.place;
        let first =
            input.blocks().next().await?.ok_or_else(|| place.problem("the file is empty"))?;
        if !input.is_seekable() && first.text.iter().take(72).any(|byte| *byte == 0) {
            return Err(place.problem("this is a compressed binary file. Decompress it first: only text is read through gzip"));
        }
        let start = &first.text[..first.text.len().min(64 << 10)];
        let dialect = Dialect::detect(start).map_err(|cause| place.problem(cause))?;
        Ok(Self { input, dialect })
    }

    async fn rows(self: Arc<Self>, block: Block) -> Result<Rows> {
        let fault =
            match (Parser { dialect: &self.dialect, partial: self.input.partial }).parse(&block) {
                Ok(rows) => return Ok(rows),
                Err(fault) => fault,
            };
        let Fault { offset, field, cause } = fault;
        let line = self.input.line_at(offset).await?;
        let name = self
            .dialect
            .fields
            .get(field)
            .map(|(_, name)| format!(" ({name})"))
            .unwrap_or_default();
        Err(self
            .input
            .probe
            .place
            .problem(format!("line {line}, column {}{name}: {cause}", field + 1)))
    }
}

impl TextFiles {
    /// What a text file holds, by its header line.
    pub(in crate::formats::correlator) async fn kind_of(probe: Probe) -> Result<Kind> {
        Ok(TextFile::open(probe, true).await?.dialect.kind)
    }

    pub(in crate::formats::correlator) async fn open(
        kind: Kind,
        probes: Vec<Probe>,
        options: &CorrelatorOptions,
    ) -> Result<Self> {
        let mut files = Vec::new();
        for probe in probes {
            let file = TextFile::open(probe, options.partial).await?;
            if file.dialect.kind != kind {
                return Err(file.input.probe.place.problem(file.dialect.kind.mistaken_for(kind)));
            }
            files.push(Arc::new(file));
        }
        let mut table =
            Self { kind, files, fields: [None; 9], metadata: Metadata::new(), labels: None };
        let relabels =
            options.mc_time.is_some() || options.mc_start.is_some() || options.mc_step.is_some();
        let mut found = [None; 9];
        if relabels
            || options.partial
            || options.num_configs.is_some()
            || options.header[NBIN].is_some()
        {
            let mut bins = table.count_bins().await?;
            if options.partial {
                let whole = bins.values().max().copied();
                bins.retain(|_, rows| Some(*rows) == whole);
            }
            let bins: Vec<_> = bins.into_keys().collect();
            found[NBIN] = u32::try_from(bins.len()).ok();
            if relabels || options.partial {
                let labels = if relabels {
                    labels(&bins, options).map_err(|cause| table.problem(cause))?
                } else {
                    bins.clone()
                };
                table.labels = Some(bins.into_iter().zip(labels).collect());
            }
        }
        table.fields = options.complete(found).map_err(|cause| table.problem(cause))?;
        table.metadata = options.metadata(kind, table.fields);
        Ok(table)
    }

    /// The rows of each bin. This reads every file once.
    async fn count_bins(&self) -> Result<BTreeMap<i32, usize>> {
        let mut bins = BTreeMap::new();
        let mut blocks = self.rows(self.parts(), 4, None);
        while let Some((_, rows)) = blocks.try_next().await? {
            rows.indices[0]
                .chunk_by(i32::eq)
                .for_each(|run| *bins.entry(run[0]).or_default() += run.len());
        }
        Ok(bins)
    }

    fn problem(&self, cause: String) -> DataFusionError {
        problem(self.name(), cause)
    }

    pub fn places(&self) -> Vec<Place> {
        self.files.iter().map(|file| file.input.probe.place.clone()).collect()
    }

    pub fn identities(&self) -> Vec<(Place, String)> {
        self.files.iter().map(|file| file.input.probe.identity()).collect()
    }

    pub fn name(&self) -> String {
        Place::describe(&self.places())
    }

    pub fn schema(&self, filename: bool) -> SchemaRef {
        let file = filename.then(|| Field::new("file", DataType::Utf8, false));
        Arc::new(Schema::new_with_metadata(
            self.kind.fields().chain(file).collect::<Vec<_>>(),
            self.metadata.clone(),
        ))
    }

    pub fn headers(&self) -> Vec<FileRow> {
        let mut fields = self.fields;
        fields[NBIN].take_if(|_| self.files.len() > 1);
        self.files
            .iter()
            .map(|file| FileRow::of_rows(&file.input.probe, self.kind, "text", fields))
            .collect()
    }

    pub async fn verify(&self) -> Result<()> {
        for file in &self.files {
            file.input.verify().await?;
        }
        Ok(())
    }

    pub fn parts(&self) -> Vec<TextPart> {
        let of_file = |(file, text): (usize, &Arc<TextFile>)| {
            let is_seekable = text.input.is_seekable();
            let blocks = if is_seekable {
                text.input.probe.version.size.div_ceil(BLOCK_BYTES as u64)
            } else {
                1
            };
            (0..blocks).map(move |block| TextPart { file, block: is_seekable.then_some(block) })
        };
        self.files.iter().enumerate().flat_map(of_file).collect()
    }

    /// The rows of some parts with their file's number, parsed on up to `threads` cores.
    fn rows(
        &self,
        parts: Vec<TextPart>,
        threads: usize,
        meter: Option<Arc<dyn Meter>>,
    ) -> BoxStream<'static, Result<(usize, Rows)>> {
        let files = self.files.clone();
        let blocks = stream::iter(parts).flat_map(move |part| {
            let (file, meter) = (files[part.file].clone(), meter.clone());
            blocks_of(file.input.clone(), part).map_ok(move |(block, bytes)| {
                if let Some(meter) = &meter {
                    meter.add(Counter::BytesRead, bytes);
                    meter.add(Counter::WorkDone, bytes / TYPICAL_LINE_BYTES);
                }
                let parse = file.clone().rows(block);
                async move {
                    let rows = match threads {
                        1 => parse.await?,
                        _ => spawned(parse).await?,
                    };
                    Ok((part.file, rows))
                }
            })
        });
        blocks.try_buffered(threads).boxed()
    }

    /// Some columns of some parts. Column numbers are those of `schema(true)`.
    pub fn read(
        self: Arc<Self>,
        parts: Vec<TextPart>,
        projection: Vec<usize>,
        threads: usize,
        meter: Arc<dyn Meter>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let schema = Arc::new(self.schema(true).project(&projection)?);
        let size = |part: &TextPart| self.files[part.file].input.probe.version.size as usize;
        let bytes = |part: &TextPart| {
            part.block.map_or(size(part), |block| {
                BLOCK_BYTES.min(size(part) - block as usize * BLOCK_BYTES)
            })
        };
        meter.add(
            Counter::WorkPlanned,
            parts.iter().map(|part| bytes(part) / TYPICAL_LINE_BYTES).sum(),
        );
        let rows = self.rows(parts, threads, Some(meter.clone()));
        let rows =
            rows.inspect_ok(move |(_, rows)| meter.add(Counter::RowsScanned, rows.values.len()));
        Ok(rows
            .map(move |rows| {
                rows.and_then(|(file, rows)| self.batch(file, rows, &projection, &schema))
            })
            .boxed())
    }

    fn batch(
        &self,
        file: usize,
        mut rows: Rows,
        projection: &[usize],
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let place = &self.files[file].input.probe.place;
        self.check_ranges(&rows).map_err(|cause| place.problem(cause))?;
        let kept = self.labels.as_ref().map(|labels| {
            let relabel = |bin: &mut i32| labels.get(bin).map(|label| *bin = *label).is_some();
            BooleanArray::from(rows.indices[0].iter_mut().map(relabel).collect::<Vec<_>>())
        });
        let len = rows.values.len();
        let (indices, values) =
            (rows.indices.map(Int32Array::from), Float64Array::from(rows.values));
        let nop = self.fields[NOP].map(i64::from);
        let derived = |axis: usize, of: &dyn Fn(i64) -> i64| -> Int32Array {
            indices[axis].unary(|i| (of(i64::from(i) - 1) + 1) as i32)
        };
        let column = |&column: &usize| -> ArrayRef {
            match (self.kind.columns().get(column).map(|(_, role)| *role), nop) {
                (None, _) => Arc::new(StringArray::new_repeated(place.to_string(), len)),
                (Some(Role::Value), _) => Arc::new(values.clone()),
                (Some(Role::Bin), _) => Arc::new(indices[0].clone()),
                (Some(Role::Blocking(_)), None) => Arc::new(Int32Array::from_value(1, len)),
                (Some(Role::Blocking(axis)), Some(nop)) => {
                    Arc::new(derived(axis, &|i| i.div_euclid(nop)))
                }
                (Some(Role::Operator(axis)), Some(nop)) => {
                    Arc::new(derived(axis, &|i| i.rem_euclid(nop)))
                }
                (Some(Role::Time(axis) | Role::Internal(axis) | Role::Operator(axis)), _) => {
                    Arc::new(indices[axis].clone())
                }
            }
        };
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        let batch = RecordBatch::try_new_with_options(
            schema.clone(),
            projection.iter().map(column).collect(),
            &options,
        )?;
        Ok(if let Some(kept) = kept { filter_record_batch(&batch, &kept)? } else { batch })
    }

    /// Stated header fields must leave room for the indices in the file.
    fn check_ranges(&self, rows: &Rows) -> Result<(), String> {
        let operators = self.fields[NOP]
            .zip(self.fields[NBL])
            .map(|(nop, nbl)| i64::from(nop) * i64::from(nbl));
        for (name, role) in self.kind.columns() {
            let (axis, stated, most) = match (role, self.fields[LT], operators) {
                (Role::Time(axis), Some(lt), _) => {
                    (*axis, format!("lt is {lt}"), i64::from(lt) + 1)
                }
                (Role::Internal(axis), _, Some(operators)) => {
                    (*axis, format!("nop * nbl is {operators}"), operators)
                }
                _ => continue,
            };
            if let Some(index) =
                rows.indices[axis].iter().max().filter(|index| i64::from(**index) > most)
            {
                return Err(format!("has a row with {name} = {index}, but {stated}"));
            }
        }
        Ok(())
    }
}

/// Each block with the bytes of the file that it took.
fn blocks_of(input: Input, part: TextPart) -> BoxStream<'static, Result<(Block, usize)>> {
    if let Some(number) = part.block {
        let counted = |block: Block| (block.own.len(), block);
        return stream::once(async move {
            input.block(number).await.map(counted).map(|(bytes, block)| (block, bytes))
        })
        .boxed();
    }
    let next = async |mut blocks: super::blocks::Blocks| {
        let before = blocks.fetched();
        Ok(blocks
            .next()
            .await?
            .map(|block| ((block, (blocks.fetched() - before) as usize), blocks)))
    };
    stream::try_unfold(input.blocks(), next).boxed()
}

/// New labels for the stored bins, which are given in rising order. Gaps stay gaps.
fn labels(bins: &[i32], options: &CorrelatorOptions) -> Result<Vec<i32>, String> {
    let from_first = |bin: &i32| i64::from(*bin) - i64::from(bins[0]);
    let slots = if options.mc_time.is_some() {
        bins.len()
    } else {
        bins.last().map_or(0, |last| from_first(last) as usize + 1)
    };
    Ok(match options.numbering(slots)? {
        Numbering::Listed(labels) => labels.to_vec(),
        Numbering::Stepped { start, step } => {
            bins.iter().map(|bin| (start + step * from_first(bin)) as i32).collect()
        }
    })
}
