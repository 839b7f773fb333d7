//! The shares of a statement's memory, and how far ahead its tiles and chunks are read and written.

use crate::grid::{Layout, Tiling};

/// However small a chunk is, its request counts as this many bytes in flight.
pub(crate) const MIN_REQUEST_BYTES: usize = 512 << 10;

/// A smaller tile is not worth a task of its own.
const MIN_TASK_BYTES: usize = 256 << 10;

/// So many tiles of up to so many cells ask a local disk together.
const COLD_TILES: usize = 6;
const COLD_TILE_CELLS: usize = 32 << 10;

/// So many chunks of one tile, with up to so many bytes in all, ask a local disk together.
const COLD_CHUNKS: usize = 8;
const COLD_CHUNK_BYTES: usize = 1 << 20;

/// The memory and the cores that a statement is planned for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    /// The limit in bytes, or `usize::MAX` if there is none.
    pub memory: usize,
    pub cores: usize,
}

/// The bytes that each kind of thing may take.
impl Budget {
    /// What has been asked of a remote store and is not used up yet.
    pub fn bytes_in_flight(self) -> usize {
        (self.memory / 8).min(64 << 20)
    }

    /// The tiles that wait for those bytes. Most of their memory is needed only once they are worked on.
    fn tiles_in_flight(self) -> usize {
        (self.memory / 8).min(256 << 20)
    }

    /// Chunks that are kept until the last tile has taken its cells.
    pub fn shared_chunks(self, are_costly: bool) -> usize {
        (self.memory / 3).min(if are_costly { 1 << 30 } else { 256 << 20 })
    }

    /// Chunks that are kept in case another use of their variable wants them at once.
    pub fn recent_chunks(self) -> usize {
        (self.memory / 32).min(8 << 20)
    }

    /// The totals of groups that share chunks. Beyond, the chunks are read again for each tile of groups.
    pub fn totals(self) -> usize {
        if self.memory == usize::MAX { 1 << 30 } else { self.memory / 5 * 4 }
    }

    /// One core's totals of groups that share no chunks.
    pub fn gathered_totals(self) -> usize {
        (self.per_core() / 4).min(8 << 20)
    }

    /// One core's totals of a product of matrices, and as much again for the factors.
    pub fn contracted_totals(self) -> usize {
        (self.per_core() / 8).clamp(64 << 10, 64 << 20)
    }

    /// One core's work on a stretch of a hash aggregate.
    pub fn hashed_stretch(self) -> usize {
        (self.per_core() / 8).clamp(512 << 10, 16 << 20)
    }

    /// The values of one group of a quantile.
    pub fn quantile_values(self) -> usize {
        (self.per_core() / 8).clamp(8 << 10, 8 << 20)
    }

    /// One core's open frames of a window.
    pub fn frames(self) -> usize {
        self.per_core() / 2
    }

    /// The rests of chunks that frames reach into, which are kept for the next tile.
    pub fn rests_of_chunks(self) -> usize {
        (self.memory / 16).min(64 << 20)
    }

    /// An input that is kept whole, to be read in other chunks than its own. Beyond, it goes to a file.
    pub fn rechunked(self) -> usize {
        (self.memory / 4).min(384 << 20)
    }

    /// One of the blocks in which that file is written and read. Each core has a few at a time.
    pub fn spilled_block(self) -> usize {
        (self.per_core() / 16).min(64 << 20)
    }

    /// One core's tile of whole chunks and whole series. If that would be larger, the input is rechunked.
    pub fn tile_of_series(self) -> usize {
        (self.per_core() / 16).min(16 << 20)
    }

    /// One core's work on a single series.
    pub fn series(self) -> usize {
        (self.per_core() / 2).min(1 << 30)
    }

    /// Tables with an entry for each position of an axis, which cannot spill.
    pub fn keys(self) -> usize {
        (self.memory / 4).max(16 << 20)
    }

    /// The means over bins that several checks of an ensemble share.
    pub fn kept_means(self) -> usize {
        self.memory / 16
    }

    /// The chunks of a store that are being made and written.
    pub fn written_chunks(self) -> usize {
        self.memory / 3
    }

    /// How many files of a store are encoded or written at once: enough to keep the cores busy while others wait
    /// for the disk.
    pub fn written_files(self, file_bytes: usize, working_bytes: usize) -> usize {
        let usual = ((96 << 20) / file_bytes.max(1)).clamp(2, (4 * self.cores).max(8));
        usual.min(self.written_chunks() / working_bytes.max(1)).max(1)
    }

    /// The row groups of a Parquet file that are being encoded.
    pub fn row_groups(self) -> usize {
        self.memory / 4
    }

    /// The combinations of labels that a join matches.
    pub fn tuples(self) -> usize {
        (self.memory / 4).clamp(4 << 20, 1 << 30)
    }

    /// The side of a join that is run first, and held as a table.
    pub fn small_table(self) -> usize {
        (self.memory / 8).min(256 << 20)
    }

    pub fn per_core(self) -> usize {
        self.memory / self.cores
    }

    /// What a statement's outermost reader may use.
    pub fn allowance(self) -> Allowance {
        Allowance { budget: self, threads: self.cores, bytes_in_flight: self.bytes_in_flight() }
    }
}

/// What the reading of one tile may use. Whoever reads several tiles at once divides it among them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    pub budget: Budget,
    pub threads: usize,
    bytes_in_flight: usize,
}

/// How tiles are used, which decides what it pays to read ahead from a local disk.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Consumer {
    /// It keeps its core busy until the last tile.
    Steady,
    /// Its parts may take turns, as partitions do whose rows are wanted in order. That leaves a core idle.
    TakingTurns,
    /// It learns from each tile which of the next it needs, or is itself asked for few at a time.
    Stepwise,
    /// It makes a task of each tile, and has use for so many at once.
    Tasks(usize),
}

/// How each of the parts that share some tiles reads its own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    /// The tiles that it has begun and not used up.
    pub depth: usize,
    /// Whether each is read by a task of its own. Otherwise the next is begun only while one waits.
    pub spawns: bool,
    pub allowance: Allowance,
}

impl Allowance {
    pub fn on_one_thread(self) -> Self {
        Self { threads: 1, ..self }
    }

    /// How many things of a size may be in flight, and at least one.
    fn fitting(self, bytes: usize) -> usize {
        (self.bytes_in_flight / bytes.max(1)).max(1)
    }

    /// How many of a tile's `count` chunks are worked on at once, for one of some variables.
    pub fn chunks(self, count: usize, bytes: usize, variables: usize, is_remote: bool) -> usize {
        let in_flight = self.fitting(bytes.max(MIN_REQUEST_BYTES).saturating_mul(variables));
        count.min(if is_remote { in_flight } else { self.threads }).max(1)
    }

    /// How many chunks one core asks a local disk for, while it waits for the first.
    pub fn cold_chunks(bytes: usize) -> usize {
        (COLD_CHUNK_BYTES / bytes).clamp(1, COLD_CHUNKS)
    }

    /// How many of the `count` blocks that a tile is gathered from are read at once.
    pub fn blocks(self, count: usize, cell_bytes: usize, layout: &Layout) -> usize {
        let bytes = cell_bytes.saturating_mul(layout.chunk_cells()).max(layout.request_bytes);
        self.fitting(bytes).min(if layout.is_remote() { count } else { self.threads }).max(1)
    }

    /// The allowance of each of `at_once` reads, out of a `total` that the statement has. A read that many tiles
    /// wait for, such as a climatology's, is not held to the share of the one that asks first.
    pub fn divided(self, at_once: usize, total: usize) -> Self {
        let bytes_in_flight = (self.bytes_in_flight / at_once.max(1))
            .max(self.budget.bytes_in_flight() / total.max(1));
        Self { bytes_in_flight, ..self }
    }

    /// How many tiles of so many cells may wait for a remote store. It is 0 for a local one.
    fn remote_tiles(self, cells: usize, layout: &Layout) -> usize {
        if !layout.is_remote() {
            return 0;
        }
        let fetches = (cells / layout.chunk_cells().max(layout.min_tile_cells)).max(1);
        let leeway = (self.budget.tiles_in_flight() / self.budget.bytes_in_flight().max(1)).max(1);
        let waiting = cells.saturating_mul(layout.cell_bytes) / leeway;
        self.fitting(waiting.max(layout.request_bytes.saturating_mul(fetches)))
    }

    /// Plans the reading of tiles that `parts` tasks share.
    pub fn schedule(
        self,
        tiling: &Tiling,
        layout: &Layout,
        parts: usize,
        consumer: Consumer,
    ) -> Schedule {
        let cells = tiling.largest();
        let bytes = cells.saturating_mul(layout.cell_bytes);
        let task_bytes = MIN_TASK_BYTES..=(self.budget.memory / 32).min(64 << 20) / parts;
        let is_small = cells <= COLD_TILE_CELLS && bytes <= self.budget.per_core() / 128;
        let (depth, spawns) = match consumer {
            Consumer::Tasks(tasks) => (tasks.max(self.remote_tiles(cells, layout)), true),
            _ if layout.is_remote() => (self.remote_tiles(cells, layout).div_ceil(parts), true),
            _ if layout.is_derived => (1, false),
            Consumer::TakingTurns if layout.chunk_cells() > 1 && task_bytes.contains(&bytes) => {
                (2, true)
            }
            Consumer::Steady if is_small => (COLD_TILES, false),
            _ => (1, false),
        };
        let depth = depth.min(tiling.len().div_ceil(parts)).max(1);
        let threads = match consumer {
            Consumer::Tasks(_) => 1,
            _ if tiling.len() < self.threads => self.threads,
            _ => (self.threads / parts).max(1),
        };
        Schedule {
            depth,
            // A derived grid is asked for its tiles in their order, so that a window can hand on its frames.
            spawns: spawns && depth > 1 && !layout.is_derived,
            allowance: Self { threads, ..self.divided(depth * parts, tiling.len()) },
        }
    }
}
