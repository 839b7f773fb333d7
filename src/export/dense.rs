//! A query whose rows are all the cells of a grid, as dimensions and arrays over them.

use std::ops::Range;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, exec_err};
use datafusion::execution::SessionState;

use super::dimensions::Dimension;
use super::gather::LabelInterner;
use crate::formats::dataset::COORDINATE_KEY;
use crate::grid::{Column, Labels, Positions, Selection};
use crate::query::bind::grid_rows::GridRows;

/// A query whose rows fill a grid, and the axes of that grid that are its dimensions.
pub(super) struct DenseQuery {
    rows: GridRows,
    /// The grid's axis for each dimension, in rising order.
    axes: Vec<usize>,
}

impl DenseQuery {
    /// The column that names an axis: the one called like it, or else the first that it determines. A
    /// computed result names an axis only if no other column does, and only by its name, as in `min(time)
    /// AS time`.
    fn column_of(rows: &GridRows, names: &[&str], axis: usize) -> Option<usize> {
        let mut candidates =
            (0..names.len()).filter(|&column| rows.labelled_axis(column) == Some(axis));
        let name = rows.grid.axes()[axis].name.as_str();
        let result = names.iter().position(|other| *other == name).filter(|&column| {
            rows.columns[column].1 == Some(axis) && rows.selection.extent(axis) > 1
        });
        let labels = rows.grid.labels_of(axis).filter(|(column, _)| rows.grid.is_label(*column));
        let is_key = |&column: &usize| {
            rows.sources[column]
                .and_then(|source| rows.grid.index(source))
                .is_none_or(|(_, labels)| labels.trend().is_some_and(|trend| trend.strict))
        };
        candidates
            .clone()
            .find(|&column| names[column] == name)
            .or(candidates.clone().find(is_key))
            .or(candidates.next().filter(|_| candidates.next().is_none() && labels.count() == 1))
            .or(result)
    }

    /// The columns that are a grid's dimensions, if each has one. Scattered points keep the dimensions
    /// that they lie on.
    pub fn usual_dims(rows: &GridRows, names: &[&str]) -> Option<Vec<usize>> {
        let mut columns = Vec::new();
        for axis in rows.selection.free_axes() {
            let named = |name: &String| names.iter().position(|other| other == name);
            let mut axis_columns: Vec<_> =
                rows.grid.axes()[axis].points_of.iter().filter_map(named).collect();
            if axis_columns.is_empty() {
                axis_columns.extend(Self::column_of(rows, names, axis));
            }
            if axis_columns.is_empty() && rows.selection.extent(axis) != 1 {
                return None;
            }
            columns.extend(axis_columns);
        }
        Some(columns)
    }

    /// Finds the dimensions. `None` if the chosen columns are not the grid's axes in their order, each
    /// without repeats.
    pub fn new(
        rows: GridRows,
        names: &[&str],
        chosen: Option<&[usize]>,
    ) -> Result<Option<(Self, Vec<Dimension>)>> {
        let pairs: Vec<_> = match chosen {
            None if rows.grid.axes().iter().any(|axis| !axis.points_of.is_empty()) => {
                return Ok(None);
            }
            Some(chosen) => chosen
                .iter()
                .filter_map(|&column| Some((rows.columns[column].1?, Some(column))))
                .collect(),
            None => rows
                .selection
                .free_axes()
                .map(|axis| (axis, Self::column_of(&rows, names, axis)))
                .collect(),
        };
        let pairs: Vec<_> = pairs
            .into_iter()
            .filter(|(axis, column)| column.is_some() || rows.selection.extent(*axis) > 1)
            .collect();
        let cells: usize = pairs.iter().map(|(axis, _)| rows.selection.extent(*axis)).product();
        if !pairs.is_sorted_by(|a, b| a.0 < b.0)
            || cells != rows.selection.cells()
            || chosen.is_some_and(|chosen| chosen.len() != pairs.len())
        {
            return Ok(None);
        }
        let mut dimensions = Vec::new();
        for &(axis, column) in &pairs {
            let positions = rows.selection.positions(axis);
            let source = column.and_then(|column| rows.grid.index(rows.sources[column]?));
            let is_plain = positions.span() == (0..positions.len())
                && source.is_some_and(|(_, labels)| *labels == Labels::POSITIONS);
            let labels = column
                .filter(|_| !is_plain)
                .map(|column| rows.columns[column].0.on_axis(&rows.grid, positions))
                .transpose()?;
            if let Some(labels) = labels.as_ref().filter(|_| chosen.is_some())
                && LabelInterner::of(labels)?.len() < labels.len()
            {
                return Ok(None);
            }
            let mut name = column.map_or_else(
                || rows.grid.axes()[axis].name.clone(),
                |column| names[column].to_owned(),
            );
            let unloaded = names
                .iter()
                .position(|other| *other == name)
                .and_then(|column| rows.sources[column]);
            if unloaded.is_some_and(|source| {
                let is_along_others = |variable| (0..rows.grid.axes().len()).any(|other| other != axis && rows.grid.source().varies(variable, other));
                matches!(*rows.grid.column(source), Column::Value(variable) if !is_along_others(variable))
                    && rows.grid.schema().field(source).metadata().contains_key(COORDINATE_KEY)
            }) && column.is_none()
            {
                return exec_err!(
                    "the coordinate '{name}' is too large to load, and so cannot label a dimension. Raise the memory limit, or name the dims"
                );
            }
            while column.is_none() && names.contains(&name.as_str()) {
                name.push('_');
            }
            dimensions.push(Dimension { name, len: positions.len(), column, labels });
        }
        Ok(Some((Self { axes: pairs.iter().map(|(axis, _)| *axis).collect(), rows }, dimensions)))
    }

    pub fn cells(&self) -> usize {
        self.rows.selection.cells()
    }

    /// The dimension that a column labels.
    pub fn labelled_dimension(&self, column: usize) -> Option<usize> {
        self.dimension_along(self.rows.labelled_axis(column)?)
    }

    pub fn rows(&self) -> &GridRows {
        &self.rows
    }

    /// The grid's axis of a dimension.
    pub fn axis(&self, dimension: usize) -> usize {
        self.axes[dimension]
    }

    /// The dimension that a grid's axis is.
    pub fn dimension_along(&self, axis: usize) -> Option<usize> {
        self.axes.iter().position(|own| *own == axis)
    }

    /// The dimensions along which a column is not merely repeated.
    pub fn varies_along(&self, column: usize) -> Vec<usize> {
        let varies = |dimension: &usize| self.rows.varies(column, self.axes[*dimension]);
        match self.labelled_dimension(column) {
            Some(dimension) => vec![dimension],
            None => (0..self.axes.len()).filter(varies).collect(),
        }
    }

    /// The grid's cells for a region of an array over some dimensions.
    pub fn tile(&self, dimensions: &[usize], region: &[Range<usize>]) -> Selection {
        self.tile_of_ranks(dimensions, &Vec::from_iter(region.iter().cloned().map(Positions::from)))
    }

    /// Like [`Self::tile`], for any positions of the array.
    pub fn tile_of_ranks(&self, dimensions: &[usize], ranks: &[Positions]) -> Selection {
        self.rows.selection.map(|axis, positions| {
            let of_run = |run: &Range<usize>| {
                let start = positions.first_from(0, run.start).span().end;
                positions.first_from(start, run.len()).runs().to_vec()
            };
            match dimensions.iter().position(|&dimension| self.axes[dimension] == axis) {
                Some(at) => ranks[at].runs().iter().flat_map(of_run).collect(),
                None => positions.first_from(0, 1),
            }
        })
    }

    /// Reads some columns whole, over some dimensions.
    pub async fn read(
        &self,
        state: &SessionState,
        columns: &[usize],
        dimensions: &[usize],
    ) -> Result<Vec<ArrayRef>> {
        let whole: Vec<_> = dimensions
            .iter()
            .map(|&dimension| 0..self.rows.selection.extent(self.axes[dimension]))
            .collect();
        self.rows.gather(state, self.tile(dimensions, &whole), columns).await
    }
}
