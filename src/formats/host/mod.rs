//! A host's own arrays as a grid, with the meaning that they would have in a Zarr store: whole in memory
//! ([`variables`]), or read chunk by chunk ([`chunks`]).

pub(crate) mod chunks;
pub(crate) mod variables;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::common::Result;

use super::dataset::{arrange_columns, metadata_of_json};
use crate::errors::problem;
use crate::grid::{Axis, Column, Grid, Source};

/// The grid of some columns over `dims`, with these attributes in JSON.
fn grid(
    dims: Vec<Axis>,
    columns: Vec<(Field, Column)>,
    attributes: &str,
    source: Arc<dyn Source>,
) -> Result<Grid> {
    let invalid = |cause| problem(source.name(), cause);
    require_unique("dimensions", dims.iter().map(|dim| &dim.name)).map_err(invalid)?;
    require_unique("arrays", columns.iter().map(|(field, _)| field.name())).map_err(invalid)?;
    let columns = arrange_columns(columns, &dims, 0, false).map_err(invalid)?;
    let metadata = metadata_of_json(attributes).map_err(invalid)?;
    // A table of scalars has one row.
    let axes = if dims.is_empty() { vec![Axis::new("", 1)] } else { dims };
    Grid::try_new(axes, columns, metadata, source)
}

fn require_unique<'a>(
    kind: &str,
    mut names: impl Iterator<Item = &'a String>,
) -> Result<(), String> {
    let mut seen = HashSet::new();
    let repeated = names.find(|name| !seen.insert(*name));
    repeated.map_or(Ok(()), |name| Err(format!("two {kind} are called '{name}'")))
}
