//! The loops of a program's instructions, each compiled for several instruction sets.
//!
//! They never fail, and give the bits that DataFusion's operators give. Each runs over all cells, and so also
//! over those that are NULL.

mod math;
pub(crate) mod numbers;

use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use datafusion::arrow::datatypes::DataType;
use multiversion::multiversion;

use self::numbers::{Float, Number, flags_of, pack};
use super::Elementary;

/// The type of the values in a register. Flags are bits, in words of 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    Single,
    Double,
    Integer,
    Flag,
}

impl Lane {
    pub fn of(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Float32 => Self::Single,
            DataType::Float64 => Self::Double,
            DataType::Int64 => Self::Integer,
            DataType::Boolean => Self::Flag,
            _ => return None,
        })
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Single | Self::Double)
    }

    /// The bytes of so many cells.
    pub fn bytes(self, cells: usize) -> usize {
        match self {
            Self::Single => 4 * cells,
            Self::Double | Self::Integer => 8 * cells,
            Self::Flag => 8 * cells.div_ceil(64),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    Negate,
    Least,
    Greatest,
    Equal,
    Less,
    ToSingle,
    ToDouble,
    /// The first operand where the third, a flag, is set, and else the second.
    Select,
    // For floats.
    Divide,
    Abs,
    Floor,
    Ceil,
    Round,
    Elementary(Elementary),
    // For flags.
    And,
    Or,
    Not,
}

/// An operation on operands of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Kernel(pub Operation, pub Lane);

/// The instructions that kernels may use.
#[derive(Clone, Copy, Debug)]
pub(super) enum Instructions {
    Best,
    /// Those that every processor has, which are also the best of an old one.
    #[cfg(test)]
    Baseline,
}

/// The values of a kernel's operands. Those that it does not have are empty.
pub(super) type Operands<'a> = [&'a [u8]; 3];

impl Kernel {
    pub fn result(self) -> Lane {
        match self.0 {
            Operation::Equal | Operation::Less => Lane::Flag,
            Operation::ToSingle => Lane::Single,
            Operation::ToDouble => Lane::Double,
            _ => self.1,
        }
    }

    pub fn run(self, instructions: Instructions, operands: Operands, results: &mut [u8]) {
        match instructions {
            Instructions::Best => run_on_best(self, operands, results),
            #[cfg(test)]
            Instructions::Baseline => run(self, operands, results),
        }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
fn run_on_best(kernel: Kernel, operands: Operands<'_>, results: &mut [u8]) {
    run(kernel, operands, results);
}

#[inline(always)]
fn run(Kernel(operation, lane): Kernel, operands: Operands, results: &mut [u8]) {
    match (lane, operation) {
        (Lane::Single, _) => on_floats::<f32>(operation, operands, results),
        (Lane::Double, _) => on_floats::<f64>(operation, operands, results),
        (Lane::Integer, Operation::Add) => zip(operands, results, i64::wrapping_add),
        (Lane::Integer, Operation::Subtract) => zip(operands, results, i64::wrapping_sub),
        (Lane::Integer, Operation::Multiply) => zip(operands, results, i64::wrapping_mul),
        (Lane::Integer, Operation::Negate) => map(operands, results, i64::wrapping_neg),
        (Lane::Integer, _) => on_numbers::<i64>(operation, operands, results),
        (Lane::Flag, Operation::And) => zip(operands, results, |a: u64, b| a & b),
        (Lane::Flag, Operation::Or) => zip(operands, results, |a: u64, b| a | b),
        (Lane::Flag, _) => map(operands, results, |a: u64| !a),
    }
}

#[inline(always)]
fn on_floats<T: Float>(operation: Operation, operands: Operands, results: &mut [u8]) {
    match operation {
        Operation::Add => zip(operands, results, <T as Add>::add),
        Operation::Subtract => zip(operands, results, <T as Sub>::sub),
        Operation::Multiply => zip(operands, results, <T as Mul>::mul),
        Operation::Divide => zip(operands, results, <T as Div>::div),
        Operation::Negate => map(operands, results, <T as Neg>::neg),
        Operation::Abs => map(operands, results, T::abs),
        Operation::Floor => map(operands, results, T::floor),
        Operation::Ceil => map(operands, results, T::ceil),
        Operation::Round => map(operands, results, T::round),
        Operation::Elementary(function) => elementary::<T>(function, operands, results),
        _ => on_numbers::<T>(operation, operands, results),
    }
}

#[inline(always)]
fn on_numbers<T: Number>(operation: Operation, operands: Operands, results: &mut [u8]) {
    match operation {
        Operation::Least => {
            zip(operands, results, |a: T, b| if a.key() <= b.key() { a } else { b })
        }
        Operation::Greatest => {
            zip(operands, results, |a: T, b| if a.key() >= b.key() { a } else { b })
        }
        Operation::Equal => compare(operands, results, |a: T, b| a.compared() == b.compared()),
        Operation::Less => compare(operands, results, |a: T, b| a.compared() < b.compared()),
        Operation::ToSingle => map(operands, results, T::single),
        Operation::ToDouble => map(operands, results, T::double),
        _ => select::<T>(operands, results),
    }
}

#[inline(always)]
#[expect(clippy::redundant_closure, reason = "only a closure can be marked for inlining")]
fn elementary<T: Float>(function: Elementary, operands: Operands, results: &mut [u8]) {
    let alone = [operands[0], operands[0], &[][..]];
    match function {
        Elementary::Sqrt => map(operands, results, T::root),
        Elementary::Exp => usual_or::<T>(
            alone,
            results,
            #[inline(always)]
            |x, _| math::exp(x),
            |x, _| x.exp(),
        ),
        Elementary::Ln => usual_or::<T>(
            alone,
            results,
            #[inline(always)]
            |x, _| math::ln(x),
            |x, _| x.ln(),
        ),
        Elementary::Sin => usual_or::<T>(
            alone,
            results,
            #[inline(always)]
            |x, _| math::sine(x, 0),
            |x, _| x.sin(),
        ),
        Elementary::Cos => usual_or::<T>(
            alone,
            results,
            #[inline(always)]
            |x, _| math::sine(x, 1),
            |x, _| x.cos(),
        ),
        Elementary::Power => usual_or::<T>(
            operands,
            results,
            #[inline(always)]
            |x, y| math::power(x, y),
            unusual_power,
        ),
    }
}

/// A program multiplies out the same small powers.
fn unusual_power(x: f64, y: f64) -> f64 {
    match y {
        2.0 => x * x,
        3.0 => x * x * x,
        4.0 => (x * x) * (x * x),
        _ => x.powf(y),
    }
}

/// Applies `usual` to all cells, and then `unusual` wherever that has given NaN. A missing value, which is mostly
/// a NaN, stays as it is without a second look.
#[inline(always)]
fn usual_or<T: Float>(
    operands: Operands,
    results: &mut [u8],
    usual: impl Fn(f64, f64) -> f64,
    unusual: fn(f64, f64) -> f64,
) {
    let arguments = || cast_slice::<_, T>(operands[0]).iter().zip(cast_slice::<_, T>(operands[1]));
    let (results, mut has_unusual) = (cast_slice_mut::<_, T>(results), false);
    // NaN to the power of 0 is 1.
    let stays = |x: f64, y: f64| x.is_nan() & (y != 0.0);
    for (result, (x, y)) in results.iter_mut().zip(arguments()) {
        let (x, y) = (x.double(), y.double());
        let value = usual(x, y);
        has_unusual |= value.is_nan() & !stays(x, y);
        *result = T::of_double(if stays(x, y) { x } else { value });
    }
    if has_unusual {
        for (result, (x, y)) in results.iter_mut().zip(arguments()) {
            if result.double().is_nan() && !stays(x.double(), y.double()) {
                *result = T::of_double(unusual(x.double(), y.double()));
            }
        }
    }
}

#[inline(always)]
fn map<A: Pod, R: Pod>([values, ..]: Operands, results: &mut [u8], function: impl Fn(A) -> R) {
    for (result, value) in cast_slice_mut(results).iter_mut().zip(cast_slice(values)) {
        *result = function(*value);
    }
}

#[inline(always)]
fn zip<T: Pod>([left, right, _]: Operands, results: &mut [u8], function: impl Fn(T, T) -> T) {
    let pairs = cast_slice(left).iter().zip(cast_slice(right));
    for (result, (a, b)) in cast_slice_mut(results).iter_mut().zip(pairs) {
        *result = function(*a, *b);
    }
}

#[inline(always)]
fn compare<T: Pod>([left, right, _]: Operands, results: &mut [u8], holds: impl Fn(T, T) -> bool) {
    let pairs = cast_slice::<_, T>(left).chunks(64).zip(cast_slice::<_, T>(right).chunks(64));
    for (word, (left, right)) in cast_slice_mut(results).iter_mut().zip(pairs) {
        let mut flags = [0; 64];
        for (flag, (a, b)) in flags.iter_mut().zip(left.iter().zip(right)) {
            *flag = u8::from(holds(*a, *b));
        }
        *word = pack(&flags);
    }
}

#[inline(always)]
fn select<T: Pod>([chosen, other, flags]: Operands, results: &mut [u8]) {
    let pairs = cast_slice::<_, T>(chosen).chunks(64).zip(cast_slice::<_, T>(other).chunks(64));
    let results = cast_slice_mut::<_, T>(results).chunks_mut(64);
    for ((results, (chosen, other)), word) in results.zip(pairs).zip(cast_slice::<_, u64>(flags)) {
        match *word {
            0 => results.copy_from_slice(other),
            u64::MAX => results.copy_from_slice(chosen),
            mixed => {
                let (flags, pairs) = (flags_of(mixed), chosen.iter().zip(other));
                for ((result, flag), (a, b)) in results.iter_mut().zip(&flags).zip(pairs) {
                    let (a, b) = (*a, *b);
                    *result = if *flag != 0 { a } else { b };
                }
            }
        }
    }
}
