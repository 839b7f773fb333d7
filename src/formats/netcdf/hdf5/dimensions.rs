//! The dimensions of an HDF5 file. Each is a dataset, its *scale*, to which the axes of other datasets
//! refer.

use std::collections::HashSet;

use hdf5_reader::group::Group;
use hdf5_reader::io::Cursor;
use hdf5_reader::{Dataset, Hdf5File};

use super::attributes::{integers, text};
use super::links::{Member, members};

const UNLIMITED: u64 = u64::MAX;

#[derive(Clone, Debug)]
struct Scale {
    name: String,
    address: u64,
    /// NetCDF's number for the dimension.
    id: i64,
    /// `None` if the scale cannot be read.
    len: Option<u64>,
    is_unlimited: bool,
}

/// The dimensions that a group can use: those of the group and of the groups around it.
#[derive(Clone, Debug, Default)]
pub(in crate::formats::netcdf) struct DimensionScope {
    /// The scales, those of the outermost group first.
    scales: Vec<Scale>,
    /// The addresses of the group and of those around it.
    groups: Vec<u64>,
}

/// Whether NetCDF has made this dataset only to stand for a dimension without a coordinate.
pub(super) fn is_only_a_dimension(dataset: &Dataset) -> bool {
    text(dataset, "NAME").is_some_and(|name| name.starts_with("This is a netCDF dimension but not"))
}

fn can_grow(dataset: &Dataset, axis: usize) -> bool {
    dataset.max_dims().and_then(|lens| lens.get(axis)) == Some(&UNLIMITED)
}

impl DimensionScope {
    /// The scope of a group that lies directly within this one.
    pub(super) fn within(
        mut self,
        file: &Hdf5File,
        group: &Group,
        members: &[(String, Member)],
    ) -> Self {
        let inherited = self.scales.len();
        self.groups.push(group.address());
        for (name, member) in members {
            let (name, id) = (name.clone(), self.scales.len() as i64);
            self.scales.push(match member {
                Member::Dataset(dataset)
                    if text(dataset, "CLASS").is_some_and(|class| class == "DIMENSION_SCALE") =>
                {
                    Scale {
                        name,
                        address: dataset.address(),
                        id: integers(dataset, "_Netcdf4Dimid").first().copied().unwrap_or(id),
                        len: dataset.shape().first().copied(),
                        is_unlimited: can_grow(dataset, 0),
                    }
                }
                Member::Unreadable { address: Some(address), .. } => {
                    Scale { name, address: *address, id: -1, len: None, is_unlimited: false }
                }
                _ => continue,
            });
        }
        if self.scales[inherited..].iter().any(|scale| scale.is_unlimited) {
            self.lengthen(file, members);
        }
        self
    }

    /// Makes each unlimited dimension as long as the longest dataset along it, here or in a group below.
    fn lengthen(&mut self, file: &Hdf5File, group_members: &[(String, Member)]) {
        let mut seen: HashSet<_> = self.groups.iter().copied().collect();
        let mut pending = self.lengthen_by(group_members);
        while let Some(group) = pending.pop() {
            if seen.insert(group.address()) {
                pending.extend(self.lengthen_by(&members(file, &group).unwrap_or_default()));
            }
        }
    }

    /// Lengthens the unlimited dimensions to fit the datasets among the members, and returns the groups
    /// among them.
    fn lengthen_by(&mut self, members: &[(String, Member)]) -> Vec<Group> {
        let mut groups = Vec::new();
        for (_, member) in members {
            match member {
                Member::Dataset(dataset) => {
                    for (scale, len) in self.scales_of(dataset).into_iter().zip(dataset.shape()) {
                        let scale = scale.map(|number| &mut self.scales[number]);
                        if let Some(scale) = scale.filter(|scale| scale.is_unlimited) {
                            scale.len = scale.len.max(Some(*len));
                        }
                    }
                }
                Member::Group(group) => groups.push(group.clone()),
                Member::Unreadable { .. } => {}
            }
        }
        groups
    }

    /// Whether a link to this group is a loop.
    pub(super) fn encloses(&self, group: &Group) -> bool {
        self.groups.contains(&group.address())
    }

    /// The name, if any, and the length of each axis. It may be longer than what the dataset has stored.
    pub(super) fn dimensions(&self, dataset: &Dataset) -> (Vec<Option<String>>, Vec<u64>) {
        let labels =
            dataset.attribute("DIMENSION_LABELS").and_then(|attribute| attribute.read_strings());
        let labels = labels.unwrap_or_default();
        let axes = self.scales_of(dataset).into_iter().zip(dataset.shape()).enumerate();
        let dimension = |(axis, (scale, &stored)): (usize, (Option<usize>, &u64))| {
            let scale = scale.map(|number| &self.scales[number]);
            match scale.map(|scale| (scale, scale.len.unwrap_or(stored))) {
                Some((scale, len))
                    if len == stored || (scale.is_unlimited && can_grow(dataset, axis)) =>
                {
                    (Some(scale.name.clone()), len.max(stored))
                }
                _ => (labels.get(axis).filter(|label| !label.is_empty()).cloned(), stored),
            }
        };
        axes.map(dimension).unzip()
    }

    /// The number of each axis's scale. A scale cannot refer to others, so NetCDF also lists their ids.
    fn scales_of(&self, dataset: &Dataset) -> Vec<Option<usize>> {
        let (attached, ids) = (attached(dataset), integers(dataset, "_Netcdf4Coordinates"));
        let at = |address: u64| self.scales.iter().rposition(|scale| scale.address == address);
        let of_axis = |axis: usize| match attached.get(axis) {
            Some(address) => at((*address)?),
            None if axis == 0 && at(dataset.address()).is_some() => at(dataset.address()),
            None => self.scales.iter().rposition(|scale| Some(&scale.id) == ids.get(axis)),
        };
        (0..dataset.ndim()).map(of_axis).collect()
    }
}

/// The address of the first scale of each axis.
fn attached(dataset: &Dataset) -> Vec<Option<u64>> {
    let Ok(lists) = dataset.attribute("DIMENSION_LIST") else { return Vec::new() };
    let size = dataset.vlen_reference_size();
    let first = |list: &[u8]| {
        let addresses = dataset.resolve_vlen_reference_bytes(list, size - 8).ok()?;
        Cursor::new(&addresses).read_offset((size - 8) as u8).ok()
    };
    lists.raw_data.chunks_exact(size).map(first).collect()
}
