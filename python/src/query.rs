//! A query's rows in each of the forms that the package builds on.

use std::collections::HashMap;
use std::io::Cursor;
use std::pin::pin;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use futures::{FutureExt, TryStreamExt};
use latticeql::arrays::DataArray;
use latticeql::datafusion::arrow::array::{RecordBatch, RecordBatchIterator};
use latticeql::datafusion::arrow::datatypes::{DataType, FieldRef};
use latticeql::datafusion::arrow::error::ArrowError;
use latticeql::datafusion::arrow::ipc::reader::StreamReader;
use latticeql::datafusion::arrow::ipc::writer::StreamWriter;
use latticeql::datafusion::execution::SendableRecordBatchStream;
use latticeql::{Effect, QueryResult};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple, PyType};
use tokio::runtime::Runtime;

use crate::numpy::{failed, to_numpy};
use crate::to_python::{objects, texts};
use crate::waiting::{Threaded, guarded, runtime, wait};
use crate::warnings::Raised;
use crate::windows::Windows;
use crate::{Error, error, ffi};

type Metadata = HashMap<String, String>;

/// An array's name, its dimensions, whether it is a coordinate, its metadata and its values.
type ArrayTuple<'py> = (String, Vec<String>, bool, Metadata, Bound<'py, PyAny>);

#[pyclass(frozen, module = "latticeql._native")]
pub struct Query {
    result: Threaded<QueryResult>,
    raised: Arc<Raised>,
}

impl Query {
    /// Raises a statement's warnings so far, and gives its query if it has rows.
    pub fn of(py: Python, result: QueryResult) -> PyResult<Option<Self>> {
        let raised = Arc::new(Raised::default());
        raised.raise(py, result.warnings())?;
        Ok((result.effect() == Effect::Rows)
            .then(|| Self { result: Threaded::new(result), raised }))
    }

    /// Waits for a run of the query, and raises what it has warned of.
    fn wait<T: Send>(
        &self,
        py: Python,
        run: impl Future<Output = latticeql::Result<T>> + Send,
    ) -> PyResult<T> {
        // A run only hands its work to other threads, and a lookup's rows are at hand without any.
        let mut run = pin!(run);
        let value =
            (&mut run).now_or_never().map_or_else(|| wait(py, run), |done| done.map_err(error))?;
        self.raised.raise(py, self.result.get()?.warnings())?;
        Ok(value)
    }
}

#[pymethods]
impl Query {
    fn names(&self) -> PyResult<Vec<String>> {
        Ok(self.result.get()?.schema().fields().iter().map(|field| field.name().clone()).collect())
    }

    fn metadata(&self) -> PyResult<Metadata> {
        Ok(self.result.get()?.schema().metadata().clone())
    }

    fn column_metadata(&self) -> PyResult<Vec<Metadata>> {
        Ok(self
            .result
            .get()?
            .schema()
            .fields()
            .iter()
            .map(|field| field.metadata().clone())
            .collect())
    }

    /// Whether each column holds integers or booleans, for which numpy has no missing value.
    fn lacks_nan(&self) -> PyResult<Vec<bool>> {
        let lacks_nan = |field: &FieldRef| {
            field.data_type().is_integer() || *field.data_type() == DataType::Boolean
        };
        Ok(self.result.get()?.schema().fields().iter().map(lacks_nan).collect())
    }

    fn collect(&self, py: Python) -> PyResult<Rows> {
        self.wait(py, self.result.get()?.collect()).map(Rows)
    }

    /// The numbers of the columns that hold observables.
    fn observable_columns(&self) -> PyResult<Vec<usize>> {
        let fields = self.result.get()?.schema().fields().iter().enumerate();
        let observables = fields.filter(|(_, field)| latticeql::is_observable(field.data_type()));
        Ok(observables.map(|(at, _)| at).collect())
    }

    /// Returns the first rows as text.
    fn head(&self, py: Python, count: usize) -> PyResult<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        for batch in self.wait(py, self.result.get()?.head(count))? {
            let batch = latticeql::format_observables(&batch).map_err(crate::error)?;
            let columns = batch.columns().iter().map(texts).collect::<PyResult<Vec<_>>>()?;
            rows.extend(
                (0..batch.num_rows())
                    .map(|row| columns.iter().map(|column| column[row].clone()).collect()),
            );
        }
        Ok(rows)
    }

    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let (result, raised) = (self.result.get()?.clone(), self.raised.clone());
        let batches = self.wait(py, result.stream())?;
        let (schema, opener) = (batches.schema(), thread::current().id());
        let stream = BlockingReader {
            batches: Some(batches),
            result,
            raised,
            runtime: runtime(py)?,
            opener,
        };
        ffi::export_stream(py, RecordBatchIterator::new(Threaded::new(stream), schema))
    }

    /// Returns a column as a numpy array. A negative number counts from the end.
    fn column<'py>(&self, py: Python<'py>, number: isize) -> PyResult<Bound<'py, PyAny>> {
        let query = self.result.get()?;
        let count = query.schema().fields().len();
        let column =
            if number < 0 { count.checked_add_signed(number) } else { Some(number as usize) };
        let column = column.ok_or_else(|| {
            Error::new_err(format!("the result has {count} columns, and no number {number}"))
        })?;
        let (shape, values) = self.wait(py, query.array(column))?;
        to_numpy(py, &values, &shape)
    }

    fn arrays<'py>(
        &self,
        py: Python<'py>,
        dims: Option<Vec<String>>,
    ) -> PyResult<Vec<ArrayTuple<'py>>> {
        let dims = dims.as_ref().map(|names| Vec::from_iter(names.iter().map(String::as_str)));
        let dataset = self.wait(py, self.result.get()?.arrays(dims.as_deref()))?;
        let describe = |DataArray { field, dims, is_coordinate, values, .. }| {
            let (names, shape): (_, Vec<_>) =
                dims.iter().map(|dim| dataset.dims[*dim].clone()).unzip();
            let values = to_numpy(py, &values, &shape)?;
            Ok((field.name().clone(), names, is_coordinate, field.metadata().clone(), values))
        };
        dataset.arrays.into_iter().map(describe).collect()
    }

    fn windows(&self, py: Python) -> PyResult<Windows> {
        self.wait(py, self.result.get()?.windows()).map(Windows::new)
    }
}

/// A query's batches, for a consumer of Arrow's C streams.
struct BlockingReader {
    /// `None` after an error.
    batches: Option<SendableRecordBatchStream>,
    result: QueryResult,
    raised: Arc<Raised>,
    runtime: &'static Runtime,
    opener: ThreadId,
}

impl BlockingReader {
    /// Takes the GIL only on its opener's thread. On any other, asking for it could wait for the opener for
    /// ever.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>, String> {
        let next = self.batches.as_mut().ok_or("the statement has ended")?.try_next();
        if thread::current().id() == self.opener {
            let with_warnings = |py: Python| {
                let batch = wait(py, next)?;
                self.raised.raise(py, self.result.warnings()).map(|()| batch)
            };
            return Python::attach(with_warnings).map_err(|error| error.to_string());
        }
        let batch = guarded(|| self.runtime.block_on(next))?;
        self.raised.postpone(self.result.warnings());
        batch.map_err(|error| latticeql::Error::from(error).to_string())
    }
}

impl Iterator for Threaded<BlockingReader> {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self
            .get_mut()
            .map_err(str::to_owned)
            .and_then(|reader| reader.next_batch().inspect_err(|_| reader.batches = None));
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
