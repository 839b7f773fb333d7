//! Describes a selection in words, for `EXPLAIN`.

use std::ops::Range;

use datafusion::arrow::util::display::array_value_to_string;

use super::{Grid, Positions, Selection};

/// Describes a selection by its labels: `[mc_time: all 150, internal1: 3 | 7..9 (4 of 140)]`.
pub(crate) fn describe(grid: &Grid, selection: &Selection) -> String {
    const SHOWN_RUNS: usize = 4;
    let of_axis = |axis: usize| {
        let (column, labels) = grid.labels_of(axis).next()?;
        let (name, len, positions) =
            (grid.schema().field(column).name(), grid.axes()[axis].len, selection.positions(axis));
        if selection.is_tied(axis) {
            return Some(format!("{name}: = {}", grid.axes()[selection.leader(axis)].name));
        }
        if positions.len() == len {
            return Some(format!("{name}: all {len}"));
        }
        let label = |at: usize| {
            array_value_to_string(&labels.take(&Positions::from(at..at + 1)).ok()?, 0).ok()
        };
        let of_run = |run: &Range<usize>| match run.len() {
            1 => label(run.start),
            _ => Some(format!("{}..{}", label(run.start)?, label(run.end - 1)?)),
        };
        let mut runs: Vec<_> =
            positions.runs().iter().take(SHOWN_RUNS).filter_map(of_run).collect();
        runs.extend((positions.runs().len() > SHOWN_RUNS).then(|| "...".to_owned()));
        runs.extend(positions.is_empty().then(|| "none".to_owned()));
        Some(format!("{name}: {} ({} of {len})", runs.join(" | "), positions.len()))
    };
    format!("[{}]", (0..selection.rank()).filter_map(of_axis).collect::<Vec<_>>().join(", "))
}
