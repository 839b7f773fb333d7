//! `exp`, `ln`, `power`, `sin` and `cos` without branches or tables, so that loops over them run on vectors.
//!
//! Each covers the usual arguments within 2 ulp, and gives [`UNUSUAL`] for the others, which are left to the
//! system's library. None fuses a multiplication with an addition, so every processor gives the same bits.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LOG2_E};

const UNUSUAL: f64 = f64::NAN;

/// Adding this rounds a small number to an integer, which then stands in the lowest bits of the sum.
const ROUNDER: f64 = 1.5 * (1_u64 << 52) as f64;

/// ln 2 and pi / 2 as sums. All terms but the last are so short that their multiples are exact.
const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
const QUARTER_TURN: [f64; 3] =
    [1.570_796_326_734_125_6, 6.077_100_506_303_966e-11, 2.022_266_248_795_950_6e-21];

/// `1 / n!` for every `step`th `n` from `first`. Each term has the one before it times `sign`.
const fn inverse_factorials<const TERMS: usize>(
    first: usize,
    step: usize,
    sign: f64,
) -> [f64; TERMS] {
    let (mut terms, mut factorial, mut n, mut term, mut factor) = ([0.0; TERMS], 1.0, 1, 0, 1.0);
    while term < TERMS {
        while n < first + term * step {
            n += 1;
            factorial *= n as f64;
        }
        terms[term] = factor / factorial;
        factor *= sign;
        term += 1;
    }
    terms
}

/// The Taylor series of `(exp r - 1 - r) / r^2` in `r`, and of `(r - sin r) / r^3` and
/// `(cos r - 1 + r^2 / 2) / r^4` in `r^2`.
const EXP_TAIL: [f64; 12] = inverse_factorials(2, 1, 1.0);
const SIN_TAIL: [f64; 8] = inverse_factorials(3, 2, -1.0);
const COS_TAIL: [f64; 8] = inverse_factorials(4, 2, -1.0);

/// The series of `(ln((1 + s) / (1 - s)) - 2 s) / s^3` in `s^2`.
const LN_TAIL: [f64; 12] = {
    let (mut terms, mut term) = ([0.0; 12], 0);
    while term < terms.len() {
        terms[term] = 2.0 / (2 * term + 3) as f64;
        term += 1;
    }
    terms
};

/// A polynomial whose terms come in fours, which the processor can work on side by side.
#[inline(always)]
fn polynomial<const TERMS: usize>(x: f64, coefficients: &[f64; TERMS]) -> f64 {
    let square = x * x;
    let cubic = |first: usize| {
        let c = &coefficients[first..first + 4];
        (c[0] + c[1] * x) + (c[2] + c[3] * x) * square
    };
    let (mut first, fourth) = (TERMS - 4, square * square);
    let mut total = cubic(first);
    while first > 0 {
        first -= 4;
        total = cubic(first) + total * fourth;
    }
    total
}

/// The first 26 bits of a number. The product of two such is exact.
#[inline(always)]
fn head(x: f64) -> f64 {
    f64::from_bits(x.to_bits() & !0 << 27)
}

#[inline(always)]
pub(super) fn exp(x: f64) -> f64 {
    exp_of_sum(x, 0.0)
}

/// `exp(x + small) = 2^k exp(r)`, where `r = x + small - k ln 2`.
#[inline(always)]
fn exp_of_sum(x: f64, small: f64) -> f64 {
    let rounded = x * LOG2_E + ROUNDER;
    let k = rounded - ROUNDER;
    let (high, low) = (x - k * LN_2[0], small - k * LN_2[1]);
    let r = high + low;
    let linear = 1.0 + high;
    let rest = ((1.0 - linear) + high) + (low + r * r * polynomial(r, &EXP_TAIL));
    let scale = f64::from_bits(rounded.to_bits().wrapping_add(1023) << 52);
    if x.abs() < 708.0 { (linear + rest) * scale } else { UNUSUAL }
}

/// `k` and `f` of `x = 2^k (1 + f)`, where `1 + f` lies between the roots of 1/2 and 2.
#[inline(always)]
fn exponent_and_fraction(x: f64) -> (f64, f64) {
    let one = 1.0_f64.to_bits();
    let biased = x.to_bits().wrapping_add(one - FRAC_1_SQRT_2.to_bits()) >> 52;
    let mantissa = f64::from_bits(x.to_bits().wrapping_sub(biased << 52).wrapping_add(one));
    (f64::from_bits(ROUNDER.to_bits() + biased) - (ROUNDER + 1023.0), mantissa - 1.0)
}

#[inline(always)]
fn is_normal_and_positive(x: f64) -> bool {
    (f64::MIN_POSITIVE..f64::INFINITY).contains(&x)
}

/// With `s = f / (2 + f)`, `1 + f` is `(1 + s) / (1 - s)`, and `2 s` is `f - s f`.
#[inline(always)]
pub(super) fn ln(x: f64) -> f64 {
    let (k, f) = exponent_and_fraction(x);
    let s = f / (2.0 + f);
    let shortfall = s * (f - s * s * polynomial(s * s, &LN_TAIL));
    let logarithm = (k * LN_2[0] + f) - (shortfall - k * LN_2[1]);
    if is_normal_and_positive(x) { logarithm } else { UNUSUAL }
}

/// `ln x` as a [`head`] and a rest, which together are right to about 2^-59.
#[inline(always)]
fn long_ln(x: f64) -> (f64, f64) {
    let (k, f) = exponent_and_fraction(x);
    let (inverse, divisor_head) = (1.0 / (2.0 + f), head(2.0 + f));
    let (s_head, divisor_rest) = (head(f * inverse), (2.0 - divisor_head) + f);
    let s_rest = ((f - s_head * divisor_head) - s_head * divisor_rest) * inverse;
    let s = s_head + s_rest;
    let large = k * LN_2[0] + 2.0 * s_head;
    let rounded_off = (k * LN_2[0] - large) + 2.0 * s_head;
    let small =
        (rounded_off + 2.0 * s_rest + k * LN_2[1]) + s * s * s * polynomial(s * s, &LN_TAIL);
    let first = head(large + small);
    (first, (large - first) + small)
}

/// A power that may be exact, such as `10^3` or `9^0.5`, counts as unusual: it must not be off at all.
#[inline(always)]
pub(super) fn power(x: f64, y: f64) -> f64 {
    let ((ln_head, ln_rest), y_head) = (long_ln(x), head(y));
    let power = exp_of_sum(y_head * ln_head, (y - y_head) * ln_head + y * ln_rest);
    let is_whole = (y + ROUNDER) - ROUNDER == y;
    let is_nearly_short = power.to_bits().wrapping_add(4) & 0xf_fff8 == 0;
    let is_usual = is_normal_and_positive(x) & (y.abs() < 16.0) & !is_whole & !is_nearly_short;
    if is_usual { power } else { UNUSUAL }
}

/// The sine of `x` plus some quarter turns. It is one of `sin r` and `cos r`, where `r = x - k pi / 2`.
#[inline(always)]
pub(super) fn sine(x: f64, quarters: u64) -> f64 {
    let rounded = x * FRAC_2_PI + ROUNDER;
    let k = rounded - ROUNDER;
    let (first, second) = (x - k * QUARTER_TURN[0], k * QUARTER_TURN[1]);
    let high = first - second;
    let low = ((first - high) - second) - k * QUARTER_TURN[2];
    let r = high + low;
    let (rest, square) = ((high - r) + low, r * r);
    let parabola = 1.0 - 0.5 * square;
    let sin = r + (rest * parabola - r * square * polynomial(square, &SIN_TAIL));
    let tail = square * square * polynomial(square, &COS_TAIL) - r * rest;
    let cos = parabola + (((1.0 - parabola) - 0.5 * square) + tail);
    let quadrant = rounded.to_bits().wrapping_add(quarters);
    let unsigned = if quadrant & 1 == 0 { sin } else { cos };
    let sine = f64::from_bits(unsigned.to_bits() ^ (quadrant & 2) << 62);
    // Next to a multiple of pi / 2, too few digits of `r` are left.
    if (x.abs() < 1e5) & (r.abs() > 1e-9) { sine } else { UNUSUAL }
}
