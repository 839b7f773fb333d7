//! Plans which ranges of a file to read, where it is not mapped.

use std::ops::Range;

use crate::grid::CopyRun;

/// Runs this many bytes apart are read with one call, of up to [`MAX_READ_BYTES`].
pub(super) const LOCAL_GAP: usize = 4 << 10;
pub(super) const REMOTE_GAP: usize = 128 << 10;
pub(super) const MAX_READ_BYTES: usize = 4 << 20;

/// Some cells of one field, whose `source` and `source_step` count bytes.
#[derive(Clone, Copy)]
pub(super) struct FieldRun {
    /// The field's number among those that are read.
    pub field: usize,
    pub width: usize,
    pub run: CopyRun,
}

impl FieldRun {
    fn end(&self) -> usize {
        self.run.source + (self.run.len - 1) * self.run.source_step + self.width
    }

    /// Cuts the run where its cells lie too far apart, or it is too long for one read.
    fn pieces(self, gap: usize) -> impl Iterator<Item = Self> {
        let run = self.run;
        // This leaves room for the record's other fields.
        let fitting = (MAX_READ_BYTES - REMOTE_GAP) / run.source_step.max(1);
        let max_len = if run.source_step > gap { 1 } else { fitting };
        (0..run.len).step_by(max_len).map(move |skipped| {
            let (source, target) = run.cell(skipped);
            let len = max_len.min(run.len - skipped);
            Self { run: CopyRun { source, target, len, ..run }, ..self }
        })
    }
}

/// The ranges to read, each with the runs that it holds. Fields that lie near each other share them.
pub(super) fn plan_reads(runs: Vec<FieldRun>, gap: usize) -> Vec<(Range<usize>, Vec<FieldRun>)> {
    let mut pieces = Vec::from_iter(runs.into_iter().flat_map(|run| run.pieces(gap)));
    pieces.sort_by_key(|piece| piece.run.source);
    let mut reads: Vec<(Range<usize>, Vec<FieldRun>)> = Vec::new();
    for piece in pieces {
        match reads.last_mut() {
            Some((bytes, held))
                if piece.run.source <= bytes.end + gap
                    && piece.end() - bytes.start <= MAX_READ_BYTES =>
            {
                bytes.end = bytes.end.max(piece.end());
                held.push(piece);
            }
            _ => reads.push((piece.run.source..piece.end(), vec![piece])),
        }
    }
    reads
}
