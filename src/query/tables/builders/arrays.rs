//! The builder of tables over a host's own arrays.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::catalog::TableProvider;
use datafusion::common::Result;

use crate::formats::host::chunks::{self, ChunkSource};
use crate::formats::host::variables::{self, Variable};
use crate::grid::Axis;
use crate::query::GridTable;

/// Makes a table of a host's own arrays, with one row for each cell. It is a grid like a Zarr store, so
/// filters, aggregates, joins and windows along its axes run on the arrays.
///
/// ```
/// use std::sync::Arc;
///
/// use latticeql::arrays::{ArrayTable, Variable};
/// use latticeql::datafusion::arrow::array::{Float32Array, Int32Array};
///
/// let values = Float32Array::from(vec![280.0, 281.5, 279.0, 290.0, 291.0, 289.5]);
/// let table = ArrayTable::new("forecast")
///     .axis("level", Arc::new(Int32Array::from(vec![850, 1000])))
///     .dimension("member", 3)
///     .variable(Variable::new("t", ["level", "member"], Arc::new(values)))
///     .open()?;
/// latticeql::Session::new()?.context().register_table("forecast", table)?;
/// # Ok::<_, latticeql::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ArrayTable {
    name: String,
    dims: Vec<Axis>,
    variables: Vec<Variable>,
    attributes: String,
}

impl ArrayTable {
    /// Starts a table of arrays in memory. Plans and errors call them by this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), dims: Vec::new(), variables: Vec::new(), attributes: "{}".into() }
    }

    /// Adds a dimension, which runs faster than those before it. Its column shows the variable of the same
    /// name, or else the positions from 0.
    pub fn dimension(mut self, name: impl Into<String>, len: usize) -> Self {
        self.dims.push(Axis::new(name, len));
        self
    }

    /// Adds a dimension with one label for each position.
    pub fn axis(self, name: &str, labels: ArrayRef) -> Self {
        self.dimension(name, labels.len()).variable(Variable::new(name, [name], labels))
    }

    /// Adds a column.
    pub fn variable(mut self, variable: Variable) -> Self {
        self.variables.push(variable);
        self
    }

    /// Sets the table's attributes, as a JSON object.
    pub fn attributes(self, json: impl Into<String>) -> Self {
        Self { attributes: json.into(), ..self }
    }

    /// Makes the table.
    ///
    /// # Errors
    ///
    /// If a variable does not fit its dimensions, or a name occurs twice.
    pub fn open(self) -> Result<Arc<dyn TableProvider>> {
        let grid = variables::grid(self.name, self.dims, &self.variables, &self.attributes)?;
        Ok(Arc::new(GridTable::new(grid)))
    }

    /// Makes a table of arrays that are read chunk by chunk. Plans and errors call them by this name.
    ///
    /// # Errors
    ///
    /// If the chunk shape does not fit the axes, a chunk would take more than 1 GiB, or a name occurs twice.
    pub fn open_source(
        name: impl Into<String>,
        source: impl ChunkSource,
    ) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(GridTable::new(chunks::grid(name.into(), source)?)))
    }
}
