//! Finds the concat dimension, along which the stores of a table follow each other.

use datafusion::arrow::array::make_comparator;
use datafusion::arrow::compute::{SortOptions, sort_to_indices};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::Result;

use super::concat::{Coordinate, decode_stored, dim_len, load_stored};
use super::open::Dataset;
use super::options::ZarrOptions;
use crate::errors::nearest;
use crate::formats::zarr::chunks::ChunkFetcher;
use crate::grid::Axis;
use crate::warnings::warning;

/// The scalar coordinates of several stores.
#[derive(Default)]
pub(super) struct ScalarCoordinates {
    pub same: Vec<String>,
    pub differing: Vec<String>,
}

impl ScalarCoordinates {
    pub async fn of(datasets: &[Dataset], fetcher: &ChunkFetcher) -> Result<Self> {
        let mut scalars = Self::default();
        let coordinates =
            datasets[0].members.iter().filter(|member| member.is_coordinate && datasets.len() > 1);
        for name in coordinates.map(|member| &member.name) {
            if datasets.iter().all(|dataset| is_scalar(dataset, name))
                && let Ok(values) =
                    decode_stored(datasets, name, load_stored(datasets, name, fetcher).await?)
            {
                let is_same = values.iter().all(|value| value == &values[0]);
                if is_same { &mut scalars.same } else { &mut scalars.differing }.push(name.clone());
            }
        }
        Ok(scalars)
    }
}

/// The concat dimension, if no store has it: `concat_dim`, or the one scalar coordinate in which alone the
/// stores differ.
pub(super) fn new_dimension(
    datasets: &[Dataset],
    coordinates: &[Coordinate],
    scalars: &ScalarCoordinates,
    options: &ZarrOptions,
) -> Option<String> {
    let first = &datasets[0];
    if let Some(name) = &options.concat_dim {
        let is_new = first.dims.iter().all(|axis| axis.name != *name);
        if is_new
            && first.member(name).is_none()
            && let Some(meant) = nearest(name, first.dims.iter().map(|axis| axis.name.as_str()))
        {
            warning!(
                "{}: concat_dim adds a new dimension '{name}'. Did you mean '{meant}'?",
                first.location
            );
        }
        return is_new.then(|| name.clone());
    }
    let [only] = &scalars.differing[..] else { return None };
    // Without labels, nothing says that the stores do not continue the first dimension.
    let is_labelled =
        |axis: &Axis| coordinates.iter().any(|coordinate| coordinate.name == axis.name);
    let is_only = first.dims.first().is_none_or(is_labelled)
        && differing_axes(datasets, coordinates).is_empty();
    is_only.then(|| only.clone())
}

fn is_scalar(dataset: &Dataset, name: &str) -> bool {
    dataset.member(name).is_some_and(|member| member.dims.is_empty() && member.access.is_ok())
}

/// Puts a dimension of one position first. A scalar of that name becomes its coordinate.
pub(super) fn add_dimension(dataset: &mut Dataset, name: &str) -> Result<()> {
    let is_scalar = is_scalar(dataset, name);
    if let Some(member) = dataset.members.iter_mut().find(|member| member.name == name) {
        if !is_scalar {
            let cause =
                "is neither a dimension nor a scalar that can be read, so it cannot be concat_dim";
            return Err(member.location.problem(cause));
        }
        (member.dims, member.is_coordinate, member.is_index) = (vec![name.to_owned()], true, true);
    }
    dataset.dims.insert(0, Axis::new(name, 1));
    Ok(())
}

/// The axes whose lengths or labels are not the same in all stores.
fn differing_axes(datasets: &[Dataset], coordinates: &[Coordinate]) -> Vec<usize> {
    let differs = |(number, axis): &(usize, &Axis)| {
        datasets.iter().any(|other| dim_len(other, axis) != Some(axis.len))
            || coordinates.iter().any(|coordinate| {
                coordinate.axis == *number && coordinate.first_differing().is_some()
            })
    };
    datasets[0].dims.iter().enumerate().filter(differs).map(|(number, _)| number).collect()
}

/// The concat axis: the one that `concat_dim` names; or the only one that differs, unless its labels
/// mingle; or the first.
pub(super) fn find_concat_axis(
    datasets: &[Dataset],
    coordinates: &[Coordinate],
    options: &ZarrOptions,
) -> Result<usize> {
    let Dataset { dims, location, .. } = &datasets[0];
    if let Some(named) =
        dims.iter().position(|axis| Some(&axis.name) == options.concat_dim.as_ref())
    {
        return Ok(named);
    }
    if dims.is_empty() && datasets.len() > 1 {
        return Err(location
            .problem("has no dimension along which to join stores. concat_dim names a new one"));
    }
    let [only @ (1..)] = differing_axes(datasets, coordinates)[..] else { return Ok(0) };
    let coordinate = coordinates.iter().find(|coordinate| coordinate.name == dims[only].name);
    Ok(if coordinate.map_or(Ok(true), is_divided)? { only } else { 0 })
}

/// A point where, with all labels in order, one store's label follows another's.
struct Boundary {
    stores: [usize; 2],
    /// The earlier label's position among all stores' labels.
    position: usize,
    is_same_label: bool,
}

fn boundaries(coordinate: &Coordinate) -> Result<Vec<Boundary>> {
    let (labels, parts) = (coordinate.concatenated()?, coordinate.parts.iter().enumerate());
    let owners: Vec<_> = parts.flat_map(|(store, part)| vec![store; part.len()]).collect();
    let compare = make_comparator(&labels, &labels, SortOptions::default())?;
    let order = sort_to_indices(&labels, None, None)?;
    let neighbours = order.values().windows(2).map(|pair| (pair[0] as usize, pair[1] as usize));
    let boundary = |(a, b): (usize, usize)| Boundary {
        stores: [owners[a].min(owners[b]), owners[a].max(owners[b])],
        position: a,
        is_same_label: compare(a, b).is_eq(),
    };
    Ok(neighbours.filter(|&(a, b)| owners[a] != owners[b]).map(boundary).collect())
}

/// Whether each store has a stretch of labels of its own. Labels that mingle are those of different grids.
fn is_divided(coordinate: &Coordinate) -> Result<bool> {
    let (boundaries, parts) = (boundaries(coordinate)?, &coordinate.parts);
    Ok(boundaries.iter().all(|boundary| !boundary.is_same_label)
        && (boundaries.len() < parts.len() || parts[0].data_type().is_string()))
}

/// Warns of a label that two stores have, since it counts twice in every sum and mean.
pub(super) fn warn_of_overlap(
    datasets: &[Dataset],
    coordinates: &[Coordinate],
    concat_axis: usize,
) -> Result<()> {
    let labels_concat_axis = |coordinate: &&Coordinate| {
        coordinate.axis == concat_axis && coordinate.name == datasets[0].dims[concat_axis].name
    };
    let Some(coordinate) =
        coordinates.iter().find(labels_concat_axis).filter(|_| datasets.len() > 1)
    else {
        return Ok(());
    };
    if let Some(Boundary { stores, position, .. }) =
        boundaries(coordinate)?.iter().find(|boundary| boundary.is_same_label)
    {
        let advice = match coordinate.first_differing() {
            Some(_) => "filename => true tells them apart",
            None => "concat_dim => 'member' puts them along a new dimension",
        };
        warning!(
            "{} and {} both have {} = {}, so the table has it twice. {advice}",
            datasets[stores[0]].location,
            datasets[stores[1]].location,
            coordinate.name,
            array_value_to_string(&coordinate.concatenated()?, *position)?
        );
    }
    Ok(())
}
