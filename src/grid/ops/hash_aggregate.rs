//! Hash aggregation: partial totals of each tile, for group keys that are values and follow from no axis.
//!
//! The result has one axis, of the input's tiles, and each cell holds lists: a tile's keys and their
//! totals. Whoever merges the lists decides which keys are equal, so one may be listed twice.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, Int64Array, ListArray, UInt32Array};
use datafusion::arrow::buffer::{BooleanBuffer, OffsetBuffer};
use datafusion::arrow::compute::kernels::boolean::and_not;
use datafusion::arrow::compute::{cast, take, take_arrays};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use futures::TryStreamExt;

use crate::grid::exec::{Access, Driver, Schedule};
use crate::grid::expression::CellExpr;
use crate::grid::reduce::{Aggregates, GroupMap, KeyClasses, ReduceJob};
use crate::grid::{
    Block, Budget, Input, Layout, Mask, Pacer, ReadRequest, Reader, Selection, Source, Tiling,
    concat_columns,
};

/// About the bytes that it takes to aggregate a cell.
const BYTES_PER_CELL: usize = 64;

#[derive(Debug)]
pub(crate) struct GroupKey {
    pub expr: CellExpr,
    /// The values that `expr` numbers, if it gives their numbers. Those are hashed far faster than texts.
    pub choices: Option<ArrayRef>,
    /// The conditions of the first choices, if they are so few that a pass for each beats hashing.
    pub conditions: Option<Vec<Mask>>,
    pub data_type: DataType,
}

impl GroupKey {
    fn column(&self, keys: &ArrayRef) -> Result<ArrayRef> {
        let chosen = self.choices.as_ref().map(|choices| take(choices, keys, None)).transpose()?;
        Ok(cast(chosen.as_ref().unwrap_or(keys), &self.data_type)?)
    }
}

/// The source of the tiles' lists. Its variables are the keys, and then the outputs.
#[derive(Debug)]
pub(crate) struct HashAggregate {
    aggregates: Aggregates,
    keys: Vec<GroupKey>,
    jobs: Vec<ReduceJob>,
    outputs: usize,
    /// The variables that the keys and the jobs read from the underlying grid.
    variables: Vec<usize>,
    layout: Layout,
    tiling: Tiling,
    stretch: usize,
}

impl HashAggregate {
    /// `outputs` is the number of the aggregates' outputs, each of which must need only one pass.
    pub fn new(
        aggregates: Aggregates,
        outputs: usize,
        keys: Vec<GroupKey>,
        selection: Selection,
        budget: Budget,
    ) -> Self {
        let jobs = aggregates.jobs(&Vec::from_iter(0..outputs));
        let of_keys = keys.iter().flat_map(|key| key.expr.columns()).copied();
        let variables = aggregates.grid.variables(aggregates.columns(&jobs).chain(of_keys));
        let stretch = budget.hashed_stretch() / BYTES_PER_CELL;
        let layout = aggregates.grid.layout(&variables);
        let tiling = Tiling::new(selection, &layout, stretch);
        Self { aggregates, keys, jobs, outputs, variables, layout, tiling, stretch }
    }

    pub fn tiles(&self) -> usize {
        self.tiling.len()
    }

    pub fn list_of(data_type: &DataType) -> DataType {
        DataType::new_list(data_type.clone(), true)
    }

    /// The keys and the totals of some cells.
    fn rows(&self, block: &Block, cells: Range<usize>) -> Result<Vec<ArrayRef>> {
        let passed = self.aggregates.mask.apply(block, cells.clone(), None)?;
        if let [key @ GroupKey { conditions: Some(conditions), .. }] = &self.keys[..] {
            return self.rows_by_conditions(key, conditions, (block, cells), passed);
        }
        let key = |key: &GroupKey| key.expr.where_passing(block, cells.clone(), passed.as_ref());
        let keys = self.keys.iter().map(key).collect::<Result<Vec<_>>>()?;
        let classes = KeyClasses::of_key(&keys[0])?.and_keys(&keys[1..])?;
        let (sizes, members) = classes.census(passed.as_ref().map(BooleanArray::values));

        let done = self.aggregates.reduce_at_once(
            self.jobs.clone(),
            (block, cells),
            passed.as_ref(),
            (&classes.map, &sizes),
        )?;

        let groups = UInt32Array::from_iter_values(
            members.iter().map(|cell| classes.map.groups[*cell as usize] as u32),
        );
        let keys = take_arrays(&keys, &UInt32Array::from(members), None)?;
        let keys = keys.iter().zip(&self.keys).map(|(values, key)| key.column(values));
        let total =
            |output| Ok(take(&self.aggregates.column(output, &done, &sizes)?, &groups, None)?);
        keys.chain((0..self.outputs).map(total)).collect()
    }

    /// Makes a row for each branch of a `CASE` that some of the `open` cells take.
    fn rows_by_conditions(
        &self,
        key: &GroupKey,
        conditions: &[Mask],
        (block, cells): (&Block, Range<usize>),
        open: Option<BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let all = || BooleanArray::from(BooleanBuffer::new_set(cells.len()));
        let (mut open, mut rows) = (open.unwrap_or_else(all), Vec::new());
        let choices = key.choices.as_ref().map_or(0, |choices| choices.len());
        for (choice, condition) in conditions.iter().chain([&Mask::default()]).enumerate() {
            let taken =
                condition.apply(block, cells.clone(), Some(open.clone()))?.unwrap_or_else(all);
            open = and_not(&open, &taken)?;
            let number = Int64Array::from(vec![(choice < choices).then_some(choice as i64)]);
            let mut row = vec![key.column(&(Arc::new(number) as ArrayRef))?];
            row.extend(self.totals(block, cells.clone(), &taken)?);
            let len = usize::from(taken.has_true());
            rows.push(Vec::from_iter(row.iter().map(|column| column.slice(0, len))));
        }
        concat_columns(&rows)
    }

    /// The outputs for those of some cells that are `taken`, as one group.
    fn totals(
        &self,
        block: &Block,
        cells: Range<usize>,
        taken: &BooleanArray,
    ) -> Result<Vec<ArrayRef>> {
        let sizes = Arc::from([cells.len()]);
        let map = GroupMap { row_len: cells.len(), spread: false, groups: vec![0] };
        let jobs = self.jobs.clone();
        let done =
            self.aggregates.reduce_at_once(jobs, (block, cells), Some(taken), (&map, &sizes))?;
        let count = [taken.true_count()];
        (0..self.outputs).map(|output| self.aggregates.column(output, &done, &count)).collect()
    }
}

impl Source for HashAggregate {
    fn name(&self) -> String {
        let is_masked = matches!(self.keys[..], [GroupKey { conditions: Some(_), .. }]);
        if is_masked { "tally by branches of" } else { "tally of" }.to_owned()
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        vec![self.aggregates.input(self.tiling.selection())]
    }

    fn layout(&self, _: &[usize]) -> Layout {
        let cells =
            self.layout.chunk_cells().max(self.stretch).min(self.tiling.selection().cells());
        let bytes = cells * self.layout.cell_bytes + cells.min(self.stretch) * BYTES_PER_CELL;
        Layout {
            max_tile_cells: 1,
            request_bytes: self.layout.request_bytes,
            ..Layout::flat(1, bytes)
        }
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        let (selection, variables) = (self.tiling.selection().clone(), self.variables.clone());
        // Its own tiles are read ahead, and each of them is one of the input's.
        let schedule = Schedule { depth: 1, spawns: false, allowance: request.allowance };
        let stored = ReadRequest { selection, variables, ..request.clone() };
        let cells = Driver::scheduled(&self.aggregates.grid, stored, schedule, Access::View)?;
        Ok(Arc::new(HashAggregateReader { source: self, cells, wanted: request.variables }))
    }
}

struct HashAggregateReader {
    source: Arc<HashAggregate>,
    cells: Driver,
    wanted: Vec<usize>,
}

#[async_trait]
impl Reader for HashAggregateReader {
    async fn read(&self, numbers: &Selection) -> Result<Vec<ArrayRef>> {
        let HashAggregate { aggregates, variables, tiling, stretch, .. } = &*self.source;
        let (mut lengths, mut pacer) = (Vec::new(), Pacer::new());
        let mut parts: Vec<Vec<ArrayRef>> = Vec::new();
        let tiles = Vec::from_iter(numbers.positions(0).iter().map(|number| tiling.tile(number)));
        let mut tiles = self.cells.tiles(tiles.into_iter());
        while let Some(read) = tiles.try_next().await? {
            let (tile, block, mut length) =
                (&read.cells, read.block(&aggregates.grid, variables), 0);
            for start in (0..tile.cells()).step_by(*stretch) {
                let rows = self.source.rows(&block, start..tile.cells().min(start + stretch))?;
                length += rows[0].len();
                parts.push(self.wanted.iter().map(|variable| rows[*variable].clone()).collect());
                pacer.pace().await;
            }
            self.cells.reader.confirm(tile).await?;
            lengths.push(length);
        }
        let offsets = OffsetBuffer::from_lengths(lengths);
        let list = |values: ArrayRef| {
            let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
            Ok(Arc::new(ListArray::try_new(field, offsets.clone(), values, None)?) as ArrayRef)
        };
        concat_columns(&parts)?.into_iter().map(list).collect()
    }
}
