//! Numbers files of one configuration each by their paths.

use datafusion::common::Result;

use super::ElementSeries;
use crate::formats::correlator::CorrelatorOptions;
use crate::formats::probe::Probe;
use crate::storage::Location;
use crate::warnings::warning;

/// Gives each series `[t]` its bin: the last number in which the files' paths differ.
pub(super) fn number_by_names(
    probes: &[Probe],
    files: &mut [Vec<ElementSeries>],
    options: &CorrelatorOptions,
) -> Result<()> {
    let is_single = |series: &Vec<ElementSeries>| series[0].bins.is_some();
    if let Some(other) = files.iter().position(|series| is_single(series) != is_single(&files[0])) {
        return Err(probes[other].place.problem(format!(
            "its arrays have another number of dimensions than those of {}",
            probes[0].place
        )));
    }
    let numbers: Vec<_> =
        probes.iter().map(|probe| numbers_in(&probe.place, probes.len() > 1)).collect();
    let differs =
        |back: &usize| numbers.iter().any(|in_path| in_path.get(*back) != numbers[0].get(*back));
    let varying: Vec<_> = (0..numbers[0].len()).filter(differs).collect();
    let back = varying.first().copied().unwrap_or(0);
    if let ([_, _, ..], Some(Some(number))) = (&varying[..], numbers[0].get(back))
        && is_single(&files[0])
        && !options.relabels()
    {
        warning!(
            "{}: several numbers differ from file to file, and the last, {number}, is taken for mc_time. mc_start => 1 counts the files in the order of their names",
            probes[0].place
        );
    }
    for ((probe, series), in_path) in
        probes.iter().zip(files).zip(&numbers).filter(|file| is_single(file.0.1))
    {
        let bins = match in_path.get(back).copied().flatten() {
            _ if options.relabels() => None,
            None if probes.len() > 1 => {
                return Err(probe.place.problem(
                    "its name has no number of a configuration. mc_start => 1 counts the files",
                ));
            }
            number => number.map(|number| vec![number]),
        };
        series.iter_mut().for_each(|series| series.bins.clone_from(&bins));
    }
    Ok(())
}

/// The numbers in a file's name or path, last first and without the extension. One that is too large is
/// `None`.
fn numbers_in(file: &Location, with_folders: bool) -> Vec<Option<i32>> {
    let name = if with_folders { file.to_string() } else { file.file_name().to_owned() };
    let is_ending = |ending: &str| {
        !ending.contains('/') && ending.starts_with(char::is_alphabetic) && ending.len() <= 4
    };
    let stem = name
        .rsplit_once('.')
        .filter(|(_, ending)| is_ending(ending))
        .map_or(&*name, |(stem, _)| stem);
    stem.rsplit(|c: char| !c.is_ascii_digit())
        .filter(|digits| !digits.is_empty())
        .map(|digits| digits.parse().ok())
        .collect()
}
