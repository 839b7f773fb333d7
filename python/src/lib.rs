//! The native half of the Python package. It converts values and waits; the work is the library's.

mod ffi;
mod from_python;
mod functions;
mod import;
mod numpy;
mod query;
mod session;
mod tables;
mod to_python;
mod waiting;
mod warnings;
mod windows;

use std::ffi::OsString;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: latticeql::CommandAllocator = latticeql::CommandAllocator;

pyo3::create_exception!(
    latticeql,
    Error,
    pyo3::exceptions::PyException,
    "A statement has failed. The message is the one that the command would print."
);
pyo3::create_exception!(
    latticeql,
    Warning,
    pyo3::exceptions::PyUserWarning,
    "A statement has run, but perhaps not as it was meant."
);

fn error(cause: impl Into<latticeql::Error>) -> PyErr {
    Error::new_err(cause.into().to_string())
}

/// Runs the command, and gives its exit status.
#[pyfunction]
fn main(py: Python, words: Vec<OsString>) -> u8 {
    py.detach(|| latticeql::run_command(words))
}

#[pyfunction]
fn statements(script: &str) -> Vec<String> {
    latticeql::statements(script)
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", module.py().get_type::<Error>())?;
    module.add("Warning", module.py().get_type::<Warning>())?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(statements, module)?)?;
    module.add_function(wrap_pyfunction!(waiting::forked, module)?)?;
    module.add_function(wrap_pyfunction!(waiting::generation, module)?)?;
    module.add_class::<session::Session>()?;
    module.add_class::<session::Statement>()?;
    module.add_class::<query::Query>()?;
    module.add_class::<query::Rows>()?;
    module.add_class::<windows::Windows>()?;
    module.add_class::<windows::Pending>()
}
