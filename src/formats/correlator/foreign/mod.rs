//! Reads correlators in other programs' formats: gvar, pyerrors, HDF5 and plain columns. The files are
//! small, and are read whole.
//!
//! Each format gives [`ElementSeries`], and [`to_grid`] lays them out as one grid.

mod file_numbers;
mod gvar;
mod hadrons;
mod hdf5;
mod imaginary;
mod pattern;
mod pattern_keys;
mod plain_columns;
mod pyerrors;
mod to_grid;

use std::collections::BTreeMap;

use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

pub(crate) use self::pattern_keys::files_by_pattern;
pub(crate) use self::pyerrors::read_observables;
use super::options::{NUMBERS_ITSELF, not_one_configuration};
use super::probe::{Encoding, Probe};
use super::text::has_header;
use super::{CorrelatorOptions, Header, Kind, OpenedTable};
use crate::formats::options::Options;
use crate::formats::signature::Signature;
use crate::formats::text::{WholeText, start_of_text};
use crate::storage::{Location, Storage};

/// The most values of a table.
const MAX_VALUES: usize = 1 << 28;

/// Stands among a series' values for one that the file marks as missing. It is a NaN that nothing else gives.
const MISSING: u64 = 0x7ff8_0000_484f_4c45;

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct ForeignOptions {
    /// The number of each named column, from 1.
    pub columns: Option<BTreeMap<String, String>>,
    pub pattern: Option<String>,
    /// The values that the pattern's keys have in this table.
    pub pattern_keys: Vec<String>,
    pub part: Option<String>,
    pub first_t: Option<u32>,
}

impl ForeignOptions {
    pub(super) fn take_from(options: &mut Options) -> Result<Self> {
        Ok(Self {
            columns: options.take("columns")?,
            pattern: options.take("pattern")?,
            pattern_keys: Vec::new(),
            part: options.take("part")?,
            first_t: options.take("first_t")?,
        })
    }

    pub(super) fn refuse_all(&self, file: &Location) -> Result<()> {
        self.refuse_all_but(&[], file)
    }

    /// Fails if an option is given that is not `usable`: the format would ignore it in silence.
    fn refuse_all_but(&self, usable: &[&str], file: &Location) -> Result<()> {
        let given = [
            ("columns", self.columns.is_some(), "text"),
            ("pattern", self.pattern.is_some(), "HDF5 and gvar's text"),
            ("part", self.part.as_ref().is_some_and(|part| part != "real"), "HDF5"),
            ("first_t", self.first_t.is_some_and(|t| t > 0), "files that do not state their times"),
        ];
        match given.into_iter().find(|(name, is_given, _)| *is_given && !usable.contains(name)) {
            Some((name, _, files)) => {
                Err(file.problem(format!("the option {name} is for {files}")))
            }
            None => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ForeignFormat {
    Gvar,
    Columns,
    Pyerrors,
    Hdf5,
}

impl ForeignFormat {
    /// Recognises a file's format; `None` if it is one of our own.
    pub async fn of(probe: &Probe, options: &CorrelatorOptions) -> Result<Option<Self>> {
        let may_be_hdf5 =
            probe.encoding() != Encoding::Parquet && Header::parse(&probe.first_bytes).is_err();
        if may_be_hdf5
            && Signature::of_file(&probe.place, &probe.version).await? == Some(Signature::Hdf5)
        {
            return Ok(Some(Self::Hdf5));
        }
        if probe.encoding() != Encoding::Text {
            return Ok(None);
        }
        let start = start_of_text(probe).await?;
        Ok(match Signature::of(&start) {
            _ if options.foreign.columns.is_some() => Some(Self::Columns),
            Some(Signature::Json) => {
                pyerrors::looks_like_pyerrors(&start).then_some(Self::Pyerrors)
            }
            _ => (gvar::looks_like_gvar(&start) && !has_header(&start)).then_some(Self::Gvar),
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gvar => "gvar",
            Self::Columns => "columns",
            Self::Pyerrors => "pyerrors",
            Self::Hdf5 => "hdf5",
        }
    }

    fn options(self) -> &'static [&'static str] {
        match self {
            Self::Gvar => &["pattern", "first_t"],
            Self::Columns => &["columns"],
            Self::Pyerrors => &["first_t"],
            Self::Hdf5 => &["pattern", "part", "first_t"],
        }
    }
}

/// An operator is known by its number or by its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Operator {
    Number(i32),
    Name(String),
}

/// Which element of which matrix some values are of.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct MatrixElement {
    channel: Option<String>,
    operators: [Operator; 2],
}

impl MatrixElement {
    fn single(channel: Option<String>) -> Self {
        Self { channel, operators: [Operator::Number(1), Operator::Number(1)] }
    }
}

/// The values of one matrix element on some configurations.
struct ElementSeries {
    element: MatrixElement,
    replica: Option<String>,
    /// The configurations' numbers; `None` if the file does not number them.
    bins: Option<Vec<i32>>,
    /// The separations, before `first_t` is added.
    times: Vec<i32>,
    /// The values, as `[bin][time]`.
    values: Vec<f64>,
}

impl ElementSeries {
    /// Labels the series' one configuration by the `{mc_time}` in a name.
    fn set_mc_time(&mut self, label: i32) -> Result<(), String> {
        match (self.bins.as_deref(), self.values.len() / self.times.len()) {
            (None | Some([]), 1) => self.bins = Some(vec![label]),
            (None | Some([]), count) => return Err(not_one_configuration(count)),
            (Some(own), _) if own != [label] => return Err(NUMBERS_ITSELF.to_owned()),
            _ => {}
        }
        Ok(())
    }
}

pub(super) async fn open(
    format: ForeignFormat,
    kind: Kind,
    probes: &[Probe],
    options: &CorrelatorOptions,
    storage: &Storage,
) -> Result<OpenedTable> {
    let first = &probes[0].place;
    if kind != Kind::Correlators {
        return Err(first.problem(Kind::Correlators.mistaken_for(kind)));
    }
    options.foreign.refuse_all_but(format.options(), first)?;
    let held = storage.reserve(first, 0)?;
    let mut files = match format {
        ForeignFormat::Hdf5 => hdf5::read_all(probes, options, &held, storage).await?,
        _ => read_texts(format, probes, &options.foreign, &held, storage).await?,
    };
    let labels = options.mc_times_of_files.iter().flatten();
    for ((probe, series), label) in probes.iter().zip(&mut files).zip(labels) {
        let labelled = series.iter_mut().try_for_each(|series| series.set_mc_time(*label));
        labelled.map_err(|cause| probe.place.problem(cause))?;
    }
    to_grid::grid(probes, files, options, storage)
}

/// Reserves the memory for some more values of a table's series. Fails if the table gets too large.
fn hold_values(held: &MemoryReservation, count: usize, place: &Location) -> Result<()> {
    if count > MAX_VALUES - held.size() / size_of::<f64>() {
        return Err(place.problem(too_many_values()));
    }
    held.try_grow(count * size_of::<f64>())
}

fn too_many_values() -> String {
    format!(
        "the table would have more than {MAX_VALUES} values. Read fewer files, or pick arrays with pattern"
    )
}

async fn read_texts(
    format: ForeignFormat,
    probes: &[Probe],
    options: &ForeignOptions,
    held: &MemoryReservation,
    storage: &Storage,
) -> Result<Vec<Vec<ElementSeries>>> {
    let mut files = Vec::new();
    for probe in probes {
        let text = WholeText::read(probe, storage).await?;
        let series = match format {
            ForeignFormat::Gvar => gvar::parse(&text.bytes, options, &probe.place),
            ForeignFormat::Columns => plain_columns::parse(&text.bytes, options),
            _ => pyerrors::parse(&text.bytes),
        };
        let series = series.map_err(|cause| probe.place.problem(cause))?;
        match series.iter().map(|series| series.values.len()).sum() {
            0 => return Err(probe.place.problem("it has no values")),
            count => hold_values(held, count, &probe.place)?,
        }
        files.push(series);
    }
    if format == ForeignFormat::Pyerrors {
        pyerrors::split_channels(probes, &mut files);
    }
    Ok(files)
}
