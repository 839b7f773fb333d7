//! The values of a grid of groups: each tile of groups is reduced from its cells when it is read.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use futures::{StreamExt, TryStreamExt, stream};

use crate::grid::expression::CellExpr;
use crate::grid::reduce::{GroupMap, Grouping, Reducer, Statistic};
use crate::grid::{
    Block, Column, Grid, Layout, Pacer, Placement, Reader, Request, Selection, Source, Tiling,
    spawned,
};
use crate::grid::{Budget, Mask, describe};

/// The bytes of running totals in one tile of groups, so that they stay in a core's own cache.
const STATE_BYTES: usize = 256 << 10;

/// Groups that share chunks are kept in one tile while their totals fit the memory limit, or these
/// bytes if there is none. Beyond, the chunks are read again for each tile.
const MAX_STATE_BYTES: usize = 1 << 30;

/// The cells that are reduced at a time.
const TILE_CELLS: usize = 32 << 10;

/// A tile of large chunks is worked on in such pieces, so that what is computed of it stays in the cache.
const PIECE_CELLS: usize = 8 << 10;

#[derive(Debug)]
pub(crate) struct Reduction {
    budget: Budget,
    grid: Arc<Grid>,
    grouping: Grouping,
    mask: Mask,
    inputs: Vec<Input>,
    outputs: Vec<Output>,
}

/// An aggregate's argument and `FILTER`. Aggregates with the same ones share them.
#[derive(Debug)]
struct Input {
    written: (Expr, Option<Expr>),
    argument: CellExpr,
    filter: Mask,
}

/// A variable of the grid of groups.
#[derive(Debug)]
pub(crate) enum Output {
    /// The number of cells, which needs none of them read.
    Cells,
    Reduced {
        input: usize,
        statistic: Statistic,
        data_type: DataType,
    },
}

impl Reduction {
    pub fn new(grid: Arc<Grid>, grouping: Grouping, mask: Mask, budget: Budget) -> Self {
        Self { budget, grid, grouping, mask, inputs: Vec::new(), outputs: Vec::new() }
    }

    pub fn grouping(&self) -> &Grouping {
        &self.grouping
    }

    pub fn has_mask(&self) -> bool {
        !self.mask.is_empty()
    }

    pub fn push(&mut self, output: Output) -> Column {
        self.outputs.push(output);
        Column::Value(self.outputs.len() - 1)
    }

    /// `None` if the statistic cannot be computed for the argument's type.
    pub fn add(
        &mut self,
        statistic: Statistic,
        argument: &Expr,
        filter: Option<&Expr>,
        data_type: &DataType,
        props: &ExecutionProps,
    ) -> Result<Option<Column>> {
        let written = (argument.clone(), filter.cloned());
        let input = self
            .inputs
            .iter()
            .position(|input| input.written == written)
            .unwrap_or(self.inputs.len());
        if input == self.inputs.len() {
            self.inputs.push(Input {
                argument: CellExpr::new(&self.grid, argument, props)?,
                filter: Mask::new(&self.grid, filter, props)?,
                written,
            });
        }
        let accepted = statistic.accepts(self.inputs[input].argument.data_type());
        Ok(accepted
            .then(|| self.push(Output::Reduced { input, statistic, data_type: data_type.clone() })))
    }

    /// The inputs behind some outputs, each with the statistics that are wanted of it.
    fn needs(&self, outputs: &[usize]) -> Vec<(usize, Vec<Statistic>)> {
        let statistics = |wanted: usize| {
            let of_input = outputs.iter().filter_map(|&output| match self.outputs[output] {
                Output::Reduced { input, statistic, .. } if input == wanted => Some(statistic),
                _ => None,
            });
            (wanted, of_input.collect::<Vec<_>>())
        };
        (0..self.inputs.len())
            .map(statistics)
            .filter(|(_, statistics)| !statistics.is_empty())
            .collect()
    }

    /// The underlying grid's variables that some inputs read, and their layout.
    fn stored(&self, needs: &[(usize, Vec<Statistic>)]) -> (Vec<usize>, Layout) {
        let inputs = needs.iter().map(|(input, _)| &self.inputs[*input]);
        let columns =
            inputs.flat_map(|input| input.filter.columns().chain(input.argument.columns()));
        let variables = self.grid.variables(columns.chain(self.mask.columns()).copied());
        let layout = self.grid.layout(&variables);
        (variables, layout)
    }
}

fn state_bytes(needs: &[(usize, Vec<Statistic>)]) -> usize {
    needs
        .iter()
        .flat_map(|(_, statistics)| statistics)
        .map(|statistic| statistic.state_bytes())
        .sum::<usize>()
        .max(8)
}

/// For one group: its size, and its outputs.
fn result_bytes(outputs: &[usize]) -> usize {
    8 + 8 * outputs.len()
}

#[async_trait]
impl Source for Reduction {
    fn name(&self) -> String {
        let predicate =
            if self.mask.is_empty() { String::new() } else { format!(" where {}", self.mask) };
        let selection = describe(&self.grid, &self.grouping.selection);
        format!("groups of ({}, selection={selection}{predicate})", self.grid.source().name())
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        let needs = self.needs(variables);
        let (cell_bytes, (_, stored)) = (state_bytes(&needs), self.stored(&needs));
        let cuts: Vec<_> = self
            .grouping
            .axes
            .iter()
            .zip(&stored.cuts)
            .map(|(groups, stored)| groups.cuts(stored))
            .collect();
        let min_tile_cells = STATE_BYTES / cell_bytes;
        let mut layout = Layout { cuts, cell_bytes, min_tile_cells, tiles_in_flight: 1 };

        let Budget { memory, cores } = self.budget;
        let groups: usize = self.grouping.axes.iter().map(|axis| axis.sizes().len()).product();
        let room = if memory == usize::MAX { MAX_STATE_BYTES } else { memory / 5 * 4 };
        let fitting = room / (cell_bytes + result_bytes(variables));
        if layout.atom_cells().saturating_mul(cores).min(groups) > fitting {
            layout.limit_atoms((fitting / 2 / cores).max(min_tile_cells));
        }
        layout
    }

    fn is_derived(&self) -> bool {
        true
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn reader(self: Arc<Self>, request: Request) -> Result<Arc<dyn Reader>> {
        let needs = self.needs(&request.variables);
        let (variables, layout) = self.stored(&needs);
        let selection = self.grouping.cells_of(&request.selection);
        let few_tiles = Tiling::new(selection.clone(), &layout, TILE_CELLS).len() < request.threads;
        let threads = if few_tiles { request.threads } else { 1 };
        let stored = Request {
            selection,
            variables: variables.clone(),
            threads,
            meter: request.meter.clone(),
        };
        let cells = if needs.is_empty() { None } else { Some(self.grid.reader(stored)?) };
        Ok(Arc::new(GroupReader(Arc::new(Work {
            reduction: self,
            request,
            needs,
            variables,
            layout,
            cells,
        }))))
    }
}

struct GroupReader(Arc<Work>);

struct Work {
    reduction: Arc<Reduction>,
    request: Request,
    needs: Vec<(usize, Vec<Statistic>)>,
    /// Of the underlying grid.
    variables: Vec<usize>,
    layout: Layout,
    cells: Option<Arc<dyn Reader>>,
}

#[async_trait]
impl Reader for GroupReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        // The groups of a diagonal form no box, so they are read one position at a time.
        let groups =
            Selection::new((0..tile.rank()).map(|axis| tile.positions(axis).clone()).collect());
        if groups.cells() == tile.cells() {
            return self.read_groups(groups).await;
        }
        let free = (0..tile.rank())
            .find(|&axis| tile.is_tied(axis) && tile.positions(axis).len() > 1)
            .map_or(0, |axis| tile.leader(axis));
        let mut columns: Vec<Vec<ArrayRef>> = vec![Vec::new(); self.0.request.variables.len()];
        let mut rows = vec![0; tile.cells()];
        let mut done = 0;
        for positions in tile.positions(free).pieces(1) {
            let (mut slice, at) = (tile.clone(), positions.span());
            slice.set(free, positions);
            columns
                .iter_mut()
                .zip(self.read(&slice).await?)
                .for_each(|(column, values)| column.push(values));
            Placement::new(tile, |axis| (if axis == free { at.clone() } else { 0..usize::MAX }, 0))
                .for_each(|run| {
                    for (_, target) in run.cells() {
                        rows[target] = done;
                        done += 1;
                    }
                });
        }
        let rows = UInt64Array::from(rows);
        let joined = |parts: &Vec<ArrayRef>| {
            datafusion::arrow::compute::concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())
        };
        columns.iter().map(|parts| Ok(take(&joined(parts)?, &rows, None)?)).collect()
    }
}

impl GroupReader {
    async fn read_groups(&self, groups: Selection) -> Result<Vec<ArrayRef>> {
        let Work { reduction, request, needs, layout, .. } = &*self.0;
        let cells = reduction.grouping.cells_of(&groups);
        // Stretches that are long enough by themselves are not copied together.
        let stretch = cells.cells_from(1);
        let target = if (TILE_CELLS / 8..TILE_CELLS).contains(&stretch) && !self.0.is_whole(&cells)
        {
            stretch
        } else {
            TILE_CELLS
        };
        // Two parts even when every core has a partition: a core that finishes early takes one over.
        let parts = request.threads.max(2).min(cells.cells() / groups.cells() / 8);
        let tiling = Arc::new(Tiling::new(cells, layout, target));
        // Whoever reads a tile has counted one set of totals, as the layout's bytes for its cells.
        let hold = |parts: usize| {
            let bytes = (parts - 1) * state_bytes(needs) + result_bytes(&request.variables);
            let held = request.meter.reserve_if_large(groups.cells() * bytes)?;
            Result::<_>::Ok((tiling.split(parts).into_iter(), held))
        };
        let (mut parts, _held) = hold(parts.clamp(1, tiling.len().max(1))).or_else(|_| hold(1))?;

        let first = parts.next().unwrap_or_default();
        let spawn = |tiles| spawned(self.0.clone().reduce(groups.clone(), tiling.clone(), tiles));
        let reducers = if parts.len() == 0 || needs.is_empty() {
            self.0.clone().reduce(groups.clone(), tiling.clone(), first).await?
        } else {
            let tasks: Vec<_> = [first].into_iter().chain(parts).map(spawn).collect();
            let mut merged: Vec<Reducer> = Vec::new();
            for task in tasks {
                let part = task.await?;
                match merged.is_empty() {
                    true => merged = part,
                    false => {
                        merged.iter_mut().zip(part).for_each(|(ours, theirs)| ours.merge(theirs))
                    }
                }
            }
            merged
        };
        if let Some(reader) = &self.0.cells {
            reader.confirm(tiling.selection()).await?;
        }
        let sizes = reduction.grouping.sizes(&groups);
        let finish = |&output: &usize| match &reduction.outputs[output] {
            Output::Cells => {
                Ok(Arc::new(Int64Array::from_iter_values(sizes.iter().map(|size| *size as i64)))
                    as ArrayRef)
            }
            Output::Reduced { input, statistic, data_type } => reducers
                [needs.partition_point(|(needed, _)| needed < input)]
            .finish(*statistic, &sizes, data_type),
        };
        request.variables.iter().map(finish).collect()
    }
}

impl Work {
    /// Whether all axes but the first are selected whole.
    fn is_whole(&self, cells: &Selection) -> bool {
        cells.cells_from(1)
            == self.reduction.grid.axes().iter().skip(1).map(|axis| axis.len).product::<usize>()
    }

    /// Reduces some tiles of cells into `groups`.
    async fn reduce(
        self: Arc<Self>,
        groups: Selection,
        tiling: Arc<Tiling>,
        tiles: Range<usize>,
    ) -> Result<Vec<Reducer>> {
        let Reduction { grid, grouping, inputs, .. } = &*self.reduction;
        let new = |(input, statistics): &(usize, Vec<_>)| {
            Reducer::new(inputs[*input].argument.data_type(), statistics, groups.cells())
        };
        let mut reducers: Vec<_> = self.needs.iter().map(new).collect();
        let Some(reader) = &self.cells else { return Ok(reducers) };
        let target = grouping.onto(&groups);
        let read = |number| {
            let tile = tiling.tile(number);
            let bytes = tile.cells() * (self.layout.cell_bytes + 8 * self.needs.len());
            let held = self.request.meter.reserve_if_large(bytes);
            async move { Result::<_>::Ok((held?, reader.peek(&tile).await?, tile)) }
        };
        let (mut tiles, mut pacer) =
            (stream::iter(tiles).map(read).buffered(self.layout.tiles_in_flight), Pacer::new());
        while let Some((_held, values, tile)) = tiles.try_next().await? {
            let block = Block { grid, tile: &tile, variables: &self.variables, values: &values };
            let map = target.rows(&tile);
            let pieces = match tile.cells() > 2 * TILE_CELLS {
                true => map.pieces(PIECE_CELLS),
                false => vec![(0..tile.cells(), map)],
            };
            for (cells, map) in pieces {
                self.add(&mut reducers, &block, cells, &map)?;
            }
            pacer.pace().await;
        }
        Ok(reducers)
    }

    fn add(
        &self,
        reducers: &mut [Reducer],
        block: &Block,
        cells: Range<usize>,
        map: &GroupMap,
    ) -> Result<()> {
        let passes = self.reduction.mask.apply(block, cells.clone(), None)?;
        for ((input, _), reducer) in self.needs.iter().zip(reducers) {
            let Input { argument, filter, .. } = &self.reduction.inputs[*input];
            let mask = filter.apply(block, cells.clone(), passes.clone())?;
            let values = argument.where_passing(block, cells.clone(), mask.as_ref())?;
            reducer.update(map, &values, mask.as_ref().map(BooleanArray::values))?;
        }
        Ok(())
    }
}
