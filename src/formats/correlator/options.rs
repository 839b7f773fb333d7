//! The options of the correlator readers, and the metadata that results from them.

use std::collections::{BTreeMap, HashSet};

use datafusion::common::Result;

use super::header::{BIN_SIZE, NBIN};
use super::{FIELDS, ForeignOptions, Kind};
use crate::formats::options::Options;
use crate::grid::Metadata;

/// Prefix of every metadata key of ours.
pub(crate) const PREFIX: &str = "latticeql.";

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct CorrelatorOptions {
    pub mc_time: Option<Vec<i32>>,
    pub mc_start: Option<i32>,
    pub mc_step: Option<i32>,
    /// The `{mc_time}` in each file's path, in rising order.
    pub mc_times_of_files: Option<Vec<i32>>,
    /// The names of an export's folders that tell its groups apart. They are no columns of one group's table.
    pub group_keys: Vec<String>,
    /// Header fields that the user states, in the order of [`FIELDS`].
    pub header: [Option<u32>; 9],
    pub num_configs: Option<usize>,
    pub partial: bool,
    pub no_mmap: bool,
    pub filename: bool,
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub foreign: ForeignOptions,
}

/// How the user wants the bins numbered.
pub(super) enum Numbering<'a> {
    Listed(&'a [i32]),
    Stepped { start: i64, step: i64 },
}

/// The error for a file or an array with several configurations, whose name gives one label.
pub(super) fn not_one_configuration(count: usize) -> String {
    format!("has {count} configurations, but {{mc_time}} labels only one")
}

pub(super) const NUMBERS_ITSELF: &str =
    "numbers its configurations itself, so {mc_time} cannot. Write * or another name in its place";

impl CorrelatorOptions {
    pub fn take_from(options: &mut Options) -> Result<Self> {
        let mut taken = Self {
            mc_time: options.take("mc_time")?,
            mc_start: options.take("mc_start")?,
            mc_step: options.take("mc_step")?,
            num_configs: options.take("num_configs")?,
            partial: options.take("partial")?.unwrap_or(false),
            no_mmap: options.take("mmap")? == Some(false),
            filename: options.take("filename")?.unwrap_or(false),
            labels: options.take("metadata")?.unwrap_or_default(),
            foreign: ForeignOptions::take_from(options)?,
            ..Self::default()
        };
        for (stated, name) in taken.header.iter_mut().zip(FIELDS) {
            *stated = options.take(name)?;
        }
        Ok(taken)
    }

    /// Takes the options that a function accepts for the paths among its arguments. `None` if none is
    /// given.
    pub fn for_arguments(options: &mut Options) -> Result<Option<Self>> {
        let taken = Self {
            mc_time: options.take("mc_time")?,
            mc_start: options.take("mc_start")?,
            mc_step: options.take("mc_step")?,
            foreign: ForeignOptions::take_from(options)?,
            ..Self::default()
        };
        Ok((taken.relabels() || taken.foreign != ForeignOptions::default()).then_some(taken))
    }

    /// Whether `{mc_time}` in the path or in `pattern` labels the configurations.
    pub(super) fn has_mc_time_in_names(&self) -> bool {
        self.mc_times_of_files.is_some()
            || self.foreign.pattern.as_ref().is_some_and(|pattern| pattern.contains("{mc_time}"))
    }

    pub fn relabels(&self) -> bool {
        self.mc_time.is_some() || self.mc_start.is_some() || self.mc_step.is_some()
    }

    /// Checks that `bins` bins get distinct labels that fit `Int32`.
    pub(super) fn numbering(&self, bins: usize) -> Result<Numbering<'_>, String> {
        if let Some(labels) = &self.mc_time {
            if self.mc_start.is_some() || self.mc_step.is_some() {
                return Err("give either mc_time, or mc_start and mc_step".to_owned());
            }
            if labels.len() != bins {
                return Err(format!(
                    "mc_time has {} labels, but there are {bins} bins",
                    labels.len()
                ));
            }
            let mut seen = HashSet::new();
            return match labels.iter().find(|label| !seen.insert(**label)) {
                Some(label) => Err(format!(
                    "mc_time has the label {label} more than once; each bin needs its own"
                )),
                None => Ok(Numbering::Listed(labels)),
            };
        }
        let (start, step) = (self.mc_start.unwrap_or(1), self.mc_step.unwrap_or(1));
        if step == 0 {
            return Err("mc_step is 0, so every bin would have the same label".to_owned());
        }
        let last = i128::from(start) + i128::from(step) * bins.saturating_sub(1) as i128;
        match i32::try_from(last) {
            Ok(_) => Ok(Numbering::Stepped { start: start.into(), step: step.into() }),
            Err(_) => Err(format!("mc_time would run up to {last}, which does not fit 32 bits")),
        }
    }

    /// The table's header fields: those `found` in its files, completed by those that the user
    /// states. The two must agree.
    pub(super) fn complete(&self, found: [Option<u32>; 9]) -> Result<[Option<u32>; 9], String> {
        let mut fields = found;
        for ((field, stated), name) in fields.iter_mut().zip(self.header).zip(FIELDS) {
            match (*field, stated) {
                (Some(found), Some(stated)) if found != stated => {
                    return Err(format!(
                        "option {name} is {stated}, but the data has {name} = {found}"
                    ));
                }
                (None, Some(stated)) if stated == 0 || i32::try_from(stated).is_err() => {
                    return Err(format!(
                        "option {name} is {stated}; expected a number from 1 to {}",
                        i32::MAX
                    ));
                }
                _ => *field = field.or(stated),
            }
        }
        if let (Some(configs), Some(bins)) = (self.num_configs, fields[NBIN]) {
            let bins = bins as usize;
            let size = configs.checked_div(bins).filter(|size| *size > 0 && size * bins == configs);
            let size = size.and_then(|size| i32::try_from(size).ok()).map(i32::unsigned_abs);
            let Some(size) = size else {
                return Err(format!(
                    "num_configs is {configs}, which does not divide into the {bins} bins"
                ));
            };
            if let Some(known) = fields[BIN_SIZE].replace(size).filter(|known| *known != size) {
                return Err(format!(
                    "num_configs is {configs}, but there are {bins} bins with bin_size = {known}"
                ));
            }
        }
        Ok(fields)
    }

    /// The schema metadata of a table with these header fields.
    pub(super) fn metadata(&self, kind: Kind, fields: [Option<u32>; 9]) -> Metadata {
        let known = FIELDS
            .iter()
            .zip(fields)
            .filter_map(|(name, value)| Some((name.to_string(), value?.to_string())));
        let labels =
            self.labels.iter().map(|(name, value)| (format!("label.{name}"), value.clone()));
        let kind = [("kind".to_owned(), kind.name().to_owned())];
        known
            .chain(labels)
            .chain(kind)
            .map(|(key, value)| (format!("{PREFIX}{key}"), value))
            .collect()
    }
}
