//! The builder of correlator, VEV and operator tables.

use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;

use super::{FileReader, ReadContext};
use crate::formats::correlator::{CorrelatorOptions, FIELDS, Kind};

/// Opens correlator, VEV or operator files as a table.
///
/// Each method is the option of the same name of `read_correlators`. Paths may be globs, which
/// expand in natural order, or URLs. Each `{name}` in them becomes a column.
///
/// ```no_run
/// # async fn example() -> latticeql::datafusion::error::Result<()> {
/// use latticeql::CorrelatorTable;
/// use latticeql::datafusion::prelude::SessionContext;
///
/// let ctx = SessionContext::new();
/// latticeql::register(&ctx)?;
/// let table = CorrelatorTable::correlators(["run/corr0RPpR.dat*"]).mc_start(1000).mc_step(20);
/// ctx.register_table("corr", table.open(&ctx.state()).await?)?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct CorrelatorTable {
    pub(crate) kind: Kind,
    pub(crate) paths: Vec<String>,
    pub(crate) options: CorrelatorOptions,
    pub(crate) anonymous: Option<bool>,
}

macro_rules! header_setters {
    ($($name:ident),*) => {$(
        #[doc = concat!("Supplies the header field `", stringify!($name), "` where the files have none. It is an error if they have another value.")]
        pub fn $name(self, value: u32) -> Self {
            self.header_field(stringify!($name), value)
        }
    )*};
}

impl CorrelatorTable {
    fn new(kind: Kind, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let paths = paths.into_iter().map(Into::into).collect();
        Self { kind, paths, options: CorrelatorOptions::default(), anonymous: None }
    }

    /// The table of `read_correlators`.
    pub fn correlators(paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Kind::Correlators, paths)
    }

    /// The table of `read_vevs`.
    pub fn vevs(paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Kind::Vevs, paths)
    }

    /// The table of `read_operators`.
    pub fn operators(paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Kind::Operators, paths)
    }

    /// Gives each bin a distinct label.
    pub fn mc_time(mut self, labels: impl IntoIterator<Item = i32>) -> Self {
        self.options.mc_time = Some(labels.into_iter().collect());
        self
    }

    /// The label of the first bin; 1 by default.
    pub fn mc_start(mut self, start: i32) -> Self {
        self.options.mc_start = Some(start);
        self
    }

    /// The step from one bin's label to the next; 1 by default.
    pub fn mc_step(mut self, step: i32) -> Self {
        self.options.mc_step = Some(step);
        self
    }

    /// Reads text without a header: `name` is in the column with this `number`, counted from 1.
    pub fn column(mut self, name: impl Into<String>, number: usize) -> Self {
        self.options
            .foreign
            .columns
            .get_or_insert_default()
            .insert(name.into(), number.to_string());
        self
    }

    /// Makes matrices of arrays or tags, as `{channel}.{operator1}{operator2}` does.
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.options.foreign.pattern = Some(pattern.into());
        self
    }

    /// Chooses the `real` or the `imag` part of complex values.
    pub fn part(mut self, part: impl Into<String>) -> Self {
        self.options.foreign.part = Some(part.into());
        self
    }

    /// The separation of the first value, in files that do not state it.
    pub fn first_t(mut self, first: u32) -> Self {
        self.options.foreign.first_t = Some(first);
        self
    }

    header_setters!(lx, ly, lz, lt, nc, nbin, bin_size, nop, nbl);

    fn header_field(mut self, name: &str, value: u32) -> Self {
        let stated = self.options.header.iter_mut().zip(FIELDS);
        stated.filter(|(_, field)| *field == name).for_each(|(stated, _)| *stated = Some(value));
        self
    }

    /// The number of configurations in all bins together, which gives `bin_size`.
    pub fn num_configs(mut self, configurations: usize) -> Self {
        self.options.num_configs = Some(configurations);
        self
    }

    /// Reads the whole bins of files that are still being written.
    pub fn partial(mut self, partial: bool) -> Self {
        self.options.partial = partial;
        self
    }

    /// With `false`, copies values instead of mapping the files into memory. Use that where a file
    /// may be truncated or rewritten during a statement.
    pub fn mmap(mut self, mmap: bool) -> Self {
        self.options.no_mmap = !mmap;
        self
    }

    /// Adds a `file` column.
    pub fn filename(mut self, filename: bool) -> Self {
        self.options.filename = filename;
        self
    }

    /// Adds a free label, which exports keep.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.labels.insert(key.into(), value.into());
        self
    }

    /// Whether to send unsigned requests to an object store. By default they are unsigned when the
    /// environment holds no credentials.
    pub fn anonymous(mut self, anonymous: bool) -> Self {
        self.anonymous = Some(anonymous);
        self
    }

    /// Finds and checks the files.
    ///
    /// # Errors
    ///
    /// If no file matches, a file is damaged, or files and options disagree. The error names the
    /// file and the cause.
    pub async fn open(&self, session: &dyn Session) -> Result<Arc<dyn TableProvider>> {
        let reader = FileReader::Correlator(self.kind, self.options.clone());
        reader.open_paths(&self.paths, &ReadContext::new(session, self.anonymous)?).await
    }
}

impl std::fmt::Debug for CorrelatorTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // Paths may hold credentials.
        f.debug_struct("CorrelatorTable").field("options", &self.options).finish_non_exhaustive()
    }
}
