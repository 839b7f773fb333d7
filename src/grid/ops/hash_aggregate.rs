//! Hash aggregation: partial totals of each tile, for group keys that are values and follow from no axis.
//!
//! The result has one axis, of the input's tiles, and each cell holds lists: a tile's keys and their
//! totals. Whoever merges the lists decides which keys are equal, so one may be listed twice.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, ListArray, UInt32Array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{cast, take, take_arrays};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;

use crate::grid::expression::CellExpr;
use crate::grid::reduce::{Aggregates, KeyClasses, ReduceJob};
use crate::grid::{
    Block, Budget, Layout, Pacer, ReadRequest, Reader, Selection, Source, Tiling, concat_columns,
};

/// The cells that are aggregated at a time, and about the bytes that this takes for each.
const STRETCH_CELLS: usize = 256 << 10;
const BYTES_PER_CELL: usize = 64;

/// The source of the tiles' lists. Its variables are the keys, and then the outputs.
#[derive(Debug)]
pub(crate) struct HashAggregate {
    aggregates: Aggregates,
    keys: Vec<(CellExpr, DataType)>,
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
        keys: Vec<(CellExpr, DataType)>,
        selection: Selection,
        budget: Budget,
    ) -> Self {
        let jobs = aggregates.jobs(&Vec::from_iter(0..outputs));
        let of_keys = keys.iter().flat_map(|(key, _)| key.columns()).copied();
        let variables = aggregates.grid.variables(aggregates.columns(&jobs).chain(of_keys));
        let stretch =
            (budget.memory / 8 / budget.cores / BYTES_PER_CELL).clamp(8 << 10, STRETCH_CELLS);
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
        let key =
            |(key, _): &(CellExpr, _)| key.where_passing(block, cells.clone(), passed.as_ref());
        let keys = self.keys.iter().map(key).collect::<Result<Vec<_>>>()?;
        let classes = KeyClasses::of(&keys)?;
        let (sizes, members) = (
            Arc::from(classes.sizes()),
            classes.members(passed.as_ref().map(BooleanArray::values)),
        );

        let (mut reducers, mut done) = (self.aggregates.start(&self.jobs, &sizes, 1)?, Vec::new());
        self.aggregates.update(
            (&self.jobs, &mut reducers),
            (block, cells),
            passed.as_ref(),
            &classes.map,
        )?;
        Aggregates::finish(self.jobs.clone(), reducers, &sizes, &mut done)?;

        let groups = UInt32Array::from_iter_values(
            members.iter().map(|cell| classes.map.groups[*cell as usize] as u32),
        );
        let keys = take_arrays(&keys, &UInt32Array::from(members), None)?;
        let keys =
            keys.iter().zip(&self.keys).map(|(key, (_, data_type))| Ok(cast(key, data_type)?));
        let total =
            |output| Ok(take(&self.aggregates.column(output, &done, &sizes)?, &groups, None)?);
        keys.chain((0..self.outputs).map(total)).collect()
    }
}

impl Source for HashAggregate {
    fn name(&self) -> String {
        format!("tally of ({})", self.aggregates.describe_cells(self.tiling.selection()))
    }

    fn layout(&self, _: &[usize]) -> Layout {
        let cells =
            self.layout.chunk_cells().max(self.stretch).min(self.tiling.selection().cells());
        let bytes = cells * self.layout.cell_bytes + cells.min(self.stretch) * BYTES_PER_CELL;
        Layout {
            max_tile_cells: 1,
            tiles_in_flight: self.layout.tiles_in_flight,
            ..Layout::flat(1, bytes)
        }
    }

    fn is_derived(&self) -> bool {
        true
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        let (selection, variables) = (self.tiling.selection().clone(), self.variables.clone());
        let cells =
            self.aggregates.grid.reader(ReadRequest { selection, variables, ..request.clone() })?;
        Ok(Arc::new(HashAggregateReader { source: self, cells, wanted: request.variables }))
    }
}

struct HashAggregateReader {
    source: Arc<HashAggregate>,
    cells: Arc<dyn Reader>,
    wanted: Vec<usize>,
}

#[async_trait]
impl Reader for HashAggregateReader {
    async fn read(&self, numbers: &Selection) -> Result<Vec<ArrayRef>> {
        let HashAggregate { aggregates, variables, tiling, stretch, .. } = &*self.source;
        let (mut lengths, mut pacer) = (Vec::new(), Pacer::new());
        let mut parts: Vec<Vec<ArrayRef>> = Vec::new();
        for tile in Vec::from_iter(numbers.positions(0).iter().map(|number| tiling.tile(number))) {
            let (values, mut length) = (self.cells.peek(&tile).await?, 0);
            let block = Block { grid: &aggregates.grid, tile: &tile, variables, values: &values };
            for start in (0..tile.cells()).step_by(*stretch) {
                let rows = self.source.rows(&block, start..tile.cells().min(start + stretch))?;
                length += rows[0].len();
                parts.push(self.wanted.iter().map(|variable| rows[*variable].clone()).collect());
                pacer.pace().await;
            }
            self.cells.confirm(&tile).await?;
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
