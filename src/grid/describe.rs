//! Describes a selection, and the operations that make a grid, for `EXPLAIN`.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::util::display::array_value_to_string;

use super::{Grid, Input, Positions, Selection, Source};

/// Lines are broken at this width, where they have a space.
const WIDTH: usize = 76;

/// Inputs below this depth are indented no further.
const MAX_DEPTH: usize = 16;

/// Describes a grid's source, and below it each input that this has, indented:
///
/// ```text
/// groups of
///   zip of
///     w.zarr [time: 3..5 (3 of 12), lat: all 4]
///     reindexed groups of
///       w.zarr where v > 0
/// ```
pub(crate) fn describe_sources(grid: &Grid) -> Vec<String> {
    let (mut lines, mut shown) = (Vec::new(), Vec::<&Arc<dyn Source>>::new());
    let mut open = vec![(Input::whole(grid), 0)];
    while let Some((input, depth)) = open.pop() {
        let (source, mut line) = (input.grid.source(), describe_input(&input));
        // Each window function zips its input with a result of that input, so the tree may double with each.
        if source.is_derived() && shown.iter().any(|known| Arc::ptr_eq(known, source)) {
            line.push_str(" the same as above");
        } else {
            shown.push(source);
            open.extend(source.inputs().into_iter().rev().map(|input| (input, depth + 1)));
        }
        lines.extend(broken(&line, 2 * depth.min(MAX_DEPTH)));
    }
    lines
}

fn describe_input(&Input { grid, selection, mask, is_reindexed }: &Input) -> String {
    let mut parts = Vec::from_iter(is_reindexed.then(|| "reindexed".to_owned()));
    parts.push(grid.source().name());
    let selection = selection.filter(|selection| **selection != grid.select_all());
    let mut limits = Vec::from_iter(selection.map(|selection| describe(grid, selection)));
    limits.extend(mask.filter(|mask| !mask.is_empty()).map(|mask| format!("where {mask}")));
    // The name of an operation leads on to its inputs.
    let at = if grid.source().is_derived() { 0 } else { parts.len() };
    parts.splice(at..at, limits);
    parts.join(" ")
}

/// Indents a line and breaks it. Its later parts are indented further than the inputs below it.
fn broken(line: &str, indent: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in line.split(' ') {
        match lines.last_mut() {
            Some(last) if last.len() + word.len() < WIDTH => last.extend([" ", word]),
            Some(_) => lines.push(" ".repeat(indent + 4) + word),
            None => lines.push(" ".repeat(indent) + word),
        }
    }
    lines
}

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
