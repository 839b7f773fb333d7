//! How the stores of one table fit together: their types, units, axes and labels.

use std::collections::HashMap;

use datafusion::arrow::array::{Array, ArrayRef, make_comparator};
use datafusion::arrow::compute::{SortOptions, concat, sort_to_indices};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;

use super::cf::calendar;
use super::chunks::Fetcher;
use super::dataset::{Dataset, Member};
use super::{ZarrOptions, json};
use crate::errors::problem;
use crate::formats::time::{Calendar, TimeStyle};
use crate::grid::Axis;

pub(super) struct Joint {
    pub axes: Vec<Axis>,
    /// The axis along which the stores follow each other.
    pub joined: usize,
    /// The axis and the labels of each index column.
    pub labels: HashMap<String, (usize, ArrayRef)>,
}

/// An index column, with each store's labels.
struct Coordinate {
    name: String,
    axis: usize,
    parts: Vec<ArrayRef>,
}

impl Joint {
    /// Also gives each array the type that all stores share.
    pub async fn of(
        datasets: &mut [Dataset],
        options: &ZarrOptions,
        fetcher: &Fetcher,
    ) -> Result<Self> {
        check_alike(datasets)?;
        let names: Vec<_> = datasets[0].members.iter().map(|member| member.name.clone()).collect();
        let mut coordinates = Vec::new();
        for name in names {
            let mut stored = Vec::new();
            if members(datasets, &name).all(|member| member.is_index) {
                for (dataset, member) in datasets.iter().zip(members(datasets, &name)) {
                    stored.push(dataset.load(member, fetcher).await?);
                }
            }
            agree_on_type(datasets, &name, &stored)?;
            warn_of_other_units(datasets, &name);
            coordinates.extend(Coordinate::decode(datasets, name, stored)?);
        }
        let joined = joined_axis(datasets, &coordinates, options)?;
        let axes = joint_axes(datasets, joined)?;
        let labels = coordinates.into_iter().map(|coordinate| {
            let labels = coordinate.labels(datasets, joined)?;
            Ok((coordinate.name, (coordinate.axis, labels)))
        });
        Ok(Self { axes, joined, labels: labels.collect::<Result<_>>()? })
    }
}

impl Coordinate {
    /// `None` if nothing is stored: the column is no index.
    fn decode(datasets: &[Dataset], name: String, stored: Vec<ArrayRef>) -> Result<Option<Self>> {
        let decode = |(member, stored): (&Member, ArrayRef)| {
            let access = member.access.as_ref().map_err(String::clone);
            access
                .and_then(|(_, own)| own.apply(stored))
                .map_err(|cause| member.place.problem(cause))
        };
        let parts: Vec<_> =
            members(datasets, &name).zip(stored).map(decode).collect::<Result<_>>()?;
        let dim = datasets[0].member(&name).and_then(|member| member.dims.first());
        let axis = datasets[0].dims.iter().position(|axis| Some(&axis.name) == dim);
        Ok(axis.filter(|_| !parts.is_empty()).map(|axis| Self { name, axis, parts }))
    }

    fn first_other(&self) -> Option<usize> {
        self.parts.iter().position(|labels| labels != &self.parts[0])
    }

    fn all(&self) -> Result<ArrayRef> {
        Ok(concat(&self.parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }

    /// Every store's labels in turn along the joined axis, and the same in all otherwise.
    fn labels(&self, datasets: &[Dataset], joined: usize) -> Result<ArrayRef> {
        match self.first_other() {
            _ if self.axis == joined && self.parts.len() > 1 => self.all(),
            Some(other) => Err(datasets[other].place.problem(format!(
                "its coordinate '{}' differs from that of {}. {ONE_AXIS}",
                self.name, datasets[0].place
            ))),
            None => Ok(self.parts[0].clone()),
        }
    }

    /// Whether each store has a stretch of its own. Labels that mingle are those of different grids.
    fn is_divided(&self) -> Result<bool> {
        let all = self.all()?;
        let owners: Vec<_> =
            self.parts.iter().enumerate().flat_map(|(store, own)| vec![store; own.len()]).collect();
        let compare = make_comparator(&all, &all, SortOptions::default())?;
        let order = sort_to_indices(&all, None, None)?;
        let neighbours = order.values().windows(2).map(|pair| (pair[0] as usize, pair[1] as usize));
        let seams: Vec<_> = neighbours.filter(|&(a, b)| owners[a] != owners[b]).collect();
        Ok(seams.iter().all(|&(a, b)| compare(a, b).is_ne())
            && (seams.len() < self.parts.len() || all.data_type().is_string()))
    }
}

const ONE_AXIS: &str = "Stores of one table may differ only along concat_dim";

fn members<'a>(datasets: &'a [Dataset], name: &'a str) -> impl Iterator<Item = &'a Member> {
    datasets.iter().filter_map(move |dataset| dataset.member(name))
}

fn dim_names(dataset: &Dataset) -> String {
    dataset.dims.iter().map(|dim| dim.name.as_str()).collect::<Vec<_>>().join(", ")
}

fn length(dataset: &Dataset, axis: &Axis) -> Option<usize> {
    dataset.dims.iter().find(|dim| dim.name == axis.name).map(|dim| dim.len)
}

fn differs(first: &Dataset, other: &Dataset, what: String, theirs: String) -> DataFusionError {
    other.place.problem(format!("{what}, but {} has {theirs}. {ONE_AXIS}", first.place))
}

/// All stores must have the same dimensions and arrays.
fn check_alike(datasets: &[Dataset]) -> Result<()> {
    let (first, others) =
        datasets.split_first().ok_or_else(|| problem("the table", "has no stores"))?;
    for other in others {
        if other.dims.len() != first.dims.len()
            || first.dims.iter().any(|axis| length(other, axis).is_none())
        {
            let what = format!("has the dimensions {}", dim_names(other));
            return Err(differs(first, other, what, dim_names(first)));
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
    Ok(())
}

/// The axis that is named; or the only one that differs, if its labels divide it; or the first.
fn joined_axis(
    datasets: &[Dataset],
    coordinates: &[Coordinate],
    options: &ZarrOptions,
) -> Result<usize> {
    let first = &datasets[0];
    if let Some(name) = &options.concat_dim {
        return first.dims.iter().position(|axis| axis.name == *name).ok_or_else(|| {
            let all = dim_names(first);
            first.place.problem(format!("has no dimension '{name}' to join along; it has {all}"))
        });
    }
    if first.dims.is_empty() && datasets.len() > 1 {
        return Err(first.place.problem("has no dimension along which to join stores"));
    }
    let differing = coordinates.iter().filter(|coordinate| coordinate.first_other().is_some());
    let own = differing.clone().find(|own| own.name == first.dims[own.axis].name);
    let Some(own) = own.filter(|own| own.axis > 0) else { return Ok(0) };
    let is_alike = |axis: &Axis| datasets.iter().all(|other| length(other, axis) == Some(axis.len));
    let is_only = differing.clone().all(|other| other.axis == own.axis)
        && first.dims.iter().all(|axis| axis.name == own.name || is_alike(axis));
    Ok(if is_only && own.is_divided()? { own.axis } else { 0 })
}

fn joint_axes(datasets: &[Dataset], joined: usize) -> Result<Vec<Axis>> {
    let mut axes = datasets[0].dims.clone();
    for other in &datasets[1..] {
        for (number, axis) in axes.iter_mut().enumerate() {
            let len = length(other, axis).unwrap_or_default();
            if number == joined {
                axis.len = axis.len.saturating_add(len);
            } else if len != axis.len {
                let what = format!("has {len} positions along '{}'", axis.name);
                return Err(differs(&datasets[0], other, what, axis.len.to_string()));
            }
        }
    }
    Ok(axes)
}

/// Decoding has used up the units of times. Any others are not converted, and nor are calendars.
fn warn_of_other_units(datasets: &[Dataset], name: &str) {
    let meaning = |member: &Member| match &member.access {
        Ok((_, own)) if own.time.is_some() && own.data_type().is_string() => {
            let calendar = Calendar::parse(calendar(&member.info.attributes));
            format!("the calendar '{}'", calendar.map_or("", Calendar::name))
        }
        _ => member.attributes.get("units").map_or_else(
            || "no units".to_owned(),
            |units| format!("the units '{}'", json::text(units).trim()),
        ),
    };
    let mut all = members(datasets, name);
    if let Some(first) = all.next()
        && let Some(other) = all.find(|other| meaning(other) != meaning(first))
    {
        log::warn!(
            "{} has {}, but {} has {}. The values are joined as they are; read the stores apart to convert them",
            other.place,
            meaning(other),
            first.place,
            meaning(first)
        );
    }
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
