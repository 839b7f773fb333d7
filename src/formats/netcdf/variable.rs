//! One variable of a NetCDF or HDF5 file: its description as a Zarr array, and its chunks.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use datafusion::common::Result;
use serde_json::{Value, json};

use super::contiguous::ContiguousLayout;
use super::default_fill::default_missing_value;
use super::hdf5::{ChunkedLayout, ElementForm};
use crate::formats::json::Object;
use crate::storage::{Location, Version};

/// A field of `.zarray`: why the array cannot be read.
pub(crate) const PROBLEM_FIELD: &str = "latticeql.problem";

/// A field of `.zarray`: the names of the filters that are undone before a chunk is handed over.
pub(crate) const FILTERS_FIELD: &str = "latticeql.filters";

/// A field of `.zarray`: the value that is missing although no attribute says so, or else null.
pub(crate) const MISSING_FIELD: &str = "latticeql.missing";

/// A field of `.zarray`: the dimensions that are known to have no coordinate, whatever outer groups hold.
pub(crate) const UNLABELLED_FIELD: &str = "latticeql.unlabelled";

#[derive(Debug)]
pub(super) struct Dimension {
    pub name: Option<String>,
    pub len: u64,
    pub has_no_labels: bool,
}

#[derive(Debug)]
pub(super) struct Variable {
    /// `None` if the variable is so unreadable that not even its shape is known.
    shape: Option<Vec<usize>>,
    dims: Vec<Dimension>,
    pub attributes: Object,
    /// Whether NetCDF's default fill value stands for a missing one.
    has_default_fill: bool,
    values: Result<Values, String>,
}

#[derive(Debug)]
pub(super) struct Values {
    /// The data type, as Zarr's version 2 spells it.
    pub dtype: Value,
    /// The fill value, as Zarr spells it. It stands for chunks that were never written, and masks nothing.
    pub fill: Value,
    pub form: ElementForm,
    pub layout: Layout,
}

#[derive(Debug)]
pub(super) enum Layout {
    Contiguous(ContiguousLayout),
    Chunked(Box<ChunkedLayout>),
}

impl Variable {
    pub fn new(
        dims: Vec<Dimension>,
        mut attributes: Object,
        is_netcdf: bool,
        values: impl FnOnce(&[usize]) -> Result<Values, String>,
    ) -> Self {
        let shape = Vec::from_iter(dims.iter().map(|dim| dim.len));
        let times = |cells: i64, len: &u64| cells.checked_mul(i64::try_from(*len).ok()?.max(1));
        if shape.iter().try_fold(16, times).is_none() {
            return Self::unreadable(format!("its shape {shape:?} is too large to be true"));
        }
        let shape: Vec<_> = shape.iter().map(|len| *len as usize).collect();
        let values = values(&shape);
        // Zarr spells bytes in base64.
        if values
            .as_ref()
            .is_ok_and(|values| values.dtype.as_str().is_some_and(|dtype| dtype.starts_with("|S")))
            && let Some(Value::String(fill_value)) = attributes.get_mut("_FillValue")
        {
            *fill_value = BASE64_STANDARD.encode(&fill_value);
        }
        // These are the rules of netCDF4 for Python.
        let is_unsigned = attributes.get("_Unsigned").is_some_and(|flag| flag == "true");
        let has_default_fill = is_netcdf && !is_unsigned && !attributes.contains_key("_FillValue");
        Self { shape: Some(shape), dims, attributes, has_default_fill, values }
    }

    pub fn unreadable(cause: String) -> Self {
        Self {
            shape: None,
            dims: Vec::new(),
            attributes: Object::new(),
            has_default_fill: false,
            values: Err(cause),
        }
    }

    /// The variable's `.zarray` document.
    pub fn document(&self) -> Value {
        let mut document = json!({
            "zarr_format": 2,
            "shape": self.shape,
            "dimension_names": Vec::from_iter(self.dims.iter().map(|dim| &dim.name)),
            UNLABELLED_FIELD: Vec::from_iter(self.dims.iter().filter(|dim| dim.has_no_labels).map(|dim| &dim.name)),
            "dimension_separator": ".",
        });
        let Values { dtype, fill, form, layout } = match &self.values {
            Ok(values) => values,
            Err(cause) => {
                document[PROBLEM_FIELD] = cause.as_str().into();
                return document;
            }
        };
        document["chunks"] = layout.chunk().into();
        (document["dtype"], document["fill_value"]) = (dtype.clone(), fill.clone());
        document[MISSING_FIELD] =
            default_missing_value(dtype).filter(|_| self.has_default_fill).into();
        if let Layout::Chunked(chunked) = layout {
            document[FILTERS_FIELD] = chunked.filter_names().into();
        }
        if let Some(codec) = form.codec() {
            document["filters"] = json!([{"id": codec}]);
        }
        document
    }

    /// The indices in a chunk's key, if there is such a chunk.
    fn parse_key(&self, key: &str) -> Option<(&Values, Vec<usize>)> {
        let (values, shape) = (self.values.as_ref().ok()?, self.shape.as_ref()?);
        let mut indices: Vec<usize> =
            key.split('.').map(|index| index.parse().ok()).collect::<Option<_>>()?;
        indices.pop_if(|_| shape.is_empty());
        let counts = shape
            .iter()
            .zip(values.layout.chunk())
            .map(|(len, chunk_len)| len.div_ceil(*chunk_len));
        let is_within = counts.zip(&indices).all(|(count, index)| *index < count);
        (is_within && indices.len() == shape.len()).then_some((values, indices))
    }

    /// The size of a chunk in the file, or `None` if it was never written.
    pub async fn stored_size(&self, file: (&Location, &Version), key: &str) -> Result<Option<u64>> {
        let Some((values, indices)) = self.parse_key(key) else { return Ok(None) };
        match &values.layout {
            Layout::Contiguous(flat) => Ok(flat.stored_size(&indices)),
            Layout::Chunked(chunked) => chunked.stored_size(file, &indices).await,
        }
    }

    /// The size of a chunk in the file, and its elements. `location` is the chunk, for errors.
    pub async fn chunk(
        &self,
        file: (&Location, &Version),
        location: &Location,
        key: &str,
    ) -> Result<Option<(u64, Bytes)>> {
        let Some((values, indices)) = self.parse_key(key) else { return Ok(None) };
        let found = match &values.layout {
            Layout::Contiguous(flat) => flat.read(file, &indices).await?,
            Layout::Chunked(chunked) => chunked.read(file, location, &indices).await?,
        };
        let Some((size, stored)) = found else { return Ok(None) };
        Ok(Some((size, values.form.elements(file, stored).await?)))
    }
}

impl Layout {
    fn chunk(&self) -> &[usize] {
        match self {
            Self::Contiguous(flat) => &flat.chunk,
            Self::Chunked(chunked) => &chunked.chunk,
        }
    }
}
