//! Finds the axes that some grids have together, and lays a grid's columns onto them.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array, make_comparator};
use datafusion::arrow::compute::{SortOptions, cast, concat, sort_to_indices, take};
use datafusion::arrow::datatypes::Field;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::Result;

use super::super::concat::common_type;
use super::super::open::CALENDAR_KEY;
use super::super::options::Alignment;
use super::super::{is_latitude, may_be_longitude};
use super::Part;
use crate::errors::problem;
use crate::formats::time::Calendar;
use crate::grid::ops::{Lookup, NO_RANK, Reindex, Zip};
use crate::grid::{Axis, Column, Grid, Labels, Metadata};
use crate::warnings::warning;

/// One dimension of several parts.
#[derive(Clone)]
pub(super) struct CommonAxis {
    pub axis: Axis,
    /// Its coordinate, if it has one.
    coordinate: Option<(Field, Labels)>,
    /// For each part whose labels are not the common ones, its position at each of those.
    ranks: Vec<Option<Vec<u32>>>,
}

/// The column of a dimension's stored labels.
fn coordinate_of(grid: &Grid, name: &str) -> Option<(Field, ArrayRef)> {
    let (column, field) = grid.schema().column_with_name(name)?;
    match grid.index(column)? {
        (_, Labels::Array(labels, _)) => Some((field.clone(), labels.clone())),
        _ => None,
    }
}

impl CommonAxis {
    /// An axis that is left as each part has it.
    pub fn unaligned(axis: Axis) -> Self {
        Self { axis, coordinate: None, ranks: Vec::new() }
    }

    /// Aligns the dimension of this name in the parts that have it. The first of them is `first`.
    pub fn of(parts: &[Part], first: &Part, axis: &Axis, align: Alignment) -> Result<Self> {
        let (name, coordinate) = (&axis.name, coordinate_of(&first.grid, &axis.name));
        let mut labels = Vec::new();
        for (number, part) in parts.iter().enumerate() {
            let Some(own) = part.grid.axes().iter().find(|own| own.name == *name) else { continue };
            let differs = |what: String| problem(&part.name, format!("{what} than {}", first.name));
            match (&coordinate, coordinate_of(&part.grid, name)) {
                (None, None) if own.len == axis.len => {}
                (Some((usual, _)), Some((field, own))) if go_together(usual, &field) => {
                    labels.push((number, own));
                }
                (Some(_), Some(_)) => {
                    return Err(differs(format!("its '{name}' has another type or calendar")));
                }
                _ => {
                    return Err(differs(format!(
                        "its '{name}' cannot be aligned by labels, and has another length or coordinate"
                    )));
                }
            }
        }
        let Some((field, _)) = coordinate else { return Ok(Self::unaligned(axis.clone())) };
        let widen = |common, (_, own): &(_, ArrayRef)| {
            common_type(&common, own.data_type()).unwrap_or(common)
        };
        let data_type = labels.iter().fold(field.data_type().clone(), widen);
        for (_, own) in &mut labels {
            *own = cast(own, &data_type)?;
        }
        let mut ranks = vec![None; parts.len()];
        let common = match labels.iter().find(|(_, own)| own != &labels[0].1) {
            None => labels[0].1.clone(),
            Some((other, _)) if align == Alignment::Outer => {
                warn_of_other_grid(&field, first, &parts[*other]);
                union(parts, name, &labels, &mut ranks)?
            }
            Some((other, own)) => {
                return Err(problem(
                    &parts[*other].name,
                    format!(
                        "its variables have {} along '{name}', but those of {} have {}. align => 'outer' gives a table with the labels of all",
                        describe(own)?,
                        first.name,
                        describe(&labels[0].1)?
                    ),
                ));
            }
        };
        let (axis, has_nulls) = (Axis::new(name, common.len()), common.null_count() > 0);
        let field = field.with_data_type(data_type).with_nullable(has_nulls);
        Ok(Self { axis, coordinate: Some((field, Labels::from_array(common))), ranks })
    }
}

fn go_together(a: &Field, b: &Field) -> bool {
    let calendar = |field: &Field| Calendar::parse(field.metadata().get(CALENDAR_KEY)?);
    common_type(a.data_type(), b.data_type()).is_some() && calendar(a) == calendar(b)
}

fn warn_of_other_grid(field: &Field, first: &Part, other: &Part) {
    let is_called_latitude = ["lat", "latitude"].contains(&field.name().to_lowercase().as_str());
    if is_called_latitude
        || is_latitude(field.metadata())
        || may_be_longitude(field.name(), field.metadata())
    {
        warning!(
            "{} has another '{}' than {}. The table mingles their grids, whose cells then have false areas. Read them apart, and regrid one",
            other.name,
            field.name(),
            first.name
        );
    }
}

fn describe(labels: &ArrayRef) -> Result<String> {
    let Some(last) = labels.len().checked_sub(1) else { return Ok("no labels".to_owned()) };
    let [first, last] = [array_value_to_string(labels, 0)?, array_value_to_string(labels, last)?];
    Ok(format!("{} labels from {first} to {last}", labels.len()))
}

/// Each of the parts' labels once, in rising order unless the first part's fall. This sets the parts' ranks.
fn union(
    parts: &[Part],
    name: &str,
    labels: &[(usize, ArrayRef)],
    ranks: &mut [Option<Vec<u32>>],
) -> Result<ArrayRef> {
    let all = concat(&Vec::from_iter(labels.iter().map(|(_, own)| own.as_ref())))?;
    let owners =
        labels.iter().flat_map(|(part, own)| (0..own.len() as u32).map(|rank| (*part, rank)));
    let owners = Vec::from_iter(owners);
    let descending =
        Labels::from_array(labels[0].1.clone()).trend().is_some_and(|trend| trend.descending);
    let order = sort_to_indices(&all, Some(SortOptions { descending, nulls_first: false }), None)?;
    let compare = make_comparator(&all, &all, SortOptions::default())?;
    let equals =
        Vec::from_iter(order.values().chunk_by(|a, b| compare(*a as usize, *b as usize).is_eq()));
    for (position, rows) in equals.iter().enumerate() {
        for row in *rows {
            let (part, rank) = owners[*row as usize];
            let slot =
                &mut ranks[part].get_or_insert_with(|| vec![NO_RANK; equals.len()])[position];
            if std::mem::replace(slot, rank) != NO_RANK {
                let label = array_value_to_string(&all, *row as usize)?;
                let cause = format!(
                    "its variables have {name} = {label} twice, and cannot be aligned. If the files are members, add concat_dim => 'member'"
                );
                return Err(problem(&parts[part].name, cause));
            }
        }
    }
    for (part, own) in labels {
        let own_ranks = ranks[*part].get_or_insert_with(|| vec![NO_RANK; equals.len()]);
        if own_ranks.iter().copied().eq(0..own.len() as u32) {
            ranks[*part] = None;
        }
    }
    Ok(take(&all, &UInt32Array::from_iter_values(equals.iter().map(|rows| rows[0])), None)?)
}

/// Builds a grid on common axes, from columns of the parts.
pub(super) struct Aligned<'a> {
    axes: &'a [CommonAxis],
    pub columns: Vec<(Field, Column)>,
    inputs: Vec<Arc<Reindex>>,
    variables: Vec<(usize, usize)>,
}

impl<'a> Aligned<'a> {
    /// Starts with the coordinates of the axes.
    pub fn new(axes: &'a [CommonAxis]) -> Self {
        let column = |(axis, common): (usize, &CommonAxis)| {
            let (field, labels) = common.coordinate.clone()?;
            Some((field, Column::Index { axis, labels }))
        };
        let columns = axes.iter().enumerate().filter_map(column).collect();
        Self { axes, columns, inputs: Vec::new(), variables: Vec::new() }
    }

    /// Adds a column of the part with this number. It has gaps only along its own dimensions.
    pub fn add(&mut self, field: Field, part: usize, grid: &Arc<Grid>, column: usize) {
        let lookup = |own: usize| {
            let axis =
                self.axes.iter().position(|common| common.axis.name == grid.axes()[own].name)?;
            match self.axes[axis].ranks.get(part).cloned().flatten() {
                Some(_) if grid.is_broadcast(column, own) => None,
                Some(ranks) => Some(Lookup::Table { axes: vec![axis], ranks }),
                None => Some(Lookup::Same(axis)),
            }
        };
        let placed = match grid.index(column).map(|(own, labels)| (lookup(own), labels)) {
            Some((Some(Lookup::Same(axis)), labels)) => {
                return self.columns.push((field, Column::Index { axis, labels: labels.clone() }));
            }
            _ => Column::Value(self.variables.len()),
        };
        let shape = self.axes.iter().map(|common| common.axis.len).collect();
        self.variables.push((self.inputs.len(), column));
        self.inputs.push(Arc::new(Reindex::of(grid.clone(), &grid.select_all(), shape, lookup)));
        self.columns.push((field.with_nullable(true), placed));
    }

    pub fn finish(self, metadata: Metadata) -> Result<Grid> {
        let axes = self.axes.iter().map(|common| common.axis.clone()).collect();
        let source = Zip::new(self.inputs, self.variables).keeping_dimensions(true);
        Grid::try_new(axes, self.columns, metadata, Arc::new(source))
    }
}
