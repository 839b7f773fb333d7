//! Writes a NetCDF-4 file.
//!
//! Each [`variable`] is described as a Zarr array with the same codecs, so that the writer of Zarr's chunks fills and
//! compresses them, on all cores. `rust_hdf5` only puts them into the file.

mod attributes;
mod names;
mod variable;

use std::path::Path;
use std::sync::Arc;

use datafusion::common::Result;
use rust_hdf5::{H5Dataset, H5File, LibverBound};
use serde_json::Value;

use self::attributes::Owner;
use self::names::check_name;
use self::variable::{LoneText, VariableLayout, hdf5_type};
use super::default_fill::default_missing_value;
use crate::errors::printable;
use crate::formats::dataset::COLUMNS_KEY;
use crate::formats::dataset::encoding::{ArraySpec, Encoding, NewDataset, no_type};
use crate::formats::json::{self, Object};
use crate::formats::zarr::element::Element;
use crate::formats::zarr::write::{ArrayWriter, Compressor};
use crate::storage::Location;

/// How the `NAME` of a dimension without a coordinate begins. NetCDF's library looks for these words.
const ONLY_A_DIMENSION: &str = "This is a netCDF dimension but not a netCDF variable.";

pub(crate) struct NewNetcdf {
    file: H5File,
    /// The file's final place, for errors.
    target: Location,
    compressor: Compressor,
    /// The dimension along which tools such as `ncrcat` may join files.
    record_dimension: Option<String>,
    /// The names and lengths of the dimensions, in the order of their first use.
    dims: Vec<(String, usize)>,
    variables: Vec<WrittenVariable>,
    /// The texts without dimensions, each with its name and its attributes.
    lone_texts: Vec<(String, Object, Arc<LoneText>)>,
}

struct WrittenVariable {
    name: String,
    dims: Vec<String>,
    dataset: Arc<H5Dataset>,
}

impl WrittenVariable {
    fn is_coordinate(&self) -> bool {
        self.dims == [self.name.as_str()]
    }
}

impl NewDataset for NewNetcdf {
    fn add(&mut self, spec: &ArraySpec) -> Result<ArrayWriter> {
        self.add_variable(spec).map_err(|cause| {
            self.target.problem(format!("column '{}': {cause}", printable(spec.field.name())))
        })
    }
}

impl NewNetcdf {
    /// Begins a file at `path`, which is to become `target`.
    pub fn create(
        path: &Path,
        target: &Location,
        compressor: Compressor,
        record_dimension: Option<String>,
    ) -> Result<Self> {
        // HDF5 1.8 is the oldest that NetCDF-4 is built on.
        let options = H5File::options().libver(LibverBound::V18).track_order(true).no_locking();
        let file = options.create(path).map_err(|error| target.problem(error))?;
        let (dims, variables, lone_texts) = Default::default();
        Ok(Self {
            file,
            target: target.clone(),
            compressor,
            record_dimension,
            dims,
            variables,
            lone_texts,
        })
    }

    /// A dimension of length 0 can only be an unlimited one.
    fn is_unlimited(&self, dim: &str, len: usize) -> bool {
        len == 0 || self.record_dimension.as_deref() == Some(dim)
    }

    fn add_variable(&mut self, spec: &ArraySpec) -> Result<ArrayWriter, String> {
        let name = spec.field.name();
        let mut names = spec.dims.iter().copied().chain([name.as_str()]);
        names.try_for_each(check_name).map_err(|rule| format!("{rule}. Rename it with AS"))?;
        let (encoding, reserved) = encoding_of(spec)?;
        let (element, layout) = (encoding.element, self.layout_of(spec, &encoding));
        let datatype =
            hdf5_type(element).ok_or_else(|| no_type("NetCDF", spec.field.data_type()))?;
        let location = self.target.child(name);
        let writer =
            ArrayWriter::of_new_array(location, &layout.as_zarr_array(), encoding.decoding)?;
        let key = if element == Element::Text { "missing_value" } else { "_FillValue" };
        let mut attributes = Object::from_iter(encoding.mark.map(|mark| (key.to_owned(), mark)));
        attributes.extend(encoding.attributes);
        if element == Element::Text && spec.dims.is_empty() {
            let text = Arc::<LoneText>::default();
            self.lone_texts.push((name.clone(), attributes, text.clone()));
            return Ok(writer.into_sink(text, None));
        }
        let variable =
            layout.create(&self.file, name, datatype).map_err(|error| error.to_string())?;
        Owner::Variable(&variable.dataset, element).set_all(&attributes)?;
        self.note_variable(spec, variable.dataset.clone());
        Ok(writer.into_sink(Arc::new(variable), reserved.and_then(|mark| element.scalar(&mark))))
    }

    fn layout_of(&self, spec: &ArraySpec, encoding: &Encoding) -> VariableLayout {
        let element = encoding.element;
        let fill = encoding.fill().or(default_missing_value(&element.names().1.into()));
        let dims = spec.dims.iter().zip(&spec.shape);
        VariableLayout {
            element,
            shape: spec.shape.clone(),
            chunks: spec
                .shape
                .iter()
                .zip(&spec.chunks)
                .map(|(len, chunk)| *len.clamp(&1, chunk))
                .collect(),
            is_unlimited: dims.map(|(dim, len)| self.is_unlimited(dim, *len)).collect(),
            compressor: self.compressor,
            fill: fill.filter(|_| element != Element::Text).unwrap_or_default(),
        }
    }

    fn note_variable(&mut self, spec: &ArraySpec, dataset: Arc<H5Dataset>) {
        let dims = Vec::from_iter(spec.dims.iter().copied().map(str::to_owned));
        for (dim, len) in dims.iter().zip(&spec.shape) {
            if self.dims.iter().all(|(known, _)| known != dim) {
                self.dims.push((dim.clone(), *len));
            }
        }
        self.variables.push(WrittenVariable { name: spec.field.name().clone(), dims, dataset });
    }

    /// Gives the file its attributes. They come before the values, so that a forbidden name is found at once.
    pub fn describe(&self, mut attributes: Object) -> Result<()> {
        // As a list of strings, it would keep `nccopy` from making a classic file.
        attributes.entry(COLUMNS_KEY).and_modify(|names| *names = json::text(names).into());
        let provenance = format!("version=2,latticeql={}", env!("CARGO_PKG_VERSION"));
        let file = Owner::File(&self.file);
        file.set_all(&attributes).map_err(|cause| self.target.problem(cause))?;
        file.set_text("_NCProperties", &provenance).map_err(|error| self.target.problem(error))
    }

    /// Completes the file, which its caller has yet to sync.
    pub fn finish(self) -> Result<()> {
        for (name, attributes, text) in &self.lone_texts {
            let dataset = self.file.write_vlen_strings_nd(name, &[&text.0.lock()], &[]);
            let dataset = dataset.map_err(|error| self.target.problem(error))?;
            let described = Owner::Variable(&dataset, Element::Text).set_all(attributes);
            described.map_err(|cause| self.target.problem(format!("column '{name}': {cause}")))?;
        }
        let closed = self.attach_dimensions().and_then(|()| self.file.close_no_sync());
        closed.map_err(|error| self.target.problem(error))
    }

    /// Makes a scale of each dimension, and refers the variables to them.
    fn attach_dimensions(&self) -> rust_hdf5::Result<()> {
        for (id, (name, len)) in (0_i32..).zip(&self.dims) {
            let mut coordinates = self.variables.iter().filter(|variable| variable.is_coordinate());
            let (scale, label) = match coordinates.find(|variable| variable.name == *name) {
                Some(coordinate) => (coordinate.dataset.clone(), name.clone()),
                None => (self.bare_dimension(name, *len)?, format!("{ONLY_A_DIMENSION}{len:10}")),
            };
            scale.set_scale(Some(&label))?;
            scale.new_attr::<i32>().shape(()).create("_Netcdf4Dimid")?.write_numeric(&id)?;
            for variable in self.variables.iter().filter(|variable| !variable.is_coordinate()) {
                if let Some(axis) = variable.dims.iter().position(|dim| dim == name) {
                    variable.dataset.attach_scale(axis, &scale)?;
                }
            }
        }
        Ok(())
    }

    /// The dataset without values that stands for a dimension without a coordinate.
    fn bare_dimension(&self, name: &str, len: usize) -> rust_hdf5::Result<Arc<H5Dataset>> {
        let limit = (!self.is_unlimited(name, len)).then_some(len as u64);
        let dataset = self.file.new_dataset::<f32>().shape([len as u64]).chunk(&[1]);
        dataset.max_shape(&[limit]).create(name).map(Arc::new)
    }
}

/// A column's encoding in NetCDF. Also gives the value that its readers would take for a missing one although no
/// attribute says so.
fn encoding_of(spec: &ArraySpec) -> Result<(Encoding, Option<Value>), String> {
    let mut encoding = Encoding::new(spec, "NetCDF")?;
    match encoding.element {
        // This is how xarray stores booleans.
        Element::Bool => {
            encoding.attributes.insert("dtype".to_owned(), "bool".into());
            (encoding.element, encoding.decoding.element) = (Element::Int(1), Element::Int(1));
        }
        Element::Float(2) => {
            (encoding.element, encoding.decoding.element) = (Element::Float(4), Element::Float(4));
        }
        _ => {}
    }
    let had_default = spec.form.as_ref().is_some_and(|form| form.default_fill.is_some());
    if !had_default && !spec.is_axis && !encoding.attributes.contains_key("missing_value") {
        encoding.mark = encoding.fill();
    }
    let has_default = encoding.fill().is_none() && !encoding.attributes.contains_key("_Unsigned");
    let default = default_missing_value(&encoding.element.names().1.into()).filter(|_| has_default);
    if had_default {
        encoding.decoding.missing.extend(default.and_then(|mark| encoding.element.scalar(&mark)));
        return Ok((encoding, None));
    }
    Ok((encoding, default))
}
