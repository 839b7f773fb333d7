//! Reads windows of a grid in the background.

use std::ops::Range;
use std::sync::Arc;

use latticeql::arrays;
use latticeql::datafusion::arrow::array::ArrayRef;
use latticeql::datafusion::common::runtime::SpawnedTask;
use latticeql::datafusion::common::{Result, exec_datafusion_err};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::Error;
use crate::numpy::to_numpy;
use crate::waiting::{Threaded, runtime, wait};

#[pyclass(frozen, module = "latticeql._native")]
pub struct Windows(Threaded<Arc<arrays::Windows>>);

impl Windows {
    pub fn new(windows: arrays::Windows) -> Self {
        Self(Threaded::new(Arc::new(windows)))
    }
}

#[pymethods]
impl Windows {
    fn dims(&self) -> PyResult<Vec<(String, usize)>> {
        Ok(self.0.get()?.dims.clone())
    }

    fn columns(&self) -> PyResult<Vec<(String, Vec<usize>, bool)>> {
        Ok(self.0.get()?.columns.clone())
    }

    fn stretches(&self, dim: usize) -> PyResult<Vec<(usize, usize)>> {
        Ok(self.0.get()?.stretches(dim).into_iter().map(|range| (range.start, range.end)).collect())
    }

    fn is_current(&self, py: Python) -> PyResult<bool> {
        wait(py, self.0.get()?.is_current())
    }

    /// Starts to read some columns in windows of one size.
    fn start(
        &self,
        py: Python,
        starts: Vec<Vec<usize>>,
        size: Vec<usize>,
        columns: Vec<usize>,
    ) -> PyResult<Pending> {
        let (windows, _inside) = (self.0.get()?.clone(), runtime(py)?.enter());
        let task = SpawnedTask::spawn(async move {
            let mut arrays = Vec::new();
            for start in starts {
                let ranges: Vec<Range<_>> =
                    start.iter().zip(&size).map(|(at, len)| *at..at.saturating_add(*len)).collect();
                for &column in &columns {
                    let values = windows.read(column, &ranges).await?;
                    arrays.push((
                        values,
                        windows.columns[column].1.iter().map(|dim| size[*dim]).collect(),
                    ));
                }
                tokio::task::consume_budget().await;
            }
            Ok(arrays)
        });
        Ok(Pending(Threaded::new(Mutex::new(Some(task)))))
    }
}

type Task = SpawnedTask<Result<Vec<(ArrayRef, Vec<usize>)>>>;

/// Windows that are being read. Dropping this cancels the reading.
#[pyclass(frozen, module = "latticeql._native")]
pub struct Pending(Threaded<Mutex<Option<Task>>>);

#[pymethods]
impl Pending {
    /// Waits for the arrays: each column of the first window, then of the second, and so on.
    fn take<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let task =
            self.0.get()?.lock().take().ok_or_else(|| Error::new_err("they have been taken"))?;
        let crashed =
            |cause| exec_datafusion_err!("the reading crashed ({cause}). Please report this");
        let arrays = wait(py, async { task.await.map_err(crashed)? })?;
        arrays.iter().map(|(values, shape)| to_numpy(py, values, shape)).collect()
    }
}
