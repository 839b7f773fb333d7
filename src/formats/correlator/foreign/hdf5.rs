//! Reads HDF5 files: arrays `[configuration][t]`, or arrays `[t]` in one file for each configuration.
//!
//! A complex number may be a last dimension of length 2. A float without the dimension of time, such as a
//! plaquette, is a channel of one time.

use std::collections::HashMap;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use super::file_numbers::number_by_names;
use super::hadrons::EntryNames;
use super::imaginary::DroppedParts;
use super::pattern::meanings;
use super::{ElementSeries, ForeignOptions, MISSING, MatrixElement, hold_values};
use crate::formats::correlator::CorrelatorOptions;
use crate::formats::dataset::{ArraySummary, StoreArrays};
use crate::formats::probe::Probe;
use crate::storage::{Location, Storage};
use crate::warnings::warning;

/// The memory that a value takes while it is loaded: as it is stored, decoded, and in its two parts.
const LOADING_BYTES: usize = 48;

struct Reader<'a> {
    options: &'a ForeignOptions,
    has_several_files: bool,
    held: &'a MemoryReservation,
    storage: &'a Storage,
    names: EntryNames,
    dropped: DroppedParts,
    /// For each single number that files of one configuration have: its first value, and whether it varies.
    scalars: HashMap<MatrixElement, (f64, bool)>,
}

/// How an array holds its values.
struct Layout {
    /// The lengths, without that of the two parts.
    shape: Vec<usize>,
    has_pairs: bool,
}

pub(super) async fn read_all(
    probes: &[Probe],
    options: &CorrelatorOptions,
    held: &MemoryReservation,
    storage: &Storage,
) -> Result<Vec<Vec<ElementSeries>>> {
    let mut reader = Reader {
        options: &options.foreign,
        has_several_files: probes.len() > 1 || options.has_mc_time_in_names(),
        held,
        storage,
        names: EntryNames::default(),
        dropped: DroppedParts::default(),
        scalars: HashMap::new(),
    };
    let mut files = Vec::new();
    for probe in probes {
        files.push(reader.read(&probe.place).await?);
    }
    reader.dropped.warn();
    // A number that is the same in all files is a setting of the run.
    let is_setting = |series: &ElementSeries| {
        reader.scalars.get(&series.element).is_some_and(|(_, varies)| !varies)
    };
    files.iter_mut().for_each(|in_file| in_file.retain(|series| !is_setting(series)));
    if !options.has_mc_time_in_names() {
        number_by_names(probes, &mut files, options)?;
    }
    Ok(files)
}

impl Reader<'_> {
    /// Reads a series from each matching array. One of a single configuration has no bins yet.
    async fn read(&mut self, file: &Location) -> Result<Vec<ElementSeries>> {
        let arrays = StoreArrays::open(file, self.storage).await?;
        let meanings = meanings(&self.names.of(&arrays.summaries), self.options);
        let meanings = meanings.map_err(|cause| file.problem(cause))?.into_iter().enumerate();
        let matched = Vec::from_iter(meanings.filter_map(|(at, meaning)| {
            Some((at, meaning?, self.layout(&arrays.summaries[at], file)))
        }));
        let shapes = Vec::from_iter(
            matched.iter().filter_map(|(.., layout)| Some(layout.as_ref()?.shape.clone())),
        );
        let rank =
            shapes.iter().map(Vec::len).filter(|rank| (1..=2).contains(rank)).max().unwrap_or(1);
        let mut series = Vec::new();
        for (at, meaning, layout) in matched {
            let (array, place) = (&arrays.summaries[at], file.child(&arrays.summaries[at].path));
            let is_scalar = |shape: &[usize]| {
                array.data_type.is_floating()
                    && !array.is_coordinate
                    && shapes.iter().any(|other| other.len() == rank && other[..rank - 1] == *shape)
            };
            let Some(layout) =
                layout.filter(|layout| layout.shape.len() == rank || is_scalar(&layout.shape))
            else {
                self.leave_out(array, &place)?;
                continue;
            };
            let times = layout.shape.get(rank - 1).copied().unwrap_or(1);
            let values = self.load(&arrays, at, &layout, &meaning.element, (times, &place)).await?;
            if layout.shape.is_empty() {
                let (first, varies) =
                    self.scalars.entry(meaning.element.clone()).or_insert((values[0], false));
                *varies |= first.to_bits() != values[0].to_bits();
            }
            let read = meaning.series((rank == 1).then(Vec::new), times, values);
            series.push(read.map_err(|cause| place.problem(cause))?);
        }
        match series.is_empty() {
            true => Err(file.problem("is HDF5, but has no array of numbers [configuration][t] or [t]. list_arrays lists what it has")),
            false => Ok(series),
        }
    }

    /// `None` if the array has no numbers. `[n][2]` is ambiguous: it is taken for the complex values of one
    /// configuration if there are several files or a part is named, and else for `n` configurations.
    fn layout(&self, array: &ArraySummary, file: &Location) -> Option<Layout> {
        let is_complex = matches!(&array.data_type, DataType::Struct(parts) if parts.iter().map(|part| part.name()).eq(["re", "im"]));
        let shape =
            array.shape.as_ref().ok().filter(|shape| {
                (is_complex || array.data_type.is_numeric()) && !shape.contains(&0)
            })?;
        let has_pairs = match shape[..] {
            [_, _, 2] => array.data_type.is_floating(),
            [(3..), 2] if array.data_type.is_floating() && self.options.part.is_some() => true,
            [(3..), 2] if array.data_type.is_floating() => {
                let (meaning, other) = match self.has_several_files {
                    true => {
                        ("[t][re, im]", "If it is [configuration][t], read the files one by one")
                    }
                    false => ("[configuration][t]", "If it is [t][re, im], say part => 'real'"),
                };
                let whose = if self.has_several_files {
                    "an array".to_owned()
                } else {
                    file.child(&array.path).to_string()
                };
                warning!("{whose} of the shape {shape:?} is taken for {meaning}. {other}");
                self.has_several_files
            }
            _ => false,
        };
        Some(Layout { shape: shape[..shape.len() - usize::from(has_pairs)].to_vec(), has_pairs })
    }

    /// Says that an array is left out, unless it is plainly no correlator, such as a list of trajectories.
    fn leave_out(&self, array: &ArraySummary, place: &Location) -> Result<()> {
        let cause = match &array.shape {
            Ok(shape)
                if self.options.pattern.is_none()
                    && (shape.len() < 2 || array.data_type.is_string()) =>
            {
                return Ok(());
            }
            Ok(shape) => format!(
                "its shape {shape:?} or its type is not that of the correlators, [configuration][t] or [t]"
            ),
            Err(cause) => cause.clone(),
        };
        if self.options.pattern.is_some() {
            return Err(place.problem(cause));
        }
        warning!("{place} is left out: {cause}");
        Ok(())
    }

    /// Loads the part that is wanted of an array with so many `times`.
    async fn load(
        &mut self,
        arrays: &StoreArrays,
        at: usize,
        layout: &Layout,
        element: &MatrixElement,
        (times, place): (usize, &Location),
    ) -> Result<Vec<f64>> {
        let count = layout.shape.iter().product();
        hold_values(self.held, count, place)?;
        let _loading = self.storage.reserve(place, count * LOADING_BYTES)?;
        let (real, imaginary) = parts_of(&arrays.load(at).await?, layout.has_pairs)?;
        match (self.options.part.as_deref(), imaginary) {
            (None, Some(imaginary)) => {
                self.dropped.add(element, place, times, [&real, &imaginary]);
                Ok(real)
            }
            (None | Some("real"), _) => Ok(real),
            (Some("imag"), imaginary) => {
                imaginary.ok_or_else(|| place.problem("is real, and has no part 'imag'"))
            }
            (Some(other), _) => {
                Err(place.problem(format!("part is '{other}'; expected 'real' or 'imag'")))
            }
        }
    }
}

/// The real parts, and any imaginary ones.
fn parts_of(values: &ArrayRef, has_pairs: bool) -> Result<(Vec<f64>, Option<Vec<f64>>)> {
    let numbers = |part: &ArrayRef| -> Result<Vec<f64>> {
        let numbers = cast(part, &DataType::Float64)?;
        let numbers = numbers.as_primitive::<Float64Type>().values().iter().enumerate();
        Ok(numbers
            .map(|(at, number)| if values.is_valid(at) { *number } else { f64::from_bits(MISSING) })
            .collect())
    };
    if let Some(complex) = values.as_struct_opt() {
        return Ok((numbers(complex.column(0))?, Some(numbers(complex.column(1))?)));
    }
    let all = numbers(values)?;
    let part = |first: usize| all[first..].iter().step_by(2).copied().collect();
    Ok(if has_pairs { (part(0), Some(part(1))) } else { (all, None) })
}
