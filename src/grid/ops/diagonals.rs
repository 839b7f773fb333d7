//! Lets a reader of boxes serve a diagonal, one position at a time.

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::common::Result;

use crate::grid::{Placement, Reader, Selection, concat_columns};

/// Wraps a reader so that it sees only tiles without ties.
pub(super) struct DiagonalReader<R>(pub R);

#[async_trait]
impl<R: Reader> Reader for DiagonalReader<R> {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let values = self.peek(tile).await?;
        self.confirm(tile).await.map(|()| values)
    }

    async fn confirm(&self, cells: &Selection) -> Result<()> {
        self.0.confirm(&cells.untied()).await
    }

    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let is_long = |axis: &usize| tile.is_tied(*axis) && tile.positions(*axis).len() > 1;
        let Some(free) = (0..tile.rank()).find(is_long).map(|axis| tile.leader(axis)) else {
            return self.0.peek(&tile.untied()).await;
        };
        let (mut parts, mut rows, mut done) = (Vec::new(), vec![0; tile.cells()], 0);
        for positions in tile.positions(free).split(1) {
            let (mut slice, at) = (tile.clone(), positions.span());
            slice.set(free, positions);
            parts.push(self.peek(&slice).await?);
            let within = |axis| (if axis == free { at.clone() } else { 0..usize::MAX }, 0);
            Placement::new(tile, within).for_each(|run| {
                for (_, target) in run.cells() {
                    (rows[target], done) = (done, done + 1);
                }
            });
        }
        let rows = UInt64Array::from(rows);
        concat_columns(&parts)?.iter().map(|column| Ok(take(column, &rows, None)?)).collect()
    }
}
