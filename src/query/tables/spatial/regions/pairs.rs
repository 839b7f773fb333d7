//! Lists the cells of each region, with the area that they share.

use datafusion::common::{Result, plan_err, resources_err};
use datafusion::execution::SessionState;

use super::super::bound_grid::{BoundGrid, GridColumn};
use super::super::curved_cells::CurvedCells;
use crate::formats::regions::Features;
use crate::grid::Pacer;
use crate::grid::spatial::{CellIndex, CentreIndex, Region, areas_within};
use crate::query::bind::join::sides::SideAxis;
use crate::query::bind::join::tuples::{Tuples, most_tuples};
use crate::query::settings::budget;
use crate::warnings::warning;

/// A warning names so many regions.
const MOST_NAMED: usize = 5;

/// Pairs of a cell and a region. The grid is their side 0, and the regions are side 1.
pub(super) struct Pairs {
    pub tuples: Tuples,
    /// In square metres, or NaN if a cell's is unknown.
    pub areas: Vec<f64>,
}

enum Cells {
    /// With the number of longitudes.
    Rectilinear([CellIndex; 2], usize),
    /// With each cell's area.
    Curved(CentreIndex, Vec<f64>),
}

impl Cells {
    /// The cells, and the axes that locate them.
    async fn of(grid: &BoundGrid, state: &SessionState) -> Result<(Self, Vec<usize>)> {
        let [latitude, longitude] = &grid.latitude_and_longitude()?;
        if let (Some(y), Some(x)) = (latitude.labelled_axis(), longitude.labelled_axis())
            && y != x
        {
            let indices =
                [index(grid, latitude, state).await?, index(grid, longitude, state).await?];
            return Ok((Self::Rectilinear(indices, grid.cells.selection.extent(x)), vec![y, x]));
        }
        let cells = CurvedCells::new(grid, [latitude.clone(), longitude.clone()], state).await?;
        let areas =
            if cells.centres[0].is_empty() { Vec::new() } else { cells.areas(state).await? };
        let centres = CentreIndex::new(&cells.centres[0], &cells.centres[1]);
        Ok((Self::Curved(centres, areas), cells.axes))
    }

    /// Visits each cell of a region, with its number in C order and its area in the region.
    fn visit(
        &self,
        region: &Region,
        mut visit: impl FnMut(usize, f64) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Rectilinear([rows, columns], row_len) => {
                areas_within(region, [rows, columns], |[row, column], area| {
                    visit(row * row_len + column, area)
                })
            }
            Self::Curved(centres, areas) => {
                centres.within(region).into_iter().try_for_each(|cell| visit(cell, areas[cell]))
            }
        }
    }
}

async fn index(grid: &BoundGrid, column: &GridColumn, state: &SessionState) -> Result<CellIndex> {
    let cells = grid.axis_cells(column, state).await?;
    match cells.bounds.cells[..] {
        [[low, high]] if low == high => plan_err!(
            "{} has one '{}' and no bounds, so its cells have no area",
            grid.origin(),
            column.name()
        ),
        _ => Ok(cells.index),
    }
}

impl Pairs {
    pub async fn find(grid: &BoundGrid, features: &Features, state: &SessionState) -> Result<Self> {
        let ((cells, axes), most) = (Cells::of(grid, state).await?, most_tuples(budget(state)));
        let (mut found, mut empty, mut pacer) = (Vec::new(), Vec::new(), Pacer::new());
        let lengths = Vec::from_iter(axes.iter().map(|axis| grid.cells.selection.extent(*axis)));
        let axes = axes.into_iter().map(|axis| SideAxis { side: 0, axis });
        let mut pairs = Self::none(axes.chain([SideAxis { side: 1, axis: 0 }]).collect());
        for feature in 0..features.properties.num_rows() {
            let region = features.region(feature)?;
            warn_of_long_edge(&region, features, feature);
            cells.visit(&region, |cell, area| {
                found.push((cell, area));
                match pairs.areas.len() + found.len() > most {
                    true => resources_err!(
                        "in_regions: the regions have more than {most} cells, which do not fit the memory limit. Take fewer regions at a time"
                    ),
                    false => Ok(()),
                }
            })?;
            empty.extend(found.is_empty().then_some(feature));
            found.sort_unstable_by_key(|(cell, _)| *cell);
            found.drain(..).for_each(|(cell, area)| pairs.push(cell, &lengths, feature, area));
            pacer.pace().await;
        }
        if grid.cells.selection.cells() > 0 {
            warn_of_empty(&empty, features);
        }
        Ok(pairs)
    }

    fn none(axes: Vec<SideAxis>) -> Self {
        Self { tuples: Tuples::unmatched(axes, 0), areas: Vec::new() }
    }

    fn push(&mut self, mut cell: usize, lengths: &[usize], feature: usize, area: f64) {
        for (ranks, len) in self.tuples.ranks.iter_mut().zip(lengths).rev() {
            ranks.push((cell % len) as u32);
            cell /= len;
        }
        self.tuples.ranks[lengths.len()].push(feature as u32);
        self.tuples.len += 1;
        self.areas.push(area);
    }
}

fn warn_of_long_edge(region: &Region, features: &Features, feature: usize) {
    if let Some([from, to]) = region.long_edge() {
        warning!(
            "{}: {} has an edge from the longitude {from} to {to}, which goes the long way round. For the short way, write {} for {}",
            features.origin,
            features.describe(feature),
            from.min(to) + 360.0,
            from.min(to)
        );
    }
}

fn warn_of_empty(empty: &[usize], features: &Features) {
    let named =
        Vec::from_iter(empty.iter().take(MOST_NAMED).map(|feature| features.describe(*feature)));
    let (origin, named) = (&features.origin, named.join(", "));
    match empty.len() {
        0 => {}
        1 => warning!("{origin}: {named} meets no cell of the grid, and has no rows"),
        count if count <= MOST_NAMED => {
            warning!("{origin}: {named} meet no cell of the grid, and have no rows")
        }
        count => warning!(
            "{origin}: {named} and {} more meet no cell of the grid, and have no rows",
            count - MOST_NAMED
        ),
    }
}
