//! Plans `at_points`: which of a grid's coordinates the points give, and what becomes of its other columns
//! and axes.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, plan_err};

use super::super::bound_grid::{BoundGrid, GridColumn};
use super::super::distances::is_continuous;
use crate::formats::dataset::FILL_KEY;
use crate::formats::options::{FromValue, Value};
use crate::warnings::warning;

/// The most coordinates to interpolate along. Each doubles the cells that a point reads.
const MAX_INTERPOLATED: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::query::tables::spatial) enum SamplingMethod {
    Nearest,
    Linear,
    /// Like `Linear`, but the tolerance says how near a label a point must be to take its value as it is.
    LinearOrAligned,
}

impl FromValue for SamplingMethod {
    fn expected() -> String {
        "'nearest' or 'linear'".to_owned()
    }

    fn from_value(value: &Value) -> Option<Self> {
        match String::from_value(value)?.to_lowercase().as_str() {
            "nearest" => Some(Self::Nearest),
            "linear" => Some(Self::Linear),
            _ => None,
        }
    }
}

/// Coordinates that are searched together, since they share axes.
pub(super) struct CoordinateSearch {
    /// Each coordinate, with the number of the points' column that matches it.
    pub coordinates: Vec<(GridColumn, usize)>,
    pub axes: Vec<usize>,
    /// Earlier axes that the coordinates were stored along, such as a model's time. They must not change
    /// along these.
    pub steady: Vec<usize>,
    pub is_interpolated: bool,
}

pub(in crate::query::tables::spatial) struct SamplingPlan {
    pub grid: BoundGrid,
    pub method: SamplingMethod,
    pub(super) searches: Vec<CoordinateSearch>,
    pub points: SchemaRef,
    /// The labels of the axes that stay.
    pub labels: Vec<GridColumn>,
    /// The other columns, each with whether it is interpolated.
    pub variables: Vec<(GridColumn, bool)>,
}

impl SamplingPlan {
    /// Matches the points to the grid.
    pub fn new(grid: BoundGrid, points: SchemaRef, method: SamplingMethod) -> Result<Self> {
        let (matched, others) = matched(&grid, &points)?;
        let searches = searches(matched, method)?;
        let is_searched = |axis: &usize| searches.iter().any(|search| search.axes.contains(axis));
        let (labels, variables): (Vec<_>, Vec<_>) = others.into_iter().partition(|column| {
            column.is_label && column.axes.len() == 1 && !is_searched(&column.axes[0])
        });
        let is_interpolated = |column: &GridColumn| {
            let along = |search: &CoordinateSearch| {
                search.is_interpolated && column.axes.contains(&search.axes[0])
            };
            column.field.data_type().is_numeric() && searches.iter().any(along)
        };
        let variables = variables
            .into_iter()
            .map(|column| (column.clone(), is_interpolated(&column)))
            .collect();
        Ok(Self { grid, searches, points, labels, variables, method })
    }

    /// The grid's coordinates that the points give.
    pub fn coordinates(&self) -> Vec<&Field> {
        let matched = self.searches.iter().flat_map(|search| &search.coordinates);
        matched.map(|(coordinate, _)| &coordinate.field).collect()
    }

    /// The points' columns, the other dimensions, then the variables.
    pub fn schema(&self) -> SchemaRef {
        let variable = |(column, is_interpolated): &(GridColumn, bool)| {
            let mut field = column.field.clone().with_nullable(true);
            if *is_interpolated {
                field.set_data_type(DataType::Float64);
                field.metadata_mut().remove(FILL_KEY);
            }
            field
        };
        let points = self.points.fields().iter().map(|field| field.as_ref().clone());
        let fields = points.chain(self.labels.iter().map(|column| column.field.clone()));
        let fields: Vec<_> = fields.chain(self.variables.iter().map(variable)).collect();
        Arc::new(Schema::new_with_metadata(fields, self.grid.metadata.clone()))
    }
}

type Matched = Vec<(GridColumn, usize)>;

/// The coordinates that the points give, and the grid's other columns.
fn matched(grid: &BoundGrid, points: &Schema) -> Result<(Matched, Vec<GridColumn>)> {
    let (mut matched, mut others) = (Vec::new(), grid.columns.clone());
    for (column, field) in points.fields().iter().enumerate() {
        let name = field.name();
        let alike = |column: &GridColumn| {
            column.is_coordinate() && column.field.name().eq_ignore_ascii_case(name)
        };
        match others
            .iter()
            .position(|column| column.field.name() == name)
            .or(others.iter().position(alike))
        {
            Some(at) if others[at].is_coordinate() => matched.push((others.remove(at), column)),
            Some(_) => {
                return plan_err!(
                    "both tables have '{name}', which is no coordinate along a dimension of the grid. Rename it in a subquery"
                );
            }
            None => {}
        }
    }
    if matched.is_empty() {
        return plan_err!(
            "no column of the points is named like a coordinate. The grid has: {}",
            grid.coordinate_names()
        );
    }
    warn_of_near_names(&others, points);
    Ok((matched, others))
}

/// Warns of other spellings of a coordinate: points with `lat` and `longitude` would get every `lon` of the
/// grid.
fn warn_of_near_names(unmatched: &[GridColumn], points: &Schema) {
    for coordinate in
        unmatched.iter().filter(|column| column.is_coordinate()).map(|column| column.field.name())
    {
        let spellings = [&["lon", "long", "lng", "longitude"][..], &["lat", "latitude"]];
        let is_among = |names: &[&str], name: &str| names.contains(&name.to_lowercase().as_str());
        let is_alike = |name: &&String| {
            spellings.iter().any(|names| is_among(names, coordinate) && is_among(names, name))
        };
        if let Some(name) = points.fields().iter().map(|field| field.name()).find(is_alike) {
            warning!(
                "the points' '{name}' is not matched to the grid's '{coordinate}'. Rename it in a subquery"
            );
        }
    }
}

fn searches(matched: Matched, method: SamplingMethod) -> Result<Vec<CoordinateSearch>> {
    let mut groups = Vec::<Matched>::new();
    for coordinate in matched {
        let last = coordinate.0.axes.last().copied();
        match groups.iter_mut().find(|group| group[0].0.axes.last().copied() == last) {
            Some(group) => group.push(coordinate),
            None => groups.push(vec![coordinate]),
        }
    }
    let searches =
        groups.into_iter().map(|group| search(group, method)).collect::<Result<Vec<_>>>()?;
    for (at, search) in searches.iter().enumerate() {
        if let Some(other) = searches[..at]
            .iter()
            .find(|other| other.axes.iter().any(|axis| search.axes.contains(axis)))
        {
            return ambiguous(&[other.coordinates.clone(), search.coordinates.clone()].concat());
        }
    }
    if searches.iter().filter(|search| search.is_interpolated).count() > MAX_INTERPOLATED {
        return plan_err!("'linear' takes at most {MAX_INTERPOLATED} coordinates");
    }
    Ok(searches)
}

fn names(coordinates: &[(GridColumn, usize)]) -> String {
    coordinates
        .iter()
        .map(|(column, _)| column.field.name().as_str())
        .collect::<Vec<_>>()
        .join(", ")
}

fn ambiguous<T>(coordinates: &[(GridColumn, usize)]) -> Result<T> {
    plan_err!(
        "{} all say where a point is along one dimension. Rename or leave out those that are not meant",
        names(coordinates)
    )
}

fn search(coordinates: Matched, method: SamplingMethod) -> Result<CoordinateSearch> {
    let first = &coordinates[0].0;
    let (steady, axes) = first.axes.split_at(first.axes.len().saturating_sub(coordinates.len()));
    let is_number = |(column, _): &(GridColumn, usize)| {
        column.field.data_type().is_numeric() && column.axes == first.axes
    };
    match coordinates.len() {
        1 if !first.is_label || first.axes.len() > 1 => {
            plan_err!(
                "'{}' alone does not place a point. Give the grid's other coordinate too",
                first.field.name()
            )
        }
        2 | 3 if method != SamplingMethod::Nearest && coordinates.iter().all(is_number) => {
            plan_err!(
                "'linear' needs a dimension for each coordinate, and {} share theirs. Use 'nearest'",
                names(&coordinates)
            )
        }
        count if count == 1 || (count <= 3 && coordinates.iter().all(is_number)) => {
            Ok(CoordinateSearch {
                is_interpolated: method != SamplingMethod::Nearest && is_continuous(&first.field),
                axes: axes.to_vec(),
                steady: steady.to_vec(),
                coordinates,
            })
        }
        _ => ambiguous(&coordinates),
    }
}
