//! The arrays of an export: which they are, and which of them are coordinates. [`forms`] chooses how each is stored,
//! and [`references`] adds those that their attributes name.

mod forms;
mod references;

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, plan_err};

use super::ArrayExport;
use super::cells::{ResultCells, write_whole};
use crate::export::dimensions::dimension_of;
use crate::formats::correlator::Kind;
use crate::formats::dataset::encoding::{ArraySpec, NewDataset, tick_and_calendar};
use crate::formats::dataset::{COLUMNS_KEY, StoredForm, attributes};
use crate::formats::json::Object;
use crate::formats::{EXPORT_VERSION, EXPORT_VERSION_KEY};
use crate::grid::Axis;
use crate::grid::from_rows::CellNumbering;

enum ArrayRole {
    /// The coordinate of the dimension with this number.
    Dimension(usize),
    /// Any other coordinate, with the number of its column.
    Coordinate(usize),
    /// A data variable, with the number of its column.
    Variable(usize),
    /// Bounds or a grid mapping, with their values and any dimension that the result lacks.
    Companion(ArrayRef, Option<Axis>),
}

struct PlannedArray {
    field: FieldRef,
    role: ArrayRole,
    axes: Vec<usize>,
    attributes: Object,
    form: Option<StoredForm>,
}

impl PlannedArray {
    fn new(field: FieldRef, role: ArrayRole, axes: Vec<usize>) -> Self {
        Self { attributes: attributes::of(field.metadata()), field, role, axes, form: None }
    }

    fn name(&self) -> &str {
        self.field.name()
    }

    fn is_variable(&self) -> bool {
        matches!(self.role, ArrayRole::Variable(_))
    }

    fn is_labelled_by(&self, other: &Self) -> bool {
        self.is_variable()
            && matches!(other.role, ArrayRole::Coordinate(_))
            && other.axes.iter().all(|axis| self.axes.contains(axis))
    }
}

pub(super) struct NewArrays<'a> {
    export: &'a ArrayExport<'a>,
    cells: ResultCells,
    arrays: Vec<PlannedArray>,
    /// Whether every cell has a row.
    is_full: bool,
}

impl<'a> NewArrays<'a> {
    pub async fn new(export: &'a ArrayExport<'a>, cells: ResultCells) -> Result<Self> {
        let is_full = CellNumbering::new(cells.dimensions.iter().map(|dimension| dimension.len))
            .is_ok_and(|numbering| numbering.count <= cells.rows);
        let mut plan = Self { export, arrays: arrays_of(&cells, is_full)?, cells, is_full };
        plan.follow_references().await?;
        export
            .options
            .check_columns(&Vec::from_iter(plan.arrays.iter().map(|array| &*array.field)))?;
        plan.choose_forms()?;
        Ok(plan)
    }

    fn names(&self) -> Vec<&str> {
        self.arrays.iter().map(PlannedArray::name).collect()
    }

    /// The query's column that an array holds.
    fn column_of(&self, array: &PlannedArray) -> Option<usize> {
        match array.role {
            ArrayRole::Dimension(dim) => self.cells.dimensions[dim].column,
            ArrayRole::Coordinate(column) | ArrayRole::Variable(column) => Some(column),
            ArrayRole::Companion(..) => None,
        }
    }

    fn spec<'s>(&'s self, array: &'s PlannedArray) -> ArraySpec<'s> {
        let (PlannedArray { field, role, axes, .. }, options) = (array, &self.export.options);
        let dimensions = axes.iter().map(|&axis| &self.cells.dimensions[axis]);
        let (mut dims, mut shape): (Vec<_>, Vec<_>) =
            dimensions.map(|dimension| (dimension.name.as_str(), dimension.len)).unzip();
        let width = field.data_type().primitive_width().unwrap_or(16);
        let (chunks, shards) = match role {
            ArrayRole::Companion(_, own_dim) => {
                dims.extend(own_dim.iter().map(|dim| dim.name.as_str()));
                shape.extend(own_dim.iter().map(|dim| dim.len));
                (options.chunks_of_companion(axes, &shape), None)
            }
            _ => options.chunks(axes, &shape, width, !array.is_variable()),
        };
        let is_measured =
            Kind::of_schema(&self.cells.schema).map(Kind::value_column) == Some(field.name());
        ArraySpec {
            field,
            dims,
            shape,
            chunks,
            shards,
            attributes: array.attributes.clone(),
            changes: options.attributes.of_columns.get(array.name()).cloned().unwrap_or_default(),
            form: array.form.clone(),
            fill_value: self.fill_value_of(array),
            nan_is_value: is_measured && *field.data_type() == DataType::Float64,
            is_axis: matches!(role, ArrayRole::Dimension(_) | ArrayRole::Companion(..)),
        }
    }

    /// The user's `fill_value`, if an array may need it: xarray makes floats of integers that have one.
    fn fill_value_of(&self, array: &PlannedArray) -> Option<&str> {
        let may_be_missing = match array.role {
            ArrayRole::Dimension(_) | ArrayRole::Companion(..) => false,
            ArrayRole::Coordinate(_) => array.field.is_nullable(),
            ArrayRole::Variable(_) => true,
        };
        self.export.options.fill_value.as_deref().filter(|_| may_be_missing)
    }

    /// The first dimension, if it is a time.
    pub fn record_dimension(&self) -> Option<String> {
        let first = self.cells.dimensions.first()?;
        tick_and_calendar(self.cells.schema.field(first.column?)).map(|_| first.name.clone())
    }

    pub async fn write(&self, dataset: &mut dyn NewDataset) -> Result<()> {
        let writers = self.arrays.iter().map(|array| dataset.add(&self.spec(array)));
        let writers = writers.collect::<Result<Vec<_>>>()?;
        let (cells, state, mut has_checked) = (&self.cells, self.export.state, false);
        for (PlannedArray { role, axes, .. }, writer) in self.arrays.iter().zip(writers) {
            match role {
                ArrayRole::Dimension(axis) => write_whole(&writer, &cells.labels(*axis)?).await?,
                ArrayRole::Companion(values, _) => write_whole(&writer, values).await?,
                ArrayRole::Coordinate(column) | ArrayRole::Variable(column) => {
                    cells.write(state, *column, axes, Arc::new(writer)).await?;
                    has_checked |= axes.len() == cells.dimensions.len();
                }
            }
        }
        if !has_checked {
            cells.check_unique(state).await?;
        }
        Ok(())
    }

    /// The attributes of the store's group, or of the file.
    pub fn group_attributes(&self) -> Object {
        let mut attributes = attributes::of(self.cells.schema.metadata());
        attributes::change(&mut attributes, &self.export.options.attributes.of_file);
        // The query's columns, and any that a dimension needs to be found again.
        let mut columns =
            Vec::from_iter(self.cells.schema.fields().iter().map(|field| field.name().as_str()));
        let is_added = |array: &&PlannedArray| matches!(array.role, ArrayRole::Dimension(dim) if self.cells.dimensions[dim].column.is_none());
        columns.extend(self.arrays.iter().filter(is_added).map(PlannedArray::name));
        attributes.insert(COLUMNS_KEY.to_owned(), columns.into());
        let is_unnamed = |array: &&PlannedArray| {
            matches!(array.role, ArrayRole::Coordinate(_))
                && !self.arrays.iter().any(|other| other.is_labelled_by(array))
        };
        let unnamed = self.arrays.iter().filter(is_unnamed).map(PlannedArray::name);
        references::set_coordinates(&mut attributes, unnamed);
        attributes.insert(EXPORT_VERSION_KEY.to_owned(), EXPORT_VERSION.into());
        attributes
    }

    /// Warns of what a published copy lacks, and gives its number of rows.
    pub fn finish(self) -> usize {
        let ArrayExport { inputs, target, .. } = self.export;
        inputs.warn_of_left_out(&self.cells.schema, &self.names(), target);
        self.cells.rows
    }
}

/// The arrays of a result's dimensions, and then those of its other columns.
fn arrays_of(cells: &ResultCells, is_full: bool) -> Result<Vec<PlannedArray>> {
    let (dimensions, fields) = (&cells.dimensions, cells.schema.fields());
    let other = |column: usize| {
        let role = match cells.is_coordinate(column) {
            true => ArrayRole::Coordinate(column),
            false => ArrayRole::Variable(column),
        };
        PlannedArray::new(fields[column].clone(), role, cells.axes_of(column))
    };
    let is_other = |column: &usize| dimension_of(dimensions, *column).is_none();
    let others: Vec<_> = (0..fields.len()).filter(is_other).map(other).collect();
    let spans_all = |array: &PlannedArray| array.axes.len() == dimensions.len();
    if !is_full && !others.iter().any(spans_all) {
        return plan_err!(
            "these rows do not fill their grid, and have no value by which a missing cell would show. Add one, such as 1.0 AS present"
        );
    }
    // Plain positions need no coordinate if a variable shows that their dimension is there.
    let is_shown = others.iter().any(|array| array.is_variable() && spans_all(array));
    let labelled = dimensions
        .iter()
        .enumerate()
        .filter(|(_, dimension)| dimension.labels.is_some() || !is_shown);
    let coordinates = labelled.map(|(axis, dimension)| {
        let positions = || Field::new(&dimension.name, DataType::Int64, false).into();
        let field = dimension.column.map_or_else(positions, |column| fields[column].clone());
        PlannedArray::new(field, ArrayRole::Dimension(axis), vec![axis])
    });
    Ok(coordinates.chain(others).collect())
}
