//! The sets of dimensions that a group's arrays have. Each makes a table.

use std::collections::BTreeSet;

use super::open::Dataset;
use super::variables::main_array;
use crate::formats::zarr::metadata::ArrayInfo;

/// The arrays that have the same dimensions.
pub(crate) struct DimensionSet {
    pub dims: Vec<String>,
    pub arrays: Vec<String>,
}

fn unordered(dims: &[String]) -> BTreeSet<&String> {
    dims.iter().collect()
}

/// Groups arrays by their dimensions, the most dimensions first. A dimension's own coordinate makes no set.
fn sets_of<'a>(arrays: impl IntoIterator<Item = &'a ArrayInfo>) -> Vec<DimensionSet> {
    let mut sets = Vec::<DimensionSet>::new();
    for array in
        arrays.into_iter().filter(|array| array.shape().is_ok() && array.dims() != [array.name()])
    {
        let (dims, name) = (array.dims(), array.name().to_owned());
        match sets.iter_mut().find(|set| unordered(&set.dims) == unordered(&dims)) {
            Some(set) => set.arrays.push(name),
            None => sets.push(DimensionSet { dims, arrays: vec![name] }),
        }
    }
    sets.sort_by_key(|set| std::cmp::Reverse((set.dims.len(), set.arrays.len())));
    sets
}

impl Dataset {
    pub fn sets(&self) -> Vec<DimensionSet> {
        sets_of(self.members.iter().map(|member| &member.info).chain(&self.left_out))
    }
}

/// The array that gives the table of these dimensions their order.
pub(super) fn main_array_with_dims<'a>(
    arrays: &'a [ArrayInfo],
    dims: &[String],
) -> Result<&'a ArrayInfo, String> {
    const SHOWN: usize = 12;
    let has_dims =
        |array: &&ArrayInfo| array.shape().is_ok() && unordered(&array.dims()) == unordered(dims);
    let names: Vec<_> =
        arrays.iter().filter(has_dims).map(|array| array.name().to_owned()).collect();
    main_array(arrays, Some(&names)).filter(has_dims).ok_or_else(|| {
        let listed = |dims: &[String]| format!("({})", dims.join(", "));
        let sets: Vec<_> = sets_of(arrays).iter().map(|set| listed(&set.dims)).collect();
        let more = if sets.len() > SHOWN { ", and more" } else { "" };
        let sets = sets[..sets.len().min(SHOWN)].join(", ");
        format!("has no array with the dimensions {}. Its sets are {sets}{more}", listed(dims))
    })
}
