//! Reads a rolled axis: one that begins in the middle of its stored positions, and continues at their
//! start.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;

use super::{Assembler, Layout, Placement, Positions, ReadRequest, Reader, Selection};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Roll {
    pub axis: usize,
    /// The stored position that comes first.
    pub by: usize,
    pub len: usize,
}

impl Roll {
    pub fn layout(self, mut stored: Layout) -> Layout {
        stored.chunk_grids[self.axis] = stored.chunk_grids[self.axis].rolled(self.by, self.len);
        stored
    }

    /// Starts a reader of the rolled axis. `stored` starts one of the stored positions.
    pub fn reader(
        self,
        request: ReadRequest,
        stored: impl FnOnce(ReadRequest) -> Arc<dyn Reader>,
    ) -> Arc<dyn Reader> {
        let stored = stored(ReadRequest { selection: self.stored(&request.selection), ..request });
        Arc::new(RolledReader { roll: self, stored })
    }

    /// The smallest box of stored cells that holds `cells`.
    fn stored(self, cells: &Selection) -> Selection {
        let (shown, turn) = (cells.positions(self.axis), self.len - self.by);
        let (early, late) = (shown.within(0..turn), shown.within(turn..self.len));
        let late = late.runs().iter().map(|run| run.start - turn..run.end - turn);
        let early = early.runs().iter().map(|run| run.start + self.by..run.end + self.by);
        let mut stored = cells.untied();
        stored.set(self.axis, Positions::union(late.chain(early).collect()));
        stored
    }

    /// Where a tile's cells are in its box of `stored` cells.
    fn placement(self, tile: &Selection, stored: &Selection) -> Placement {
        let shown = tile.positions(self.axis);
        let late = shown.within(self.len - self.by..self.len).len();
        Placement::within(tile, stored, |axis, rank| {
            if axis == self.axis { (rank + late) % shown.len() } else { rank }
        })
    }
}

struct RolledReader {
    roll: Roll,
    stored: Arc<dyn Reader>,
}

impl RolledReader {
    fn arranged(
        &self,
        tile: &Selection,
        stored: &Selection,
        values: Vec<ArrayRef>,
    ) -> Result<Vec<ArrayRef>> {
        let placement = (tile.cells() > 0).then(|| self.roll.placement(tile, stored));
        let arranged = |values: ArrayRef| {
            let mut assembler = Assembler::new(values.data_type().clone(), tile.cells());
            placement.iter().try_for_each(|placement| assembler.add(&values, placement))?;
            assembler.finish()
        };
        values.into_iter().map(arranged).collect()
    }
}

#[async_trait]
impl Reader for RolledReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let stored = self.roll.stored(tile);
        self.arranged(tile, &stored, self.stored.read(&stored).await?)
    }

    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let stored = self.roll.stored(tile);
        self.arranged(tile, &stored, self.stored.peek(&stored).await?)
    }

    async fn confirm(&self, cells: &Selection) -> Result<()> {
        self.stored.confirm(&self.roll.stored(cells)).await
    }
}
