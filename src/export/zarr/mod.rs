//! `COPY ... STORED AS ZARR`, and `INSERT INTO` a Zarr table.

mod append;
mod cells;
mod dense;
mod gather;
mod options;
mod spool;

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::CopyTo;

pub(super) use self::append::append;
use self::cells::{Cells, Dimension, write_labels};
use self::options::WriteOptions;
use super::inputs::Inputs;
use super::staging::StagedFolder;
use crate::formats::correlator::Kind;
use crate::formats::storage::Place;
use crate::formats::zarr::write::{ArraySpec, NewStore, StoreLock, is_store};
use crate::query::session::storage;

pub(super) async fn copy(state: &SessionState, copy: &CopyTo, inputs: &Inputs) -> Result<usize> {
    let options = WriteOptions::new(&copy.options)?;
    if !copy.partition_by.is_empty() {
        return plan_err!("a Zarr store has no PARTITIONED BY; its chunks divide it");
    }
    let target = storage(state, options.anonymous)?.place(&copy.output_url)?;
    inputs.spare(&target, true)?;
    if target.is_zip() {
        return Err(target.problem("is a file or a zip archive; a store is written as a folder"));
    }
    let exists = target.local_path().is_none_or(|path| path.exists());
    let lock = if exists { Some(StoreLock::take(&target).await?) } else { None };
    let written = replace(state, copy, &options, &target, lock.as_ref()).await;
    let released = if let Some(lock) = lock { lock.release().await } else { Ok(()) };
    written.and_then(|rows| released.map(|()| rows))
}

async fn replace(
    state: &SessionState,
    copy: &CopyTo,
    options: &WriteOptions,
    target: &Place,
    lock: Option<&StoreLock>,
) -> Result<usize> {
    let is_taken = if let Some(lock) = lock { lock.guards_anything().await? } else { false };
    if is_taken && !is_store(target).await? {
        return Err(target.problem(
            "is a folder that is not a Zarr store, and is never replaced. Write elsewhere",
        ));
    }
    if is_taken && !options.overwrite {
        return Err(target.problem("this store exists. OPTIONS (overwrite 'true') replaces it, and INSERT INTO appends to it"));
    }
    let cells = Cells::of_query(state, &copy.input, options.dims.as_deref()).await?;
    options.check(&cells.dimensions)?;
    match (target.local_path(), lock) {
        (Some(path), _) => {
            let staged = StagedFolder::new(path).map_err(|error| target.problem(error))?;
            write_store(state, &cells, options, target.moved_to(staged.path())?, None).await?;
            staged.publish(is_taken).map_err(|error| target.problem(error))?;
        }
        (None, lock) => write_store(state, &cells, options, target.clone(), lock).await?,
    }
    Ok(cells.rows)
}

/// `in_place` is the lock of a prefix in an object store, whose old objects have to go first.
async fn write_store(
    state: &SessionState,
    cells: &Cells,
    options: &WriteOptions,
    root: Place,
    in_place: Option<&StoreLock>,
) -> Result<()> {
    let mut store = NewStore::new(root, options.is_version_2, options.compressor);
    let (dimensions, schema) = (&cells.dimensions, &cells.schema);
    let measured = Kind::of_schema(schema).map(Kind::value_column);
    let is_dimension =
        |column: usize| dimensions.iter().any(|dimension| dimension.column == Some(column));
    let variables: Vec<_> = (0..schema.fields().len())
        .filter(|&column| !is_dimension(column))
        .map(|column| (column, cells.axes_of(column)))
        .collect();
    let spec = |column: usize, axes: &[usize], is_coordinate: bool| {
        let field = schema.field(column);
        let shape: Vec<_> = axes.iter().map(|&axis| dimensions[axis].len).collect();
        let (chunks, shards) = options.chunks(
            axes,
            &shape,
            field.data_type().primitive_width().unwrap_or(16),
            is_coordinate,
        );
        let labels = variables.iter().filter(|(other, own)| {
            cells.is_label(*other) && own.iter().all(|axis| axes.contains(axis))
        });
        ArraySpec {
            field,
            dims: axes.iter().map(|&axis| dimensions[axis].name.as_str()).collect(),
            shape,
            chunks,
            shards,
            fill_value: options.fill_value.as_deref().filter(|_| !is_coordinate),
            nan_is_value: measured == Some(field.name().as_str())
                && field.data_type() == &datafusion::arrow::datatypes::DataType::Float64,
            coordinates: labels
                .filter(|_| !is_coordinate)
                .map(|(other, _)| schema.field(*other).name().as_str())
                .collect(),
        }
    };
    let mut coordinates: Vec<(_, &ArrayRef)> = Vec::new();
    for (axis, Dimension { column, labels, .. }) in dimensions.iter().enumerate() {
        if let Some((column, labels)) = column.zip(labels.as_ref()) {
            coordinates.push((store.add(&spec(column, &[axis], true))?, labels));
        }
    }
    let writers = variables
        .iter()
        .map(|(column, axes)| store.add(&spec(*column, axes, cells.is_label(*column))));
    let writers = writers.collect::<Result<Vec<_>>>()?;

    if let Some(lock) = in_place {
        lock.start_over().await?;
    }
    for (writer, labels) in coordinates {
        write_labels(&writer, labels).await?;
    }
    for ((column, axes), writer) in variables.iter().zip(writers) {
        cells.write(state, *column, axes, Arc::new(writer)).await?;
    }
    if variables.iter().all(|(_, axes)| axes.len() < dimensions.len()) {
        cells.check_unique(state).await?;
    }
    store.finish(schema).await?;
    if let Some(lock) = in_place { lock.mark_finished().await } else { Ok(()) }
}
