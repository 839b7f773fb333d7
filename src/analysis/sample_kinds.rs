//! What a column `sample` says about itself in its metadata: its method, and the bins that it was made of.
//!
//! Tables in memory and Parquet exports keep it, so the checks hold however the samples have travelled.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::arrow::datatypes::FieldRef;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, ident};
use datafusion::prelude::DataFrame;

use super::correlator_data::Sampling;
use super::ensemble::indices;
use super::replicas::{self, Chains};
use crate::grid::Metadata;
use crate::observable::{Configurations, ResamplingMethod};
use crate::query::rules::rewrite::Scope;
use crate::query::rules::rewrite::casts::as_written;
use crate::query::tables::by_group::column_named;
use crate::warnings::warning;

const REBIN_KEY: &str = "latticeql.rebin";
const SEED_KEY: &str = "latticeql.bootstrap_seed";
/// These two list the checksums of the bins' labels and the numbers of samples, each once for all groups.
const BINS_KEY: &str = "latticeql.bins";
const COUNTS_KEY: &str = "latticeql.sample_counts";
/// For Python, which hands samples to pyerrors: the first `mc_time` and the step, if the bins have such.
const MC_TIMES_KEY: &str = "latticeql.mc_times";

/// Marks a column `error` whose rows are a series in `t`, and so come from the same bins.
pub(super) const SERIES_KEY: &str = "latticeql.error_of_series";

pub(super) const ADVICE: &str = "Sample k then leaves out other bins in each, and errors from their combination are wrong. Give both the same bins and rebin; for independent ensembles, add the errors in quadrature";

impl Sampling {
    pub fn metadata(&self) -> Metadata {
        let seed =
            self.bootstrap.map(|bootstrap| (SEED_KEY.to_owned(), bootstrap.seed.to_string()));
        [(REBIN_KEY.to_owned(), self.rebin.to_string())].into_iter().chain(seed).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SampleKind {
    pub rebin: String,
    /// The seed, for a bootstrap.
    pub seed: Option<String>,
    /// These two are empty if the samples do not say.
    bins: BTreeSet<String>,
    pub counts: BTreeSet<usize>,
}

impl SampleKind {
    pub fn of(metadata: &Metadata) -> Option<Self> {
        let list = |key| metadata.get(key).into_iter().flat_map(|list: &String| list.split(','));
        Some(Self {
            rebin: metadata.get(REBIN_KEY)?.clone(),
            seed: metadata.get(SEED_KEY).cloned(),
            bins: list(BINS_KEY).map(str::to_owned).collect(),
            counts: list(COUNTS_KEY).filter_map(|count| count.parse().ok()).collect(),
        })
    }

    pub fn method(&self) -> ResamplingMethod {
        if self.seed.is_some() { ResamplingMethod::Bootstrap } else { ResamplingMethod::Jackknife }
    }

    /// Whether each has a group of bins that the other lacks.
    pub fn has_other_bins_than(&self, other: &Self) -> bool {
        !self.bins.is_subset(&other.bins) && !other.bins.is_subset(&self.bins)
    }
}

/// The tables' columns that a value of `sample` comes from.
#[derive(Default)]
pub(super) struct SampleSources {
    pub kinds: Vec<SampleKind>,
    /// Whether one is a column `sample` that says nothing, such as that of a CSV file.
    pub has_unknown: bool,
    /// Whether the samples have got other numbers on the way.
    is_renumbered: bool,
}

impl SampleSources {
    pub fn of(sample: &Expr, scope: &Scope) -> Self {
        let mut sources = Self::default();
        for origin in scope.origins(&as_written(sample, &scope.schema)) {
            let kind = SampleKind::of(origin.field.metadata());
            sources.has_unknown |=
                kind.is_none() && origin.field.name().eq_ignore_ascii_case("sample");
            sources.is_renumbered |= origin.path.is_computed;
            sources.kinds.extend(kind);
        }
        sources
    }

    /// The numbers of jackknife samples that a group may have; none if that is unknown.
    pub fn counts(&self) -> BTreeSet<usize> {
        let says = |kind: &SampleKind| kind.seed.is_none() && !kind.counts.is_empty();
        match self.has_unknown || self.is_renumbered || !self.kinds.iter().all(says) {
            true => BTreeSet::new(),
            false => self.kinds.iter().flat_map(|kind| kind.counts.clone()).collect(),
        }
    }
}

/// Fails if the last of a jackknife's samples have been cut off. `counts` are the numbers that it may have.
pub(super) fn check_count(found: usize, counts: &BTreeSet<usize>) -> Result<(), String> {
    match counts.range(found..).next() {
        Some(&whole) if whole > found && found > 0 => Err(format!(
            "the samples from {} to {whole} are missing, and a jackknife needs them all. To use fewer bins, filter mc_time before the samples are made",
            found + 1
        )),
        _ => Ok(()),
    }
}

/// The metadata for the samples of a table's bins. Warns if the groups of one ensemble have different bins,
/// since samples are asked for in order to be combined.
pub(super) async fn describe_bins(
    state: &SessionState,
    table: &LogicalPlan,
    by: &[FieldRef],
    sampling: &Sampling,
) -> Result<Metadata> {
    let (mut checksums, mut counts, mut of_ensembles) =
        (BTreeSet::new(), BTreeSet::new(), BTreeMap::new());
    let mut mc_times = BTreeSet::new();
    let is_independent = |key: &FieldRef| {
        ["ensemble", "replica"].iter().any(|name| key.name().eq_ignore_ascii_case(name))
    };
    for (keys, bins) in bins_of_groups(state, table, by).await? {
        let used = Chains::new(&bins, sampling.rebin)?.used;
        let labels = Vec::from_iter(used.iter().flat_map(|(label, _)| label.to_le_bytes()));
        let checksum = format!("{:08x}", crc32fast::hash(&labels));
        let ensemble = Vec::from_iter(
            by.iter().zip(keys).filter(|(key, _)| is_independent(key)).map(|(_, value)| value),
        );
        if of_ensembles.insert(ensemble, checksum.clone()).is_some_and(|other| other != checksum) {
            warning!(
                "the groups of by have different bins, so their samples must not be combined. If they are independent, name their column ensemble. {ADVICE}"
            );
        }
        checksums.insert(checksum);
        let is_one_chain = sampling.rebin == 1 && bins.iter().all(|bin| bin.0 == bins[0].0);
        mc_times.insert(
            match Configurations::new(used.iter().map(|(label, _)| *label).collect()) {
                Configurations::Even { first, step, .. } if is_one_chain => {
                    format!("{first} {step}")
                }
                _ => "uneven".to_owned(),
            },
        );
        counts.insert((used.len() / sampling.rebin).to_string());
    }
    let listed =
        |key: &str, items: BTreeSet<String>| (key.to_owned(), Vec::from_iter(items).join(","));
    Ok([listed(BINS_KEY, checksums), listed(COUNTS_KEY, counts), listed(MC_TIMES_KEY, mc_times)]
        .into())
}

/// For the keys of each group, as text, the replica and the `mc_time` of each of its bins.
pub(super) async fn bins_of_groups(
    state: &SessionState,
    table: &LogicalPlan,
    by: &[FieldRef],
) -> Result<BTreeMap<Vec<String>, Vec<(String, i64)>>> {
    let column =
        |name| column_named(table.schema().as_arrow(), name).filter(|field| !by.contains(field));
    let keys = by.iter().chain(column("mc_time")).chain(column("replica"));
    let keys = keys.map(|field| ident(field.name())).collect();
    let distinct = DataFrame::new(state.clone(), table.clone()).aggregate(keys, Vec::new())?;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for batch in distinct.collect().await? {
        let (keys, [times, replica @ ..]) = batch.columns().split_at(by.len()) else { continue };
        let replicas =
            replica.first().map_or(Ok(vec![String::new(); times.len()]), replicas::names)?;
        for (row, bin) in replicas.into_iter().zip(indices(times)?).enumerate() {
            let keys = keys.iter().map(|key| array_value_to_string(key, row));
            groups.entry(keys.collect::<Result<Vec<_>, _>>()?).or_default().push(bin);
        }
    }
    Ok(groups)
}
