//! Reads HDF5 files: arrays `[configuration][t]`, or arrays `[t]` in one file for each configuration.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;

use super::imaginary::DroppedParts;
use super::pattern::elements;
use super::{ElementSeries, ForeignOptions, too_many_values};
use crate::formats::correlator::CorrelatorOptions;
use crate::formats::correlator::probe::Probe;
use crate::formats::dataset::{ArraySummary, StoreArrays};
use crate::storage::{Location, Storage};
use crate::warnings::warning;

/// Reads a series from each matching array, and fails beyond `values_left` values. An array `[t]` has no
/// bins until [`number_by_names`] gives it one.
pub(super) async fn read(
    file: &Location,
    options: &ForeignOptions,
    mut values_left: usize,
    dropped: &mut DroppedParts,
    storage: &Storage,
) -> Result<Vec<ElementSeries>> {
    let arrays = StoreArrays::open(file, storage).await?;
    let described = arrays.described();
    let paths: Vec<_> = described.iter().map(|array| array.path.clone()).collect();
    let elements =
        elements(&paths, options.pattern.as_deref()).map_err(|cause| file.problem(cause))?;
    let matched: Vec<_> =
        elements.into_iter().enumerate().filter_map(|(at, element)| Some((at, element?))).collect();
    let rank = matched.iter().filter_map(|(at, _)| rank_of(&described[*at])).max();
    let mut series = Vec::new();
    for (at, element) in matched {
        let (array, place) = (&described[at], file.child(&paths[at]));
        let shape = match &array.shape {
            Ok(shape) if rank.is_some() && rank_of(array) == rank => shape,
            // An array that is no correlator, such as a list of trajectories or the run's settings.
            Ok(shape) if options.pattern.is_none() && (shape.len() < 2 || !array.has_numbers) => {
                continue;
            }
            other => {
                let cause = other.clone().map_or_else(|cause| cause, |shape| {
                    format!("its shape {shape:?} is not that of the correlators, [configuration][t] or [t]")
                });
                match options.pattern {
                    Some(_) => return Err(place.problem(cause)),
                    None => warning!("{place} is left out: {cause}"),
                }
                continue;
            }
        };
        values_left = values_left
            .checked_sub(shape.iter().product())
            .ok_or_else(|| place.problem(too_many_values()))?;
        let stored = arrays.load(at).await?;
        let values = part_of(&stored, options.part.as_deref(), &place)?;
        if options.part.is_none()
            && let Ok(imaginary) = part_of(&stored, Some("imag"), &place)
        {
            dropped.add(&element, &place, shape[shape.len() - 1], [&values, &imaginary]);
        }
        let times = (0..shape[shape.len() - 1] as i32).collect();
        series.push(ElementSeries {
            element,
            replica: None,
            bins: (shape.len() == 1).then(Vec::new),
            times,
            values,
        });
    }
    match series.is_empty() {
        true => Err(file.problem(
            "is HDF5, but has no array of numbers [configuration][t] or [t]. list_arrays lists what it has",
        )),
        false => Ok(series),
    }
}

/// An array's number of dimensions; `None` if it cannot be a correlator.
fn rank_of(array: &ArraySummary) -> Option<usize> {
    let shape =
        array.shape.as_ref().ok().filter(|shape| array.has_numbers && !shape.contains(&0))?;
    Some(shape.len()).filter(|rank| (1..=2).contains(rank))
}

fn part_of(values: &ArrayRef, part: Option<&str>, place: &Location) -> Result<Vec<f64>> {
    let part = match (part.unwrap_or("real"), values.as_struct_opt()) {
        ("real", None) => values,
        ("real", Some(complex)) => complex.column(0),
        ("imag", Some(complex)) => complex.column(1),
        ("imag", None) => return Err(place.problem("is real, and has no part 'imag'")),
        (other, _) => {
            return Err(place.problem(format!("part is '{other}'; expected 'real' or 'imag'")));
        }
    };
    Ok(cast(part, &DataType::Float64)?.as_primitive::<Float64Type>().values().to_vec())
}

/// Numbers files of one configuration each by their paths, taking the last number in which the paths
/// differ.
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
