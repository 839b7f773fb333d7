//! A session and its prepared statements.

use std::sync::Arc;

use futures::FutureExt;
use latticeql::arrays::{ArrayTable, Variable};
use latticeql::datafusion::arrow::array::{AsArray, RecordBatch};
use latticeql::datafusion::arrow::compute::cast;
use latticeql::datafusion::arrow::datatypes::{DataType, Float64Type};
use latticeql::datafusion::catalog::{MemTable, TableProvider};
use latticeql::{Effect, Prepared, QueryResult};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::from_python::scalar;
use crate::numpy::{failed, from_numpy};
use crate::query::{Query, Rows};
use crate::waiting::{Threaded, guarded, wait};
use crate::warnings::Raised;
use crate::{Error, error, ffi, functions, import, tables};

/// A variable's name, the numbers of its dimensions, its values or their real and imaginary parts, whether it
/// is a coordinate, its attributes, its calendar and its bounds.
type VariableTuple<'py> = (
    String,
    Vec<usize>,
    Vec<Bound<'py, PyAny>>,
    bool,
    String,
    Option<String>,
    Option<Bound<'py, PyAny>>,
);

#[pyclass(frozen, module = "latticeql._native")]
pub struct Session(Threaded<latticeql::Session>);

#[pymethods]
impl Session {
    #[new]
    fn new(
        py: Python,
        memory_limit: Option<&str>,
        cluster: Option<&str>,
        result_limit: usize,
    ) -> PyResult<Self> {
        let builder =
            latticeql::Session::builder().process_handlers(true).result_limit(result_limit);
        let builder =
            memory_limit.into_iter().fold(builder, |builder, size| builder.memory_limit(size));
        let session = builder.build().map_err(error)?;
        tables::make_replaceable(session.context()).map_err(error)?;
        cluster.map_or(Ok(()), |address| connect(py, &session, address))?;
        Ok(Self(Threaded::new(session)))
    }

    /// Gives a query; or whether the session has changed, and which table.
    fn run(
        &self,
        py: Python,
        sql: &str,
        arguments: Vec<(String, Bound<PyAny>)>,
    ) -> PyResult<(Option<Query>, bool, Option<String>)> {
        let values = arguments.into_iter().map(|(name, value)| Ok((name, scalar(&value)?)));
        let (session, values) = (self.0.get()?, values.collect::<PyResult<Vec<_>>>()?);
        let result = wait_for_statement(py, session, session.sql_with(sql, values))?;
        let (has_altered, table) =
            (result.effect() == Effect::Altered, result.defined_table().map(str::to_owned));
        Ok((Query::of(py, result)?, has_altered, table))
    }

    fn prepare(&self, py: Python, sql: &str) -> PyResult<Statement> {
        let session = self.0.get()?;
        let prepared = wait(py, session.prepare(sql))?;
        Raised::default().raise(py, prepared.warnings())?;
        Ok(Statement(Threaded::new((session.clone(), prepared))))
    }

    fn register_rows(&self, py: Python, name: &str, source: &Bound<PyAny>) -> PyResult<()> {
        let stream = ffi::ImportedStream::new(source)?;
        let rows = py.detach(|| guarded(|| import::rows(stream)));
        let (schema, batches) = rows.map_err(Error::new_err)?.map_err(failed)?;
        self.replace_table(name, Arc::new(MemTable::try_new(schema, vec![batches]).map_err(error)?))
    }

    fn register_arrays(
        &self,
        name: &str,
        dims: Vec<(String, usize)>,
        variables: Vec<VariableTuple>,
        attributes: &str,
    ) -> PyResult<()> {
        let mut table = ArrayTable::new(format!("arrays of {name}")).attributes(attributes);
        for (dim, len) in &dims {
            table = table.dimension(dim, *len);
        }
        for described in variables {
            table = table.variable(variable(described, &dims)?);
        }
        self.replace_table(name, guarded(|| table.open()).map_err(Error::new_err)?.map_err(error)?)
    }

    fn register_function(&self, function: &Bound<PyAny>) -> PyResult<()> {
        functions::register(self.0.get()?.context(), function)
    }

    fn has_function(&self, name: &str) -> PyResult<bool> {
        Ok(functions::is_known(self.0.get()?.context(), name))
    }

    fn has_table(&self, name: &str) -> bool {
        self.0
            .in_any_process()
            .is_some_and(|session| session.context().table_exist(name).unwrap_or(false))
    }

    /// The rows of a table that is in memory. This needs no threads, and so works after a fork.
    fn rows_of(&self, name: &str) -> Option<Rows> {
        let session = self.0.in_any_process().filter(|_| self.has_table(name))?;
        let table = session.context().table_provider(name).now_or_never()?.ok()?;
        let mut batches = vec![RecordBatch::new_empty(table.schema())];
        for partition in &table.downcast_ref::<MemTable>()?.batches {
            batches.extend(partition.try_read().ok()?.iter().cloned());
        }
        Some(Rows(batches))
    }
}

impl Session {
    fn replace_table(&self, name: &str, table: Arc<dyn TableProvider>) -> PyResult<()> {
        tables::replace(self.0.get()?.context(), name, table).map_err(error)
    }
}

#[cfg(feature = "cluster")]
fn connect(py: Python, session: &latticeql::Session, address: &str) -> PyResult<()> {
    wait(py, latticeql::cluster::connect(session.context(), address))
}

#[cfg(not(feature = "cluster"))]
fn connect(_: Python, _: &latticeql::Session, _: &str) -> PyResult<()> {
    Err(Error::new_err("this latticeql was built without the cluster"))
}

fn variable(
    (name, numbers, parts, is_coordinate, attributes, calendar, bounds): VariableTuple,
    dims: &[(String, usize)],
) -> PyResult<Variable> {
    let mut parts = parts.iter().map(from_numpy).collect::<PyResult<Vec<_>>>()?.into_iter();
    let real = parts.next().ok_or_else(|| Error::new_err(format!("'{name}' has no values")))?;
    let mut variable =
        Variable::new(name, numbers.iter().map(|number| &dims[*number].0), real.values)
            .strides(real.strides)
            .bytes_as_booleans(real.is_boolean)
            .coordinate(is_coordinate)
            .attributes(attributes);
    if let Some(imaginary) = parts.next() {
        variable = variable.imaginary(imaginary.values);
    }
    if let Some(calendar) = calendar {
        variable = variable.calendar(calendar);
    }
    if let Some(bounds) = bounds {
        let numbers = cast(&from_numpy(&bounds)?.values, &DataType::Float64).map_err(failed)?;
        variable = variable.bounds(numbers.as_primitive::<Float64Type>().values().to_vec());
    }
    Ok(variable)
}

/// Waits for a statement that may write. If it fails or is interrupted, it cleans up before Python goes on.
fn wait_for_statement(
    py: Python,
    session: &latticeql::Session,
    statement: impl Future<Output = latticeql::Result<QueryResult>> + Send,
) -> PyResult<QueryResult> {
    wait(py, statement).inspect_err(|_| py.detach(|| session.wait_for_cleanup()))
}

#[pyclass(frozen, module = "latticeql._native")]
pub struct Statement(Threaded<(latticeql::Session, Prepared)>);

#[pymethods]
impl Statement {
    fn call(&self, py: Python, values: &Bound<PyTuple>) -> PyResult<Option<Query>> {
        let values = values.iter().map(|value| scalar(&value)).collect::<PyResult<Vec<_>>>()?;
        let (session, prepared) = self.0.get()?;
        Query::of(py, wait_for_statement(py, session, session.execute(prepared, &values))?)
    }
}
