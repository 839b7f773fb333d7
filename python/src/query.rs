//! A query's rows in each of the forms that the package builds on.

use std::collections::HashMap;
use std::io::Cursor;
use std::thread::{self, ThreadId};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use latticeql::__connection::{self as connection, DataArray, Message};
use latticeql::datafusion::arrow::array::{RecordBatch, RecordBatchIterator};
use latticeql::datafusion::arrow::error::ArrowError;
use latticeql::datafusion::arrow::ipc::reader::StreamReader;
use latticeql::datafusion::arrow::ipc::writer::StreamWriter;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple, PyType};
use tokio::runtime::Runtime;

use crate::numpy::{failed, to_numpy};
use crate::to_python::{objects, texts};
use crate::waiting::{Threaded, guarded, runtime, wait};
use crate::windows::Windows;
use crate::{Error, ffi};

type Metadata = HashMap<String, String>;

/// An array's name, its dimensions, whether it is a coordinate, its metadata and its values.
type ArrayTuple<'py> = (String, Vec<String>, bool, Metadata, Bound<'py, PyAny>);

#[pyclass(frozen, module = "latticeql._native")]
pub struct Query(Threaded<connection::Query>);

impl Query {
    pub fn new(query: connection::Query) -> Self {
        Self(Threaded::new(query))
    }
}

#[pymethods]
impl Query {
    fn names(&self) -> PyResult<Vec<String>> {
        Ok(self.0.get()?.schema().fields().iter().map(|field| field.name().clone()).collect())
    }

    fn metadata(&self) -> PyResult<Metadata> {
        Ok(self.0.get()?.schema().metadata().clone())
    }

    fn column_metadata(&self) -> PyResult<Vec<Metadata>> {
        Ok(self.0.get()?.schema().fields().iter().map(|field| field.metadata().clone()).collect())
    }

    fn collect(&self, py: Python) -> PyResult<Rows> {
        wait(py, self.0.get()?.collect()).map(Rows)
    }

    /// Returns the first rows as text.
    fn head(&self, py: Python, count: usize) -> PyResult<Vec<Vec<String>>> {
        let query = self.0.get()?;
        let (mut rows, (_, mut batches)) = (Vec::new(), wait(py, query.stream(count as u64))?);
        while rows.len() < count
            && let Some(batch) = wait(py, batches.try_next())?
        {
            let batch = batch.slice(0, batch.num_rows().min(count - rows.len()));
            let columns = batch.columns().iter().map(texts).collect::<PyResult<Vec<_>>>()?;
            rows.extend(
                (0..batch.num_rows())
                    .map(|row| columns.iter().map(|column| column[row].clone()).collect()),
            );
        }
        Ok(rows)
    }

    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let (schema, batches) = wait(py, self.0.get()?.stream(u64::MAX))?;
        let stream =
            BlockingReader { batches, runtime: runtime(py)?, opener: thread::current().id() };
        ffi::export_stream(py, RecordBatchIterator::new(stream, schema))
    }

    /// Returns a column as a numpy array. A negative number counts from the end.
    fn column<'py>(&self, py: Python<'py>, number: isize) -> PyResult<Bound<'py, PyAny>> {
        let query = self.0.get()?;
        let count = query.schema().fields().len();
        let column =
            if number < 0 { count.checked_add_signed(number) } else { Some(number as usize) };
        let column = column.filter(|column| *column < count);
        let column = column.ok_or_else(|| {
            Error::new_err(format!("the result has {count} columns, and no number {number}"))
        })?;
        if let Some((rows, shape)) = query.at_hand() {
            return to_numpy(py, rows.column(column), shape);
        }
        let (shape, values) = wait(py, query.column(column))?;
        to_numpy(py, &values, &shape)
    }

    fn arrays<'py>(
        &self,
        py: Python<'py>,
        dims: Option<Vec<String>>,
    ) -> PyResult<Vec<ArrayTuple<'py>>> {
        let labelled = wait(py, self.0.get()?.arrays(dims))?;
        let describe = |DataArray { field, dims, is_coordinate, values }| {
            let (names, shape): (_, Vec<_>) =
                dims.iter().map(|dim| labelled.dims[*dim].clone()).unzip();
            let values = to_numpy(py, &values, &shape)?;
            Ok((field.name().clone(), names, is_coordinate, field.metadata().clone(), values))
        };
        labelled.arrays.into_iter().map(describe).collect()
    }

    fn windows(&self, py: Python) -> PyResult<Windows> {
        wait(py, self.0.get()?.windows()).map(Windows::new)
    }
}

struct BlockingReader {
    batches: BoxStream<'static, Result<RecordBatch, Message>>,
    runtime: &'static Runtime,
    opener: ThreadId,
}

impl Iterator for BlockingReader {
    type Item = Result<RecordBatch, ArrowError>;

    /// Takes the GIL only on its opener's thread. On any other, asking for it could wait for the opener for
    /// ever.
    fn next(&mut self) -> Option<Self::Item> {
        let next = match thread::current().id() == self.opener {
            true => Python::attach(|py| {
                wait(py, self.batches.try_next()).map_err(|error| error.to_string())
            }),
            false => guarded(|| self.runtime.block_on(self.batches.try_next()))
                .flatten()
                .map_err(|message| message.0),
        };
        if next.is_err() {
            self.batches =
                futures::stream::iter([Err(Message("the statement has ended".into()))]).boxed();
        }
        next.map_err(|text| ArrowError::ExternalError(text.replace('\0', " ").into())).transpose()
    }
}

/// Batches in memory. There is at least one.
#[pyclass(frozen, module = "latticeql._native")]
pub struct Rows(pub Vec<RecordBatch>);

#[pymethods]
impl Rows {
    /// Unpickles the bytes that `__reduce__` gave.
    #[new]
    fn new(bytes: &[u8]) -> PyResult<Self> {
        let reader = StreamReader::try_new(Cursor::new(bytes), None).map_err(failed)?;
        let first = std::iter::once(Ok(RecordBatch::new_empty(reader.schema())));
        first.chain(reader).collect::<Result<_, _>>().map(Self).map_err(failed)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyType>, (Vec<u8>,))> {
        let mut writer =
            StreamWriter::try_new(Vec::new(), self.0[0].schema_ref()).map_err(failed)?;
        self.0.iter().try_for_each(|batch| writer.write(batch)).map_err(failed)?;
        Ok((py.get_type::<Self>(), (writer.into_inner().map_err(failed)?,)))
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        #[allow(unused_variables)] requested_schema: Option<Bound<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let batches = self.0.clone().into_iter().filter(|batch| batch.num_rows() > 0).map(Ok);
        ffi::export_stream(py, RecordBatchIterator::new(batches, self.0[0].schema()))
    }

    fn tuples<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        let mut rows = Vec::new();
        for batch in &self.0 {
            let columns = batch.columns().iter().map(|column| objects(py, column));
            let columns = columns.collect::<PyResult<Vec<_>>>()?;
            for row in 0..batch.num_rows() {
                rows.push(PyTuple::new(py, columns.iter().map(|column| &column[row]))?);
            }
            py.check_signals()?;
        }
        Ok(rows)
    }
}
