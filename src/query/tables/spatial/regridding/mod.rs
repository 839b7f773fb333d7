//! `regrid`: a grid's values on the coordinates of another.
//!
//! [`dimensions`] pairs the coordinates of the two. The variables along them are [`sampled`] at the new labels, or
//! [`averaged`] over the new cells. Here they are put together again with the grid's other columns.

mod averaged;
mod dimensions;
mod sampled;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use self::dimensions::Regridding;
use super::bound_grid::{BoundGrid, GridColumn};
use super::distances::Tolerance;
use super::points::SamplingMethod;
use super::{Call, SpatialFunction};
use crate::formats::options::{FromValue, Value};
use crate::grid::Axis;
use crate::grid::ops::Lookup;
use crate::query::bind::Slice;
use crate::query::bind::join::arrange_axes::ArrangedSides;
use crate::query::bind::join::sides::{SideAxis, Sides};
use crate::query::tables::builders::Table;
use crate::query::tables::by_url::small_table_at;
use crate::query::tables::functions::Arguments;

#[derive(Clone, Copy, Debug)]
enum Method {
    Sampling(SamplingMethod),
    Conservative,
}

impl FromValue for Method {
    fn expected() -> String {
        "'nearest', 'linear' or 'conservative'".to_owned()
    }

    fn from_value(value: &Value) -> Option<Self> {
        match String::from_value(value)?.to_lowercase().as_str() {
            "nearest" => Some(Self::Sampling(SamplingMethod::Nearest)),
            "linear" => Some(Self::Sampling(SamplingMethod::LinearOrAligned)),
            "conservative" => Some(Self::Conservative),
            _ => None,
        }
    }
}

#[derive(Debug)]
struct Regrid {
    like: LogicalPlan,
    method: Method,
    dims: Option<Vec<String>>,
    tolerance: Tolerance,
}

pub(crate) fn regrid(state: &SessionState, mut arguments: Arguments) -> Table {
    let method =
        arguments.named.take("method")?.unwrap_or(Method::Sampling(SamplingMethod::Nearest));
    let (dims, tolerance) =
        (arguments.named.take("dims")?, arguments.named.take("tolerance")?.unwrap_or_default());
    let call = Call::new(&arguments, "the grid whose coordinates it is to have", state);
    let [grid, like] = call.tables(&arguments)?;
    call.block_on(async {
        let like = call
            .plan(like, async |paths| small_table_at(&call.state, call.name, paths).await)
            .await?;
        call.table(call.grid(grid, arguments).await?, Regrid { like, method, dims, tolerance })
            .await
    })
}

/// What an axis of the regridded variables stands for.
#[derive(Clone, Debug, PartialEq)]
enum Place {
    /// An axis of the grid.
    Kept(usize),
    /// The cells of some axes of the other grid, in C order.
    New(Vec<usize>),
}

/// The variables on their new axes.
struct Regridded {
    variables: BoundGrid,
    /// One for each free axis.
    places: Vec<Place>,
}

#[async_trait]
impl SpatialFunction for Regrid {
    fn other_input(&self) -> Option<&LogicalPlan> {
        Some(&self.like)
    }

    async fn schema(&self, grid: &LogicalPlan, state: &SessionState) -> Result<SchemaRef> {
        Ok(self.bind(grid, &HashSet::new(), state).await?.0)
    }

    async fn bind(
        &self,
        grid: &LogicalPlan,
        _: &HashSet<&str>,
        state: &SessionState,
    ) -> Result<(SchemaRef, Slice)> {
        let grid = BoundGrid::of(grid, state).await?;
        let regridding = Regridding::new(grid, &self.like, self.dims.as_deref(), state).await?;
        self.tolerance
            .check(&Vec::from_iter(regridding.dimensions.iter().map(|dim| &dim.old.field)))?;
        let regridded = match self.method {
            Method::Sampling(method) => {
                sampled::sampled(&regridding, method, &self.tolerance, state).await?
            }
            Method::Conservative => averaged::averaged(&regridding, &self.tolerance, state).await?,
        };
        assembled(&regridding, &regridded)
    }
}

/// The numbers of the three sides of the result.
const REGRIDDED: usize = 0;
const KEPT: usize = 1;
const LIKE: usize = 2;

/// Each column of the result with its side. The new coordinates stand in the places of the old.
fn columns(regridding: &Regridding, regridded: &BoundGrid) -> Result<Vec<(usize, GridColumn)>> {
    let (mut columns, mut new_axes) = (Vec::new(), Some(regridding.further_labels()));
    for column in &regridding.grid.columns {
        if regridding.is_moved(column) {
            columns.extend(new_axes.take().into_iter().flatten().map(|labels| (LIKE, labels)));
        }
        let dimension = regridding.dimensions.iter().find(|dim| dim.old.name() == column.name());
        let variable = regridded.columns.iter().find(|variable| variable.name() == column.name());
        columns.extend(match dimension {
            Some(dimension) => Some((LIKE, dimension.new.clone())),
            None if !regridding.is_moved(column) => Some((KEPT, column.clone())),
            None => variable.map(|variable| (REGRIDDED, variable.clone())),
        });
    }
    let mut names = HashSet::new();
    if let Some((_, twice)) =
        columns.iter().find(|(_, column)| !names.insert(column.name().to_owned()))
    {
        return plan_err!(
            "the result would have '{}' twice. Rename one in a subquery",
            twice.name()
        );
    }
    Ok(columns)
}

fn assembled(
    regridding: &Regridding,
    Regridded { variables, places }: &Regridded,
) -> Result<(SchemaRef, Slice)> {
    let (columns, grids) =
        (columns(regridding, variables)?, [variables, &regridding.grid, &regridding.like]);
    let sides = Sides::new((0..grids.len()).map(|side| {
        let own =
            columns.iter().filter(|column| column.0 == side).map(|(_, column)| column.expr.clone());
        Slice { columns: own.collect(), mask: Vec::new(), ..grids[side].cells.clone() }
    }))?;
    let of_place = |place: &Place| match place {
        Place::Kept(axis) => vec![SideAxis { side: KEPT, axis: *axis }],
        Place::New(axes) => axes.iter().map(|&axis| SideAxis { side: LIKE, axis }).collect(),
    };
    let origins = Vec::from_iter(places.iter().flat_map(of_place));
    let number = |origin: SideAxis| origins.iter().position(|other| *other == origin);
    let lookup = |own: SideAxis| match own.side {
        REGRIDDED => {
            Some(match Vec::from_iter(of_place(&places[own.axis]).into_iter().filter_map(number)) {
                axes if axes.len() == 1 => Lookup::Same(axes[0]),
                axes => Lookup::Table { axes, ranks: (0..sides.extent(own) as u32).collect() },
            })
        }
        _ => number(own).map(Lookup::Same),
    };
    let axis = |origin: &SideAxis| Axis {
        len: sides.extent(*origin),
        ..sides.0[origin.side].grid.axes()[origin.axis].clone()
    };
    let arranged = ArrangedSides::onto(&sides, origins.iter().map(axis).collect(), lookup);

    let mut of_sides = Vec::from_iter(sides.0.iter().map(|side| side.columns.iter()));
    let exprs = columns.iter().filter_map(|(side, _)| of_sides[*side].next().cloned()).collect();
    let fields: Vec<Field> = columns.into_iter().map(|(_, column)| column.field).collect();
    let schema = Arc::new(Schema::new_with_metadata(fields, regridding.grid.metadata.clone()));
    Ok((schema, arranged.into_slice(&sides, exprs, Vec::new())?))
}
