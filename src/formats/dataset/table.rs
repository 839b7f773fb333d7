//! Opens one or more stores as one grid, and lays out its columns.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::arrow::array::{Array, ArrayRef, StringArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::concat::{Concatenation, dim_len};
use super::open::{Dataset, to_metadata};
use super::options::ZarrOptions;
use super::stores::{Store, Stores, Variable};
use super::{STORES_AT_ONCE, combine, longitudes};
use crate::errors::problem;
use crate::formats::check_export_version;
use crate::formats::zarr::chunks::ChunkFetcher;
use crate::grid::{Axis, Column, Grid, Labels, Metadata, Roll, Unmetered};
use crate::storage::{Location, MemoryCache, Storage};

/// Metadata of a table: the arrays of its group that are not among its columns.
pub(crate) const LEFT_OUT_KEY: &str = "latticeql.other_arrays";

/// The most bytes of the labels of `filename => true`.
const MAX_FILE_LABEL_BYTES: usize = 512 << 20;

pub(crate) async fn open(
    locations: Vec<Location>,
    options: &ZarrOptions,
    cache: Arc<MemoryCache>,
    storage: &Storage,
) -> Result<Grid> {
    let opening = Opening {
        options: options.clone(),
        cache,
        storage: storage.clone(),
        seen: SystemTime::now(),
    };
    combine::open(locations, opening).await
}

/// What it takes to open a table, and to open it again.
#[derive(Clone, Debug)]
pub(super) struct Opening {
    pub options: ZarrOptions,
    pub cache: Arc<MemoryCache>,
    pub storage: Storage,
    /// When the stores were looked at.
    seen: SystemTime,
}

/// Stores as the user has named them, and what each holds.
#[derive(Default)]
pub(super) struct Files {
    pub locations: Vec<Location>,
    pub datasets: Vec<Dataset>,
}

impl Opening {
    pub async fn files(&self, locations: &[Location]) -> Result<Files> {
        let open =
            |location: &Location| Dataset::open(location.clone(), &self.options, &self.storage);
        let opening = stream::iter(Vec::from_iter(locations.iter().map(open)));
        let mut datasets: Vec<_> = opening.buffered(STORES_AT_ONCE).try_collect().await?;
        if let Some(least) = self.options.longitudes {
            datasets.iter_mut().try_for_each(|dataset| longitudes::wrap_all(dataset, least))?;
        }
        Ok(Files { locations: locations.to_vec(), datasets })
    }
}

/// The grid of stores that have the same arrays, and follow each other along one axis.
pub(super) async fn concatenated(files: Files, opening: &Opening) -> Result<Grid> {
    let Opening { options, cache, storage, seen } = opening.clone();
    let (Files { locations, mut datasets }, options) = (files, &options);
    leave_large_coordinates(&mut datasets, cache.room_for_labels());
    let fetcher = ChunkFetcher::new(cache.clone(), Arc::new(Unmetered));
    let Concatenation { axes, concat_axis, is_inferred, constants, mut labels } =
        Concatenation::of(&mut datasets, options, &fetcher).await?;
    let spans = spans(&datasets, axes.get(concat_axis));
    let roll = longitudes::roll(&datasets[0], &axes, &mut labels)?;
    let files = options
        .filename
        .then(|| file_labels(&datasets, &spans, roll.filter(|roll| roll.axis == concat_axis)));
    let files = files.transpose()?;
    let all_labels = labels.values().map(|(_, values)| values).chain(&files);
    let reservation =
        cache.hold_labels(all_labels.map(|values| values.get_array_memory_size()).sum())?;

    let (columns, variables) = columns(&datasets[0], labels);
    // A scalar coordinate keeps its place, whether or not the stores differ in it.
    let columns = arrange_columns(columns, &axes, usize::from(is_inferred), options.indices)
        .and_then(|columns| with_files(columns, concat_axis, files))
        .map_err(|cause| problem(Location::describe(&locations), cause))?;
    let metadata = metadata(&datasets[0])?;
    let store = |(dataset, span): (Dataset, Range<usize>)| {
        let variables = variables
            .iter()
            .filter_map(|name| dataset.members.iter().position(|member| member.name == *name))
            .map(|member| Variable::new(&dataset, member, &axes))
            .collect();
        Store { span, variables, dataset }
    };
    let source = Stores {
        stores: datasets.into_iter().zip(spans).map(store).collect(),
        concat_axis,
        is_constant: variables.iter().map(|name| constants.contains(name)).collect(),
        roll,
        locations,
        options: options.clone(),
        cache,
        storage,
        rank: axes.len().max(1),
        last_checked: seen.into(),
        _labels: reservation,
    };
    // A table of scalars has one row.
    let axes = if axes.is_empty() { vec![Axis::new("", 1)] } else { axes };
    Grid::try_new(axes, columns, metadata, Arc::new(source))
}

/// Each store's positions along the concat axis.
fn spans(datasets: &[Dataset], concat_axis: Option<&Axis>) -> Vec<Range<usize>> {
    let span = |end: &mut usize, dataset| {
        let start = *end;
        *end =
            start.saturating_add(concat_axis.and_then(|axis| dim_len(dataset, axis)).unwrap_or(1));
        Some(start..*end)
    };
    datasets.iter().scan(0, span).collect()
}

/// Makes a column of each array. Also returns the names of those that are variables.
fn columns(
    dataset: &Dataset,
    mut labels: HashMap<String, (usize, ArrayRef)>,
) -> (Vec<(Field, Column)>, Vec<String>) {
    let (mut columns, mut variables) = (Vec::new(), Vec::new());
    for member in &dataset.members {
        let (column, is_nullable) = match labels.remove(&member.name) {
            Some((axis, labels)) => {
                // An append may bring NULLs, but the planner needs to know of none to trust an order.
                let has_nulls = labels.null_count() > 0;
                (Column::Index { axis, labels: Labels::from_array(labels) }, has_nulls)
            }
            None => {
                variables.push(member.name.clone());
                (Column::Value(variables.len() - 1), true)
            }
        };
        let field = Field::new(&member.name, member.data_type(), is_nullable);
        columns.push((field.with_metadata(member.metadata()), column));
    }
    (columns, variables)
}

fn metadata(dataset: &Dataset) -> Result<Metadata> {
    let mut metadata = to_metadata(&dataset.attributes);
    let left_out: Vec<_> = dataset.left_out.iter().map(|array| array.name()).collect();
    metadata.extend((!left_out.is_empty()).then(|| (LEFT_OUT_KEY.to_owned(), left_out.join(", "))));
    check_export_version(&metadata).map_err(|cause| dataset.location.problem(cause))?;
    Ok(metadata)
}

/// The labels of `filename => true`: the store of each position along the concat axis.
fn file_labels(
    datasets: &[Dataset],
    spans: &[Range<usize>],
    roll: Option<Roll>,
) -> Result<ArrayRef> {
    let names: Vec<_> = datasets.iter().map(|dataset| dataset.location.to_string()).collect();
    let bytes =
        names.iter().zip(spans).map(|(name, span)| span.len().saturating_mul(name.len() + 4));
    if bytes.fold(0, usize::saturating_add) > MAX_FILE_LABEL_BYTES {
        return Err(datasets[0].location.problem("its dimension is too long for filename => true"));
    }
    let labels =
        names.iter().zip(spans).flat_map(|(name, span)| std::iter::repeat_n(name, span.len()));
    let by = roll.map_or(0, |roll| roll.by);
    Ok(Arc::new(labels.clone().skip(by).chain(labels.take(by)).map(Some).collect::<StringArray>()))
}

fn with_files(
    mut columns: Vec<(Field, Column)>,
    axis: usize,
    files: Option<ArrayRef>,
) -> Result<Vec<(Field, Column)>, String> {
    let Some(files) = files else { return Ok(columns) };
    if columns.iter().any(|(field, _)| field.name() == "file") {
        return Err("already has a column 'file', so filename => true cannot add it".to_owned());
    }
    let column = Column::Index { axis, labels: Labels::from_array(files) };
    columns.push((Field::new("file", DataType::Utf8, false), column));
    Ok(columns)
}

/// Keeps coordinates as indexes, the smallest first, while they fit in `room`. The others are read like
/// variables.
fn leave_large_coordinates(datasets: &mut [Dataset], mut room: usize) {
    let mut sizes = HashMap::<String, usize>::new();
    for member in
        datasets.iter().flat_map(|dataset| &dataset.members).filter(|member| member.is_index)
    {
        let size = sizes.entry(member.name.clone()).or_default();
        *size = size.saturating_add(member.label_bytes().unwrap_or(0));
    }
    let mut sizes: Vec<_> = sizes.into_iter().map(|(name, size)| (size, name)).collect();
    sizes.sort();
    for (size, name) in sizes {
        match room.checked_sub(size) {
            Some(left) => room = left,
            None => {
                let members = datasets.iter_mut().flat_map(|dataset| &mut dataset.members);
                members
                    .filter(|member| member.name == name)
                    .for_each(|member| member.is_index = false);
            }
        }
    }
}

/// Orders the columns: one for each dimension from the `first` on, then the other arrays, then the
/// `<dim>_index` columns.
pub(crate) fn arrange_columns(
    mut others: Vec<(Field, Column)>,
    axes: &[Axis],
    first: usize,
    indices: bool,
) -> Result<Vec<(Field, Column)>, String> {
    let positions = |axis: usize, name: &str| {
        (
            Field::new(name, DataType::Int64, false),
            Column::Index { axis, labels: Labels::POSITIONS },
        )
    };
    let mut columns = Vec::new();
    for (axis, Axis { name, .. }) in axes.iter().enumerate().skip(first) {
        let coordinate = others.iter().position(|(field, _)| field.name() == name);
        columns.push(coordinate.map_or_else(|| positions(axis, name), |at| others.remove(at)));
    }
    columns.extend(others);
    for (axis, Axis { name, .. }) in axes.iter().enumerate().skip(first).filter(|_| indices) {
        let name = format!("{name}_index");
        if columns.iter().any(|(field, _)| *field.name() == name) {
            return Err(format!("already has an array '{name}', so indices => true cannot add it"));
        }
        columns.push(positions(axis, &name));
    }
    Ok(columns)
}
