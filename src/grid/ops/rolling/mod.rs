//! A statistic over a frame that moves along one axis. The result has its input's axes, and one variable.

mod cursors;
pub(crate) mod frames;

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use super::Frames;
use super::diagonals::DiagonalReader;
use crate::grid::expression::CellExpr;
use crate::grid::reduce::Statistic;
use crate::grid::reduce::sliding::bytes_per_lane;
use crate::grid::{Grid, Input, Layout, Mask, ReadRequest, Reader, Selection, Source};

#[derive(Debug)]
pub(crate) struct Rolling {
    pub input: Arc<Grid>,
    pub axis: usize,
    pub frames: Frames,
    pub statistic: Statistic,
    pub argument: CellExpr,
    /// The cells that this mask leaves out count as NULL.
    pub mask: Mask,
    pub data_type: DataType,
}

impl Rolling {
    /// The input's variables that the argument and the mask read.
    pub(crate) fn variables(&self) -> Vec<usize> {
        self.input.variables(self.argument.columns().iter().chain(self.mask.columns()).copied())
    }

    /// The lanes that one core has begun and not ended, when it takes tiles in order.
    pub(crate) fn open_lanes(&self, cells: &Selection) -> usize {
        let cuts = self.input.layout(&self.variables()).chunk_grids;
        let before = (0..self.axis).map(|axis| cuts[axis].longest().min(cells.extent(axis)));
        before.product::<usize>() * cells.cells_from(self.axis + 1)
    }

    /// The bytes that one core holds between tiles.
    pub fn bytes(&self) -> usize {
        let lanes = self.open_lanes(&self.input.select_all());
        lanes.saturating_mul(bytes_per_lane(self.statistic, self.frames.kept_steps()))
    }
}

impl Source for Rolling {
    fn name(&self) -> String {
        format!("frames along {} of", self.input.axes()[self.axis].name)
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        vec![Input { mask: Some(&self.mask), ..Input::whole(&self.input) }]
    }

    /// A cell is held three times: as it was read, as a total that enters the frame, and as a frame's
    /// total.
    fn layout(&self, _: &[usize]) -> Layout {
        let stored = self.input.layout(&self.variables());
        Layout { cell_bytes: stored.cell_bytes + bytes_per_lane(self.statistic, 0) * 2, ..stored }
    }

    fn reads_per_cell(&self) -> usize {
        self.input.source().reads_per_cell()
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        let request = ReadRequest { selection: request.selection.untied(), ..request };
        Ok(Arc::new(DiagonalReader(cursors::reader(self, request)?)))
    }
}
