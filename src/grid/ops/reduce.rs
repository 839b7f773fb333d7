//! Aggregates a grid by groups of positions. Each tile of groups is reduced from its cells when it is read.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;

use super::diagonals::DiagonalReader;
use crate::grid::exec::{Access, Driver, Tiles};
use crate::grid::reduce::{Aggregates, Grouping, ReduceJob, Reducer};
use crate::grid::{Budget, Layout, ReadRequest, Reader, Selection, Source, Tiling, concat_columns};

/// The bytes of running totals in one tile of groups, so that they stay in a core's own cache.
const STATE_BYTES: usize = 256 << 10;

/// The cells that are reduced at a time.
const TILE_CELLS: usize = 32 << 10;

/// A tile of large chunks is worked on this many cells at a time, so that what is computed stays in the
/// cache.
const STRETCH_CELLS: usize = 8 << 10;

/// The source of a grid of groups. Its variables are the outputs of its aggregates.
#[derive(Debug)]
pub(crate) struct Reduction {
    pub aggregates: Aggregates,
    pub grouping: Grouping,
    pub budget: Budget,
}

impl Reduction {
    /// The underlying grid's variables that some jobs read, and their layout.
    fn stored(&self, jobs: &[ReduceJob]) -> (Vec<usize>, Layout) {
        let variables = self.aggregates.grid.variables(self.aggregates.columns(jobs));
        let layout = self.aggregates.grid.layout(&variables);
        (variables, layout)
    }
}

/// The bytes of one group's size and outputs.
fn result_bytes(outputs: &[usize]) -> usize {
    8 + 8 * outputs.len()
}

#[async_trait]
impl Source for Reduction {
    fn name(&self) -> String {
        format!("groups of ({})", self.aggregates.describe_cells(&self.grouping.selection))
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        let jobs = self.aggregates.jobs(variables);
        let cell_bytes = self.aggregates.state_bytes(&jobs, self.grouping.largest());
        let (stored, cores) = (self.stored(&jobs).1, self.budget.cores);
        let axes = self.grouping.axes.iter().zip(stored.chunk_grids);
        let mut layout = Layout {
            chunk_grids: axes.map(|(groups, stored)| groups.chunk_grid(&stored)).collect(),
            cell_bytes,
            min_tile_cells: STATE_BYTES / cell_bytes,
            max_tile_cells: self.budget.gathered_totals().max(STATE_BYTES) / cell_bytes,
            ..stored
        };
        let fitting = self.budget.totals() / (cell_bytes + result_bytes(variables));
        if layout.chunk_cells().saturating_mul(cores).min(self.grouping.count()) > fitting {
            layout.limit_chunks((fitting / 2 / cores).max(layout.min_tile_cells));
        }
        layout
    }

    fn is_derived(&self) -> bool {
        true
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
        Ok(Arc::new(DiagonalReader(GroupReader(Pass::new(self, request, jobs, cells)?))))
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
struct Pass {
    reduction: Arc<Reduction>,
    request: ReadRequest,
    jobs: Vec<ReduceJob>,
    /// The variables that the jobs read from the underlying grid.
    variables: Vec<usize>,
    layout: Layout,
    /// What reads the underlying grid, or `None` without jobs.
    cells: Option<Driver>,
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
    ) -> Result<Arc<Self>> {
        let (variables, layout) = reduction.stored(&jobs);
        let tiling = Tiling::new(selection.clone(), &layout, TILE_CELLS);
        let stored = ReadRequest { selection, variables: variables.clone(), ..request.clone() };
        // DataFusion's accumulators may hold on to their arguments.
        let keeps_values = jobs.iter().any(|job| job.method.uses_accumulator());
        let access = if keeps_values { Access::Read } else { Access::View };
        let driver = || {
            Driver::new(&reduction.aggregates.grid, stored, &tiling, most_parts(&request), access)
        };
        // Each job's arguments are made of the values.
        let with_arguments =
            |driver: Driver| Driver { cell_bytes: driver.cell_bytes + 8 * jobs.len(), ..driver };
        let cells = (!jobs.is_empty()).then(driver).transpose()?.map(with_arguments);
        Ok(Arc::new(Self { reduction, request, jobs, variables, layout, cells }))
    }

    fn again(&self, jobs: Vec<ReduceJob>, groups: &Selection) -> Result<Arc<Self>> {
        Self::new(
            self.reduction.clone(),
            self.request.clone(),
            jobs,
            self.reduction.grouping.cells_of(groups),
        )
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
            let bytes = (parts - 1) * aggregates.state_bytes(&self.jobs, 0)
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
        let target = grouping.onto(&work.groups);
        while let Some(read) = tiles.try_next().await? {
            let (tile, block) = (&read.cells, read.block(&aggregates.grid, &self.variables));
            let stretch = if tile.cells() > 2 * TILE_CELLS { STRETCH_CELLS } else { tile.cells() };
            for (cells, map) in target.stretches(tile, stretch) {
                let passed = aggregates.mask.apply(&block, cells.clone(), None)?;
                aggregates.update(
                    (&self.jobs, &mut reducers),
                    (&block, cells),
                    passed.as_ref(),
                    &map,
                )?;
            }
            drop(grown);
            grown =
                meter.reserve_if_large(reducers.iter().map(|reducer| reducer.growth()).sum())?;
        }
        Ok((reducers, grown))
    }
}
