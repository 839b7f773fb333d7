//! Finds the values that the keys of a `pattern`, such as `'{smearing}/{channel}'`, have in some files.

use std::collections::BTreeSet;

use datafusion::common::Result;

use super::hadrons::EntryNames;
use super::pattern::Pattern;
use super::{ForeignFormat, ForeignOptions, gvar};
use crate::formats::correlator::CorrelatorOptions;
use crate::formats::dataset::StoreArrays;
use crate::formats::probe::Probe;
use crate::formats::text::WholeText;
use crate::storage::{Keyed, Location, Storage};

/// For each set of values, the numbers of the files that have it. `None` unless the pattern has keys whose values
/// are open.
pub(crate) async fn files_by_pattern(
    files: &[Location],
    options: &CorrelatorOptions,
    storage: &Storage,
) -> Result<Option<Keyed<Vec<usize>>>> {
    // The plain reader reports a pattern that is malformed, or of no use to its files.
    let pattern = options.foreign.pattern.as_deref().and_then(|text| Pattern::new(text).ok());
    let is_open =
        |pattern: &Pattern| pattern.key_names().len() > options.foreign.pattern_keys.len();
    let Some(pattern) = pattern.filter(is_open) else { return Ok(None) };
    let (mut entries, mut matches) = (EntryNames::default(), Vec::new());
    for (number, file) in files.iter().enumerate() {
        let probe = Probe::new(file.clone()).await?;
        let names = match ForeignFormat::of(&probe, options).await? {
            Some(ForeignFormat::Hdf5) => {
                entries.of(&StoreArrays::open(file, storage).await?.summaries)
            }
            Some(ForeignFormat::Gvar) => tags(&probe, storage).await?,
            _ => return Ok(None),
        };
        let found = pattern.match_all(&names).map_err(|cause| file.problem(cause))?;
        let keys = BTreeSet::from_iter(found.iter().flatten().map(|found| pattern.keys_of(found)));
        matches.extend(keys.into_iter().map(|values| (values, number)));
    }
    Ok(Some(Keyed { names: pattern.key_names(), matches }.grouped()))
}

async fn tags(probe: &Probe, storage: &Storage) -> Result<Vec<String>> {
    let text = WholeText::read(probe, storage).await?;
    let series = gvar::parse(&text.bytes, &ForeignOptions::default(), &probe.place);
    let series = series.map_err(|cause| probe.place.problem(cause))?;
    Ok(series.into_iter().filter_map(|series| series.element.channel).collect())
}
