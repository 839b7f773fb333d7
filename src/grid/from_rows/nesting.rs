//! Infers a grid from rows in nested order: guesses the axes from where each column first changes, and has
//! the guess verified.

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::{sort, take};
use datafusion::common::Result;

use super::verify::{Guess, changes, verify};
use super::{AxisCandidates, InferredGrid, PiecewiseTable, piece_of, starts_of};

/// The longest axis that is inferred. A longer one is hardly one of several.
pub(super) const MAX_AXIS: usize = 1 << 22;

/// A column can pass for an axis at first sight. This many such columns are ruled out before giving up.
const TRIES: usize = 3;

/// A column, and the rows up to its first change.
type FirstRun = (usize, usize);

/// Infers the grid. Returns `None` unless the rows are each cell of a grid once, in C order.
pub(crate) async fn infer(
    rows: &PiecewiseTable,
    candidates: &AxisCandidates,
) -> Result<Option<InferredGrid>> {
    let search = AxisSearch { rows, starts: starts_of(&*rows.pieces) };
    let mut runs = Vec::new();
    for &column in &candidates.axes {
        runs.push((column, search.first_run(column, search.len()).await?));
    }
    for _ in 0..TRIES {
        let axes = match candidates.are_known {
            true => search.all_as_axes(&runs),
            false => search.some_as_axes(&runs).await?,
        };
        let Some(mut guesses) =
            axes.filter(|guesses| guesses.iter().all(|guess| guess.len <= MAX_AXIS))
        else {
            break;
        };
        let rank = guesses.len();
        guesses.extend(search.further_labels(&guesses, &candidates.labels).await?);
        let mut outcome = verify(rows, &guesses, rank).await?;
        if let Ok(found) = &outcome
            && !candidates.are_known
            && let Some(wrong) = with_repeats(&guesses[..rank], found)?
        {
            outcome = Err(wrong);
        }
        match outcome {
            Ok(found) => {
                let axes = guesses[..rank].iter().map(|guess| (guess.column, guess.len)).collect();
                let labels = guesses.iter().zip(found);
                let labels = labels
                    .filter_map(|(guess, labels)| Some((guess.column, (guess.axis, labels?))));
                return Ok(Some(InferredGrid { axes, labels: labels.collect(), placed: None }));
            }
            Err(_) if candidates.are_known => break,
            Err(wrong) => runs.retain(|(column, _)| *column != wrong),
        }
    }
    Ok(None)
}

/// Finds the column of an axis whose labels repeat. Such an axis is really several, of which the others
/// were not among the candidates.
fn with_repeats(axes: &[Guess], labels: &[Option<ArrayRef>]) -> Result<Option<usize>> {
    for (axis, labels) in axes.iter().zip(labels.iter().flatten()) {
        if changes(&sort(labels, None)?)?.count_set_bits() + 1 < labels.len() {
            return Ok(Some(axis.column));
        }
    }
    Ok(None)
}

/// A copy of the first value, and the number of rows before it changes.
fn first_run_of(values: &ArrayRef) -> Result<(ArrayRef, Option<usize>)> {
    let first = take(values, &UInt32Array::from(vec![0]), None)?;
    Ok((first, changes(values)?.set_indices().next().map(|last| last + 1)))
}

struct AxisSearch<'a> {
    rows: &'a PiecewiseTable,
    starts: Vec<usize>,
}

impl AxisSearch<'_> {
    fn len(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    /// The number of rows before a column first changes, or `limit` if that is less.
    async fn first_run(&self, column: usize, limit: usize) -> Result<usize> {
        let mut first = None;
        for (piece, &start) in
            self.starts.iter().enumerate().take_while(|(_, start)| **start < limit)
        {
            let answers = &self.rows.findings.first_runs;
            let (value, run) = answers.ask(self.rows, (piece, column), (), first_run_of).await?;
            if **first.get_or_insert_with(|| value.clone()) != *value {
                return Ok(start);
            }
            if let Some(run) = run {
                return Ok(limit.min(start + run));
            }
        }
        Ok(limit)
    }

    async fn value(&self, column: usize, row: usize) -> Result<ArrayRef> {
        let piece = piece_of(&self.starts, row);
        Ok(self.rows.read(piece, column).await?.slice(row - self.starts[piece], 1))
    }

    /// Makes an axis of every column. The slower a column changes, the further out its axis is, and a
    /// constant one keeps its place.
    fn all_as_axes(&self, runs: &[FirstRun]) -> Option<Vec<Guess>> {
        let mut order: Vec<_> =
            runs.iter().copied().filter(|first_run| first_run.1 < self.len()).collect();
        order.sort_by_key(|(_, run)| std::cmp::Reverse(*run));
        for (place, first_run) in
            runs.iter().enumerate().filter(|(_, first_run)| first_run.1 == self.len())
        {
            order.insert(place, *first_run);
        }
        let (mut guesses, mut outer) = (Vec::new(), self.len());
        for (axis, (column, run)) in order.into_iter().enumerate() {
            let stride = if run == self.len() { outer } else { run };
            let len = outer.is_multiple_of(stride).then(|| outer / stride)?;
            guesses.push(Guess { column, axis, stride, len });
            outer = stride;
        }
        (outer == 1).then_some(guesses)
    }

    /// Chooses the axes among the columns, from the inside out: an axis ends where its labels start over
    /// and another column first changes.
    async fn some_as_axes(&self, runs: &[FirstRun]) -> Result<Option<Vec<Guess>>> {
        let is_alone = runs.iter().filter(|first_run| first_run.1 < self.len()).count() == 1;
        let (mut chosen, mut stride) = (Vec::new(), 1);
        while stride < self.len() {
            let mut found = None;
            for &(column, _) in runs.iter().filter(|first_run| first_run.1 == stride) {
                let period = self.period(column, stride, runs).await?;
                // A table of one dimension has it as its first column.
                if period < self.len() || stride > 1 || is_alone || column == 0 {
                    found = Some((column, period));
                    break;
                }
            }
            let Some((column, period)) = found else { return Ok(None) };
            chosen.push((column, std::mem::replace(&mut stride, period)));
        }
        Ok(self.all_as_axes(&chosen).filter(|axes| !axes.is_empty()))
    }

    async fn period(&self, column: usize, stride: usize, runs: &[FirstRun]) -> Result<usize> {
        let fits = |run: &usize| run.is_multiple_of(stride) && self.len().is_multiple_of(*run);
        let ends = runs
            .iter()
            .map(|first_run| first_run.1)
            .filter(|run| stride < *run && *run < self.len());
        let first = self.value(column, 0).await?;
        for end in std::collections::BTreeSet::from_iter(ends.filter(fits)) {
            if *self.value(column, end).await? == *first {
                return Ok(end);
            }
        }
        Ok(self.len())
    }

    /// Guesses the axis of each other column. A column can depend only on the axis that moves when it first
    /// changes.
    async fn further_labels(&self, axes: &[Guess], columns: &[usize]) -> Result<Vec<Guess>> {
        let (mut guesses, outermost) = (Vec::new(), axes.iter().find(|axis| axis.len > 1));
        let limit = outermost.map_or(1, |axis| axis.stride);
        for &column in
            columns.iter().filter(|column| axes.iter().all(|axis| axis.column != **column))
        {
            let run = self.first_run(column, limit).await?;
            let axis = axes.iter().find(|axis| axis.len > 1 && run.is_multiple_of(axis.stride));
            guesses.extend(axis.map(|axis| Guess { column, ..*axis }));
        }
        Ok(guesses)
    }
}
