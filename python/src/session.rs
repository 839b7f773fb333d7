//! A session and its prepared statements.

use latticeql::__connection::{
    Arguments, Callable, Connection, Message, Ran, ResultLimit, Variable,
};
use latticeql::datafusion::arrow::array::RecordBatchReader;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::from_python::scalar;
use crate::numpy::{failed, from_numpy};
use crate::query::{Query, Rows};
use crate::waiting::{Threaded, guarded, wait};
use crate::{error, ffi};

/// A variable's name, its dimensions, its parts, whether it is a coordinate, its attributes and its
/// calendar.
type VariableTuple<'py> =
    (String, Vec<usize>, Vec<Bound<'py, PyAny>>, bool, String, Option<String>);

#[pyclass(frozen, module = "latticeql._native")]
pub struct Session(Threaded<Connection>);

#[pymethods]
impl Session {
    #[new]
    fn new(
        py: Python,
        memory_limit: Option<&str>,
        cluster: Option<&str>,
        room: usize,
    ) -> PyResult<Self> {
        Ok(Self(Threaded::new(wait(
            py,
            Connection::open(memory_limit, cluster, ResultLimit(room)),
        )?)))
    }

    /// Runs a statement. Returns a query; or whether the session has changed, and which table.
    fn run(
        &self,
        py: Python,
        sql: &str,
        arguments: Vec<(String, Bound<PyAny>)>,
    ) -> PyResult<(Option<Query>, bool, Option<String>)> {
        let values = arguments.into_iter().map(|(name, value)| Ok((name, scalar(&value)?)));
        let arguments = Arguments(values.collect::<PyResult<_>>()?);
        Ok(match wait(py, self.0.get()?.run(sql, arguments))? {
            Ran::Query(query) => (Some(Query::new(query)), false, None),
            Ran::Altered(table) => (None, true, table),
            Ran::Wrote => (None, false, None),
        })
    }

    fn prepare(&self, py: Python, sql: &str) -> PyResult<Statement> {
        Ok(Statement(Threaded::new(wait(py, self.0.get()?.prepare(sql))?)))
    }

    fn register_rows(&self, py: Python, name: &str, source: &Bound<PyAny>) -> PyResult<()> {
        let stream = ffi::import_stream(source)?;
        let schema = stream.schema();
        let batches = py.detach(|| guarded(|| stream.collect::<Result<_, _>>()));
        let batches = batches.map_err(error)?.map_err(failed)?;
        self.0.get()?.register_rows(name, schema, batches).map_err(error)
    }

    fn register_arrays(
        &self,
        name: &str,
        dims: Vec<(String, usize)>,
        variables: Vec<VariableTuple>,
        attributes: &str,
    ) -> PyResult<()> {
        let variable = |(name, dims, parts, is_coordinate, attributes, calendar): VariableTuple| {
            let parts = parts.iter().map(from_numpy).collect::<PyResult<_>>()?;
            Ok(Variable { name, dims, parts, is_coordinate, attributes, calendar })
        };
        let variables = variables.into_iter().map(variable).collect::<PyResult<_>>()?;
        let connection = self.0.get()?;
        let outcome: Result<_, Message> =
            guarded(|| connection.register_arrays(name, dims, variables, attributes));
        outcome.flatten().map_err(error)
    }

    fn has_table(&self, name: &str) -> bool {
        self.0.in_any_process().is_some_and(|connection| connection.has_table(name))
    }

    fn rows_of(&self, name: &str) -> Option<Rows> {
        self.0.in_any_process()?.rows_of(name).map(Rows)
    }
}

#[pyclass(frozen, module = "latticeql._native")]
pub struct Statement(Threaded<Callable>);

#[pymethods]
impl Statement {
    fn call(&self, py: Python, values: &Bound<PyTuple>) -> PyResult<Option<Query>> {
        let values = values.iter().map(|value| scalar(&value)).collect::<PyResult<_>>()?;
        Ok(match wait(py, self.0.get()?.call(values))? {
            Ran::Query(query) => Some(Query::new(query)),
            _ => None,
        })
    }
}
