//! `in_regions`: a row for each cell of a grid in each region, with the area that they share.

mod pairs;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::Float64Array;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, ident, lit};

use self::pairs::Pairs;
use super::bound_grid::BoundGrid;
use super::{Call, SpatialFunction, rows_of};
use crate::formats::options::Value;
use crate::formats::regions::{Features, RegionFormat, from_table};
use crate::grid::ops::SmallTable;
use crate::grid::{Axis, Column, Labels};
use crate::query::bind::Slice;
use crate::query::bind::join::arrange_axes::{ArrangedSides, Arrangement};
use crate::query::bind::join::sides::Sides;
use crate::query::settings::storage;
use crate::query::tables::builders::Table;
use crate::query::tables::by_url::small_table_at;
use crate::query::tables::functions::{Argument, Arguments};
use crate::query::tables::unnamed::unused_name;
use crate::storage::{Location, redact};

const WEIGHT: &str = "weight";

#[derive(Debug)]
enum InRegions {
    File(RegionFormat, Location),
    /// With the table's name for messages.
    Table(Box<LogicalPlan>, String),
}

pub(crate) fn in_regions(state: &SessionState, arguments: Arguments) -> Table {
    let call = Call::new(&arguments, "the regions", state);
    let ([grid, regions], state) = (call.tables(&arguments)?, &call.state);
    let (name, file) = match &regions {
        Argument::Value(Value::Scalar(path)) => {
            (redact(path), RegionFormat::of_path(path).map(|format| (format, path.clone())))
        }
        Argument::Table(name) => (name.to_string(), None),
        _ => ("the table of regions".to_owned(), None),
    };
    call.block_on(async {
        let function = match file {
            Some((format, path)) => InRegions::File(format, storage(state, None)?.locate(&path)?),
            None => {
                let open = async |paths| small_table_at(state, call.name, paths).await;
                InRegions::Table(Box::new(call.plan(regions, open).await?), name)
            }
        };
        call.table(call.grid(grid, arguments).await?, function).await
    })
}

impl InRegions {
    async fn features(&self, state: &SessionState) -> Result<Features> {
        match self {
            Self::File(format, file) => format.read(file, &storage(state, None)?).await,
            Self::Table(plan, name) => {
                from_table(name.clone(), rows_of(plan, "regions", state).await?)
            }
        }
    }
}

/// The properties, the grid's columns and the weight. A property whose name is taken gets `region_` before it.
fn schema(features: &Features, grid: &BoundGrid) -> Result<SchemaRef> {
    if grid.columns.iter().any(|column| column.name() == WEIGHT) {
        return plan_err!("the grid has a column '{WEIGHT}' already. Rename it in a subquery");
    }
    let weight = Field::new(WEIGHT, DataType::Float64, true);
    let mut fields =
        Vec::from_iter(grid.columns.iter().map(|column| column.field.clone()).chain([weight]));
    let (properties, later) = (features.properties.schema(), fields.len());
    for property in properties.fields() {
        let is_taken = |name: &str| fields.iter().any(|field| field.name() == name);
        let name = match is_taken(property.name()) {
            true => unused_name(&format!("region_{}", property.name()), |name| {
                is_taken(name) || properties.index_of(name).is_ok()
            }),
            false => property.name().clone(),
        };
        fields.push(Field::clone(property).with_name(name));
    }
    fields.rotate_left(later);
    Ok(Arc::new(Schema::new_with_metadata(fields, grid.metadata.clone())))
}

#[async_trait]
impl SpatialFunction for InRegions {
    fn other_input(&self) -> Option<&LogicalPlan> {
        if let Self::Table(plan, _) = self { Some(plan) } else { None }
    }

    async fn schema(&self, grid: &LogicalPlan, state: &SessionState) -> Result<SchemaRef> {
        let grid = BoundGrid::of(grid, state).await?;
        grid.latitude_and_longitude()?;
        schema(&self.features(state).await?, &grid)
    }

    async fn bind(
        &self,
        grid: &LogicalPlan,
        used: &HashSet<&str>,
        state: &SessionState,
    ) -> Result<(SchemaRef, Slice)> {
        let (grid, features) = (BoundGrid::of(grid, state).await?, self.features(state).await?);
        let (schema, pairs) =
            (schema(&features, &grid)?, Pairs::find(&grid, &features, state).await?);
        let mut regions = Slice::whole(Arc::new(SmallTable::grid(features.properties, None)?));
        // Each property that is used is repeated for each cell.
        for (column, field) in regions.columns.iter_mut().zip(schema.fields()) {
            if !used.contains(field.name().as_str()) {
                *column = lit(ScalarValue::try_new_null(field.data_type())?);
            }
        }
        Ok((schema, joined(grid.cells, regions, pairs)?))
    }
}

/// Joins cells to their regions. The pairs become one axis, in the place of the first that locates a cell.
fn joined(cells: Slice, regions: Slice, Pairs { tuples, areas }: Pairs) -> Result<Slice> {
    let (order, located) = (cells.chunk_by_chunk(&tuples), tuples.axes_of(0));
    let axis = cells.selection.free_axes().filter(|axis| *axis < located[0].axis).count();
    let sides = Sides::new([cells, regions])?;
    let points_of = located.iter().map(|axis| sides.name(*axis).to_owned()).collect();
    let points = Axis { points_of, ..Axis::new("point", tuples.len) };
    let arrangement = Arrangement::listed(tuples.take(&order), located[0], points);
    let columns = [&sides.0[1].columns[..], &sides.0[0].columns].concat();
    let arranged = ArrangedSides::new(&sides, vec![arrangement], 0)?;
    let mut pairs = arranged.into_slice(&sides, columns, sides.0[0].mask.clone())?;

    let areas = Float64Array::from_iter(
        order.iter().map(|pair| Some(areas[*pair as usize]).filter(|area| !area.is_nan())),
    );
    let name = unused_name(WEIGHT, |name| pairs.grid.schema().index_of(name).is_ok());
    let weights = Column::Index { axis, labels: Labels::from_array(Arc::new(areas)) };
    let added = vec![(Field::new(&name, DataType::Float64, true), weights)];
    pairs.grid =
        Arc::new(pairs.grid.with_source(pairs.grid.source().clone(), added).with_last_as_result());
    pairs.columns.push(ident(name));
    Ok(pairs)
}
