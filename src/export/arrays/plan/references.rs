//! Makes the attributes in which an export's arrays name each other true: adds the companions that they name, and
//! drops the names of what is not written.

use datafusion::arrow::datatypes::Field;
use datafusion::common::Result;
use serde_json::Value;

use super::{ArrayRole, NewArrays, PlannedArray};
use crate::export::arrays::companions::{CompanionSearch, GridMapping};
use crate::formats::dataset::attributes::{BOUNDS_ATTRIBUTES, drop_references};
use crate::formats::json::Object;
use crate::formats::side_arrays::SideArray;
use crate::grid::Axis;

pub(super) fn set_coordinates<'a>(attributes: &mut Object, names: impl Iterator<Item = &'a str>) {
    let names = Vec::from_iter(names).join(" ");
    attributes.shift_remove("coordinates");
    attributes.extend((!names.is_empty()).then(|| ("coordinates".to_owned(), names.into())));
}

impl PlannedArray {
    /// The name of a coordinate's bounds.
    pub(super) fn bounds(&self) -> Option<&str> {
        let stated = BOUNDS_ATTRIBUTES.iter().find_map(|key| self.attributes.get(*key)?.as_str());
        stated.filter(|_| !self.is_variable())
    }

    /// The mapping of a variable's dimensions. A stored variable that has none does not get one.
    fn mapping<'m>(&self, mappings: &'m [GridMapping]) -> Option<&'m GridMapping> {
        let stated = self.attributes.get("grid_mapping");
        let may_have_one = stated.is_some() || self.field.metadata().is_empty();
        let fitting = mappings.iter().filter(|mapping| {
            may_have_one
                && self.is_variable()
                && mapping.dims.iter().all(|dim| self.axes.contains(dim))
        });
        fitting.min_by_key(|mapping| stated.is_none_or(|stated| *stated != mapping.reference))
    }
}

impl NewArrays<'_> {
    pub(super) async fn follow_references(&mut self) -> Result<()> {
        let search = CompanionSearch { cells: &self.cells, grids: self.export.inputs.grids() };
        let (mappings, mut companions) = (search.grid_mappings(), Vec::new());
        let mut taken = Vec::from_iter(self.names().into_iter().map(str::to_owned));
        taken.extend(self.cells.dimensions.iter().map(|dimension| dimension.name.clone()));
        let mut claim = |name: &str| {
            let is_free = taken.iter().all(|other| other != name);
            taken.push(name.to_owned());
            is_free
        };
        for array in &mut self.arrays {
            if let Some(name) = array.bounds().filter(|name| claim(name)) {
                let bounds = search.bounds(&array.field, &array.axes, name).await?;
                companions
                    .extend(bounds.map(|bounds| (name.to_owned(), array.axes.clone(), bounds)));
            }
            let Some(mapping) = array.mapping(&mappings) else { continue };
            for name in Vec::from_iter(mapping.names().filter(|name| claim(name))) {
                companions
                    .extend(mapping.array(name).await?.map(|crs| (name.into(), Vec::new(), crs)));
            }
            array.attributes.insert("grid_mapping".to_owned(), mapping.reference.as_str().into());
        }
        for (name, axes, array) in companions {
            self.add_companion(name, axes, array);
        }
        self.restate_references();
        Ok(())
    }

    fn add_companion(&mut self, name: String, axes: Vec<usize>, array: SideArray) {
        let SideArray { values, mut own_dim, metadata, form } = array;
        while let Some(dim) = own_dim.as_mut().filter(|dim| self.has_other_meaning(dim)) {
            dim.name += &dim.len.to_string();
        }
        let field = Field::new(name, values.data_type().clone(), true).with_metadata(metadata);
        let array = PlannedArray::new(field.into(), ArrayRole::Companion(values, own_dim), axes);
        self.arrays.push(PlannedArray { form, ..array });
    }

    /// Whether a companion's own dimension has a name that is taken, other than by a dimension just like it.
    fn has_other_meaning(&self, dim: &Axis) -> bool {
        let clashes = |array: &PlannedArray| match &array.role {
            ArrayRole::Companion(_, Some(other)) if other.name == dim.name => other.len != dim.len,
            _ => array.name() == dim.name,
        };
        self.arrays.iter().any(clashes)
            || self.cells.dimensions.iter().any(|dimension| dimension.name == dim.name)
    }

    fn restate_references(&mut self) {
        let lost = self.export.inputs.missing_from(&self.names());
        for at in 0..self.arrays.len() {
            let (array, mut attributes) = (&self.arrays[at], self.arrays[at].attributes.clone());
            let stated =
                array.attributes.get("coordinates").and_then(Value::as_str).unwrap_or_default();
            let labels = self.arrays.iter().filter(|other| match array.role {
                ArrayRole::Companion(..) => {
                    stated.split_whitespace().any(|name| name == other.name())
                }
                _ => array.is_labelled_by(other),
            });
            drop_references(&mut attributes, &lost);
            set_coordinates(&mut attributes, labels.map(PlannedArray::name));
            self.arrays[at].attributes = attributes;
        }
    }
}
