//! Hashes cells into *classes* of equal keys, quickly and not perfectly: equal keys may get two classes.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::GroupMap;

const SLOT_BITS: u32 = 16;

/// 2^64 over the golden ratio, which spreads neighbouring keys far apart.
const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;

pub(crate) struct KeyClasses {
    /// The class of each cell, as a map with rows of one cell.
    pub map: GroupMap,
    /// The first cell of each class.
    firsts: Vec<u32>,
}

impl KeyClasses {
    /// Classifies cells by at least one key.
    pub fn of(keys: &[ArrayRef]) -> Result<Self> {
        keys[1..]
            .iter()
            .try_fold(Self::of_key(&keys[0])?, |classes, key| Ok(classes.and(&Self::of_key(key)?)))
    }

    fn of_key(key: &ArrayRef) -> Result<Self> {
        let bits = match (key.data_type(), key.data_type().primitive_width()) {
            (DataType::Boolean, _) => Self::of_flags(key.as_boolean().values()),
            (_, Some(1)) => Self::of_values::<u8>(key),
            (_, Some(2)) => Self::of_values::<u16>(key),
            (_, Some(4)) => Self::of_values::<u32>(key),
            (_, Some(8)) => Self::of_values::<u64>(key),
            (other, _) => {
                let (schema, mut numbers) =
                    (Schema::new(vec![Field::new("key", other.clone(), true)]), Vec::new());
                new_group_values(Arc::new(schema), &GroupOrdering::None)?
                    .intern(std::slice::from_ref(key), &mut numbers)?;
                return Ok(Self::of_bits(numbers.into_iter().map(|number| number as u64)));
            }
        };
        Ok(match key.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => {
                let cells = bits.map.groups.iter().zip(nulls);
                Self::of_bits(
                    cells.map(|(class, is_valid)| if is_valid { *class as u64 } else { u64::MAX }),
                )
            }
            None => bits,
        })
    }

    fn of_flags(flags: &BooleanBuffer) -> Self {
        Self::of_bits(flags.iter().map(u64::from))
    }

    fn of_values<T: ArrowNativeType + Into<u64>>(key: &ArrayRef) -> Self {
        Self::of_bits(key.to_data().buffer::<T>(0)[..key.len()].iter().map(|value| (*value).into()))
    }

    fn and(&self, other: &Self) -> Self {
        let pairs = self.map.groups.iter().zip(&other.map.groups);
        Self::of_bits(
            pairs.map(|(class, other_class)| (class * other.firsts.len() + other_class) as u64),
        )
    }

    /// Classifies cells by a hash table in which a slot remembers only the last key that fell into it.
    fn of_bits(keys: impl Iterator<Item = u64>) -> Self {
        let (mut slots, mut known, mut firsts) =
            (vec![u32::MAX; 1 << SLOT_BITS], Vec::new(), Vec::new());
        let class = |(cell, key): (usize, u64)| {
            let slot = &mut slots[(key.wrapping_mul(SPREAD) >> (64 - SLOT_BITS)) as usize];
            if known.get(*slot as usize) != Some(&key) {
                *slot = known.len() as u32;
                known.push(key);
                firsts.push(cell as u32);
            }
            *slot as usize
        };
        let groups = keys.enumerate().map(class).collect();
        Self { map: GroupMap { row_len: 1, spread: false, groups }, firsts }
    }

    pub fn sizes(&self) -> Vec<usize> {
        let mut sizes = vec![0; self.firsts.len()];
        self.map.groups.iter().for_each(|class| sizes[*class] += 1);
        sizes
    }

    /// One cell that has `passed`, for each class that has any.
    pub fn members(&self, passed: Option<&BooleanBuffer>) -> Vec<u32> {
        let Some(passed) = passed else { return self.firsts.clone() };
        let mut members = vec![None; self.firsts.len()];
        passed
            .set_indices_u32()
            .for_each(|cell| members[self.map.groups[cell as usize]] = Some(cell));
        members.into_iter().flatten().collect()
    }
}
