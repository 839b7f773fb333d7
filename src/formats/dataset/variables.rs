//! Chooses the arrays of a group that make a table, and the one that gives the table its dimensions.

use datafusion::common::Result;
use serde_json::Value;

use super::longitudes::{is_latitude, is_longitude};
use super::open::{exported_columns, to_metadata};
use super::options::ZarrOptions;
use crate::errors::suggestion;
use crate::formats::json::Object;
use crate::formats::zarr::element::Element;
use crate::formats::zarr::hierarchy::{Hierarchy, Node};
use crate::formats::zarr::metadata::ArrayInfo;
use crate::grid::Axis;

/// Finds the arrays and subgroups of a group. With `variables`, it finds those and their dimensions'
/// coordinates, without a listing, and those that `positions` names. With `dims` too, they get their auxiliary
/// coordinates.
pub(super) async fn arrays_of(
    store: &Hierarchy,
    group: &str,
    options: &ZarrOptions,
) -> Result<(Vec<ArrayInfo>, Vec<String>)> {
    let nodes_named = async |names| {
        let (mut arrays, mut groups) = (Vec::new(), Vec::new());
        for (path, node) in store.members(group, names).await? {
            if let Node::Array(array) = node { arrays.push(array) } else { groups.push(path) }
        }
        Result::<_>::Ok((arrays, groups))
    };
    let arrays_named = async |names| nodes_named(names).await.map(|(arrays, _)| arrays);
    let Some(requested) = &options.variables else { return nodes_named(None).await };
    if let Some(twice) = requested
        .iter()
        .enumerate()
        .find_map(|(at, name)| requested[..at].contains(name).then_some(name))
    {
        return Err(store.root.problem(format!("variables names '{twice}' twice")));
    }
    let mut arrays = arrays_named(Some(requested.clone())).await?;
    if let Some(missing) =
        requested.iter().find(|name| arrays.iter().all(|array| array.name() != *name))
    {
        let available = arrays_named(None).await.unwrap_or_default();
        let hint = suggestion(missing, available.iter().map(ArrayInfo::name));
        return Err(store.root.problem(format!("has no variable '{missing}'.{hint}")));
    }
    for array in &arrays {
        array.chunking().map_err(|cause| store.root.child(&array.path).problem(cause))?;
    }
    let mut dims: Vec<_> =
        arrays.iter().flat_map(|array| array.written_dims().unwrap_or_default()).collect();
    let is_wanted = |name: &String| {
        options.dims.is_some()
            || options.auxiliary
            || options.positions.iter().any(|position| position.eq_ignore_ascii_case(name))
    };
    dims.extend(named_in(&arrays, &Object::new(), "coordinates").into_iter().filter(is_wanted));
    dims.sort();
    dims.dedup();
    dims.retain(|dim| !requested.contains(dim));
    let others = options.positions.iter().filter(|name| {
        !dims.contains(name) && !requested.contains(name) && !name.contains(['/', '.'])
    });
    let mut others = arrays_named(Some(others.cloned().collect())).await?;
    others.retain(|array| {
        [is_latitude, is_longitude]
            .iter()
            .any(|is_position| is_position(&to_metadata(&array.attributes)))
    });
    arrays.extend(arrays_named(Some(dims)).await?.into_iter().chain(others));
    Ok((arrays, Vec::new()))
}

/// With `variables`, all arrays of the group, as far as it can be listed: they may say what the chosen ones mean.
async fn unrequested(store: &Hierarchy, group: &str, options: &ZarrOptions) -> Vec<ArrayInfo> {
    if options.variables.is_none() {
        return Vec::new();
    }
    let everything = ZarrOptions { variables: None, ..options.clone() };
    arrays_of(store, group, &everything).await.unwrap_or_default().0
}

/// Makes texts of arrays of single letters, as xarray does: along a last dimension that serves for
/// nothing else.
pub(super) async fn fold_letters(
    store: &Hierarchy,
    group: &str,
    options: &ZarrOptions,
    arrays: &mut [ArrayInfo],
) {
    let letters_along = |array: &ArrayInfo| match array.element() {
        Ok((Element::Chars(1), _)) if !array.is_folded => array.written_dims()?.pop(),
        _ => None,
    };
    if arrays.iter().all(|array| letters_along(array).is_none()) {
        return;
    }
    let group_arrays = [arrays.to_vec(), unrequested(store, group, options).await].concat();
    let needs = |other: &ArrayInfo, dim: &String| {
        let mut names = other.written_dims().unwrap_or_default();
        names.pop_if(|_| matches!(other.element(), Ok((Element::Chars(_), _))));
        other.name() == dim || names.contains(dim)
    };
    for array in arrays {
        array.is_folded |= letters_along(array)
            .is_some_and(|dim| !group_arrays.iter().any(|other| needs(other, &dim)));
    }
}

/// The names that an attribute lists, on the group or on any array.
pub(super) fn named_in(arrays: &[ArrayInfo], group: &Object, attribute: &str) -> Vec<String> {
    let lists = arrays
        .iter()
        .map(|array| &array.attributes)
        .chain([group])
        .filter_map(|attributes| attributes.get(attribute)?.as_str());
    lists.flat_map(str::split_whitespace).map(str::to_owned).collect()
}

/// Gives the bounds of a time coordinate its units and calendar, which they have without saying so.
pub(super) async fn inherit_time_units(
    store: &Hierarchy,
    group: &str,
    options: &ZarrOptions,
    arrays: &mut [ArrayInfo],
) {
    let may_be_bounds = |array: &ArrayInfo| {
        !array.attributes.contains_key("units")
            && array.shape().is_ok_and(|shape| shape.len() <= 2 && shape.last() == Some(&2))
    };
    let others = if arrays.iter().any(may_be_bounds) {
        unrequested(store, group, options).await
    } else {
        Vec::new()
    };
    let is_time = |attributes: &Object| {
        attributes
            .get("units")
            .and_then(Value::as_str)
            .is_some_and(|units| units.contains(" since "))
    };
    let times: Vec<_> = arrays
        .iter()
        .chain(&others)
        .map(|array| array.attributes.clone())
        .filter(is_time)
        .collect();
    for array in arrays {
        let name = Value::from(array.name());
        for time in times.iter().filter(|time| time.get("bounds") == Some(&name)) {
            for (key, value) in time.iter().filter(|(key, _)| *key == "units" || *key == "calendar")
            {
                array.attributes.entry(key).or_insert_with(|| value.clone());
            }
        }
    }
}

/// The variable that gives the table its dimensions. Coordinates and bounds count only if there is
/// nothing else.
pub(super) fn main_array<'a>(
    arrays: &'a [ArrayInfo],
    requested: Option<&[String]>,
) -> Option<&'a ArrayInfo> {
    let auxiliary = ["bounds", "climatology", "coordinates"]
        .map(|attribute| named_in(arrays, &Object::new(), attribute))
        .concat();
    let rank = |array: &&ArrayInfo| {
        let (name, shape) = (array.name().to_owned(), array.shape().ok());
        let is_data = match requested {
            Some(requested) => requested.contains(&name),
            None => {
                array.dims() != [name.clone()]
                    && !auxiliary.contains(&name)
                    && shape.as_ref().is_none_or(|shape| !shape.is_empty())
            }
        };
        let size = shape.map(|shape| {
            (
                shape.iter().fold(1_usize, |cells, len| cells.saturating_mul(*len.max(&1))),
                shape.len(),
            )
        });
        // Without names, only arrays of its own shape would be columns beside it.
        let would_block = array.stated_problem().is_some() && array.dimension_names().is_none();
        (is_data, !would_block, size)
    };
    arrays.iter().rev().max_by_key(rank)
}

/// Adds the dimensions of one of our exports that no variable spans: it has every dimension whose
/// coordinate was among its columns.
pub(super) fn with_exported_dims(
    dims: Vec<Axis>,
    arrays: &[ArrayInfo],
    group: &Object,
    is_picked: bool,
) -> Vec<Axis> {
    let columns = exported_columns(group).filter(|_| !is_picked);
    let coordinate = |name: &Value| {
        let array =
            arrays.iter().find(|array| *name == array.name() && array.dims() == [array.name()])?;
        Some(Axis::new(array.name(), *array.shape().ok()?.first()?))
    };
    let mut exported: Vec<_> = columns.iter().flatten().filter_map(coordinate).collect();
    if exported.iter().all(|axis| dims.iter().any(|dim| dim.name == axis.name)) {
        return dims;
    }
    let unlabelled: Vec<_> =
        dims.into_iter().filter(|dim| exported.iter().all(|axis| axis.name != dim.name)).collect();
    exported.extend(unlabelled);
    exported
}

/// Whether an array is a column of the table. An array of unknown shape is, so that it gets noticed.
pub(super) fn fits_table(
    array: &ArrayInfo,
    main: &ArrayInfo,
    dims: &[Axis],
) -> Result<bool, String> {
    let Ok(shape) = array.shape() else { return Ok(true) };
    let Some(names) = array.dimension_names() else {
        return Ok(shape.is_empty()
            || (main.dimension_names().is_none() && main.shape().is_ok_and(|main| main == shape)));
    };
    for (name, len) in names.iter().zip(shape) {
        match dims.iter().find(|dim| dim.name == *name) {
            Some(dim) if dim.len != len => {
                let (array_name, main_name) = (array.name(), main.name());
                return Err(format!(
                    "dimension '{name}' has length {len} in '{array_name}', but {} in '{main_name}'. variables => [..] reads arrays that agree",
                    dim.len
                ));
            }
            Some(_) => {}
            None => return Ok(false),
        }
    }
    Ok(true)
}
