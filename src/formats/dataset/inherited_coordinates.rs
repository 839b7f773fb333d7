//! Inherited coordinates: labels for dimensions that have no array of their name in the group.
//!
//! A tree from xarray keeps a coordinate once, in the highest group that uses it. And a dimension
//! that an array has twice has the same labels both times.

use datafusion::common::Result;

use super::looks_like_store;
use super::open::Member;
use super::options::ZarrOptions;
use crate::formats::zarr::element::Element;
use crate::formats::zarr::hierarchy::{Hierarchy, Node, join_path};
use crate::formats::zarr::metadata::ArrayInfo;

/// Adds the coordinates that the table's dimensions inherit to `members`. `main` is the array that gives
/// the table its dimensions.
pub(super) async fn add_inherited_coordinates(
    store: &Hierarchy,
    group: &str,
    main: &ArrayInfo,
    options: &ZarrOptions,
    members: &mut Vec<Member>,
) -> Result<()> {
    let written = main.written_dims().unwrap_or_default();
    let has = |members: &[Member], name: &str| members.iter().any(|member| member.name == name);
    if main.dims().iter().zip(&written).all(|(name, _)| has(members, name)) {
        return Ok(());
    }
    let enclosing = enclosing_stores(store, options).await;
    let parents = group.rmatch_indices('/').map(|(end, _)| &group[..end]);
    let parents = parents.chain((!group.is_empty()).then_some("")).map(|path| (store, path));
    let ancestors: Vec<_> = parents.chain(enclosing.iter().map(|outer| (outer, ""))).collect();

    let lengths = main.shape().unwrap_or_default();
    for ((name, written), len) in main.dims().into_iter().zip(written).zip(lengths) {
        let found = match members.iter().find(|member| member.name == written) {
            _ if has(members, &name) || main.is_unlabelled(&written) => None,
            Some(first) => Some(first.clone()).filter(|first| first.dims == [written]),
            None => inherited(&ancestors, &name, len, options).await?,
        };
        members.extend(found.map(|member| Member { dims: vec![name.clone()], name, ..member }));
    }
    for outer in &enclosing {
        store.file_versions.lock().append(&mut outer.file_versions.lock());
    }
    Ok(())
}

/// Opens the groups above a store whose path leads into a tree, the nearest first.
async fn enclosing_stores(store: &Hierarchy, options: &ZarrOptions) -> Vec<Hierarchy> {
    let mut found: Vec<Hierarchy> = Vec::new();
    while let Some(parent) = found.last().unwrap_or(store).root.parent()
        && looks_like_store(&parent.to_string())
        && let Ok(outer) = Hierarchy::open(parent, options.consolidated).await
    {
        found.push(outer);
    }
    found
}

/// The nearest array of a dimension's name, if it is that dimension's coordinate.
async fn inherited(
    ancestors: &[(&Hierarchy, &str)],
    name: &str,
    len: usize,
    options: &ZarrOptions,
) -> Result<Option<Member>> {
    for (store, group) in ancestors {
        let Some(Node::Array(mut array)) = store.node(&join_path(group, name)).await? else {
            continue;
        };
        let is_of_letters = matches!(array.element(), Ok((Element::Chars(1), _)));
        array.is_folded |= options.decode && is_of_letters && array.dims().len() == 2;
        if array.dims() != [name] || array.shape() != Ok(vec![len]) {
            break;
        }
        let mut member = Member::new(store, &array, options).await?;
        member.make_coordinate();
        return Ok(Some(member));
    }
    Ok(None)
}
