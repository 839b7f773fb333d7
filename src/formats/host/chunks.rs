//! The trait by which a host supplies chunks, and the source that fills tiles from them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::Field;
use datafusion::common::Result;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};

use crate::errors::{message, problem};
use crate::formats::dataset::{COORDINATE_KEY, metadata_of_json};
use crate::formats::memory::{c_strides, nan_as_null};
use crate::formats::zarr::MAX_CHUNK_BYTES;
use crate::grid::exec::read_chunks;
use crate::grid::{
    Assembler, Axis, ChunkGrid, Column, Counter, Grid, Labels, Layout, Placement, ReadRequest,
    Reader, Selection, SharedChunks, Source,
};

/// Arrays in a host's own format, which are read chunk by chunk.
///
/// [`ArrayTable::open_source`](crate::arrays::ArrayTable::open_source) makes a table of them that gets all
/// that a Zarr store gets. A query reads only the chunks that it needs, on all cores.
///
/// The first three methods are called once, when the table is opened. The metadata of a field are its
/// attributes, such as `units`.
pub trait ChunkSource: Send + Sync + 'static {
    /// Each axis, with one label for each of its positions.
    fn axes(&self) -> Vec<(Field, ArrayRef)>;

    /// The variables. Each has a value for every combination of positions.
    fn variables(&self) -> Vec<Field>;

    /// The length of a chunk along each axis.
    fn chunk_shape(&self) -> Vec<usize>;

    /// The values of one variable in one chunk, in C order. NaN and NaT become NULL.
    ///
    /// `variable` is a number in [`Self::variables`]. `chunk` has the positions along each axis, which are
    /// fewer than the chunk shape at the end of an axis. An array of another length or type fails the
    /// statement.
    fn read_chunk(
        &self,
        variable: usize,
        chunk: &[Range<usize>],
    ) -> impl Future<Output = Result<ArrayRef>> + Send;
}

/// The positions of a chunk along each axis.
type Chunk = Vec<Range<usize>>;

/// [`ChunkSource::read_chunk`], as a trait object can have it.
trait ReadChunk: Send + Sync {
    fn read<'a>(&'a self, variable: usize, chunk: &'a Chunk) -> BoxFuture<'a, Result<ArrayRef>>;
}

impl<S: ChunkSource> ReadChunk for S {
    fn read<'a>(&'a self, variable: usize, chunk: &'a Chunk) -> BoxFuture<'a, Result<ArrayRef>> {
        self.read_chunk(variable, chunk).boxed()
    }
}

struct HostChunks {
    name: String,
    host: Box<dyn ReadChunk>,
    shape: Vec<usize>,
    chunk_shape: Vec<usize>,
    variables: Vec<Field>,
}

pub(crate) fn grid(name: String, host: impl ChunkSource) -> Result<Grid> {
    let (axes, variables) = (host.axes(), host.variables());
    let dims =
        Vec::from_iter(axes.iter().map(|(field, labels)| Axis::new(field.name(), labels.len())));
    let shape = Vec::from_iter(dims.iter().map(|dim| dim.len));
    let chunk_shape = checked_chunk_shape(host.chunk_shape(), &shape, &variables);
    let chunk_shape = chunk_shape.map_err(|cause| problem(&name, cause))?;
    let columns = columns(axes, &variables).map_err(|cause| problem(&name, cause))?;
    let source = HostChunks { name, host: Box::new(host), shape, chunk_shape, variables };
    super::grid(dims, columns, "{}", Arc::new(source))
}

/// A chunk shape that is no longer than the axes.
fn checked_chunk_shape(
    chunk_shape: Vec<usize>,
    shape: &[usize],
    variables: &[Field],
) -> Result<Vec<usize>, String> {
    if shape.is_empty() || chunk_shape.len() != shape.len() || chunk_shape.contains(&0) {
        return Err(format!(
            "has {} axes and the chunk shape {chunk_shape:?}. It needs an axis, and a positive length for each",
            shape.len()
        ));
    }
    let clipped =
        Vec::from_iter(chunk_shape.iter().zip(shape).map(|(chunk, len)| *chunk.min(len.max(&1))));
    let widest = variables.iter().map(cell_bytes).max().unwrap_or(1);
    match clipped.iter().copied().fold(widest, usize::saturating_mul) <= MAX_CHUNK_BYTES {
        true => Ok(clipped),
        false => {
            Err(format!("a chunk of {clipped:?} takes more than {} MB", MAX_CHUNK_BYTES >> 20))
        }
    }
}

fn cell_bytes(field: &Field) -> usize {
    field.data_type().primitive_width().unwrap_or(32)
}

fn columns(
    axes: Vec<(Field, ArrayRef)>,
    variables: &[Field],
) -> Result<Vec<(Field, Column)>, String> {
    let attributes =
        |field: &Field| metadata_of_json(&serde_json::json!(field.metadata()).to_string());
    let mut columns = Vec::new();
    for (axis, (field, labels)) in axes.into_iter().enumerate() {
        if labels.data_type() != field.data_type() {
            let (name, declared, found) = (field.name(), field.data_type(), labels.data_type());
            return Err(format!("the axis '{name}' is {declared}, and has labels of {found}"));
        }
        let labels = nan_as_null(labels).map_err(|error| message(&error))?;
        let mut metadata = attributes(&field)?;
        metadata.insert(COORDINATE_KEY.into(), "true".into());
        let field = field.with_nullable(labels.null_count() > 0).with_metadata(metadata);
        columns.push((field, Column::Index { axis, labels: Labels::from_array(labels) }));
    }
    for (number, field) in variables.iter().enumerate() {
        let field = field.clone().with_nullable(true).with_metadata(attributes(field)?);
        columns.push((field, Column::Value(number)));
    }
    Ok(columns)
}

impl HostChunks {
    fn chunk_along(&self, axis: usize, position: usize) -> Range<usize> {
        let start = position - position % self.chunk_shape[axis];
        start..self.shape[axis].min(start + self.chunk_shape[axis])
    }

    /// The chunks in which a tile has cells.
    fn chunks_of(&self, tile: &Selection) -> Vec<Chunk> {
        let mut chunks = vec![vec![0..0; tile.rank()]];
        for leader in tile.free_axes() {
            let tied = || (0..tile.rank()).filter(move |axis| tile.leader(*axis) == leader);
            let positions = tile.positions(leader);
            let in_next_chunk = |position: &usize| {
                positions.next_from(tied().map(|axis| self.chunk_along(axis, *position).end).min()?)
            };
            let firsts =
                Vec::from_iter(std::iter::successors(positions.next_from(0), in_next_chunk));
            let at = |earlier: &Chunk, position: usize| {
                let mut chunk = earlier.clone();
                tied().for_each(|axis| chunk[axis] = self.chunk_along(axis, position));
                chunk
            };
            chunks = (chunks.iter())
                .flat_map(|earlier| firsts.iter().map(|position| at(earlier, *position)))
                .collect();
        }
        chunks
    }

    /// Asks the host for a chunk, and checks its answer.
    async fn read(&self, variable: usize, chunk: &Chunk) -> Result<ArrayRef> {
        let field = &self.variables[variable];
        let failed =
            |cause| problem(format!("{}: chunk {chunk:?} of '{}'", self.name, field.name()), cause);
        let values =
            self.host.read(variable, chunk).await.map_err(|error| failed(message(&error)))?;
        let (cells, data_type) =
            (chunk.iter().map(Range::len).product::<usize>(), field.data_type());
        if values.len() != cells || values.data_type() != data_type {
            let (len, found) = (values.len(), values.data_type());
            return Err(failed(format!(
                "expected {cells} values of {data_type}, found {len} of {found}"
            )));
        }
        nan_as_null(values)
    }

    fn chunk_bytes(&self, variable: usize) -> usize {
        self.chunk_shape.iter().product::<usize>() * cell_bytes(&self.variables[variable])
    }
}

impl fmt::Debug for HostChunks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Source for HostChunks {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        let chunk_grids = self.chunk_shape.iter().map(|len| ChunkGrid::of_length(*len)).collect();
        let bytes = variables.iter().map(|variable| cell_bytes(&self.variables[*variable])).sum();
        Layout { chunk_grids, ..Layout::flat(0, bytes) }
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        let shared = SharedChunks::new(false, &request);
        Ok(Arc::new(Arc::new(HostReader { source: self, request, shared })))
    }
}

struct HostReader {
    source: Arc<HostChunks>,
    request: ReadRequest,
    /// By variable and chunk.
    shared: SharedChunks<(usize, Chunk), ArrayRef>,
}

fn placement(chunk: &Chunk, cells: &Selection) -> Placement {
    let strides = c_strides(&Vec::from_iter(chunk.iter().map(Range::len)));
    Placement::new(cells, |axis| (chunk[axis].clone(), strides[axis].unsigned_abs()))
}

impl HostReader {
    /// A chunk from which a tile takes `cells`. It is kept if other tiles need it too.
    async fn chunk(&self, variable: usize, chunk: Chunk, cells: usize) -> Result<ArrayRef> {
        let read = async || {
            self.request.meter.add(Counter::ChunksRead, 1);
            self.source.read(variable, &chunk).await
        };
        let total = placement(&chunk, &self.request.selection).cells();
        let bytes = self.source.chunk_bytes(variable);
        match self.shared.claim((variable, chunk.clone()), cells, total, bytes) {
            Some(shared) => shared.get_or_try_init(read).await.cloned(),
            None => read().await,
        }
    }

    async fn read_variable(
        self: &Arc<Self>,
        tile: &Selection,
        variable: usize,
    ) -> Result<ArrayRef> {
        let chunks = self.source.chunks_of(tile);
        let bytes = self.source.chunk_bytes(variable);
        let at_once = self.request.allowance.chunks(chunks.len(), bytes, 1, false);
        let _held = self.request.meter.reserve_if_large(at_once * bytes)?;
        let read = |chunk: Chunk| {
            let (reader, placement) = (self.clone(), placement(&chunk, tile));
            async move { Ok((reader.chunk(variable, chunk, placement.cells()).await?, placement)) }
        };
        let mut chunks = read_chunks(chunks.into_iter().map(read), at_once, at_once > 1);
        let data_type = self.source.variables[variable].data_type().clone();
        let mut values = Assembler::new(data_type, tile.cells());
        while let Some((chunk, placement)) = chunks.try_next().await? {
            values.add(&chunk, &placement)?;
        }
        values.finish()
    }
}

#[async_trait]
impl Reader for Arc<HostReader> {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let mut arrays = Vec::new();
        for &variable in &self.request.variables {
            arrays.push(self.read_variable(tile, variable).await?);
        }
        Ok(arrays)
    }
}
