//! One grid over one or more stores.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use futures::{StreamExt, TryStreamExt, stream};

use super::calendar::TimeStyle;
use super::chunks::Fetcher;
use super::dataset::{Dataset, Member, to_metadata};
use super::reader::{Store, Stores, Variable};
use super::{ChunkCache, ZarrOptions};
use crate::formats::storage::Place;
use crate::formats::{check_export_version, problem};
use crate::grid::{Axis, Column, Grid, Labels, Unmetered};

/// Metadata of a table: the arrays of its group that are not among its columns.
const LEFT_OUT_KEY: &str = "latticeql.other_arrays";

pub(crate) async fn open(
    places: Vec<Place>,
    options: &ZarrOptions,
    cache: Arc<ChunkCache>,
) -> Result<Grid> {
    let opening: Vec<_> =
        places.iter().map(|place| Dataset::open(place.clone(), options)).collect();
    let mut datasets: Vec<_> = stream::iter(opening).buffered(8).try_collect().await?;
    let (axes, joined) = joint_axes(&datasets, options)?;
    let fetcher = Fetcher::new(cache.clone(), Arc::new(Unmetered));

    let mut columns = Vec::new();
    let mut variables = Vec::new();
    for name in datasets[0].members.iter().map(|member| member.name.clone()).collect::<Vec<_>>() {
        let is_index = members(&datasets, &name).all(|member| member.is_index);
        let mut stored = Vec::new();
        if is_index {
            for dataset in &datasets {
                stored.push(
                    dataset
                        .load(
                            dataset.member(&name).ok_or_else(|| dataset.place.changed())?,
                            &fetcher,
                        )
                        .await?,
                );
            }
        }
        agree_on_type(&mut datasets, &name, &stored)?;
        let Some(first) = datasets[0].member(&name) else { continue };
        let (column, is_nullable) =
            match axes.iter().position(|axis| is_index && first.dims[0] == axis.name) {
                Some(axis) => {
                    let labels = joint_labels(&datasets, &name, stored, axis == joined)?;
                    // An append may bring NULLs, but the planner needs to know of none to trust an order.
                    let has_nulls = labels.null_count() > 0;
                    (Column::Index { axis, labels: Labels::from_array(labels) }, has_nulls)
                }
                None => {
                    variables.push(name.clone());
                    (Column::Value(variables.len() - 1), true)
                }
            };
        columns.push((
            Field::new(&name, first.data_type(), is_nullable).with_metadata(first.metadata()),
            column,
        ));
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
            .filter_map(|name| dataset.member(name))
            .map(|member| Variable::new(member, &axes))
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
    };
    // A table of scalars has one row.
    let axes = if axes.is_empty() { vec![Axis::new("", 1)] } else { axes };
    Grid::try_new(axes, columns, metadata, Arc::new(source))
}

fn members<'a>(datasets: &'a [Dataset], name: &'a str) -> impl Iterator<Item = &'a Member> {
    datasets.iter().filter_map(move |dataset| dataset.member(name))
}

/// The table's axes, and the one along which the stores follow each other.
fn joint_axes(datasets: &[Dataset], options: &ZarrOptions) -> Result<(Vec<Axis>, usize)> {
    let Some((first, others)) = datasets.split_first() else {
        return Err(problem("the table", "has no stores"));
    };
    let names = |dataset: &Dataset| {
        dataset.dims.iter().map(|dim| dim.name.as_str()).collect::<Vec<_>>().join(", ")
    };
    let mut axes = first.dims.clone();
    let joined = match &options.concat_dim {
        None if axes.is_empty() && !others.is_empty() => {
            return Err(first.place.problem("has no dimension along which to join stores"));
        }
        None => 0,
        Some(name) => axes.iter().position(|axis| axis.name == *name).ok_or_else(|| {
            first.place.problem(format!(
                "has no dimension '{name}' to join along; it has {}",
                names(first)
            ))
        })?,
    };
    for other in others {
        let differs = |what: String, theirs: String| {
            other.place.problem(format!(
                "{what}, but {} has {theirs}. Stores of one table may differ only along concat_dim",
                first.place
            ))
        };
        for (number, axis) in axes.iter_mut().enumerate() {
            match other
                .dims
                .iter()
                .find(|dim| dim.name == axis.name && other.dims.len() == first.dims.len())
            {
                None => {
                    return Err(differs(
                        format!("has the dimensions {}", names(other)),
                        names(first),
                    ));
                }
                Some(dim) if number == joined => axis.len = axis.len.saturating_add(dim.len),
                Some(dim) if dim.len != axis.len => {
                    return Err(differs(
                        format!("has {} positions along '{}'", dim.len, dim.name),
                        axis.len.to_string(),
                    ));
                }
                Some(_) => {}
            }
        }
        for (ours, theirs) in [(first, other), (other, first)] {
            let is_shared = |member: &&Member| {
                theirs
                    .member(&member.name)
                    .is_some_and(|twin| !member.is_index || twin.dims == member.dims)
            };
            if let Some(Member { name, .. }) = ours.members.iter().find(|member| !is_shared(member))
            {
                return Err(ours.place.problem(format!("has an array '{name}' that {} does not have. variables => [..] reads those that all have", theirs.place)));
            }
        }
    }
    Ok((axes, joined))
}

/// Each store keeps its own units and scaling, but all must decode to one type. `stored` holds each
/// store's values if the column is a coordinate.
fn agree_on_type(datasets: &mut [Dataset], name: &str, stored: &[ArrayRef]) -> Result<()> {
    let mut members: Vec<_> = datasets
        .iter_mut()
        .filter_map(|dataset| dataset.members.iter_mut().find(|member| member.name == name))
        .collect();
    let mut decodings: Vec<_> =
        members.iter_mut().filter_map(|member| Some(&mut member.access.as_mut().ok()?.1)).collect();
    for (decoding, stored) in decodings.iter_mut().zip(stored) {
        if let Some(time) = decoding.time.filter(|time| time.is_mixed_calendar()) {
            for style in [
                if time.style == TimeStyle::Text { TimeStyle::Microseconds } else { time.style },
                TimeStyle::Text,
            ] {
                decoding.time.iter_mut().for_each(|time| time.style = style);
                if decoding.apply(stored.clone()).is_ok() {
                    break;
                }
            }
        }
    }
    let style = decodings.iter().filter_map(|decoding| Some(decoding.time?.style)).max();
    decodings
        .iter_mut()
        .filter_map(|decoding| decoding.time.as_mut().zip(style))
        .for_each(|(time, style)| time.style = style);

    let mut common = members[0].data_type();
    for member in &members[1..] {
        common = common_type(&common, &member.data_type()).ok_or_else(|| {
            member.place.problem(format!(
                "has the type {}, but {} has {}",
                member.data_type(),
                members[0].place,
                members[0].data_type()
            ))
        })?;
    }
    for (_, decoding) in members.iter_mut().filter_map(|member| member.access.as_mut().ok()) {
        if decoding.data_type() != common && common != DataType::Null {
            decoding.cast = Some(common.clone());
        }
    }
    Ok(())
}

/// A type that holds the values of both.
fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    match (a, b) {
        _ if a == b || b.is_null() => Some(a.clone()),
        (DataType::Null, _) => Some(DataType::Null),
        _ if a.is_integer() && b.is_integer() => {
            comparison_coercion(a, b).filter(DataType::is_integer).or(Some(DataType::Int64))
        }
        _ if a.is_numeric() && b.is_numeric() => Some(DataType::Float64),
        (DataType::Timestamp(ours, _), DataType::Timestamp(theirs, _)) => {
            Some(DataType::Timestamp(*ours.max(theirs), None))
        }
        (DataType::Duration(ours), DataType::Duration(theirs)) => {
            Some(DataType::Duration(*ours.max(theirs)))
        }
        _ => None,
    }
}

/// A coordinate's labels: every store's in turn along the joined axis, and the same in all otherwise.
fn joint_labels(
    datasets: &[Dataset],
    name: &str,
    stored: Vec<ArrayRef>,
    is_joined: bool,
) -> Result<ArrayRef> {
    let mut decoded: Vec<ArrayRef> = Vec::new();
    for (member, stored) in members(datasets, name).zip(stored) {
        let labels = member
            .access
            .as_ref()
            .map_err(String::clone)
            .and_then(|(_, decoding)| decoding.apply(stored));
        decoded.push(labels.map_err(|cause| member.place.problem(cause))?);
    }
    if is_joined && decoded.len() > 1 {
        return Ok(concat(&decoded.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
    }
    match decoded.iter().position(|labels| labels != &decoded[0]) {
        Some(other) => Err(datasets[other].place.problem(format!(
            "its coordinate '{name}' differs from that of {}. Stores of one table may differ only along concat_dim",
            datasets[0].place
        ))),
        None => Ok(decoded.swap_remove(0)),
    }
}

/// A column for each dimension, then the other arrays, then the `<dim>_index` columns.
fn arrange(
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
