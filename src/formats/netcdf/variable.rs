//! One variable of a NetCDF or HDF5 file: its description as a Zarr array, and its chunks.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use datafusion::common::Result;
use serde_json::{Value, json};

use super::contiguous::ContiguousLayout;
use super::hdf5::{ChunkedLayout, ElementForm};
use crate::formats::json::Object;
use crate::storage::{Location, Version};

/// A field of `.zarray`: why the array cannot be read.
pub(crate) const PROBLEM_FIELD: &str = "latticeql.problem";

/// A field of `.zarray`: the names of the filters that are undone before a chunk is handed over.
pub(crate) const FILTERS_FIELD: &str = "latticeql.filters";

#[derive(Debug)]
pub(super) struct Variable {
    /// `None` if the variable is so unreadable that not even its shape is known.
    shape: Option<Vec<usize>>,
    dims: Vec<Option<String>>,
    pub attributes: Object,
    values: Result<Values, String>,
}

#[derive(Debug)]
pub(super) struct Values {
    /// The data type, as numpy spells it.
    pub dtype: String,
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
        shape: &[u64],
        dims: Vec<Option<String>>,
        mut attributes: Object,
        values: impl FnOnce(&[usize]) -> Result<Values, String>,
    ) -> Self {
        let times = |cells: i64, len: &u64| cells.checked_mul(i64::try_from(*len).ok()?.max(1));
        if shape.iter().try_fold(16, times).is_none() {
            return Self::unreadable(format!("its shape {shape:?} is too large to be true"));
        }
        let shape: Vec<_> = shape.iter().map(|len| *len as usize).collect();
        let values = values(&shape);
        // Zarr spells bytes in base64.
        if values.as_ref().is_ok_and(|values| values.dtype.starts_with("|S"))
            && let Some(Value::String(fill_value)) = attributes.get_mut("_FillValue")
        {
            *fill_value = BASE64_STANDARD.encode(&fill_value);
        }
        Self { shape: Some(shape), dims, attributes, values }
    }

    pub fn unreadable(cause: String) -> Self {
        Self { shape: None, dims: Vec::new(), attributes: Object::new(), values: Err(cause) }
    }

    /// The variable's `.zarray` document.
    pub fn document(&self) -> Value {
        let mut document = json!({
            "zarr_format": 2,
            "shape": self.shape,
            "dimension_names": self.dims,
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
        (document["dtype"], document["fill_value"]) = (dtype.as_str().into(), fill.clone());
        if let Layout::Chunked(chunked) = layout {
            document[FILTERS_FIELD] = chunked.filter_names().into();
        }
        if *form == ElementForm::InHeap {
            document["filters"] = json!([{"id": "vlen-utf8"}]);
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
