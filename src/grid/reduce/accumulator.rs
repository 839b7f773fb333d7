//! Runs any aggregate function through DataFusion's accumulators, with the grid's groups.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{
    FilterBuilder, SortColumn, cast, concat, lexsort_to_indices, take, take_arrays,
};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::kernels::GroupMap;
use super::method::{PassOutcome, Reducer, downcast};
use crate::grid::concat_columns;

const NO_SLOT: u32 = u32::MAX;

/// A call that an accumulator computes. Its arguments are the function's, and then the keys of its `ORDER
/// BY`.
#[derive(Clone, Debug)]
pub(crate) struct AccumulatorCall(pub Arc<AggregateFunctionExpr>);

impl AccumulatorCall {
    /// Whether all its rows must be kept and sorted.
    pub fn needs_sorting(&self) -> bool {
        self.0.order_sensitivity().hard_requires()
    }

    pub(super) fn start(&self, groups: usize) -> Result<Box<dyn Reducer>> {
        Ok(match groups {
            1 if !self.needs_sorting() => Box::new(SingleGroup(self.0.create_accumulator()?)),
            _ => Box::new(GroupsReducer::new(self, groups)?),
        })
    }
}

fn filtered(columns: &[ArrayRef], mask: Option<&BooleanBuffer>) -> Result<Vec<ArrayRef>> {
    let Some(mask) = mask else { return Ok(columns.to_vec()) };
    let filter = FilterBuilder::new(&BooleanArray::from(mask.clone())).optimize().build();
    Ok(columns.iter().map(|column| filter.filter(column)).collect::<Result<_, _>>()?)
}

struct SingleGroup(Box<dyn Accumulator>);

impl Reducer for SingleGroup {
    fn update(
        &mut self,
        _: &GroupMap,
        arguments: &[ArrayRef],
        mask: Option<&BooleanBuffer>,
    ) -> Result<()> {
        self.0.update_batch(&filtered(arguments, mask)?)
    }

    fn merge(&mut self, other: Box<dyn Reducer>) -> Result<()> {
        let state = downcast::<Self>(other)?.0.state()?;
        self.0.merge_batch(&state.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>>>()?)
    }

    fn growth(&self) -> usize {
        self.0.size()
    }

    fn finish(mut self: Box<Self>, _: &[usize]) -> Result<PassOutcome> {
        Ok(PassOutcome::Done(vec![self.0.evaluate()?.to_array()?]))
    }
}

/// Arguments, with the group of each row.
pub(super) struct GroupedRows {
    pub groups: Vec<usize>,
    pub columns: Vec<ArrayRef>,
}

impl GroupedRows {
    pub fn take(&self, rows: &UInt32Array) -> Result<Self> {
        let groups = rows.values().iter().map(|row| self.groups[*row as usize]).collect();
        Ok(Self { groups, columns: take_arrays(&self.columns, rows, None)? })
    }

    /// Concatenates at least one part.
    fn concat(parts: &[Self]) -> Result<Self> {
        let columns = concat_columns(&Vec::from_iter(parts.iter().map(|part| &part.columns)))?;
        Ok(Self { groups: parts.iter().flat_map(|part| &part.groups).copied().collect(), columns })
    }

    pub fn bytes(&self) -> usize {
        let bytes_of =
            |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or_default();
        8 * self.groups.len() + self.columns.iter().map(bytes_of).sum::<usize>()
    }
}

/// Feeds rows to a `GroupsAccumulator`. That assumes that every group below the highest has rows, so a
/// group gets its *slot* there only with its first row.
pub(super) struct GroupsReducer {
    function: AccumulatorCall,
    accumulator: Box<dyn GroupsAccumulator>,
    slots: Vec<u32>,
    /// The group in each slot.
    seen: Vec<usize>,
    /// A call costs something for each group, so rows are gathered until most groups have several.
    waiting: Vec<GroupedRows>,
    waiting_rows: usize,
    waiting_bytes: usize,
}

impl GroupsReducer {
    pub fn new(function: &AccumulatorCall, groups: usize) -> Result<Self> {
        let call = function.0.clone();
        let accumulator = match call.groups_accumulator_supported() {
            true => call.create_groups_accumulator()?,
            false => Box::new(GroupsAccumulatorAdapter::new(move || call.create_accumulator())),
        };
        Ok(Self {
            function: function.clone(),
            accumulator,
            slots: vec![NO_SLOT; groups],
            seen: Vec::new(),
            waiting: Vec::new(),
            waiting_rows: 0,
            waiting_bytes: 0,
        })
    }

    pub fn add(&mut self, rows: GroupedRows) -> Result<()> {
        self.waiting_rows += rows.groups.len();
        self.waiting_bytes += rows.bytes();
        self.waiting.push(rows);
        let is_due = self.waiting_rows >= (16 * self.slots.len()).clamp(1 << 13, 1 << 19);
        if is_due && !self.function.needs_sorting() { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.waiting_rows) == 0 {
            return Ok(());
        }
        let mut rows = GroupedRows::concat(&std::mem::take(&mut self.waiting))?;
        if self.function.needs_sorting() {
            let keys = self.function.0.order_bys();
            let columns = rows.columns[rows.columns.len() - keys.len()..].iter().zip(keys);
            let keys = columns.map(|(column, key)| SortColumn {
                values: column.clone(),
                options: Some(key.options),
            });
            rows = rows.take(&lexsort_to_indices(&keys.collect::<Vec<_>>(), None)?)?;
        }
        self.waiting_bytes = 0;
        let slots = self.slots_of(rows.groups);
        self.accumulator.update_batch(&rows.columns, &slots, None, self.seen.len())
    }

    fn slots_of(&mut self, mut groups: Vec<usize>) -> Vec<usize> {
        for group in &mut groups {
            if self.slots[*group] == NO_SLOT {
                self.slots[*group] = self.seen.len() as u32;
                self.seen.push(*group);
            }
            *group = self.slots[*group] as usize;
        }
        groups
    }

    pub fn absorb(&mut self, mut other: Self) -> Result<()> {
        if !self.function.needs_sorting() {
            self.flush()?;
        }
        if !other.seen.is_empty() {
            let (states, slots) =
                (other.accumulator.state(EmitTo::All)?, self.slots_of(other.seen));
            self.accumulator.merge_batch(&states, &slots, self.seen.len())?;
        }
        other.waiting.into_iter().try_for_each(|rows| self.add(rows))
    }

    pub fn column(mut self) -> Result<ArrayRef> {
        self.flush()?;
        let (field, mut parts) = (self.function.0.field(), Vec::new());
        if !self.seen.is_empty() {
            parts.push(cast(&self.accumulator.evaluate(EmitTo::All)?, field.data_type())?);
        }
        if self.seen.len() < self.slots.len() {
            let of_no_rows = self.function.0.create_accumulator()?.evaluate()?;
            parts.push(cast(&of_no_rows.to_array()?, field.data_type())?);
        }
        let rows = self.slots.iter().map(|slot| (*slot).min(self.seen.len() as u32));
        let values = concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?;
        Ok(take(&values, &UInt32Array::from_iter_values(rows), None)?)
    }
}

impl Reducer for GroupsReducer {
    fn update(
        &mut self,
        map: &GroupMap,
        arguments: &[ArrayRef],
        mask: Option<&BooleanBuffer>,
    ) -> Result<()> {
        let mut groups = Vec::with_capacity(map.row_len * map.groups.len());
        for &group in &map.groups {
            groups.extend((0..map.row_len).map(|cell| group + cell * usize::from(map.spread)));
        }
        if let Some(mask) = mask {
            groups = mask.set_indices().map(|cell| groups[cell]).collect();
        }
        self.add(GroupedRows { groups, columns: filtered(arguments, mask)? })
    }

    fn merge(&mut self, other: Box<dyn Reducer>) -> Result<()> {
        self.absorb(*downcast(other)?)
    }

    /// Waiting rows count twice, since they are copied once more.
    fn growth(&self) -> usize {
        self.accumulator.size() + 2 * self.waiting_bytes
    }

    fn finish(self: Box<Self>, _: &[usize]) -> Result<PassOutcome> {
        Ok(PassOutcome::Done(vec![self.column()?]))
    }
}
