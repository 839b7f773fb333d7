//! The dimensions of an HDF5 file. Each is a dataset, its *scale*, to which the axes of other datasets
//! refer.

use std::collections::HashSet;

use rust_hdf5::format::FormatResult;
use serde_json::Value;

use super::attributes::Attributes;
use super::dataset::Dataset;
use super::file::Hdf5File;
use super::links::{Links, Member, keeps_order};
use super::object::Object;
use crate::formats::netcdf::variable::Dimension;

#[derive(Clone, Debug)]
struct Scale {
    name: String,
    address: u64,
    /// NetCDF's number for the dimension.
    id: i64,
    /// `None` if the scale cannot be read.
    len: Option<u64>,
    is_unlimited: bool,
    has_labels: bool,
}

/// The dimensions that a group can use: those of the group and of the groups around it.
#[derive(Clone, Debug, Default)]
pub(in crate::formats::netcdf) struct DimensionScope {
    /// The scales, those of the outermost group first.
    scales: Vec<Scale>,
    /// The addresses of the group and of those around it.
    groups: Vec<u64>,
    /// Whether the file follows NetCDF's conventions, and is not just HDF5.
    pub(super) is_netcdf: bool,
}

/// Whether NetCDF has made this dataset only to stand for a dimension without a coordinate.
pub(super) fn is_only_a_dimension(dataset: &Dataset) -> bool {
    dataset
        .attributes
        .text("NAME")
        .is_some_and(|name| name.starts_with("This is a netCDF dimension but not"))
}

fn datasets(members: &[(String, Member)]) -> impl Iterator<Item = &Dataset> {
    members.iter().filter_map(|(_, member)| {
        if let Member::Dataset(dataset) = member { Some(&**dataset) } else { None }
    })
}

impl DimensionScope {
    /// The scope around a file's top group.
    pub(super) fn of_file(attributes: &Attributes) -> Self {
        Self {
            is_netcdf: attributes.has("_NCProperties") || attributes.has("_nc3_strict"),
            ..Self::default()
        }
    }

    /// The scope of a group that lies directly within this one. The scales that its datasets take from elsewhere
    /// in the file are added to its members.
    pub(super) fn within(
        mut self,
        links: &Links,
        group: &Object,
        members: &mut Vec<(String, Member)>,
    ) -> Self {
        let inherited = self.scales.len();
        self.groups.push(group.address);
        self.add_scales(members);
        // Older versions of NetCDF leave no attribute of their own.
        self.is_netcdf |= keeps_order(links.file, group)
            && datasets(members).any(|dataset| dataset.attributes.is_scale());
        let borrowed = self.scales_from_elsewhere(links, members);
        self.add_scales(&borrowed);
        members.extend(borrowed);
        if self.is_netcdf && self.scales[inherited..].iter().any(|scale| scale.is_unlimited) {
            self.lengthen(links, members);
        }
        self
    }

    fn add_scales(&mut self, members: &[(String, Member)]) {
        for (name, member) in members {
            let (name, id) = (name.clone(), self.scales.len() as i64);
            self.scales.push(match member {
                Member::Dataset(dataset) if dataset.attributes.is_scale() => Scale {
                    name,
                    address: dataset.header.address,
                    id: dataset
                        .attributes
                        .list("_Netcdf4Dimid")
                        .first()
                        .and_then(Value::as_i64)
                        .unwrap_or(id),
                    len: dataset.shape().first().copied(),
                    is_unlimited: dataset.can_grow(0),
                    has_labels: !is_only_a_dimension(dataset),
                },
                Member::Unreadable { address: Some(address), .. } => Scale {
                    name,
                    address: *address,
                    id: -1,
                    len: None,
                    is_unlimited: false,
                    has_labels: true,
                },
                _ => continue,
            });
        }
    }

    fn scales_from_elsewhere(
        &self,
        links: &Links,
        members: &[(String, Member)],
    ) -> Vec<(String, Member)> {
        let mut seen = HashSet::<u64>::from_iter(self.scales.iter().map(|scale| scale.address));
        let mut names = HashSet::<&String>::from_iter(members.iter().map(|(name, _)| name));
        let addresses =
            datasets(members).flat_map(|dataset| attached(links.file, dataset).unwrap_or_default());
        let borrow = |address: u64| {
            let name = links.name_at(address).filter(|name| names.insert(*name))?;
            let scale = Dataset::new(links.file, Object::read(links.file, address).ok()?).ok()?;
            Some((name.clone(), Member::Dataset(Box::new(scale))))
        };
        addresses.flatten().filter(|address| seen.insert(*address)).filter_map(borrow).collect()
    }

    /// Makes each unlimited dimension as long as the longest dataset along it, here or in a group below.
    fn lengthen(&mut self, links: &Links, members: &[(String, Member)]) {
        let mut seen: HashSet<_> = self.groups.iter().copied().collect();
        let mut pending = self.lengthen_by(links.file, members);
        while let Some(address) = pending.pop() {
            if seen.insert(address)
                && let Ok(group) = Object::read(links.file, address)
            {
                pending.extend(
                    self.lengthen_by(links.file, &links.members(&group).unwrap_or_default()),
                );
            }
        }
    }

    /// Lengthens the unlimited dimensions to fit the datasets among the members, and gives the addresses of
    /// the groups among them.
    fn lengthen_by(&mut self, file: &Hdf5File, members: &[(String, Member)]) -> Vec<u64> {
        for dataset in datasets(members) {
            for (scale, len) in
                self.scales_of(file, dataset).unwrap_or_default().into_iter().zip(dataset.shape())
            {
                if let Some(scale) =
                    scale.map(|number| &mut self.scales[number]).filter(|scale| scale.is_unlimited)
                {
                    scale.len = scale.len.max(Some(*len));
                }
            }
        }
        let address = |(_, member): &(String, Member)| {
            if let Member::Group(group) = member { Some(group.address) } else { None }
        };
        members.iter().filter_map(address).collect()
    }

    /// Whether a link to this group is a loop.
    pub(super) fn encloses(&self, group: &Object) -> bool {
        self.groups.contains(&group.address)
    }

    /// The dimension of each axis. In NetCDF it may be longer than what the dataset has stored.
    pub(super) fn dimensions(
        &self,
        file: &Hdf5File,
        dataset: &Dataset,
    ) -> FormatResult<Vec<Dimension>> {
        let labels = dataset.attributes.list("DIMENSION_LABELS");
        let axes = self.scales_of(file, dataset)?.into_iter().zip(dataset.shape()).enumerate();
        let dimension = |(axis, (number, &stored)): (usize, (Option<usize>, &u64))| {
            let fits = |number: &usize| {
                let Scale { len, is_unlimited, .. } = self.scales[*number];
                len.is_none_or(|len| len == stored)
                    || self.is_netcdf && is_unlimited && dataset.can_grow(axis)
            };
            let Some(number) = number.filter(fits) else {
                let label =
                    labels.get(axis).and_then(Value::as_str).filter(|label| !label.is_empty());
                return Dimension {
                    name: label.map(str::to_owned),
                    len: stored,
                    has_no_labels: false,
                };
            };
            let Scale { name, len, has_labels, .. } = &self.scales[number];
            // An inner group's dimension of the same name would give it the wrong labels.
            let is_hidden = self.scales[number + 1..].iter().any(|inner| inner.name == *name);
            Dimension {
                name: Some(if is_hidden { format!("outer_{name}") } else { name.clone() }),
                len: len.unwrap_or(stored).max(stored),
                has_no_labels: !has_labels,
            }
        };
        Ok(axes.map(dimension).collect())
    }

    /// The number of each axis's scale. A scale cannot refer to others, so NetCDF also lists their ids.
    fn scales_of(&self, file: &Hdf5File, dataset: &Dataset) -> FormatResult<Vec<Option<usize>>> {
        let ids = dataset.attributes.list("_Netcdf4Coordinates");
        let attached = attached(file, dataset)
            .or_else(|damage| if ids.is_empty() { Err(damage) } else { Ok(Vec::new()) })?;
        let at = |address: u64| self.scales.iter().rposition(|scale| scale.address == address);
        let of_axis = |axis: usize| match attached.get(axis) {
            Some(address) => at((*address)?),
            None if axis == 0 && at(dataset.header.address).is_some() => at(dataset.header.address),
            None => self
                .scales
                .iter()
                .rposition(|scale| ids.get(axis).is_some_and(|id| *id == scale.id)),
        };
        Ok((0..dataset.shape().len()).map(of_axis).collect())
    }
}

/// The address of the first scale of each axis.
fn attached(file: &Hdf5File, dataset: &Dataset) -> FormatResult<Vec<Option<u64>>> {
    let first =
        |list: &Vec<u8>| Ok(file.address_in(&file.follow(list, file.address_width())?).ok());
    dataset.attributes.dimension_lists.iter().map(first).collect()
}
