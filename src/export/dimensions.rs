//! The dimensions of a query's result, and which of its columns are coordinates.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Field;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Dependency, Result, plan_err};
use datafusion::logical_expr::LogicalPlan;

use crate::formats::dataset::COORDINATE_KEY;
use crate::grid::from_rows::CellNumbering;
use crate::query::bind::grid_rows::GridRows;

#[derive(Clone, Debug)]
pub(super) struct Dimension {
    pub name: String,
    pub len: usize,
    /// The query's column that shows the dimension's labels.
    pub column: Option<usize>,
    /// The labels; `None` for plain positions, which need no coordinate.
    pub labels: Option<ArrayRef>,
}

impl Dimension {
    pub fn of_labels(name: &str, column: usize, labels: ArrayRef) -> Self {
        let (name, len) = (name.to_owned(), labels.len());
        Self { name, len, column: Some(column), labels: Some(labels) }
    }
}

/// Finds the columns that `dims` names. Fails if two columns have one name, since arrays are known by their
/// names alone.
pub(super) fn chosen_dims(names: &[&str], dims: Option<&[String]>) -> Result<Option<Vec<usize>>> {
    if let Some((_, twice)) =
        names.iter().enumerate().find(|(at, name)| names[..*at].contains(name))
    {
        return plan_err!("the query has two columns '{twice}'. Rename one with AS");
    }
    let mut columns = Vec::new();
    for name in dims.unwrap_or_default() {
        let exact = names.iter().position(|other| other == name);
        match exact.or(names.iter().position(|other| other.eq_ignore_ascii_case(name))) {
            Some(column) if columns.contains(&column) => {
                return plan_err!("dims names a column twice");
            }
            Some(column) => columns.push(column),
            None => {
                let known = names.join(", ");
                return plan_err!("dims names '{name}', but the query's columns are {known}");
            }
        }
    }
    Ok(dims.map(|_| columns))
}

/// Sets of columns that are known to tell a query's rows apart, as the keys of its groups do.
pub(super) fn unique_keys(query: &LogicalPlan) -> impl Iterator<Item = Vec<usize>> {
    // A row's number is a key too, and no dimension.
    let has_window =
        query.exists(|step| Ok(matches!(step, LogicalPlan::Window(_)))).unwrap_or(true);
    let keys = query.schema().functional_dependencies().iter();
    let unique =
        keys.filter(move |dependency| dependency.mode == Dependency::Single && !has_window);
    unique.map(|dependency| dependency.source_indices.clone()).filter(|keys| !keys.is_empty())
}

/// The dimension that a column is.
pub(super) fn dimension_of(dims: &[Dimension], column: usize) -> Option<usize> {
    dims.iter().position(|dim| dim.column == Some(column))
}

/// Whether a column says where a cell is: it is a dimension, labels an axis, or was stored as a coordinate.
pub(super) fn is_coordinate(
    column: usize,
    field: &Field,
    dims: &[Dimension],
    grid: Option<&GridRows>,
) -> bool {
    dimension_of(dims, column).is_some()
        || grid.is_some_and(|grid| grid.labelled_axis(column).is_some())
        || field.metadata().contains_key(COORDINATE_KEY)
}

/// Numbers the cells of an array over some of the dimensions.
pub(super) fn cells_over(dims: &[Dimension], axes: &[usize]) -> Result<CellNumbering> {
    CellNumbering::new(axes.iter().map(|axis| dims[*axis].len))
}
