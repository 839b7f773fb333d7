//! Aggregates a grid by groups of positions. Each tile of groups is reduced from its cells when it is read.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;

use super::diagonals::DiagonalReader;
use super::rechunk::rechunk;
use crate::grid::exec::{Access, Driver, Tiles};
use crate::grid::reduce::{Aggregates, Grouping, ReduceJob, Reducer};
use crate::grid::{
    Budget, ChunkGrid, Grid, Input, Layout, Overlap, ReadRequest, Reader, Selection, Source,
    Tiling, concat_columns,
};

/// The bytes of running totals in one tile of groups, so that they stay in a core's own cache.
const STATE_BYTES: usize = 256 << 10;

/// The cells that are reduced at a time.
const TILE_CELLS: usize = 32 << 10;

/// A tile of large chunks is worked on this many cells at a time, so that what is computed stays in the
/// cache.
const STRETCH_CELLS: usize = 8 << 10;

/// Beyond these bytes of totals, groups that share only a few chunks with their neighbours go to separate tiles.
const LARGE_STATE_BYTES: usize = 32 << 20;

/// Reading the input more often than this takes longer than rechunking it.
const MAX_READINGS: usize = 3;

/// The source of a grid of groups. Its variables are the outputs of its aggregates.
#[derive(Debug)]
pub(crate) struct Reduction {
    pub aggregates: Aggregates,
    pub grouping: Grouping,
    pub budget: Budget,
}

impl Reduction {
    /// How the groups of some outputs are tiled. If the totals of groups that share chunks are so large that the
    /// input would be read many times, it is rechunked instead, and that grid comes second.
    fn plan(&self, outputs: &[usize]) -> (Layout, Option<Arc<Grid>>) {
        let jobs = self.aggregates.jobs(outputs);
        let cell_bytes = self.aggregates.state_bytes(&jobs, self.grouping.largest());
        let (grid, cores) = (&self.aggregates.grid, self.budget.cores);
        let stored = grid.layout(&grid.variables(self.aggregates.columns(&jobs)));
        let cut = |overlap| {
            let axes = self.grouping.axes.iter().zip(&stored.chunk_grids);
            axes.map(|(groups, stored)| groups.chunk_grid(stored, overlap)).collect()
        };
        let mut layout = Layout {
            chunk_grids: cut(Overlap::None),
            cell_bytes,
            min_tile_cells: STATE_BYTES / cell_bytes,
            max_tile_cells: self.budget.gathered_totals().max(STATE_BYTES) / cell_bytes,
            ..stored.clone()
        };
        let fitting = self.budget.totals() / (cell_bytes + result_bytes(outputs));
        if layout.chunk_cells() > fitting.min(LARGE_STATE_BYTES / cell_bytes) {
            layout.chunk_grids = cut(Overlap::Slight);
        }
        let (sharing, most) =
            (layout.chunk_cells(), (fitting / 2 / cores).max(layout.min_tile_cells));
        if sharing.saturating_mul(cores).min(self.grouping.count()) <= fitting {
            return (layout, None);
        }
        if sharing.div_ceil(most.max(1)) <= MAX_READINGS {
            layout.limit_chunks(most);
            return (layout, None);
        }
        let whole_groups = self.grouping.axes.iter().map(|groups| groups.cuts().longest());
        let chunk_grids = whole_groups.map(ChunkGrid::of_length).collect();
        let input = rechunk(grid, chunk_grids, layout.max_tile_cells * self.grouping.largest());
        // Such a tile is made a few groups at a time, and so holds only their results.
        let results = Layout::flat(layout.chunk_grids.len(), result_bytes(outputs));
        (Layout { min_tile_cells: STATE_BYTES / results.cell_bytes / 4, ..results }, Some(input))
    }
}

/// The bytes of one group's size and outputs.
fn result_bytes(outputs: &[usize]) -> usize {
    8 + 8 * outputs.len()
}

#[async_trait]
impl Source for Reduction {
    fn name(&self) -> String {
        "groups of".to_owned()
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        vec![self.aggregates.input(&self.grouping.selection)]
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        self.plan(variables).0
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn reads_per_cell(&self) -> usize {
        self.aggregates.grid.source().reads_per_cell().saturating_mul(self.grouping.largest())
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        let (jobs, cells) =
            (self.aggregates.jobs(&request.variables), self.grouping.cells_of(&request.selection));
        let rechunked = self.plan(&request.variables).1;
        Ok(Arc::new(DiagonalReader(GroupReader(Pass::new(self, request, jobs, cells, rechunked)?))))
    }
}

/// Reads tiles of groups. It holds the first pass, which all of them share.
struct GroupReader(Arc<Pass>);

#[async_trait]
impl Reader for GroupReader {
    async fn read(&self, groups: &Selection) -> Result<Vec<ArrayRef>> {
        // How far DataFusion's states grow shows only now. If too far, fewer groups are made at a time.
        let (mut open, mut parts, mut pass) =
            (vec![groups.clone()], Vec::new(), Some(self.0.clone()));
        while let Some(groups) = open.pop() {
            let pass =
                pass.take().map_or_else(|| self.0.again(self.0.jobs.clone(), &groups), Ok)?;
            if let Some([first, second]) = halves(&groups).filter(|_| pass.is_too_large(&groups)) {
                open.extend([second, first]);
                continue;
            }
            match (pass.outputs(&groups).await, halves(&groups)) {
                (Err(error), Some([first, second])) if self.0.has_outgrown(&error) => {
                    open.extend([second, first])
                }
                (outputs, _) => parts.push(outputs?),
            }
        }
        concat_columns(&parts)
    }
}

/// Splits the groups in two along their first long axis, keeping C order.
fn halves(groups: &Selection) -> Option<[Selection; 2]> {
    let axis = (0..groups.rank()).find(|axis| groups.extent(*axis) > 1)?;
    let mut subsets = groups.positions(axis).split(groups.extent(axis).div_ceil(2));
    Some([subsets.next()?, subsets.next()?].map(|positions| {
        let mut half = groups.clone();
        half.set(axis, positions);
        half
    }))
}

/// One pass over the input's cells, for some jobs.
#[derive(Clone)]
struct Pass {
    reduction: Arc<Reduction>,
    request: ReadRequest,
    jobs: Vec<ReduceJob>,
    /// The variables that the jobs read from the underlying grid.
    variables: Vec<usize>,
    layout: Layout,
    /// What reads the underlying grid, or `None` without jobs.
    cells: Option<Driver>,
    /// Whether that has a copy of the cells, which later passes read too.
    is_rechunked: bool,
}

/// Some groups, and how their cells are shared out.
struct GroupTile {
    groups: Selection,
    sizes: Arc<[usize]>,
    tiling: Arc<Tiling>,
    parts: usize,
}

type Reducers = Vec<Box<dyn Reducer>>;

/// A part's reducers, and the memory by which they have grown.
type States = (Reducers, Option<MemoryReservation>);

fn merged(parts: Vec<States>) -> Result<(Reducers, Vec<Option<MemoryReservation>>)> {
    let (parts, reservations): (Vec<_>, _) = parts.into_iter().unzip();
    let mut parts = parts.into_iter();
    let mut merged = parts.next().unwrap_or_default();
    for part in parts {
        merged.iter_mut().zip(part).try_for_each(|(reducer, other)| reducer.merge(other))?;
    }
    Ok((merged, reservations))
}

/// Two parts even when every core has a partition: a core that finishes early takes one over.
fn most_parts(request: &ReadRequest) -> usize {
    request.allowance.threads.max(2)
}

impl Pass {
    fn new(
        reduction: Arc<Reduction>,
        request: ReadRequest,
        jobs: Vec<ReduceJob>,
        selection: Selection,
        rechunked: Option<Arc<Grid>>,
    ) -> Result<Arc<Self>> {
        let grid = rechunked.as_ref().unwrap_or(&reduction.aggregates.grid);
        let variables = grid.variables(reduction.aggregates.columns(&jobs));
        let layout = grid.layout(&variables);
        let tiling = Tiling::new(selection.clone(), &layout, TILE_CELLS);
        let stored = ReadRequest { selection, variables: variables.clone(), ..request.clone() };
        let keeps_values = jobs.iter().any(|job| job.method.keeps_arguments());
        let access = if keeps_values { Access::Read } else { Access::View };
        let driver = || Driver::new(grid, stored, &tiling, most_parts(&request), access);
        // Each job's arguments are made of the values.
        let with_arguments =
            |driver: Driver| Driver { cell_bytes: driver.cell_bytes + 8 * jobs.len(), ..driver };
        let cells = (!jobs.is_empty()).then(driver).transpose()?.map(with_arguments);
        let is_rechunked = rechunked.is_some();
        Ok(Arc::new(Self { reduction, request, jobs, variables, layout, cells, is_rechunked }))
    }

    fn again(&self, jobs: Vec<ReduceJob>, groups: &Selection) -> Result<Arc<Self>> {
        if self.is_rechunked {
            return Ok(Arc::new(Self { jobs, ..self.clone() }));
        }
        let cells = self.reduction.grouping.cells_of(groups);
        Self::new(self.reduction.clone(), self.request.clone(), jobs, cells, None)
    }

    /// Whether some groups have more cells than one tile of a rechunked input.
    fn is_too_large(&self, groups: &Selection) -> bool {
        self.is_rechunked
            && groups.cells() * self.reduction.grouping.largest() > self.layout.min_tile_cells
    }

    fn uses_accumulators(&self) -> bool {
        self.jobs.iter().any(|job| job.method.uses_accumulator())
    }

    fn has_outgrown(&self, error: &DataFusionError) -> bool {
        self.uses_accumulators()
            && matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
    }

    /// Computes the outputs for some groups, in this pass and as many more as it takes.
    async fn outputs(mut self: Arc<Self>, groups: &Selection) -> Result<Vec<ArrayRef>> {
        let (sizes, mut done) = (Arc::from(self.reduction.grouping.sizes(groups)), Vec::new());
        while let Some(driver) = &self.cells {
            let (work, _held) = self.share_out(groups, &sizes)?;
            let reduce = |tiles| self.clone().reduce(work.clone(), tiles);
            let (reducers, _grown) =
                merged(driver.share_out(&work.tiling, work.parts, reduce).await?)?;
            match Aggregates::finish(self.jobs.clone(), reducers, &sizes, &mut done)? {
                open if open.is_empty() => break,
                open => self = self.again(open, groups)?,
            }
        }
        let column = |output: &usize| self.reduction.aggregates.column(*output, &done, &sizes);
        self.request.variables.iter().map(column).collect()
    }

    fn share_out(
        &self,
        groups: &Selection,
        sizes: &Arc<[usize]>,
    ) -> Result<(Arc<GroupTile>, Option<MemoryReservation>)> {
        let Reduction { aggregates, grouping, .. } = &*self.reduction;
        let cells = grouping.cells_of(groups);
        // Stretches that are long enough by themselves are not copied together.
        let (stretch, later_axes) = (cells.cells_from(1), aggregates.grid.axes().iter().skip(1));
        let is_cut = stretch < later_axes.map(|axis| axis.len).product();
        let target = if is_cut && (TILE_CELLS / 8..TILE_CELLS).contains(&stretch) {
            stretch
        } else {
            TILE_CELLS
        };
        let parts = most_parts(&self.request).min(cells.cells() / groups.cells() / 8);
        let tiling = Tiling::new(cells, &self.layout, target);
        // Whoever reads a tile has counted one set of totals, as the layout's bytes for its cells.
        let hold = |parts: usize| {
            let uncounted = if self.is_rechunked {
                aggregates.state_bytes(&self.jobs, grouping.largest())
            } else {
                0
            };
            let bytes = uncounted
                + (parts - 1) * aggregates.state_bytes(&self.jobs, 0)
                + result_bytes(&self.request.variables);
            self.request.meter.reserve_if_large(groups.cells() * bytes).map(|held| (parts, held))
        };
        let (parts, held) = hold(parts.clamp(1, tiling.len().max(1))).or_else(|_| hold(1))?;
        Ok((
            Arc::new(GroupTile {
                groups: groups.clone(),
                sizes: sizes.clone(),
                tiling: Arc::new(tiling),
                parts,
            }),
            held,
        ))
    }

    /// Reduces some tiles of cells.
    async fn reduce(self: Arc<Self>, work: Arc<GroupTile>, mut tiles: Tiles) -> Result<States> {
        let (Reduction { aggregates, grouping, .. }, meter) =
            (&*self.reduction, &self.request.meter);
        let (mut reducers, mut grown) =
            (aggregates.start(&self.jobs, &work.sizes, work.parts)?, None);
        let mut target = grouping.onto(&work.groups);
        while let Some(read) = tiles.try_next().await? {
            let (tile, block) = (&read.cells, read.block(&aggregates.grid, &self.variables));
            let stretch = if tile.cells() > 2 * TILE_CELLS { STRETCH_CELLS } else { tile.cells() };
            target.for_each_stretch(tile, stretch, |cells, map| {
                let passed = aggregates.mask.apply(&block, cells.clone(), None)?;
                aggregates.update(
                    (&self.jobs, &mut reducers),
                    (&block, cells),
                    passed.as_ref(),
                    map,
                )
            })?;
            drop(grown);
            grown =
                meter.reserve_if_large(reducers.iter().map(|reducer| reducer.growth()).sum())?;
        }
        Ok((reducers, grown))
    }
}
