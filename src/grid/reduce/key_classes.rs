//! Sorts cells into *classes* of equal keys. Some classes may have no cell.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::common::utils::normalize_float_zero;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use multiversion::multiversion;

use super::GroupMap;
use super::numbers::Float;

/// 2^64 over the golden ratio, which spreads neighbouring keys far apart.
const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;

/// Adding this to a float puts its whole part into the lowest bits.
const WHOLE_BITS: f64 = (3_u64 << 51) as f64;

pub(crate) struct KeyClasses {
    /// The class of each cell, as a map with rows of one cell.
    pub map: GroupMap,
    count: usize,
}

impl KeyClasses {
    /// Takes each cell's class, which is less than `count`.
    pub fn new(groups: Vec<usize>, count: usize) -> Self {
        Self { map: GroupMap { row_len: 1, spread: false, groups }, count }
    }

    pub fn of_key(key: &ArrayRef) -> Result<Self> {
        let mut classes = match Self::of_whole_numbers(key) {
            Some(classes) => classes,
            None => Self::by_hashing(&normalize_float_zero(key))?,
        };
        if let Some(nulls) = key.nulls().filter(|nulls| nulls.null_count() > 0) {
            (!nulls.inner())
                .set_indices()
                .for_each(|cell| classes.map.groups[cell] = classes.count);
            classes.count += 1;
        }
        Ok(classes)
    }

    /// Divides the classes by further keys.
    pub fn and_keys(self, keys: &[ArrayRef]) -> Result<Self> {
        keys.iter().try_fold(self, |classes, key| Ok(Self::of_key(key)?.and(&classes)))
    }

    fn and(mut self, other: &Self) -> Self {
        let pairs = self.map.groups.iter_mut().zip(&other.map.groups);
        pairs.for_each(|(class, other_class)| *class = *class * other.count + other_class);
        match self.count * other.count {
            count if count <= most_classes(self.map.groups.len()) => Self { count, ..self },
            _ => Self::of_bits(self.map.groups.iter().map(|class| *class as u64)),
        }
    }

    /// Classifies without hashing, if the keys are whole numbers in a narrow range.
    fn of_whole_numbers(key: &ArrayRef) -> Option<Self> {
        let of_float = |value: f64| {
            let shifted = value + WHOLE_BITS;
            (shifted.to_bits().cast_signed(), shifted - WHOLE_BITS == value)
        };
        match (key.data_type(), key.data_type().primitive_width()) {
            (DataType::Boolean, _) => {
                Some(Self::new(key.as_boolean().values().iter().map(usize::from).collect(), 2))
            }
            (DataType::Float16, _) => None,
            (DataType::Float32, _) => by_distance(f32::values(key), |value| of_float(value.into())),
            (DataType::Float64, _) => by_distance(f64::values(key), of_float),
            (_, Some(1)) => Self::of_integers::<i8>(key),
            (_, Some(2)) => Self::of_integers::<i16>(key),
            (_, Some(4)) => Self::of_integers::<i32>(key),
            (_, Some(8)) => Self::of_integers::<i64>(key),
            _ => None,
        }
    }

    fn of_integers<T: ArrowNativeType + Into<i64>>(key: &ArrayRef) -> Option<Self> {
        by_distance(&key.to_data().buffer::<T>(0)[..key.len()], |value| (value.into(), true))
    }

    fn by_hashing(key: &ArrayRef) -> Result<Self> {
        Ok(match key.data_type().primitive_width() {
            Some(4) => Self::of_values::<u32>(key),
            Some(8) => Self::of_values::<u64>(key),
            _ => {
                let schema = Schema::new(vec![Field::new("key", key.data_type().clone(), true)]);
                let (mut known, mut numbers) =
                    (new_group_values(Arc::new(schema), &GroupOrdering::None)?, Vec::new());
                known.intern(std::slice::from_ref(key), &mut numbers)?;
                Self::new(numbers, known.len())
            }
        })
    }

    fn of_values<T: ArrowNativeType + Into<u64>>(key: &ArrayRef) -> Self {
        Self::of_bits(key.to_data().buffer::<T>(0)[..key.len()].iter().map(|value| (*value).into()))
    }

    fn of_bits(keys: impl Iterator<Item = u64>) -> Self {
        let mut table = ClassTable { slots: vec![u32::MAX; 1 << 12], known: Vec::new() };
        let groups = keys.map(|key| table.class_of(key)).collect();
        Self::new(groups, table.known.len())
    }

    /// The number of cells in each class, and the first cell that has `passed` of each class that has one.
    pub fn census(&self, passed: Option<&BooleanBuffer>) -> (Arc<[usize]>, Vec<u32>) {
        let (mut sizes, mut firsts) = (vec![0; self.count], vec![u32::MAX; self.count]);
        let classes = &self.map.groups;
        classes.iter().for_each(|class| sizes[*class] += 1);
        let note = |cell: u32| firsts[classes[cell as usize]] = cell;
        match passed {
            Some(passed) => {
                Vec::from_iter(passed.set_indices_u32()).into_iter().rev().for_each(note)
            }
            None => (0..classes.len() as u32).rev().for_each(note),
        }
        firsts.retain(|first| *first != u32::MAX);
        (sizes.into(), firsts)
    }
}

/// So many classes, even empty ones, cost less than hashing the cells.
fn most_classes(cells: usize) -> usize {
    cells.max(256)
}

/// Classifies values by their distance from the least. `number` gives a value's own integer, and whether it has one.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
fn by_distance<T: Copy, F: Fn(T) -> (i64, bool)>(values: &[T], number: F) -> Option<KeyClasses> {
    let (mut least, mut greatest, mut are_whole) = (i64::MAX, i64::MIN, true);
    for value in values {
        let (number, is_whole) = number(*value);
        (least, greatest) = (least.min(number), greatest.max(number));
        are_whole &= is_whole;
    }
    if !are_whole || greatest.abs_diff(least) >= most_classes(values.len() / 8) as u64 {
        return None;
    }
    let mut classes = vec![0; values.len()];
    for (class, value) in classes.iter_mut().zip(values) {
        *class = number(*value).0.wrapping_sub(least) as usize;
    }
    Some(KeyClasses::new(classes, greatest.abs_diff(least) as usize + 1))
}

/// A hash table with open addressing, which is at most a quarter full.
struct ClassTable {
    slots: Vec<u32>,
    /// The key of each class.
    known: Vec<u64>,
}

impl ClassTable {
    /// The slot that has a key, or else is free for it.
    #[inline(always)]
    fn slot_of(&self, key: u64) -> usize {
        let mut slot = (key.wrapping_mul(SPREAD) >> (64 - self.slots.len().ilog2())) as usize;
        while self.known.get(self.slots[slot] as usize).is_some_and(|known| *known != key) {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }

    #[inline(always)]
    fn class_of(&mut self, key: u64) -> usize {
        match self.slot_of(key) {
            slot if self.slots[slot] == u32::MAX => self.add(slot, key),
            slot => self.slots[slot] as usize,
        }
    }

    fn add(&mut self, slot: usize, key: u64) -> usize {
        self.slots[slot] = self.known.len() as u32;
        self.known.push(key);
        if 4 * self.known.len() > self.slots.len() {
            self.slots = vec![u32::MAX; 4 * self.slots.len()];
            for class in 0..self.known.len() {
                let slot = self.slot_of(self.known[class]);
                self.slots[slot] = class as u32;
            }
        }
        self.known.len() - 1
    }
}
