//! Lays series out as one grid: channels, bins, two operators and time. A cell that none has is a hole.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, BooleanBufferBuilder, Float64Array, Int32Array, StringArray,
};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;

use super::{ElementSeries, MAX_VALUES, MISSING, MatrixElement, Operator};
use crate::errors::problem;
use crate::formats::correlator::header::NBIN;
use crate::formats::correlator::kind::ColumnRole;
use crate::formats::correlator::options::Numbering;
use crate::formats::correlator::probe::Probe;
use crate::formats::correlator::{CorrelatorOptions, Kind, OpenedTable};
use crate::formats::memory::{LoadedFiles, MemoryArrays, StridedArray, c_strides};
use crate::grid::from_rows::CellNumbering;
use crate::grid::{Axis, Column, Grid, Labels};
use crate::storage::{Location, Storage, natural_order};
use crate::warnings::warning;

/// A grid of more than a few million cells may have at most this many cells for each value.
const MAX_CELLS_PER_VALUE: usize = 32;

/// The labels of an axis in their order, and the position of each.
struct AxisLabels<T> {
    labels: Vec<T>,
    positions: HashMap<T, usize>,
}

impl<T: Clone + Eq + Hash> AxisLabels<T> {
    fn new(labels: impl Iterator<Item = T>, order: impl Fn(&T, &T) -> Ordering) -> Self {
        let mut positions: HashMap<_, _> = labels.map(|label| (label, 0)).collect();
        let mut labels: Vec<_> = positions.keys().cloned().collect();
        labels.sort_by(order);
        positions.extend(labels.iter().cloned().zip(0..));
        Self { labels, positions }
    }
}

struct Axes<'a> {
    channels: AxisLabels<Option<&'a str>>,
    /// Each bin is a replica and a configuration's number.
    bins: AxisLabels<(Option<&'a str>, i32)>,
    operators: AxisLabels<&'a Operator>,
    times: AxisLabels<i32>,
}

fn by_name(a: &Option<&str>, b: &Option<&str>) -> Ordering {
    natural_order(a.unwrap_or_default(), b.unwrap_or_default())
}

impl ElementSeries {
    fn labels(&self) -> impl Iterator<Item = (Option<&str>, i32)> {
        self.bins.iter().flatten().map(|bin| (self.replica.as_deref(), *bin))
    }
}

pub(super) fn grid(
    probes: &[Probe],
    mut files: Vec<Vec<ElementSeries>>,
    options: &CorrelatorOptions,
    storage: &Storage,
) -> Result<OpenedTable> {
    let locations: Vec<_> = probes.iter().map(|probe| probe.place.clone()).collect();
    let table_error = |cause: String| problem(Location::describe(&locations), cause);
    number_bins(&mut files, options).map_err(table_error)?;
    let axes = Axes::of(&files);
    let cells = axes
        .cells(files.iter().flatten().map(|series| series.values.len()).sum())
        .map_err(table_error)?;
    let held = storage.reserve(&locations[0], size_of::<f64>() * cells.count)?;
    let values = axes.fill_cells(&files, &locations, &cells)?;

    let has_holes = values.null_count() > 0;
    let columns = axes.columns(&files, &locations, has_holes, options).map_err(table_error)?;
    let mut found = [None; 9];
    found[NBIN] = options.num_configs.map(|_| axes.bins.labels.len() as u32);
    let metadata =
        options.metadata(Kind::Correlators, options.complete(found).map_err(table_error)?);
    let names = ["channel"].into_iter().chain(Kind::Correlators.index_columns());
    let shown: Vec<_> = names
        .zip(axes.shape())
        .map(|(name, len)| Axis::new(name, len))
        .skip(axes.omitted_axes())
        .collect();
    let shape = Vec::from_iter(shown.iter().map(|axis| axis.len));
    let strides = c_strides(&shape).into_iter().enumerate().collect();
    let values = StridedArray {
        parts: vec![Arc::new(values)],
        strides,
        is_boolean: false,
        nan_is_null: false,
    };
    let (name, versions) = (
        Location::describe(&locations),
        probes.iter().map(|probe| probe.version.clone()).collect(),
    );
    let files = Some(LoadedFiles { locations, versions, _reservation: held });
    let source = MemoryArrays {
        name,
        shape,
        variables: vec![values],
        side_arrays: Default::default(),
        files,
    };
    let grid = Grid::try_new(shown, columns, metadata, Arc::new(source))?;
    Ok(if has_holes { OpenedTable::WithHoles(grid) } else { OpenedTable::Grid(grid) })
}

/// Numbers the configurations where files do not: each element's count runs on from file to file.
fn number_bins(
    files: &mut [Vec<ElementSeries>],
    options: &CorrelatorOptions,
) -> Result<(), String> {
    if files[0][0].bins.is_some() {
        let cause = "these files number their configurations; compute other labels in the query";
        return if options.relabels() { Err(cause.to_owned()) } else { Ok(()) };
    }
    let (mut counts, mut slots) = (HashMap::new(), Vec::new());
    for series in files.iter().flatten() {
        let count = counts.entry((&series.element, &series.replica)).or_insert(0);
        slots.push(*count..*count + series.values.len() / series.times.len());
        *count += series.values.len() / series.times.len();
    }
    check_counts(&counts)?;
    let numbering = options.numbering(counts.into_values().max().unwrap_or(0))?;
    let label = |slot: usize| match numbering {
        Numbering::Listed(labels) => labels[slot],
        Numbering::Stepped { start, step } => (start + step * slot as i64) as i32,
    };
    files
        .iter_mut()
        .flatten()
        .zip(slots)
        .for_each(|(series, slots)| series.bins = Some(slots.map(label).collect()));
    Ok(())
}

/// Elements pair their configurations by counting, so one that has lost a line would pair the wrong ones from there
/// on. Channels may differ, but then rarely by just a few.
fn check_counts(counts: &HashMap<(&MatrixElement, &Option<String>), usize>) -> Result<(), String> {
    let mut counts = Vec::from_iter(
        counts.iter().map(|((element, replica), count)| (*replica, *count, &element.channel)),
    );
    counts.sort();
    let mut of_channels = HashMap::new();
    for (replica, count, channel) in &counts {
        let other = *of_channels.entry((replica, channel)).or_insert(count);
        if other != count {
            let whose = channel
                .as_ref()
                .map_or("the matrix".to_owned(), |name| format!("channel '{name}'"));
            return Err(format!(
                "one element of {whose} has {other} configurations, and another {count}. Is a line lost?"
            ));
        }
    }
    for pair in counts.windows(2) {
        if let [(replica, fewer, Some(short)), (same, more, Some(long))] = pair
            && replica == same
            && (1..=(more / 20).min(3)).contains(&(more - fewer))
        {
            warning!(
                "'{short}' has {fewer} configurations and '{long}' {more}. If a line is lost, the same mc_time means different ones from there on"
            );
        }
    }
    Ok(())
}

impl<'a> Axes<'a> {
    fn of(files: &'a [Vec<ElementSeries>]) -> Self {
        let series = || files.iter().flatten();
        let by_operator = |a: &&Operator, b: &&Operator| match (a, b) {
            (Operator::Number(a), Operator::Number(b)) => a.cmp(b),
            (Operator::Name(a), Operator::Name(b)) => natural_order(a, b),
            _ => Ordering::Equal,
        };
        Self {
            channels: AxisLabels::new(
                series().map(|series| series.element.channel.as_deref()),
                by_name,
            ),
            bins: AxisLabels::new(series().flat_map(ElementSeries::labels), |a, b| {
                by_name(&a.0, &b.0).then(a.1.cmp(&b.1))
            }),
            operators: AxisLabels::new(
                series().flat_map(|series| &series.element.operators),
                by_operator,
            ),
            times: AxisLabels::new(
                series().flat_map(|series| series.times.iter().copied()),
                Ord::cmp,
            ),
        }
    }

    fn shape(&self) -> [usize; 5] {
        let operators = self.operators.labels.len();
        [
            self.channels.labels.len(),
            self.bins.labels.len(),
            operators,
            operators,
            self.times.labels.len(),
        ]
    }

    /// The number of leading axes that the grid omits: 1 if there are no channels, and else 0.
    fn omitted_axes(&self) -> usize {
        usize::from(self.channels.labels == [None])
    }

    fn cells(&self, values: usize) -> Result<CellNumbering, String> {
        let limit = (MAX_CELLS_PER_VALUE * values).clamp(1 << 22, MAX_VALUES);
        let cells = CellNumbering::new(self.shape()).ok().filter(|cells| cells.count <= limit);
        cells.ok_or_else(|| {
            let [channels, bins, operators, _, times] = self.shape();
            format!(
                "its {values} values are far too few for {channels} channels, {bins} configurations, {operators} operators and {times} times. Check the columns' numbers, or read the channels apart"
            )
        })
    }

    fn fill_cells(
        &self,
        files: &[Vec<ElementSeries>],
        locations: &[Location],
        numbering: &CellNumbering,
    ) -> Result<Float64Array> {
        let cells = numbering.count;
        let (mut values, mut is_there) = (vec![0.0; cells], BooleanBufferBuilder::new(cells));
        is_there.append_n(cells, false);
        for (series, place) in files
            .iter()
            .zip(locations)
            .flat_map(|(in_file, place)| in_file.iter().map(move |series| (series, place)))
        {
            let channel = self.channels.positions[&series.element.channel.as_deref()];
            let [i, j] = series
                .element
                .operators
                .each_ref()
                .map(|operator| self.operators.positions[operator]);
            let slices: Vec<_> = series.times.iter().map(|t| self.times.positions[t]).collect();
            for (bin, row) in series.labels().zip(series.values.chunks(slices.len())) {
                let first = numbering.cell([channel, self.bins.positions[&bin], i, j, 0]);
                let cells = slices.iter().zip(row).zip(&series.times);
                for ((slice, value), t) in
                    cells.filter(|((_, value), _)| value.to_bits() != MISSING)
                {
                    if is_there.get_bit(first + slice) {
                        return Err(place.problem(format!(
                            "there is a second value for mc_time = {} at t = {t}. Is a file read twice, or a column that tells them apart not named?",
                            bin.1
                        )));
                    }
                    is_there.set_bit(first + slice, true);
                    values[first + slice] = *value;
                }
            }
        }
        let nulls = Some(is_there.finish()).filter(|validity| validity.count_set_bits() < cells);
        Ok(Float64Array::new(values.into(), nulls.map(Into::into)))
    }

    /// An index column along an axis. `axis` counts that of the channels, even where the grid omits it.
    fn index(&self, axis: usize, labels: impl Array + 'static) -> Column {
        Column::Index {
            axis: axis - self.omitted_axes(),
            labels: Labels::from_array(Arc::new(labels)),
        }
    }

    fn columns(
        &self,
        files: &[Vec<ElementSeries>],
        locations: &[Location],
        has_holes: bool,
        options: &CorrelatorOptions,
    ) -> Result<Vec<(Field, Column)>, String> {
        let first = i64::from(options.foreign.first_t.unwrap_or(0)) + 1;
        let times = self.times.labels.iter().map(|t| i32::try_from(first + i64::from(*t)));
        let times: Vec<_> =
            times.collect::<Result<_, _>>().map_err(|_| "a time does not fit 32 bits")?;
        let number = |(operator, rank): (&&Operator, i32)| {
            if let Operator::Number(number) = operator { *number } else { rank }
        };
        let numbers =
            Int32Array::from_iter_values(self.operators.labels.iter().zip(1..).map(number));
        let column = |role: &ColumnRole| match *role {
            ColumnRole::Bin => self
                .index(1, Int32Array::from_iter_values(self.bins.labels.iter().map(|bin| bin.1))),
            ColumnRole::Internal(axis) | ColumnRole::Operator(axis) => {
                self.index(axis + 1, numbers.clone())
            }
            ColumnRole::Blocking(axis) => {
                self.index(axis + 1, Int32Array::from_value(1, numbers.len()))
            }
            ColumnRole::Time(axis) => self.index(axis + 1, Int32Array::from(times.clone())),
            ColumnRole::Value => Column::Value(0),
        };
        let usual = Kind::Correlators.fields().zip(Kind::Correlators.columns());
        let usual = usual.map(|(field, (_, role))| {
            (field.with_nullable(has_holes && *role == ColumnRole::Value), column(role))
        });
        let mut texts = self.text_columns();
        if options.filename {
            texts.insert(0, self.file_column(files, locations).ok_or("neither a configuration nor a channel lies in one file, as filename => true needs")?);
        }
        let texts = texts.into_iter().filter(|(.., labels)| labels.null_count() == 0);
        let texts = texts.map(|(name, axis, labels)| {
            (Field::new(name, DataType::Utf8, false), self.index(axis, labels))
        });
        Ok(usual.chain(texts).collect())
    }

    /// The text columns, each with its name and axis. Those that the files lack are NULL.
    fn text_columns(&self) -> Vec<(&'static str, usize, StringArray)> {
        let name = |operator: &&'a Operator| {
            if let Operator::Name(name) = operator { Some(name.as_str()) } else { None }
        };
        let operators: StringArray = self.operators.labels.iter().map(name).collect();
        vec![
            ("channel", 0, self.channels.labels.iter().collect()),
            ("replica", 1, self.bins.labels.iter().map(|bin| bin.0).collect()),
            ("name1", 2, operators.clone()),
            ("name2", 3, operators),
        ]
    }

    /// The column `file`: the file of each bin, or else of each channel.
    fn file_column(
        &self,
        files: &[Vec<ElementSeries>],
        locations: &[Location],
    ) -> Option<(&'static str, usize, StringArray)> {
        let along = |axis: usize| {
            let mut owners = vec![None; self.shape()[axis]];
            for (file, series) in files
                .iter()
                .enumerate()
                .flat_map(|(file, in_file)| in_file.iter().map(move |series| (file, series)))
            {
                let channel = self.channels.positions[&series.element.channel.as_deref()];
                for position in series
                    .labels()
                    .map(|bin| if axis == 0 { channel } else { self.bins.positions[&bin] })
                {
                    (*owners[position].get_or_insert(file) == file).then_some(())?;
                }
            }
            Some((
                "file",
                axis,
                owners.into_iter().map(|file| Some(locations[file?].to_string())).collect(),
            ))
        };
        along(1).or_else(|| along(0))
    }
}
