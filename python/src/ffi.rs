//! Shares memory with other libraries: Arrow's C streams and numpy's arrays. The module's only `unsafe` is
//! here.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};

use bytes::Bytes;
use latticeql::datafusion::arrow::array::{ArrayData, RecordBatchReader};
use latticeql::datafusion::arrow::datatypes::{DataType, Fields, Schema};
use latticeql::datafusion::arrow::error::ArrowError;
use latticeql::datafusion::arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use latticeql::datafusion::arrow::ffi_stream::FFI_ArrowArrayStream;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

const STREAM: &CStr = c"arrow_array_stream";

pub fn export_stream<'py>(
    py: Python<'py>,
    batches: impl RecordBatchReader + Send + 'static,
) -> PyResult<Bound<'py, PyCapsule>> {
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), STREAM)
}

/// Another library's stream. It gives arrays as they come, offsets and all: arrow-rs's own reader would
/// apply the offset of a sliced struct twice.
pub struct ImportedStream(FFI_ArrowArrayStream);

impl ImportedStream {
    pub fn new(source: &Bound<PyAny>) -> PyResult<Self> {
        let capsule = source.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
        let stream = capsule.pointer_checked(Some(STREAM))?.cast();
        // SAFETY: a capsule of this name holds a stream. This moves it out, and leaves a released one.
        Ok(Self(unsafe { FFI_ArrowArrayStream::from_raw(stream.as_ptr()) }))
    }

    pub fn schema(&mut self) -> Result<Schema, ArrowError> {
        let (get_schema, mut schema) =
            (self.callback(self.0.get_schema)?, FFI_ArrowSchema::empty());
        // SAFETY: the stream is not released, and fills the empty schema.
        let status = unsafe { get_schema(&mut self.0, &mut schema) };
        self.check(status)?;
        Schema::try_from(&schema)
    }

    /// The next rows, as a struct of the `fields` of [`Self::schema`].
    pub fn next_rows(&mut self, fields: &Fields) -> Result<Option<ArrayData>, ArrowError> {
        let (get_next, mut array) = (self.callback(self.0.get_next)?, FFI_ArrowArray::empty());
        // SAFETY: the stream is not released, and fills the empty array.
        let status = unsafe { get_next(&mut self.0, &mut array) };
        self.check(status)?;
        if array.is_released() {
            return Ok(None);
        }
        // SAFETY: a stream's arrays have the type of its schema.
        unsafe { from_ffi_and_data_type(array, DataType::Struct(fields.clone())) }.map(Some)
    }

    fn callback<F>(&self, callback: Option<F>) -> Result<F, ArrowError> {
        let released = || ArrowError::CDataInterface("the stream has been read already".to_owned());
        self.0.release.and(callback).ok_or_else(released)
    }

    fn check(&mut self, status: c_int) -> Result<(), ArrowError> {
        if status == 0 {
            return Ok(());
        }
        let get_last_error = self.callback(self.0.get_last_error)?;
        // SAFETY: the last call has failed, so this gives null or a text that lasts until the next call.
        let cause =
            unsafe { get_last_error(&mut self.0).as_ref().map(|text| CStr::from_ptr(text)) };
        let cause = cause.unwrap_or(c"the stream has failed").to_string_lossy();
        Err(ArrowError::CDataInterface(cause.into_owned()))
    }
}

struct NumpyBytes {
    _array: Py<PyAny>,
    address: usize,
    len: usize,
}

impl AsRef<[u8]> for NumpyBytes {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the bytes lie between the array's first and last element, and so within one
        // allocation, which numpy neither frees nor resizes while we hold the array. They are read as
        // numbers, for which every bit pattern is valid, and never as lengths or offsets.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len) }
    }
}

/// The bytes of a numpy array from its lowest address to its highest, and its strides in bytes.
pub fn borrow(array: &Bound<PyAny>) -> PyResult<(Bytes, Vec<isize>)> {
    // A view of the base class, whose attributes are numpy's own, and whose shape nobody else can set.
    let array =
        array.py().import("numpy")?.call_method1("asarray", (array,))?.call_method0("view")?;
    let shape: Vec<usize> = array.getattr("shape")?.extract()?;
    let strides: Vec<isize> = array.getattr("strides")?.extract()?;
    if shape.contains(&0) {
        return Ok((Bytes::new(), strides));
    }
    let (mut address, mut len): (usize, usize) = (
        array.getattr("__array_interface__")?.get_item("data")?.get_item(0)?.extract()?,
        array.getattr("itemsize")?.extract()?,
    );
    for (count, stride) in shape.iter().zip(&strides) {
        let reach = (count - 1) * stride.unsigned_abs();
        address -= if *stride < 0 { reach } else { 0 };
        len += reach;
    }
    Ok((Bytes::from_owner(NumpyBytes { _array: array.unbind(), address, len }), strides))
}
