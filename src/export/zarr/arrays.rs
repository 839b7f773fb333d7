//! The arrays of a new store: which they are, and which of them are coordinates.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;

use super::cells::{ResultCells, write_labels};
use super::options::ZarrWriteOptions;
use crate::export::dimensions::dimension_of;
use crate::formats::correlator::Kind;
use crate::formats::zarr::write::{ArraySpec, NewStore};
use crate::grid::from_rows::CellNumbering;

#[derive(Clone, Copy, PartialEq)]
enum ArrayRole {
    /// The coordinate of the dimension with this number.
    Dimension(usize),
    /// Any other coordinate, with the number of its column.
    Coordinate(usize),
    /// A data variable, with the number of its column.
    Variable(usize),
}

struct PlannedArray {
    field: FieldRef,
    role: ArrayRole,
    axes: Vec<usize>,
}

impl PlannedArray {
    fn is_labelled_by(&self, other: &Self) -> bool {
        matches!((self.role, other.role), (ArrayRole::Variable(_), ArrayRole::Coordinate(_)))
            && other.axes.iter().all(|axis| self.axes.contains(axis))
    }
}

pub(super) struct NewArrays<'a> {
    cells: &'a ResultCells,
    options: &'a ZarrWriteOptions,
    arrays: Vec<PlannedArray>,
    /// The query's columns, and any that a dimension needs to be found again.
    columns: Schema,
}

impl<'a> NewArrays<'a> {
    pub fn new(cells: &'a ResultCells, options: &'a ZarrWriteOptions) -> Result<Self> {
        let (dimensions, mut fields) = (&cells.dimensions, cells.schema.fields().to_vec());
        let other = |column: usize| {
            let role = match cells.is_coordinate(column) {
                true => ArrayRole::Coordinate(column),
                false => ArrayRole::Variable(column),
            };
            PlannedArray { field: fields[column].clone(), role, axes: cells.axes_of(column) }
        };
        let is_other = |column: &usize| dimension_of(dimensions, *column).is_none();
        let others: Vec<_> = (0..fields.len()).filter(is_other).map(other).collect();
        let spans_all = |array: &PlannedArray| array.axes.len() == dimensions.len();
        let is_full = CellNumbering::new(dimensions.iter().map(|dimension| dimension.len))
            .is_ok_and(|numbering| numbering.count <= cells.rows);
        if !is_full && !others.iter().any(spans_all) {
            return plan_err!(
                "these rows do not fill their grid, and have no value by which a missing cell would show. Add one, such as 1.0 AS present"
            );
        }

        // Plain positions need no coordinate if a variable shows that their dimension is there.
        let is_shown = others
            .iter()
            .any(|array| matches!(array.role, ArrayRole::Variable(_)) && spans_all(array));
        let mut arrays = Vec::new();
        for (axis, dimension) in dimensions
            .iter()
            .enumerate()
            .filter(|(_, dimension)| dimension.labels.is_some() || !is_shown)
        {
            let column = dimension.column.unwrap_or_else(|| {
                fields.push(Field::new(&dimension.name, DataType::Int64, false).into());
                fields.len() - 1
            });
            arrays.push(PlannedArray {
                field: fields[column].clone(),
                role: ArrayRole::Dimension(axis),
                axes: vec![axis],
            });
        }
        arrays.extend(others);
        Ok(Self {
            cells,
            options,
            arrays,
            columns: Schema::new_with_metadata(fields, cells.schema.metadata().clone()),
        })
    }

    fn spec<'s>(&'s self, array: &'s PlannedArray) -> ArraySpec<'s> {
        let (PlannedArray { field, role, axes }, dimensions) = (array, &self.cells.dimensions);
        let shape: Vec<_> = axes.iter().map(|&axis| dimensions[axis].len).collect();
        let width = field.data_type().primitive_width().unwrap_or(16);
        let (chunks, shards) =
            self.options.chunks(axes, &shape, width, !matches!(role, ArrayRole::Variable(_)));
        // xarray makes floats of integers that have a fill value.
        let may_be_missing = match role {
            ArrayRole::Dimension(_) => false,
            ArrayRole::Coordinate(_) => field.is_nullable(),
            ArrayRole::Variable(_) => true,
        };
        let is_measured =
            Kind::of_schema(&self.columns).map(Kind::value_column) == Some(field.name());
        let labels = self.arrays.iter().filter(|other| array.is_labelled_by(other));
        ArraySpec {
            field,
            dims: axes.iter().map(|&axis| dimensions[axis].name.as_str()).collect(),
            shape,
            chunks,
            shards,
            fill_value: self.options.fill_value.as_deref().filter(|_| may_be_missing),
            nan_is_value: is_measured && *field.data_type() == DataType::Float64,
            coordinates: labels.map(|other| other.field.name().as_str()).collect(),
        }
    }

    pub async fn write(&self, state: &SessionState, mut store: NewStore) -> Result<()> {
        let writers = self.arrays.iter().map(|array| store.add(&self.spec(array)));
        let writers = writers.collect::<Result<Vec<_>>>()?;
        let (cells, mut has_checked) = (self.cells, false);
        for (PlannedArray { role, axes, .. }, writer) in self.arrays.iter().zip(writers) {
            match *role {
                ArrayRole::Dimension(axis) => write_labels(&writer, &cells.labels(axis)?).await?,
                ArrayRole::Coordinate(column) | ArrayRole::Variable(column) => {
                    cells.write(state, column, axes, Arc::new(writer)).await?;
                    has_checked |= axes.len() == cells.dimensions.len();
                }
            }
        }
        if !has_checked {
            cells.check_unique(state).await?;
        }
        let is_unnamed = |array: &&PlannedArray| {
            matches!(array.role, ArrayRole::Coordinate(_))
                && !self.arrays.iter().any(|other| other.is_labelled_by(array))
        };
        let unnamed: Vec<_> = self
            .arrays
            .iter()
            .filter(is_unnamed)
            .map(|array| array.field.name().as_str())
            .collect();
        store.finish(&self.columns, &unnamed).await
    }
}
