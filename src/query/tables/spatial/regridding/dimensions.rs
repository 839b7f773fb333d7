//! Pairs the coordinates that are regridded with those of the other table.

use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::super::angles::{kind_of, only_of_kind, units_of};
use super::super::bound_grid::{BoundGrid, GridColumn};
use super::super::rows_of;
use crate::formats::dataset::{CALENDAR_KEY, COORDINATE_KEY, to_metadata};
use crate::grid::ops::Zip;
use crate::grid::spatial::AxisKind;
use crate::grid::{Axis, Column, Grid, Labels, Metadata};
use crate::query::bind::Slice;

/// One coordinate in the grid and in the other table.
pub(super) struct Dimension {
    pub old: GridColumn,
    pub new: GridColumn,
}

pub(super) struct Regridding {
    pub grid: BoundGrid,
    /// The grid that has the new coordinates.
    pub like: BoundGrid,
    pub dimensions: Vec<Dimension>,
}

impl Regridding {
    pub async fn new(
        grid: BoundGrid,
        like: &LogicalPlan,
        dims: Option<&[String]>,
        state: &SessionState,
    ) -> Result<Self> {
        let old = match dims {
            Some([]) => return plan_err!("dims names no coordinate"),
            Some(names) => names.iter().map(|name| named(&grid, name)).collect::<Result<_>>()?,
            None => Vec::from(grid.latitude_and_longitude()?),
        };
        let like = match BoundGrid::if_grid(like, state).await? {
            Ok(like) if like.cells.mask.is_empty() && like.cells.selection.cells() > 0 => like,
            _ => grid_of_labels(like, &old, state).await?,
        };
        let mut dimensions = Vec::<Dimension>::new();
        for old in old {
            if dimensions.iter().any(|dim| dim.old.name() == old.name()) {
                return plan_err!("dims names '{}' twice", old.name());
            }
            let candidates = Vec::from_iter(
                like.columns.iter().filter(|column| !column.axes.is_empty()).cloned(),
            );
            let new =
                counterpart(&old, &candidates, |column| (&column.field, column.is_label))?.clone();
            dimensions.push(Dimension { old, new });
        }
        Ok(Self { grid, like, dimensions })
    }

    /// Whether a column of the grid differs along an axis that is replaced. A curvilinear coordinate replaces its last
    /// two, since it may be stored for each time.
    pub fn is_moved(&self, column: &GridColumn) -> bool {
        let replaced = self.dimensions.iter().flat_map(|dim| dim.old.axes.iter().rev().take(2));
        replaced.into_iter().any(|axis| column.axes.contains(axis))
    }

    /// The variables that are regridded. The grid's further coordinates along those axes describe the old cells.
    pub fn variables(&self) -> impl Iterator<Item = &GridColumn> {
        let is_dimension =
            |column: &GridColumn| self.dimensions.iter().any(|dim| dim.old.name() == column.name());
        self.grid.columns.iter().filter(move |column| {
            self.is_moved(column) && !column.is_coordinate() && !is_dimension(column)
        })
    }

    /// The columns of the new axes that are not among the new coordinates, such as `y` and `x` of a curvilinear grid.
    pub fn further_labels(&self) -> Vec<GridColumn> {
        let is_further = |column: &&GridColumn| {
            column.labelled_axis().is_some_and(|axis| {
                self.like.cells.grid.axes()[axis].name == column.name()
                    && self.dimensions.iter().any(|dim| dim.new.axes.contains(&axis))
                    && self.dimensions.iter().all(|dim| dim.new.name() != column.name())
            })
        };
        self.like.columns.iter().filter(is_further).cloned().collect()
    }

    /// Whether a dimension has an axis of its own in both grids.
    pub fn is_rectilinear(&self, dimension: &Dimension) -> bool {
        let others = self.dimensions.iter().filter(|other| !std::ptr::eq(*other, dimension));
        let shares =
            |a: &GridColumn, b: &GridColumn| a.axes.iter().any(|axis| b.axes.contains(axis));
        dimension.old.labelled_axis().is_some()
            && dimension.new.axes.len() == 1
            && !others.into_iter().any(|other| {
                shares(&other.old, &dimension.old) || shares(&other.new, &dimension.new)
            })
    }
}

fn named(grid: &BoundGrid, name: &str) -> Result<GridColumn> {
    let exact = grid.coordinates().find(|column| column.name() == name);
    let found = exact
        .or_else(|| grid.coordinates().find(|column| column.name().eq_ignore_ascii_case(name)));
    found.cloned().ok_or_else(|| {
        plan_datafusion_err!(
            "{} has no coordinate '{name}'. It has: {}",
            grid.origin(),
            grid.coordinate_names()
        )
    })
}

/// The other table's column for a coordinate: that of its name, or its latitude or longitude, or that of its
/// standard name. `describe` gives a column's field, and whether it labels an axis.
fn counterpart<'a, T>(
    old: &GridColumn,
    columns: &'a [T],
    describe: impl Fn(&T) -> (&Field, bool) + Copy,
) -> Result<&'a T> {
    let find =
        |is_it: &dyn Fn(&Field) -> bool| columns.iter().find(|column| is_it(describe(column).0));
    let standard_name = old.field.metadata().get("standard_name");
    let found =
        match (find(&|field| field.name().eq_ignore_ascii_case(old.name())), kind_of(&old.field)) {
            (Some(namesake), _) => Some(namesake),
            (None, AxisKind::Plain) => standard_name.and_then(|name| {
                find(&|field| field.metadata().get("standard_name") == Some(name))
            }),
            (None, kind) => only_of_kind(columns.iter(), kind, describe)?,
        };
    let Some(found) = found else {
        let names = Vec::from_iter(columns.iter().map(|column| describe(column).0.name().as_str()));
        return plan_err!(
            "the second table has no coordinate like '{}'. It has: {}",
            old.name(),
            names.join(", ")
        );
    };
    check_units(&old.field, describe(found).0).map(|()| found)
}

/// Levels in Pa would be looked up among those in hPa. Angles are converted.
fn check_units(old: &Field, new: &Field) -> Result<()> {
    let plain = |field: &Field| {
        let units = field.metadata().get("units")?.trim().to_lowercase();
        Some(match units.trim_end_matches('s') {
            "mb" | "mbar" | "millibar" => "hpa".to_owned(),
            "meter" | "metre" => "m".to_owned(),
            other => other.to_owned(),
        })
    };
    match (plain(old), plain(new)) {
        (Some(a), Some(b)) if a != b && kind_of(old) == AxisKind::Plain => plan_err!(
            "'{}' is in '{}' in the first table, and in '{}' in the second. Convert one in a subquery",
            old.name(),
            old.metadata()["units"],
            new.metadata()["units"]
        ),
        _ => Ok(()),
    }
}

/// Makes a grid of a table that is none: each coordinate gets an axis with its distinct values, in rising order.
async fn grid_of_labels(
    table: &LogicalPlan,
    old: &[GridColumn],
    state: &SessionState,
) -> Result<BoundGrid> {
    let (mut axes, mut columns) = (Vec::new(), Vec::new());
    let given = Vec::from_iter(
        table.schema().columns().into_iter().zip(table.schema().fields().iter().cloned()),
    );
    for coordinate in old {
        let (column, _) = counterpart(coordinate, &given, |(_, field)| (field, true))?;
        let column = Expr::Column(column.clone());
        let rows = LogicalPlanBuilder::from(table.clone()).project([column.clone()])?;
        let distinct = rows
            .filter(column.clone().is_not_null())?
            .distinct()?
            .sort([column.sort(true, false)])?;
        let labels = rows_of(&distinct.build()?, "labels", state).await?;
        let mut field = labels.schema().field(0).clone().with_nullable(false);
        if field.metadata().is_empty() {
            field.set_metadata(meaning(&coordinate.field, &field));
        }
        let column = Column::Index {
            axis: axes.len(),
            labels: Labels::from_array(labels.column(0).clone()),
        };
        axes.push(Axis::new(field.name(), labels.num_rows()));
        columns.push((field, column));
    }
    // It has no variables to read.
    let grid = Arc::new(Grid::try_new(
        axes,
        columns,
        Metadata::new(),
        Arc::new(Zip::new(Vec::new(), Vec::new())),
    )?);
    BoundGrid::new(Slice::whole(grid.clone()), grid.schema())
}

/// What new labels inherit from a coordinate. Plain numbers for a latitude or a longitude are degrees.
fn meaning(old: &Field, new: &Field) -> Metadata {
    let mut attributes = serde_json::Map::new();
    for key in ["standard_name", "long_name", "units", "axis", "positive"] {
        attributes
            .extend(old.metadata().get(key).map(|value| (key.to_owned(), value.as_str().into())));
    }
    attributes.extend(units_of(kind_of(old)).map(|units| ("units".to_owned(), units.into())));
    let mut metadata = to_metadata(&attributes);
    metadata.insert(COORDINATE_KEY.to_owned(), "true".to_owned());
    metadata.extend(
        old.metadata().clone().remove_entry(CALENDAR_KEY).filter(|_| new.data_type().is_string()),
    );
    metadata
}
