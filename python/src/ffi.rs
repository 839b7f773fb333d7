//! Shares memory with other libraries: Arrow's C streams and numpy's arrays. The module's only `unsafe` is
//! here.
#![allow(unsafe_code)]

use std::ffi::CStr;

use bytes::Bytes;
use latticeql::datafusion::arrow::array::RecordBatchReader;
use latticeql::datafusion::arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use latticeql::datafusion::error::DataFusionError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error;

const STREAM: &CStr = c"arrow_array_stream";

pub fn export_stream<'py>(
    py: Python<'py>,
    batches: impl RecordBatchReader + Send + 'static,
) -> PyResult<Bound<'py, PyCapsule>> {
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), STREAM)
}

pub fn import_stream(source: &Bound<PyAny>) -> PyResult<ArrowArrayStreamReader> {
    let capsule = source.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(STREAM))?.cast();
    // SAFETY: a capsule of this name holds a stream. This moves it out, and leaves a released one.
    unsafe { ArrowArrayStreamReader::from_raw(stream.as_ptr()) }
        .map_err(|cause| error(DataFusionError::from(cause)))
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
