//! The operators and mathematical functions that have slopes, for observables and for the models of fits.

use std::f64::consts::{LN_2, LN_10, PI};

use super::Observable;

#[derive(Debug)]
pub(crate) struct Operation {
    /// The name of SQL's function, or a word for an operator.
    pub name: &'static str,
    /// How an operator is written.
    pub symbol: Option<&'static str>,
    pub arity: usize,
    /// An operation on one number ignores the second.
    pub value: fn(f64, f64) -> f64,
    /// The slopes by both operands, from them and the value.
    pub slopes: fn(f64, f64, f64) -> [f64; 2],
}

macro_rules! unary {
    ($name:literal, |$x:ident, $y:pat_param| $value:expr, $slope:expr) => {
        Operation {
            name: $name,
            symbol: None,
            arity: 1,
            value: |$x, _| $value,
            #[allow(unused_variables)]
            slopes: |$x, _, $y| [$slope, 0.0],
        }
    };
}

const fn binary(
    name: &'static str,
    symbol: Option<&'static str>,
    value: fn(f64, f64) -> f64,
    slopes: fn(f64, f64, f64) -> [f64; 2],
) -> Operation {
    Operation { name, symbol, arity: 2, value, slopes }
}

/// The limits at a base of zero are those from above.
fn slopes_of_power(base: f64, exponent: f64, power: f64) -> [f64; 2] {
    [
        if exponent == 0.0 { 0.0 } else { exponent * base.powf(exponent - 1.0) },
        if power == 0.0 { 0.0 } else { power * base.ln() },
    ]
}

static ALL: [Operation; 31] = [
    binary("add", Some("+"), |a, b| a + b, |_, _, _| [1.0, 1.0]),
    binary("subtract", Some("-"), |a, b| a - b, |_, _, _| [1.0, -1.0]),
    binary("multiply", Some("*"), |a, b| a * b, |a, b, _| [b, a]),
    binary("divide", Some("/"), |a, b| a / b, |_, b, ratio| [1.0 / b, -ratio / b]),
    binary("power", None, f64::powf, slopes_of_power),
    binary("atan2", None, f64::atan2, |y, x, _| [x, -y].map(|side| side / (x * x + y * y))),
    binary(
        "log",
        None,
        |base, x| x.log(base),
        |base, x, log| [-log / base, 1.0 / x].map(|slope| slope / base.ln()),
    ),
    Operation { symbol: Some("-"), ..unary!("negate", |x, _| -x, -1.0) },
    unary!("abs", |x, _| x.abs(), x.signum()),
    unary!("sqrt", |x, root| x.sqrt(), 0.5 / root),
    unary!("cbrt", |x, root| x.cbrt(), 1.0 / (3.0 * root * root)),
    unary!("exp", |x, exp| x.exp(), exp),
    unary!("ln", |x, _| x.ln(), 1.0 / x),
    unary!("log", |x, _| x.log10(), 1.0 / (x * LN_10)),
    unary!("log10", |x, _| x.log10(), 1.0 / (x * LN_10)),
    unary!("log2", |x, _| x.log2(), 1.0 / (x * LN_2)),
    unary!("sin", |x, _| x.sin(), x.cos()),
    unary!("cos", |x, _| x.cos(), -x.sin()),
    unary!("tan", |x, tan| x.tan(), 1.0 + tan * tan),
    unary!("cot", |x, cot| 1.0 / x.tan(), -1.0 - cot * cot),
    unary!("asin", |x, _| x.asin(), 1.0 / (1.0 - x * x).sqrt()),
    unary!("acos", |x, _| x.acos(), -1.0 / (1.0 - x * x).sqrt()),
    unary!("atan", |x, _| x.atan(), 1.0 / (1.0 + x * x)),
    unary!("sinh", |x, _| x.sinh(), x.cosh()),
    unary!("cosh", |x, _| x.cosh(), x.sinh()),
    unary!("tanh", |x, _| x.tanh(), x.cosh().powi(-2)),
    unary!("asinh", |x, _| x.asinh(), 1.0 / x.hypot(1.0)),
    unary!("acosh", |x, _| x.acosh(), 1.0 / ((x - 1.0) * (x + 1.0)).sqrt()),
    unary!("atanh", |x, _| x.atanh(), 1.0 / (1.0 - x * x)),
    unary!("degrees", |x, _| x.to_degrees(), 180.0 / PI),
    unary!("radians", |x, _| x.to_radians(), PI / 180.0),
];

impl Operation {
    pub fn all() -> &'static [Self] {
        &ALL
    }

    /// The operator or the function that is written so.
    pub fn find(written: &str, arity: usize) -> Option<&'static Self> {
        let written = if written == "pow" { "power" } else { written };
        ALL.iter()
            .find(|found| found.symbol.unwrap_or(found.name) == written && found.arity == arity)
    }

    /// Applies it to as many operands as it takes.
    pub fn apply(&self, operands: &[&Observable]) -> Result<Observable, String> {
        let (a, b) = (operands[0].value, operands[operands.len() - 1].value);
        let value = (self.value)(a, b);
        let slopes = (self.slopes)(a, b, value);
        Observable::derived(value, slopes.into_iter().zip(operands.iter().copied()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_slope_is_that_of_a_central_difference() {
        for Operation { name, arity, value, slopes, .. } in Operation::all() {
            let (a, b, step) = (if *name == "acosh" { 1.7 } else { 0.7 }, 1.3, 1e-6);
            let expected = [
                (value(a + step, b) - value(a - step, b)) / (2.0 * step),
                (value(a, b + step) - value(a, b - step)) / (2.0 * step),
            ];
            for (slope, expected) in slopes(a, b, value(a, b)).iter().zip(expected).take(*arity) {
                assert!((slope / expected - 1.0).abs() < 1e-8, "{name}: {slope} for {expected}");
            }
        }
    }
}
