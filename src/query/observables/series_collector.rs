//! The accumulator of `obs_mean` and `obs_of_samples`, which collects each group's values as series.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, ListArray, StringArray,
    UInt64Array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{partition, take_arrays};
use datafusion::arrow::datatypes::DataType::{self, Float64, Int64, Utf8};
use datafusion::arrow::datatypes::Field;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::Measuring;
use super::arguments::{numbers, texts, whole_numbers};
use crate::errors::problem;
use crate::observable::{Series, column, split_name};

/// A state has lists of a group's values and their labels, and then of each series' length and key.
pub(super) const STATE_TYPES: [DataType; 6] = [Float64, Int64, Int64, Utf8, Utf8, Int64];

/// What the values of one series have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub ensemble: String,
    /// The replica, or the kind of the samples.
    pub detail: String,
    pub count: Option<i64>,
}

impl Key {
    pub fn names(&self) -> (&str, &str) {
        split_name(&self.ensemble, &self.detail)
    }
}

/// Values with their labels, in runs that have one key each.
struct Runs {
    values: Float64Array,
    labels: Int64Array,
    /// Each run's length and key. A key with a NULL is `None`.
    runs: Vec<(usize, Option<Key>)>,
}

impl Runs {
    fn of_arguments(measuring: Measuring, arguments: &[ArrayRef]) -> Result<Self> {
        let mut names = arguments[1..].to_vec();
        let labels = names.remove(usize::from(measuring == Measuring::Mean));
        let runs = partition(&names)?.ranges();
        let firsts = UInt64Array::from_iter_values(runs.iter().map(|run| run.start as u64));
        Self::new(
            &arguments[0],
            &labels,
            runs.iter().map(|run| run.len()),
            &take_arrays(&names, &firsts, None)?,
        )
    }

    /// `names` has each run's ensemble, and perhaps its detail and its count.
    fn new(
        values: &ArrayRef,
        labels: &ArrayRef,
        lens: impl Iterator<Item = usize>,
        names: &[ArrayRef],
    ) -> Result<Self> {
        let (ensembles, details) = (texts(&names[0])?, names.get(1).map(texts).transpose()?);
        let counts = names.get(2).map(whole_numbers).transpose()?;
        let key = |run: usize| {
            let text =
                |texts: &StringArray| texts.is_valid(run).then(|| texts.value(run).to_owned());
            let count =
                counts.as_ref().and_then(|counts| counts.is_valid(run).then(|| counts.value(run)));
            Some(Key {
                ensemble: text(&ensembles)?,
                detail: details.as_ref().map_or(Some(String::new()), text)?,
                count,
            })
        };
        let runs = lens.zip((0..).map(key)).collect();
        Ok(Self { values: numbers(values)?, labels: whole_numbers(labels)?, runs })
    }
}

#[derive(Debug)]
pub(super) struct Collector {
    measuring: Measuring,
    keys: Vec<Key>,
    key_numbers: HashMap<Key, usize>,
    /// Each group's series, after the numbers of their keys.
    groups: Vec<Vec<(usize, Series)>>,
    rows: usize,
}

impl Collector {
    pub fn new(measuring: Measuring) -> Self {
        let (keys, key_numbers, groups) = Default::default();
        Self { measuring, keys, key_numbers, groups, rows: 0 }
    }

    fn number_of(&mut self, key: Key) -> usize {
        *self.key_numbers.entry(key).or_insert_with_key(|key| {
            self.keys.push(key.clone());
            self.keys.len() - 1
        })
    }

    /// Adds each row that has a group to it. A NULL value is a gap.
    fn add(&mut self, rows: Runs, groups: impl Iterator<Item = Option<usize>>) -> Result<()> {
        let mut cells = rows.values.iter().zip(&rows.labels).zip(groups);
        for (len, key) in rows.runs {
            let key = key.map(|key| self.number_of(key));
            for ((value, label), group) in cells.by_ref().take(len) {
                let Some((value, group)) = value.zip(group) else { continue };
                let Some((key, label)) = key.zip(label) else {
                    return Err(problem(
                        self.measuring.name(),
                        "only its first argument may be NULL",
                    ));
                };
                let group = &mut self.groups[group];
                let at = group.iter().rposition(|(known, _)| *known == key).unwrap_or_else(|| {
                    group.push((key, Series::default()));
                    group.len() - 1
                });
                group[at].1.push(label, value);
                self.rows += 1;
            }
        }
        Ok(())
    }

    fn emit(&mut self, emit_to: EmitTo) -> Vec<Vec<(usize, Series)>> {
        let groups = emit_to.take_needed(&mut self.groups);
        self.rows -= groups.iter().flatten().map(|(_, series)| series.len()).sum::<usize>();
        groups
    }

    fn observables(&self, groups: Vec<Vec<(usize, Series)>>) -> Result<ArrayRef> {
        let observable = |group: Vec<(usize, Series)>| {
            let series = group.into_iter().map(|(key, series)| (&self.keys[key], series));
            self.measuring.observable(series.collect())
        };
        let observables = groups.into_iter().map(observable).collect::<Result<Vec<_>, _>>();
        Ok(column::encode(&observables.map_err(|cause| problem(self.measuring.name(), cause))?))
    }

    fn states(&self, groups: &[Vec<(usize, Series)>]) -> Vec<ArrayRef> {
        let (series, mut values, mut labels) = (|| groups.iter().flatten(), Vec::new(), Vec::new());
        for (_, series) in series() {
            values.extend(series.pairs().map(|(_, value)| value));
            labels.extend(series.pairs().map(|(label, _)| label));
        }
        let keys = || series().map(|(key, _)| &self.keys[*key]);
        let of_rows: [ArrayRef; 2] =
            [Arc::new(Float64Array::from(values)), Arc::new(Int64Array::from(labels))];
        let of_series: [ArrayRef; 4] = [
            Arc::new(Int64Array::from_iter_values(series().map(|(_, series)| series.len() as i64))),
            Arc::new(StringArray::from_iter(keys().map(|key| Some(&key.ensemble)))),
            Arc::new(StringArray::from_iter(keys().map(|key| Some(&key.detail)))),
            Arc::new(Int64Array::from_iter(keys().map(|key| key.count))),
        ];
        let rows = groups.iter().map(|group| group.iter().map(|(_, series)| series.len()).sum());
        [as_lists(&of_rows, rows), as_lists(&of_series, groups.iter().map(Vec::len))].concat()
    }
}

fn as_lists(columns: &[ArrayRef], lens: impl Iterator<Item = usize>) -> Vec<ArrayRef> {
    let offsets = OffsetBuffer::from_lengths(lens);
    let lists = |column: &ArrayRef| {
        let item = Arc::new(Field::new_list_field(column.data_type().clone(), true));
        Arc::new(ListArray::new(item, offsets.clone(), column.clone(), None)) as ArrayRef
    };
    columns.iter().map(lists).collect()
}

/// The items of all of a column's lists, which may be a slice of more.
fn items(lists: &ArrayRef) -> ArrayRef {
    let (lists, offsets) = (lists.as_list::<i32>(), lists.as_list::<i32>().value_offsets());
    lists.values().slice(offsets[0] as usize, (offsets[lists.len()] - offsets[0]) as usize)
}

impl GroupsAccumulator for Collector {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        passed: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.groups.resize_with(group_count, Vec::new);
        let passes = |row| passed.is_none_or(|passed| passed.is_valid(row) && passed.value(row));
        let groups = groups.iter().enumerate().map(|(row, group)| passes(row).then_some(*group));
        self.add(Runs::of_arguments(self.measuring, arguments)?, groups)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.groups.resize_with(group_count, Vec::new);
        let columns = Vec::from_iter(states.iter().map(items));
        let lens = whole_numbers(&columns[2])?;
        let rows = Runs::new(
            &columns[0],
            &columns[1],
            lens.values().iter().map(|len| *len as usize),
            &columns[3..],
        )?;
        let sizes = states[0].as_list::<i32>().offsets().lengths().zip(groups);
        self.add(rows, sizes.flat_map(|(size, group)| std::iter::repeat_n(Some(*group), size)))
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let groups = self.emit(emit_to);
        self.observables(groups)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = self.emit(emit_to);
        Ok(self.states(&groups))
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        passed: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut singles, rows) = (Self::new(self.measuring), arguments[0].len());
        singles.update_batch(arguments, &Vec::from_iter(0..rows), passed, rows)?;
        singles.state(EmitTo::All)
    }

    /// A vector's capacity may be twice its length.
    fn size(&self) -> usize {
        16 * self.rows + self.groups.capacity() * 4 * size_of::<Series>()
    }
}

#[derive(Debug)]
pub(super) struct OneGroup(pub Collector);

impl OneGroup {
    fn group(&self) -> Vec<Vec<(usize, Series)>> {
        vec![self.0.groups.first().cloned().unwrap_or_default()]
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(arguments, &vec![0; arguments[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let states = self.0.states(&self.group());
        states.iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.0.observables(self.group())?, 0)
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
