//! Finds the frame of each row of a sorted series.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::compute::{SortColumn, take};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::window_state::WindowFrameContext;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};

use super::SortedSeries;

/// Further than any series reaches.
const UNBOUNDED: i64 = 1 << 40;

/// How many rows or peer groups after the current one a frame's first and last one lie. It is `None` if the frame is
/// measured in the values of its key.
pub(super) fn counted_bounds(frame: &WindowFrame) -> Option<[i64; 2]> {
    let count = |count: &ScalarValue| match count {
        _ if count.is_null() => Some(UNBOUNDED),
        ScalarValue::UInt64(Some(count)) if frame.units != WindowFrameUnits::Range => {
            Some((*count).min(UNBOUNDED as u64) as i64)
        }
        _ => None,
    };
    let distance = |bound: &WindowFrameBound| match bound {
        WindowFrameBound::Preceding(by) => count(by).map(|by| -by),
        WindowFrameBound::CurrentRow => Some(0),
        WindowFrameBound::Following(by) => count(by),
    };
    Some([distance(&frame.start_bound)?, distance(&frame.end_bound)?])
}

/// The steps, out of `count`, that the frame of one of them covers.
fn covered([first, last]: [i64; 2], step: usize, count: usize) -> Range<usize> {
    let start = (step as i64 + first).clamp(0, count as i64);
    start as usize..(step as i64 + last + 1).clamp(start, count as i64) as usize
}

impl SortedSeries {
    /// The rows of each row's frame. `order_by` has a value for each cell, and is needed only without
    /// [`counted_bounds`].
    pub fn frames(&self, frame: &WindowFrame, order_by: &[SortColumn]) -> Result<Vec<Range<u32>>> {
        let mut frames = Vec::with_capacity(self.cells.len());
        for rows in self.partitions() {
            let placed = |frame: Range<usize>| {
                (rows.start + frame.start) as u32..(rows.start + frame.end) as u32
            };
            match counted_bounds(frame) {
                Some(bounds) if frame.units == WindowFrameUnits::Rows => {
                    frames.extend(
                        (0..rows.len()).map(|row| placed(covered(bounds, row, rows.len()))),
                    );
                }
                Some(bounds) => {
                    let starts =
                        self.peers(rows.clone()).map(|peers| peers.start).chain([rows.end]);
                    let starts = Vec::from_iter(starts.map(|row| row as u32));
                    for (group, end) in starts[1..].iter().enumerate() {
                        let groups = covered(bounds, group, starts.len() - 1);
                        frames.resize(*end as usize, starts[groups.start]..starts[groups.end]);
                    }
                }
                None => {
                    let measured = measured_frames(&self.cells[rows.clone()], frame, order_by)?;
                    frames.extend(measured.into_iter().map(placed));
                }
            }
        }
        Ok(frames)
    }
}

/// The frames of a partition's rows by DataFusion's own rules, which know the arithmetic of each type.
fn measured_frames(
    cells: &[u32],
    frame: &WindowFrame,
    order_by: &[SortColumn],
) -> Result<Vec<Range<usize>>> {
    let cells = UInt32Array::from(cells.to_vec());
    let keys = order_by.iter().map(|key| take(&key.values, &cells, None));
    let keys = keys.collect::<Result<Vec<_>, _>>()?;
    let options = order_by.iter().filter_map(|key| key.options).collect();
    let (mut context, mut last) = (WindowFrameContext::new(Arc::new(frame.clone()), options), 0..0);
    let frame_of = |row| {
        last = context.calculate_range(&keys, &last, cells.len(), row)?;
        Ok(last.clone())
    };
    (0..cells.len()).map(frame_of).collect()
}
