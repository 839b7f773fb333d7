//! Concatenates the stores of one table: makes their types, units, axes and labels fit together.

use std::collections::HashMap;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::Result;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::cf::calendar;
use super::open::{Dataset, Member};
use super::options::ZarrOptions;
use super::{STORES_AT_ONCE, concat_axis};
use crate::errors::problem;
use crate::formats::json;
use crate::formats::time::{Calendar, TimeStyle};
use crate::formats::zarr::chunks::ChunkFetcher;
use crate::grid::Axis;
use crate::storage::{CONCURRENT_REQUESTS, Location};
use crate::warnings::warning;

/// The axes and labels of the concatenated stores.
pub(super) struct Concatenation {
    pub axes: Vec<Axis>,
    /// The concat axis, along which the stores follow each other.
    pub concat_axis: usize,
    /// Whether that axis is a scalar coordinate that no option has named.
    pub is_inferred: bool,
    /// The scalar coordinates that are the same in all stores.
    pub constants: Vec<String>,
    /// The axis and the labels of each index column.
    pub labels: HashMap<String, (usize, ArrayRef)>,
}

/// An index column, with each store's labels.
pub(super) struct Coordinate {
    pub name: String,
    pub axis: usize,
    pub parts: Vec<ArrayRef>,
}

impl Concatenation {
    /// Concatenates the stores, and gives each array the type that all stores share.
    pub async fn of(
        datasets: &mut [Dataset],
        options: &ZarrOptions,
        fetcher: &ChunkFetcher,
    ) -> Result<Self> {
        check_alike(datasets)?;
        let names: Vec<_> = datasets[0].members.iter().map(|member| member.name.clone()).collect();
        warn_of_other_meanings(datasets);
        let mut coordinates = Coordinate::load(datasets, names, fetcher).await?;
        let scalars = concat_axis::ScalarCoordinates::of(datasets, fetcher).await?;
        let new_dim = concat_axis::new_dimension(datasets, &coordinates, &scalars, options);
        if let Some(name) = &new_dim {
            datasets
                .iter_mut()
                .try_for_each(|dataset| concat_axis::add_dimension(dataset, name))?;
            coordinates.iter_mut().for_each(|coordinate| coordinate.axis += 1);
            if datasets[0].member(name).is_some() {
                coordinates.extend(Coordinate::load(datasets, vec![name.clone()], fetcher).await?);
            }
        }
        let concat_axis = if new_dim.is_some() {
            0
        } else {
            concat_axis::find_concat_axis(datasets, &coordinates, options)?
        };
        let axes = joint_axes(datasets, concat_axis)?;
        let mut labels = HashMap::new();
        for coordinate in &coordinates {
            let values = coordinate.labels(datasets, concat_axis)?;
            labels.insert(coordinate.name.clone(), (coordinate.axis, values));
        }
        concat_axis::warn_of_overlap(datasets, &coordinates, concat_axis)?;
        let is_inferred = new_dim.is_some() && options.concat_dim.is_none();
        Ok(Self { axes, concat_axis, is_inferred, constants: scalars.same, labels })
    }
}

impl Coordinate {
    /// Gives these columns one type in all stores, and loads those that are indices.
    async fn load(
        datasets: &mut [Dataset],
        names: Vec<String>,
        fetcher: &ChunkFetcher,
    ) -> Result<Vec<Self>> {
        let loading =
            Vec::from_iter(names.iter().map(|name| stored_labels(datasets, name, fetcher)));
        let at_once = (CONCURRENT_REQUESTS / datasets.len()).max(1);
        let loaded: Vec<_> = stream::iter(loading).buffered(at_once).try_collect().await?;
        let mut coordinates = Vec::new();
        for (name, stored) in names.into_iter().zip(loaded) {
            agree_on_type(datasets, &name, stored.as_deref().unwrap_or_default())?;
            let Some(stored) = stored else { continue };
            let parts = decode_stored(datasets, &name, stored)?;
            let dim = datasets[0].member(&name).and_then(|member| member.dims.first());
            let axis = datasets[0].dims.iter().position(|axis| Some(&axis.name) == dim);
            coordinates.extend(axis.map(|axis| Self { name, axis, parts }));
        }
        Ok(coordinates)
    }

    /// The first store whose labels differ from those of store 0.
    pub fn first_differing(&self) -> Option<usize> {
        self.parts.iter().position(|labels| labels != &self.parts[0])
    }

    pub fn concatenated(&self) -> Result<ArrayRef> {
        Ok(concat(&self.parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }

    /// The table's labels: every store's in turn along the concat axis. Along another axis, all stores must
    /// have the same.
    fn labels(&self, datasets: &[Dataset], concat_axis: usize) -> Result<ArrayRef> {
        match self.first_differing() {
            _ if self.axis == concat_axis && self.parts.len() > 1 => self.concatenated(),
            Some(other) => Err(datasets[other].location.problem(format!(
                "its coordinate '{}' differs from that of {}{}. {ONE_AXIS}. To combine others, read them apart and take their UNION ALL, with round({0}, 3) if that is all they differ by",
                self.name,
                datasets[0].location,
                self.first_difference(other).unwrap_or_default()
            ))),
            None => Ok(self.parts[0].clone()),
        }
    }

    /// The first label in which a store differs from store 0, for a message.
    fn first_difference(&self, store: usize) -> Option<String> {
        let (first, other) = (&self.parts[0], &self.parts[store]);
        let at = (0..first.len().min(other.len()))
            .find(|at| *first.slice(*at, 1) != *other.slice(*at, 1))?;
        Some(format!(
            ": it has {} for {}",
            array_value_to_string(other, at).ok()?,
            array_value_to_string(first, at).ok()?
        ))
    }
}

/// Each store's labels as they are stored, or `None` if the column is no index.
async fn stored_labels(
    datasets: &[Dataset],
    name: &str,
    fetcher: &ChunkFetcher,
) -> Result<Option<Vec<ArrayRef>>> {
    match members(datasets, name).all(|member| member.is_index) {
        true => load_stored(datasets, name, fetcher).await.map(Some),
        false => Ok(None),
    }
}

/// Loads each store's values of an array with one dimension or none.
pub(super) async fn load_stored(
    datasets: &[Dataset],
    name: &str,
    fetcher: &ChunkFetcher,
) -> Result<Vec<ArrayRef>> {
    let loading: Vec<_> = datasets
        .iter()
        .zip(members(datasets, name))
        .map(|(dataset, member)| dataset.load(member, fetcher))
        .collect();
    stream::iter(loading).buffered(STORES_AT_ONCE).try_collect().await
}

pub(super) fn decode_stored(
    datasets: &[Dataset],
    name: &str,
    stored: Vec<ArrayRef>,
) -> Result<Vec<ArrayRef>> {
    let decode = |(member, stored): (&Member, ArrayRef)| {
        let access = member.access.as_ref().map_err(String::clone);
        access
            .and_then(|(_, decoding)| decoding.apply(stored))
            .map_err(|cause| member.location.problem(cause))
    };
    members(datasets, name).zip(stored).map(decode).collect()
}

const ONE_AXIS: &str = "Stores of one table may differ only along concat_dim, unless that is given with align => 'outer'";

fn members<'a>(datasets: &'a [Dataset], name: &'a str) -> impl Iterator<Item = &'a Member> {
    datasets.iter().filter_map(move |dataset| dataset.member(name))
}

fn dim_names(dataset: &Dataset) -> String {
    dataset.dims.iter().map(|dim| dim.name.as_str()).collect::<Vec<_>>().join(", ")
}

pub(super) fn dim_len(dataset: &Dataset, axis: &Axis) -> Option<usize> {
    dataset.dims.iter().find(|dim| dim.name == axis.name).map(|dim| dim.len)
}

fn differs(first: &Dataset, other: &Dataset, what: String, expected: String) -> DataFusionError {
    other.location.problem(format!("{what}, but {} has {expected}. {ONE_AXIS}", first.location))
}

/// Fails unless all stores have the same dimensions and arrays.
pub(super) fn check_alike(datasets: &[Dataset]) -> Result<()> {
    let (first, others) =
        datasets.split_first().ok_or_else(|| problem("the table", "has no stores"))?;
    for other in others {
        if other.dims.len() != first.dims.len()
            || first.dims.iter().any(|axis| dim_len(other, axis).is_none())
        {
            let what = format!("has the dimensions {}", dim_names(other));
            return Err(differs(first, other, what, dim_names(first)));
        }
        for (dataset, peer) in [(first, other), (other, first)] {
            let is_shared = |member: &&Member| {
                peer.member(&member.name)
                    .is_some_and(|twin| !member.is_index || twin.dims == member.dims)
            };
            if let Some(Member { name, .. }) =
                dataset.members.iter().find(|member| !is_shared(member))
            {
                return Err(dataset.location.problem(format!("has an array '{name}' that {} does not have. variables => [..] reads those that all have", peer.location)));
            }
        }
    }
    Ok(())
}

fn joint_axes(datasets: &[Dataset], concat_axis: usize) -> Result<Vec<Axis>> {
    let mut axes = datasets[0].dims.clone();
    for other in &datasets[1..] {
        for (number, axis) in axes.iter_mut().enumerate() {
            let len = dim_len(other, axis).unwrap_or_default();
            if number == concat_axis {
                axis.len = axis.len.saturating_add(len);
            } else if len != axis.len {
                let what = format!("has {len} positions along '{}'", axis.name);
                return Err(differs(&datasets[0], other, what, axis.len.to_string()));
            }
        }
    }
    Ok(axes)
}

pub(super) fn warn_of_other_meanings(datasets: &[Dataset]) {
    for Member { name, .. } in &datasets[0].members {
        warn_of_other_units(datasets, name);
        warn_of_other_codes(datasets, name);
    }
}

/// Warns if the stores' units or calendars differ, since these are not converted. Decoding has already used
/// up the packing, and the units of times.
fn warn_of_other_units(datasets: &[Dataset], name: &str) {
    let meaning = |member: &Member| match &member.access {
        Ok((_, decoding)) if decoding.time.is_some() && decoding.data_type().is_string() => {
            let calendar = Calendar::parse(calendar(&member.info.attributes));
            format!("the calendar '{}'", calendar.map_or("", Calendar::name))
        }
        Ok((_, decoding)) if matches!(decoding.data_type(), DataType::Timestamp(..)) => {
            "the Gregorian calendar".to_owned()
        }
        _ => {
            let stated = ["units", "scale_factor", "add_offset"].into_iter().filter_map(|key| {
                Some(format!("the {key} '{}'", json::text(member.attributes.get(key)?).trim()))
            });
            stated.reduce(|a, b| format!("{a} and {b}")).unwrap_or_else(|| "no units".to_owned())
        }
    };
    let mut arrays = members(datasets, name);
    if let Some(first) = arrays.next()
        && let Some(other) = arrays.find(|other| meaning(other) != meaning(first))
    {
        warning!(
            "{} has {}, but {} has {}. The values are joined as they are; read the stores apart to convert them",
            other.location,
            meaning(other),
            first.location,
            meaning(first)
        );
    }
}

/// Warns if a number of an enum or of CF's flags means one thing in one store and another in the next.
fn warn_of_other_codes(datasets: &[Dataset], name: &str) {
    let (mut by_code, mut by_meaning) = (HashMap::new(), HashMap::new());
    for member in members(datasets, name).filter(|_| datasets.len() > 1) {
        let codes =
            member.attributes.get("flag_values").and_then(Value::as_array).into_iter().flatten();
        let meanings =
            member.attributes.get("flag_meanings").and_then(Value::as_str).unwrap_or_default();
        for (code, meaning) in codes.zip(meanings.split_whitespace()) {
            let entry = (code, meaning, &member.location);
            let earlier = [
                *by_code.entry(code).or_insert(entry),
                *by_meaning.entry(meaning).or_insert(entry),
            ];
            let clashes = |other: &&(&Value, &str, &Location)| {
                (other.0, other.1) != (code, meaning) && !std::ptr::eq(other.2, entry.2)
            };
            if let Some((other_code, other_meaning, other)) = earlier.iter().find(clashes) {
                return warning!(
                    "{} has the code {code} for '{meaning}', but {other} has {other_code} for '{other_meaning}'. The numbers are joined as they are; read the stores apart to convert them",
                    member.location
                );
            }
        }
    }
}

/// Makes all stores decode a column to one type; each keeps its own units and scaling. `stored` holds each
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
            member.location.problem(format!(
                "has the type {}, but {} has {}",
                member.data_type(),
                members[0].location,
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
pub(crate) fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    match (a, b) {
        _ if a == b || b.is_null() => Some(a.clone()),
        (DataType::Null, _) => Some(DataType::Null),
        _ if a.is_integer() && b.is_integer() => {
            comparison_coercion(a, b).filter(DataType::is_integer).or(Some(DataType::Int64))
        }
        _ if a.is_numeric() && b.is_numeric() => Some(DataType::Float64),
        (DataType::Timestamp(unit_a, _), DataType::Timestamp(unit_b, _)) => {
            Some(DataType::Timestamp(*unit_a.max(unit_b), None))
        }
        (DataType::Duration(unit_a), DataType::Duration(unit_b)) => {
            Some(DataType::Duration(*unit_a.max(unit_b)))
        }
        _ => None,
    }
}
