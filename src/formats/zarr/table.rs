//! One grid over one or more stores.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::chunks::Fetcher;
use super::dataset::{Dataset, to_metadata};
use super::join::Joint;
use super::stores::{Store, Stores, Variable};
use super::{ChunkCache, ZarrOptions};
use crate::errors::problem;
use crate::formats::check_export_version;
use crate::grid::{Axis, Column, Grid, Labels, Unmetered};
use crate::storage::Place;

/// Metadata of a table: the arrays of its group that are not among its columns.
pub(crate) const LEFT_OUT_KEY: &str = "latticeql.other_arrays";

pub(crate) async fn open(
    places: Vec<Place>,
    options: &ZarrOptions,
    cache: Arc<ChunkCache>,
) -> Result<Grid> {
    let seen = SystemTime::now();
    let opening: Vec<_> =
        places.iter().map(|place| Dataset::open(place.clone(), options)).collect();
    let mut datasets: Vec<_> = stream::iter(opening).buffered(8).try_collect().await?;
    leave_large_coordinates(&mut datasets, cache.room_for_labels());
    let fetcher = Fetcher::new(cache.clone(), Arc::new(Unmetered));
    let Joint { axes, joined, mut labels } = Joint::of(&mut datasets, options, &fetcher).await?;

    let held =
        cache.hold_labels(labels.values().map(|(_, own)| own.get_array_memory_size()).sum())?;

    let mut columns = Vec::new();
    let mut variables = Vec::new();
    for member in &datasets[0].members {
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

    let mut metadata = to_metadata(&datasets[0].attributes);
    metadata.extend((!datasets[0].left_out.is_empty()).then(|| {
        (
            LEFT_OUT_KEY.to_owned(),
            datasets[0].left_out.iter().map(|array| array.name()).collect::<Vec<_>>().join(", "),
        )
    }));
    check_export_version(&metadata).map_err(|cause| datasets[0].place.problem(cause))?;
    let columns = arrange(columns, &axes, options.indices)
        .map_err(|cause| problem(Place::describe(&places), cause))?;
    let mut start = 0;
    let stores = datasets.into_iter().map(|dataset| {
        let len = dataset
            .dims
            .iter()
            .find(|dim| axes.get(joined).is_some_and(|axis| axis.name == dim.name))
            .map_or(1, |dim| dim.len);
        start += len;
        let variables = variables
            .iter()
            .filter_map(|name| dataset.members.iter().position(|member| member.name == *name))
            .map(|member| Variable::new(&dataset, member, &axes))
            .collect();
        Store { span: start - len..start, variables, dataset }
    });
    let source = Stores {
        stores: stores.collect(),
        joined,
        places,
        options: options.clone(),
        cache,
        rank: axes.len().max(1),
        seen: seen.into(),
        _labels: held,
    };
    // A table of scalars has one row.
    let axes = if axes.is_empty() { vec![Axis::new("", 1)] } else { axes };
    Grid::try_new(axes, columns, metadata, Arc::new(source))
}

/// Coordinates are loaded, the smallest first, while they fit. The others are read like variables.
fn leave_large_coordinates(datasets: &mut [Dataset], mut room: usize) {
    let mut sizes = HashMap::<String, usize>::new();
    for member in datasets.iter().flat_map(|dataset| &dataset.members).filter(|own| own.is_index) {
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
                members.filter(|own| own.name == name).for_each(|own| own.is_index = false);
            }
        }
    }
}

/// A column for each dimension, then the other arrays, then the `<dim>_index` columns.
pub(crate) fn arrange(
    mut others: Vec<(Field, Column)>,
    axes: &[Axis],
    indices: bool,
) -> Result<Vec<(Field, Column)>, String> {
    let positions = |axis: usize, name: &str| {
        (
            Field::new(name, DataType::Int64, false),
            Column::Index { axis, labels: Labels::POSITIONS },
        )
    };
    let mut columns = Vec::new();
    for (axis, Axis { name, .. }) in axes.iter().enumerate() {
        let coordinate = others.iter().position(|(field, _)| field.name() == name);
        columns.push(coordinate.map_or_else(|| positions(axis, name), |at| others.remove(at)));
    }
    columns.extend(others);
    for (axis, Axis { name, .. }) in axes.iter().enumerate().filter(|_| indices) {
        let name = format!("{name}_index");
        if columns.iter().any(|(field, _)| *field.name() == name) {
            return Err(format!("already has an array '{name}', so indices => true cannot add it"));
        }
        columns.push(positions(axis, &name));
    }
    Ok(columns)
}
