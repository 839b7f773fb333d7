//! Makes the attributes of an export's arrays true: adds the companions that they name, and drops what no longer holds.

use datafusion::arrow::datatypes::Field;
use datafusion::common::Result;
use serde_json::Value;

use super::{ArrayRole, NewArrays, PlannedArray};
use crate::export::arrays::companions::CompanionSearch;
use crate::export::arrays::provenance::{Provenance, StoredColumn};
use crate::formats::dataset::attributes::{BOUNDS_ATTRIBUTES, RANGE_ATTRIBUTES, drop_references};
use crate::formats::dataset::stated_in_files;
use crate::formats::json::Object;
use crate::formats::side_arrays::SideArray;
use crate::grid::Axis;

pub(super) fn set_coordinates<'a>(attributes: &mut Object, names: impl Iterator<Item = &'a str>) {
    let names = Vec::from_iter(names).join(" ");
    attributes.shift_remove("coordinates");
    attributes.extend((!names.is_empty()).then(|| ("coordinates".to_owned(), names.into())));
}

impl PlannedArray {
    /// The attribute in which a coordinate names its bounds, and that name.
    pub(super) fn bounds(&self) -> Option<(&'static str, &str)> {
        let stated = |key| Some((key, self.attributes.get(key)?.as_str()?));
        BOUNDS_ATTRIBUTES.into_iter().find_map(stated).filter(|_| !self.is_variable())
    }
}

impl NewArrays<'_> {
    pub(super) async fn follow_references(&mut self) -> Result<()> {
        for at in 0..self.arrays.len() {
            self.drop_what_is_untrue(at);
            self.add_bounds(at).await?;
            self.add_grid_mapping(at).await?;
        }
        self.restate_references();
        Ok(())
    }

    fn search(&self) -> CompanionSearch<'_> {
        CompanionSearch { cells: &self.cells, query: self.export.query }
    }

    /// A computed column may have kept its source's attributes, and a table has only those of its first file. Other
    /// programs would take the values outside such a range for missing ones.
    fn drop_what_is_untrue(&mut self, at: usize) {
        let provenance = self
            .column_of(&self.arrays[at])
            .and_then(|column| Provenance::of(self.export.query, column));
        let attributes = &mut self.arrays[at].attributes;
        let Some(Provenance { sources, .. }) = provenance else {
            let of_stored_values =
                [&RANGE_ATTRIBUTES[..], &BOUNDS_ATTRIBUTES, &["positive"]].concat();
            return attributes.retain(|key, _| !of_stored_values.contains(&key.as_str()));
        };
        let is_disputed = |key: &&str| {
            let stated =
                |source: &StoredColumn| stated_in_files(&source.grid, source.field().name(), key);
            Vec::from_iter(sources.iter().flat_map(stated))
                .windows(2)
                .any(|pair| pair[0] != pair[1])
        };
        if RANGE_ATTRIBUTES.iter().any(is_disputed) {
            attributes.retain(|key, _| !RANGE_ATTRIBUTES.contains(&key.as_str()));
        }
    }

    /// Whether the result has a stored column under its own name.
    fn is_selected(&self, name: &str) -> bool {
        let sources = self.search().sources(self.cells.schema.index_of(name).ok());
        sources.iter().any(|source| source.field().name() == name)
    }

    /// Whether the user has changed an attribute of an array, and so wants no companion by it.
    fn is_changed(&self, array: &PlannedArray, key: &str) -> bool {
        let changes = self.export.options.attributes.of_columns.get(array.name());
        changes.is_some_and(|changes| changes.contains_key(key))
    }

    async fn add_bounds(&mut self, at: usize) -> Result<()> {
        let array = &self.arrays[at];
        let is_wanted =
            |(key, name): &(&str, &str)| !self.is_changed(array, key) && !self.is_selected(name);
        let Some((key, name)) = array.bounds().filter(is_wanted) else { return Ok(()) };
        let (name, axes) = (name.to_owned(), array.axes.clone());
        match self.search().bounds(self.column_of(array), &axes, key).await? {
            Some(bounds) => {
                let name = self.add_companion(&name, axes, bounds);
                self.arrays[at].attributes.insert(key.to_owned(), name.into());
            }
            None if self.names().contains(&name.as_str()) => {
                drop(self.arrays[at].attributes.shift_remove(key))
            }
            None => {}
        }
        Ok(())
    }

    async fn add_grid_mapping(&mut self, at: usize) -> Result<()> {
        let array = &self.arrays[at];
        let column = self
            .column_of(array)
            .filter(|_| array.is_variable() && !self.is_changed(array, "grid_mapping"));
        let Some(mapping) =
            column.and_then(|column| self.search().grid_mapping(column, &array.axes))
        else {
            return Ok(());
        };
        let mut words = Vec::from_iter(mapping.reference.split_whitespace().map(str::to_owned));
        for name in Vec::from_iter(mapping.names().filter(|name| !self.is_selected(name))) {
            let Some(stored) = mapping.array(name).await? else { continue };
            let new_name = self.add_companion(name, Vec::new(), stored);
            for word in words.iter_mut().filter(|word| word.trim_end_matches(':') == name) {
                word.replace_range(..name.len(), &new_name);
            }
        }
        self.arrays[at].attributes.insert("grid_mapping".to_owned(), words.join(" ").into());
        Ok(())
    }

    /// Adds an array unless it is there already, and gives its name. Two tables may each have their own `crs`.
    fn add_companion(&mut self, name: &str, axes: Vec<usize>, array: SideArray) -> String {
        let SideArray { values, mut own_dim, metadata, form } = array;
        let is_same = |other: &&PlannedArray| {
            matches!(&other.role, ArrayRole::Companion(known, _) if **known == *values)
                && other.name().starts_with(name)
                && (&other.axes, other.field.metadata()) == (&axes, &metadata)
        };
        if let Some(known) = self.arrays.iter().find(is_same) {
            return known.name().to_owned();
        }
        let mut candidates =
            [name.to_owned()].into_iter().chain((2..).map(|number| format!("{name}_{number}")));
        let name = candidates.find(|name| !self.is_taken(name)).unwrap_or_default();
        while let Some(dim) =
            own_dim.as_mut().filter(|dim| self.is_taken(&dim.name) && !self.has_own_dim(dim))
        {
            dim.name += &dim.len.to_string();
        }
        let field = Field::new(&name, values.data_type().clone(), true).with_metadata(metadata);
        let array = PlannedArray::new(field.into(), ArrayRole::Companion(values, own_dim), axes);
        self.arrays.push(PlannedArray { form, ..array });
        name
    }

    /// The dimensions that only companions have.
    fn own_dims(&self) -> impl Iterator<Item = &Axis> {
        self.arrays.iter().filter_map(|array| match &array.role {
            ArrayRole::Companion(_, own_dim) => own_dim.as_ref(),
            _ => None,
        })
    }

    fn has_own_dim(&self, dim: &Axis) -> bool {
        self.own_dims().any(|known| known == dim)
    }

    /// Whether an array or a dimension has this name.
    fn is_taken(&self, name: &str) -> bool {
        self.names().contains(&name)
            || self.own_dims().any(|dim| dim.name == name)
            || self.cells.dimensions.iter().any(|dimension| dimension.name == name)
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
