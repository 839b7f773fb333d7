//! Notices that a last line without a line end has lost part of its last number.
//!
//! Editors save files without a last line end, and a full disk cuts them anywhere; `1.5E-0` is a number either
//! way. What tells them apart is the way in which the lines above write that column.

use super::numbers::parse_float;

pub(crate) const CUT_OFF: &str = "the last line has no line end and its last number is shorter than those above: the file looks cut off. If it is whole, add a line end";

/// So many numbers above the last are looked at, and so many show that a format is fixed.
const MOST_COMPARED: usize = 64;
const ENOUGH: usize = 8;

/// The digits of a number after its point, and up to two of its exponent.
fn digits_of(field: &str) -> Option<(usize, usize)> {
    parse_float(field, true).ok().filter(|value| value.is_finite())?;
    let digits = |text: &str| text.bytes().filter(u8::is_ascii_digit).count();
    let unsigned = field.trim_start_matches(['+', '-']);
    let (mantissa, exponent) = unsigned
        .split_once(|c: char| c.is_ascii_alphabetic() || "+-".contains(c))
        .unwrap_or((unsigned, ""));
    Some((
        mantissa.split_once(['.', ',']).map_or(0, |(_, decimals)| digits(decimals)),
        digits(exponent).min(2),
    ))
}

/// Whether a file's last field is written shorter than those above it in its column allow.
pub(crate) fn looks_cut_off(last: &str, above: &[impl AsRef<str>]) -> bool {
    let forms = Vec::from_iter(
        above.iter().rev().filter_map(|field| digits_of(field.as_ref())).take(MOST_COMPARED),
    );
    let (fewest_decimals, shortest_exponent) =
        (forms.iter().map(|form| form.0).min(), forms.iter().map(|form| form.1).min());
    let (Some((decimals, exponent)), Some(fewest), Some(shortest)) =
        (digits_of(last), fewest_decimals, shortest_exponent)
    else {
        return false;
    };
    let is_fixed = forms.len() >= ENOUGH && forms.iter().all(|form| form.0 == fewest);
    let lost_exponent = exponent < shortest && (is_fixed || exponent == 1);
    // Shortest exact spellings vary in length, but by no more than a few digits.
    let is_far_shorter = forms.len() >= ENOUGH && decimals + 4 < fewest;
    lost_exponent || exponent == 0 && decimals < fewest && (is_fixed || is_far_shorter)
}
