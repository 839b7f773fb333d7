//! Reads a series of text files as batches, with the columns that a table of binary files has.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::error::DataFusionError;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::block_cache::{ParsedBlock, ParsedBlockCache};
use super::columns::ColumnBuilder;
use super::dialect::Dialect;
use super::line_parser::{LineError, LineParser, ParsedColumns};
use crate::errors::problem;
use crate::formats::correlator::header::NBIN;
use crate::formats::correlator::options::Numbering;
use crate::formats::correlator::probe::Probe;
use crate::formats::correlator::{CorrelatorOptions, HeaderRow, Kind};
use crate::formats::text::{BLOCK_BYTES, SequentialBlocks, TextBlock, TextInput};
use crate::grid::{Counter, Metadata, Meter, Unmetered, spawned};
use crate::storage::{Location, StatementCache, Version};

/// The assumed length of a line, which weighs text against cells in the progress of a statement.
const TYPICAL_LINE_BYTES: usize = 32;

#[derive(Debug)]
struct TextFile {
    input: TextInput,
    dialect: Dialect,
}

/// The text files of one table.
#[derive(Debug)]
pub(crate) struct TextFiles {
    files: Vec<Arc<TextFile>>,
    pub(super) columns: ColumnBuilder,
    metadata: Metadata,
}

/// Parsed blocks, with their file's number.
type ParsedStream = BoxStream<'static, Result<(usize, Arc<ParsedBlock>)>>;

/// A unit of a scan's work: one block of a seekable file, or the whole of any other file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TextPart {
    file: usize,
    block: Option<u64>,
}

impl TextFile {
    async fn open(probe: Probe, partial: bool) -> Result<Self> {
        let input = TextInput { probe, partial };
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

    async fn parse(
        self: Arc<Self>,
        file: usize,
        block: TextBlock,
        cache: Arc<ParsedBlockCache>,
    ) -> Result<(usize, Arc<ParsedBlock>)> {
        let id = cache.id_of(file, &block);
        if let Some(parsed) = cache.get(id) {
            return Ok((file, parsed));
        }
        let rows = self.rows(block).await?;
        let parsed = Arc::new(ParsedBlock::new(rows, self.dialect.kind.rank(), cache.spill.get()));
        cache.put(id, &parsed);
        Ok((file, parsed))
    }

    async fn rows(&self, block: TextBlock) -> Result<ParsedColumns> {
        let fault = match (LineParser { dialect: &self.dialect, partial: self.input.partial })
            .parse(&block)
        {
            Ok(rows) => return Ok(rows),
            Err(fault) => fault,
        };
        let LineError { offset, field, cause } = fault;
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
        keeper: Option<&StatementCache>,
    ) -> Result<Self> {
        let mut files = Vec::new();
        for probe in probes {
            let file = TextFile::open(probe, options.partial).await?;
            if file.dialect.kind != kind {
                return Err(file.input.probe.place.problem(file.dialect.kind.mistaken_for(kind)));
            }
            files.push(Arc::new(file));
        }
        let columns = ColumnBuilder { kind, fields: [None; 9], labels: None };
        let mut table = Self { files, columns, metadata: Metadata::new() };
        let relabels = options.relabels();
        let mut found = [None; 9];
        if relabels
            || options.partial
            || options.num_configs.is_some()
            || options.header[NBIN].is_some()
        {
            let mut bins = table.count_bins(keeper).await?;
            if options.partial {
                let whole = bins.values().max().copied();
                bins.retain(|_, rows| Some(*rows) == whole);
            }
            let bins: Vec<_> = bins.into_keys().collect();
            found[NBIN] = u32::try_from(bins.len()).ok();
            if relabels || options.partial {
                let labels = if relabels {
                    relabel_bins(&bins, options).map_err(|cause| table.problem(cause))?
                } else {
                    bins.clone()
                };
                table.columns.labels = Some(bins.into_iter().zip(labels).collect());
            }
        }
        table.columns.fields = options.complete(found).map_err(|cause| table.problem(cause))?;
        table.metadata = options.metadata(kind, table.columns.fields);
        Ok(table)
    }

    /// Counts the rows of each bin. This reads every file once.
    async fn count_bins(&self, keeper: Option<&StatementCache>) -> Result<BTreeMap<i32, usize>> {
        let mut bins = BTreeMap::new();
        let mut blocks = self.parsed_blocks(
            self.parts(),
            self.block_cache(keeper).await?,
            4,
            Arc::new(Unmetered),
        );
        while let Some((_, rows)) = blocks.try_next().await? {
            rows.indices(0)?
                .values()
                .chunk_by(i32::eq)
                .for_each(|run| *bins.entry(run[0]).or_default() += run.len());
        }
        Ok(bins)
    }

    fn problem(&self, cause: String) -> DataFusionError {
        problem(self.name(), cause)
    }

    pub fn places(&self) -> Vec<Location> {
        self.files.iter().map(|file| file.input.probe.place.clone()).collect()
    }

    pub(super) fn place(&self, file: usize) -> &Location {
        &self.files[file].input.probe.place
    }

    pub fn versions(&self) -> Vec<(Location, Version)> {
        let probes = self.files.iter().map(|file| &file.input.probe);
        probes.map(|probe| (probe.place.clone(), probe.version.clone())).collect()
    }

    pub fn name(&self) -> String {
        Location::describe(&self.places())
    }

    pub fn schema(&self, filename: bool) -> SchemaRef {
        let file = filename.then(|| Field::new("file", DataType::Utf8, false));
        Arc::new(Schema::new_with_metadata(
            self.columns.kind.fields().chain(file).collect::<Vec<_>>(),
            self.metadata.clone(),
        ))
    }

    pub fn headers(&self) -> Vec<HeaderRow> {
        let mut fields = self.columns.fields;
        fields[NBIN].take_if(|_| self.files.len() > 1);
        self.files
            .iter()
            .map(|file| {
                HeaderRow::of_sound_file(&file.input.probe, self.columns.kind, "text", fields)
            })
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

    /// The blocks that the session has parsed of the files as they are now.
    pub(super) async fn block_cache(
        &self,
        keeper: Option<&StatementCache>,
    ) -> Result<Arc<ParsedBlockCache>> {
        let Some(keeper) = keeper else { return Ok(Arc::default()) };
        let partial = self.files.iter().any(|file| file.input.partial);
        let cache: Arc<ParsedBlockCache> =
            keeper.for_files(&self.versions(), &partial.to_string()).await?;
        cache.spill.get_or_init(|| keeper.spill_store());
        Ok(cache)
    }

    /// Streams the blocks of some parts. Those that are not in `cache` yet are parsed on up to `threads`
    /// cores.
    pub(super) fn parsed_blocks(
        &self,
        parts: Vec<TextPart>,
        cache: Arc<ParsedBlockCache>,
        threads: usize,
        meter: Arc<dyn Meter>,
    ) -> ParsedStream {
        let unparsed = parts.iter().filter(|part| cache.all_of(part.file, part.block).is_none());
        meter.add(
            Counter::WorkPlanned,
            unparsed.map(|part| self.bytes_of(part) / TYPICAL_LINE_BYTES).sum(),
        );
        let files = self.files.clone();
        let blocks = stream::iter(parts).flat_map(move |part| {
            if let Some(blocks) = cache.all_of(part.file, part.block) {
                let ready = move |rows| Ok(std::future::ready(Ok((part.file, rows))).boxed());
                return stream::iter(blocks).map(ready).boxed();
            }
            let (file, cache, meter) = (files[part.file].clone(), cache.clone(), meter.clone());
            let parse = move |(block, bytes)| {
                meter.add(Counter::BytesRead, bytes);
                meter.add(Counter::WorkDone, bytes / TYPICAL_LINE_BYTES);
                let parsing = file.clone().parse(part.file, block, cache.clone());
                if threads == 1 { parsing.boxed() } else { spawned(parsing).boxed() }
            };
            blocks_of(files[part.file].input.clone(), part).map_ok(parse).boxed()
        });
        blocks.try_buffered(threads).boxed()
    }

    fn bytes_of(&self, part: &TextPart) -> usize {
        let size = self.files[part.file].input.probe.version.size as usize;
        part.block.map_or(size, |block| BLOCK_BYTES.min(size - block as usize * BLOCK_BYTES))
    }

    /// Reads some columns of some parts. Column numbers are those of `schema(true)`.
    pub async fn read(
        self: Arc<Self>,
        parts: Vec<TextPart>,
        projection: Vec<usize>,
        (threads, keeper): (usize, Option<StatementCache>),
        meter: Arc<dyn Meter>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let schema = Arc::new(self.schema(true).project(&projection)?);
        let rows = self.parsed_blocks(
            parts,
            self.block_cache(keeper.as_ref()).await?,
            threads,
            meter.clone(),
        );
        let batch = move |(file, rows): (usize, Arc<ParsedBlock>)| {
            meter.add(Counter::RowsScanned, rows.len);
            let wanted = self.wanted(file, &rows)?;
            let column = |column: &usize| {
                self.columns.column(*column, &rows, wanted.as_ref(), self.place(file))
            };
            let columns = projection.iter().map(column).collect::<Result<_>>()?;
            let len = wanted.as_ref().map_or(rows.len, BooleanArray::true_count);
            let options = RecordBatchOptions::new().with_row_count(Some(len));
            Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
        };
        Ok(rows.map(move |rows| rows.and_then(&batch)).boxed())
    }

    /// Checks a block against the options, and says which of its rows are read; `None` for all.
    pub(super) fn wanted(&self, file: usize, rows: &ParsedBlock) -> Result<Option<BooleanArray>> {
        self.columns.check_ranges(rows).map_err(|cause| self.place(file).problem(cause))?;
        self.columns.wanted(rows)
    }
}

/// Streams a part's blocks, each with the number of the file's bytes that it took.
fn blocks_of(input: TextInput, part: TextPart) -> BoxStream<'static, Result<(TextBlock, usize)>> {
    if let Some(number) = part.block {
        let counted = |block: TextBlock| (block.body.len(), block);
        return stream::once(async move {
            input.block(number).await.map(counted).map(|(bytes, block)| (block, bytes))
        })
        .boxed();
    }
    let next = async |mut blocks: SequentialBlocks| {
        let before = blocks.fetched();
        Ok(blocks
            .next()
            .await?
            .map(|block| ((block, (blocks.fetched() - before) as usize), blocks)))
    };
    stream::try_unfold(input.blocks(), next).boxed()
}

/// New labels for the stored bins, which are given in rising order. Gaps stay gaps.
fn relabel_bins(bins: &[i32], options: &CorrelatorOptions) -> Result<Vec<i32>, String> {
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
