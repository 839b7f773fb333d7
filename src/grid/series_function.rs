//! Calls a host's function on many series at once.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::ColumnarValue;

use super::{Assembler, Placement, Selection};

/// One call gets about so many values of each argument at most, unless a single series is longer.
const VALUES_PER_CALL: usize = 1 << 20;

type Callback = dyn Fn(&[ColumnarValue], [usize; 2]) -> Result<ArrayRef> + Send + Sync;

/// A host's function of whole series, which becomes an [aggregate](Self::into_aggregate) or a
/// [window function](Self::into_window). On a grid, it gets many groups or partitions in one call.
///
/// ```
/// use std::sync::Arc;
///
/// use latticeql::arrays::SeriesFunction;
/// use latticeql::datafusion::arrow::array::Int64Array;
/// use latticeql::datafusion::arrow::datatypes::DataType;
///
/// let length = SeriesFunction::new("length_of", DataType::Int64, |_arguments, [series, length]| {
///     Ok(Arc::new(Int64Array::from(vec![length as i64; series])))
/// });
/// latticeql::Session::new()?.context().register_udaf(length.into_aggregate());
/// # Ok::<(), latticeql::Error>(())
/// ```
#[derive(Clone)]
pub struct SeriesFunction {
    pub(crate) name: String,
    pub(crate) data_type: DataType,
    callback: Arc<Callback>,
}

impl SeriesFunction {
    /// Makes a function whose results have the type `data_type`.
    ///
    /// The callback gets the arguments and their shape, `[series, length]`. An argument is a constant, or an array of
    /// the series one after the other, none of them empty. It may be called from several threads at once.
    pub fn new(
        name: impl Into<String>,
        data_type: DataType,
        callback: impl Fn(&[ColumnarValue], [usize; 2]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), data_type, callback: Arc::new(callback) }
    }

    /// The function with the values of those arguments that are constant. If all are, the first makes the series.
    pub(crate) fn bound(
        &self,
        constants: impl Iterator<Item = Option<ScalarValue>>,
    ) -> BoundFunction {
        let mut constants = Vec::from_iter(constants);
        if constants.iter().all(Option::is_some) {
            constants.iter_mut().take(1).for_each(|first| *first = None);
        }
        BoundFunction { function: self.clone(), constants }
    }
}

impl fmt::Debug for SeriesFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SeriesFunction").field("name", &self.name).finish_non_exhaustive()
    }
}

impl PartialEq for SeriesFunction {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.callback, &other.callback)
    }
}

impl Eq for SeriesFunction {}

impl Hash for SeriesFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// Which rows of some columns make up each series.
#[derive(Default)]
pub(crate) struct SeriesRows {
    /// The rows of the first series in their order, then those of the second, and so on.
    pub rows: Vec<u32>,
    pub lengths: Vec<usize>,
}

/// Series of one length, for one call.
struct Batch {
    series: Vec<u32>,
    rows: UInt32Array,
}

impl SeriesRows {
    pub fn one(rows: Vec<u32>) -> Self {
        Self { lengths: vec![rows.len()], rows }
    }

    fn batches(&self) -> Vec<Batch> {
        let (mut by_length, mut start) = (BTreeMap::<usize, Vec<(u32, usize)>>::new(), 0);
        for (series, length) in (0..).zip(&self.lengths) {
            by_length.entry(*length).or_default().push((series, start));
            start += length;
        }
        let mut batches = Vec::new();
        for (length, alike) in by_length.range(1..) {
            for members in alike.chunks((VALUES_PER_CALL / length).max(1)) {
                let rows = members.iter().map(|(_, start)| &self.rows[*start..start + length]);
                batches.push(Batch {
                    series: members.iter().map(|(series, _)| *series).collect(),
                    rows: Vec::from_iter(rows).concat().into(),
                });
            }
        }
        batches
    }
}

#[derive(Clone, Debug)]
pub(crate) struct BoundFunction {
    function: SeriesFunction,
    /// For each argument, its value if it is constant. The others are the function's *columns*.
    constants: Vec<Option<ScalarValue>>,
}

impl BoundFunction {
    /// Picks those of a call's arguments that are its columns.
    pub fn columns_among<T: Clone>(&self, arguments: &[T]) -> Vec<T> {
        let columns = arguments.iter().zip(&self.constants).filter(|(_, value)| value.is_none());
        columns.map(|(argument, _)| argument.clone()).collect()
    }

    /// One result for each series. That of an empty series is NULL.
    pub fn of_series(&self, columns: &[ArrayRef], series: &SeriesRows) -> Result<ArrayRef> {
        self.scattered(columns, series, series.lengths.len(), |batch| &batch.series)
    }

    /// Like [`Self::of_series`], for `count` series that take turns. Each of the `parts` has the columns of some whole
    /// turns. They are transposed without a list of their rows.
    pub fn of_interleaved(&self, parts: &[Vec<ArrayRef>], count: usize) -> Result<ArrayRef> {
        let length: usize = parts.iter().map(|part| part[0].len() / count).sum();
        let (at_once, mut results) = ((VALUES_PER_CALL / length).max(1), Vec::new());
        for first in (0..count).step_by(at_once) {
            let series = first..count.min(first + at_once);
            let tile = Selection::new(vec![series.clone().into(), (0..length).into()]);
            let columns = (0..parts[0].len()).map(|column| transposed(parts, column, count, &tile));
            results.push(self.call(
                columns.collect::<Result<_>>()?,
                [series.len(), length],
                series.len(),
            )?);
        }
        Ok(concat(&Vec::from_iter(results.iter().map(AsRef::as_ref)))?)
    }

    /// One result for each row. It is NULL in a row of no series.
    pub fn along_series(&self, columns: &[ArrayRef], series: &SeriesRows) -> Result<ArrayRef> {
        self.scattered(columns, series, columns[0].len(), |batch| batch.rows.values())
    }

    /// Makes a column of `len` results, in which those of each call go to their `places`.
    fn scattered(
        &self,
        columns: &[ArrayRef],
        series: &SeriesRows,
        len: usize,
        places: fn(&Batch) -> &[u32],
    ) -> Result<ArrayRef> {
        let mut parts = vec![new_null_array(&self.function.data_type, 1)];
        let (mut sources, mut count) = (vec![0; len], 1);
        for batch in series.batches() {
            let places = places(&batch);
            let taken = columns.iter().map(|values| take(values, &batch.rows, None));
            let shape = [batch.series.len(), batch.rows.len() / batch.series.len()];
            parts.push(self.call(taken.collect::<Result<_, _>>()?, shape, places.len())?);
            places.iter().zip(count..).for_each(|(place, at)| sources[*place as usize] = at);
            count += places.len() as u32;
        }
        let results = concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?;
        Ok(take(&results, &UInt32Array::from(sources), None)?)
    }

    /// Calls the function on columns that have their series one after the other.
    fn call(&self, columns: Vec<ArrayRef>, shape: [usize; 2], expected: usize) -> Result<ArrayRef> {
        let (SeriesFunction { name, data_type, callback }, mut columns) =
            (&self.function, columns.into_iter());
        let argument = |constant: &Option<ScalarValue>| {
            constant
                .clone()
                .map(ColumnarValue::Scalar)
                .or_else(|| columns.next().map(ColumnarValue::Array))
        };
        let arguments = Vec::from_iter(self.constants.iter().filter_map(argument));
        let results = callback(&arguments, shape)?;
        if results.len() != expected || results.data_type() != data_type {
            let (len, found) = (results.len(), results.data_type());
            return exec_err!(
                "{name}: expected {expected} results of the type {data_type}, and got {len} of {found}"
            );
        }
        Ok(results)
    }
}

/// The values of a tile of series and steps, from a column in which `count` series take turns.
fn transposed(
    parts: &[Vec<ArrayRef>],
    column: usize,
    count: usize,
    tile: &Selection,
) -> Result<ArrayRef> {
    let (mut series, mut start) =
        (Assembler::new(parts[0][column].data_type().clone(), tile.cells()), 0);
    for values in parts.iter().map(|part| &part[column]) {
        let steps = start..start + values.len() / count;
        let stored = |axis| if axis == 0 { (0..count, 1) } else { (steps.clone(), count) };
        series.add(values, &Placement::new(tile, stored))?;
        start = steps.end;
    }
    series.finish()
}
