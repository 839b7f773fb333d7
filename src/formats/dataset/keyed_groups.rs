//! Finds the groups that an option such as `group => 'runs/{run}'` matches.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::Result;

use super::open_store;
use super::options::ZarrOptions;
use crate::errors::problem;
use crate::formats::zarr::hierarchy::Hierarchy;
use crate::storage::{Keyed, Location, Storage, Template, natural_order};

/// Each matching group's path, with the stores that have it. `None` if the option has no keys, or is a group's
/// name as it is written.
pub(crate) async fn keyed_groups(
    stores: &[Location],
    options: &ZarrOptions,
    storage: &Storage,
) -> Result<Option<Keyed<(String, Vec<Location>)>>> {
    let template = Template::new(&options.group);
    if template.names.is_empty() {
        return Ok(None);
    }
    let mut groups = BTreeMap::<_, (Vec<String>, Vec<Location>)>::new();
    for location in stores {
        let store =
            open_store::open(&options.apply_to(location.clone())?, options, storage).await?;
        if store.resolve_group(&options.group).await.is_ok() {
            return Ok(None);
        }
        for (path, values) in matching_paths(&store, &template).await? {
            groups.entry(path).or_insert((values, Vec::new())).1.push(location.clone());
        }
    }
    if groups.is_empty() {
        let cause = format!("has no group like '{}'. list_arrays lists what it has", options.group);
        return Err(problem(Location::describe(stores), cause));
    }
    let matches = groups.into_iter().map(|(path, (values, stores))| (values, (path, stores)));
    let mut matches = Vec::from_iter(matches);
    matches.sort_by(|(_, (a, _)), (_, (b, _))| natural_order(a, b));
    Ok(Some(Keyed { names: template.names, matches }))
}

/// The groups that match, or if none does the arrays. A group's coordinates often stand beside it.
async fn matching_paths(
    store: &Hierarchy,
    template: &Template,
) -> Result<Vec<(String, Vec<String>)>> {
    let arrays = store.arrays_below("").await?;
    let arrays = BTreeSet::from_iter(arrays.iter().map(|array| array.path.as_str()));
    let groups =
        arrays.iter().flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
    let mut matches = Vec::new();
    for paths in [&groups.collect(), &arrays] {
        for path in paths {
            let values =
                template.keys_of(path).map_err(|cause| store.root.child(path).problem(cause));
            matches.extend(values?.map(|values| ((*path).to_owned(), values)));
        }
        if !matches.is_empty() {
            break;
        }
    }
    Ok(matches)
}
