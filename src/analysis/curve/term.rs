//! A model that is bound to its rows, and its values and slopes at given inputs.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array};
use datafusion::arrow::datatypes::SchemaRef;

use super::binding::batch;
use super::plain_sql::PlainSql;
use crate::analysis::ensemble::values;
use crate::observable::Operation;

/// Has a value for each of its rows.
pub(super) enum Term {
    Numbers(Vec<f64>),
    /// The number of each row's input.
    Inputs(Vec<usize>),
    Operation(&'static Operation, Vec<Term>),
    /// The sum of some parts, each after the row that each of its own rows adds to.
    Gathered {
        rows: usize,
        parts: Vec<(Vec<usize>, Term)>,
    },
    /// An expression of some columns and then the operands, whose slopes are found by differences.
    Other {
        expr: Arc<PlainSql>,
        schema: SchemaRef,
        columns: Vec<ArrayRef>,
        operands: Vec<Term>,
    },
}

/// Adds to the derivative of one row by one input.
pub(super) struct Slope {
    pub row: usize,
    pub input: usize,
    pub size: f64,
}

impl Term {
    /// The values, with NaN where there is none.
    pub fn values(&self, inputs: &[f64]) -> Vec<f64> {
        self.evaluate(inputs, &mut None)
    }

    pub fn slopes(&self, inputs: &[f64]) -> Vec<Slope> {
        let mut slopes = Some(Vec::new());
        self.evaluate(inputs, &mut slopes);
        slopes.unwrap_or_default()
    }

    /// Adds this term's slopes to the end of `slopes`, where the term above then scales them.
    fn evaluate(&self, inputs: &[f64], slopes: &mut Option<Vec<Slope>>) -> Vec<f64> {
        match self {
            Self::Numbers(numbers) => numbers.clone(),
            Self::Inputs(numbers) => {
                let ones = numbers.iter().enumerate().map(|(row, input)| Slope {
                    row,
                    input: *input,
                    size: 1.0,
                });
                slopes.iter_mut().for_each(|slopes| slopes.extend(ones.clone()));
                numbers.iter().map(|input| inputs[*input]).collect()
            }
            Self::Gathered { rows, parts } => {
                let mut sums = vec![0.0; *rows];
                for (targets, part) in parts {
                    let (values, added) = part.evaluate_operand(inputs, slopes);
                    targets.iter().zip(values).for_each(|(target, value)| sums[*target] += value);
                    within(slopes, added)
                        .iter_mut()
                        .for_each(|slope| slope.row = targets[slope.row]);
                }
                sums
            }
            Self::Operation(operation, operands) => {
                let (operands, added): (Vec<_>, Vec<_>) =
                    operands.iter().map(|operand| operand.evaluate_operand(inputs, slopes)).unzip();
                let (a, b) = (&operands[0], &operands[operands.len() - 1]);
                let values =
                    Vec::from_iter(a.iter().zip(b).map(|(a, b)| (operation.value)(*a, *b)));
                for (at, added) in added.into_iter().enumerate() {
                    scale(within(slopes, added), |row| {
                        (operation.slopes)(a[row], b[row], values[row])[at]
                    });
                }
                values
            }
            Self::Other { expr, schema, columns, operands } => {
                let (operands, added): (Vec<_>, Vec<_>) =
                    operands.iter().map(|operand| operand.evaluate_operand(inputs, slopes)).unzip();
                let at = |operands: &[Vec<f64>]| {
                    let (rows, more) = (operands[0].len(), operands.iter().cloned());
                    let more =
                        more.map(|operand| Arc::new(Float64Array::from(operand)) as ArrayRef);
                    let found = batch(schema, columns.iter().cloned().chain(more).collect(), rows);
                    let found = found.and_then(|rows| expr.evaluate(&rows));
                    found.map_or(vec![f64::NAN; rows], |found| values(&found).to_vec())
                };
                for (moved, added) in
                    added.into_iter().enumerate().filter(|(_, added)| !added.is_empty())
                {
                    let differences = central_differences(at, &operands, moved);
                    scale(within(slopes, added), |row| differences[row]);
                }
                at(&operands)
            }
        }
    }

    /// The values, and where this term's slopes are.
    fn evaluate_operand(
        &self,
        inputs: &[f64],
        slopes: &mut Option<Vec<Slope>>,
    ) -> (Vec<f64>, std::ops::Range<usize>) {
        let start = slopes.as_ref().map_or(0, Vec::len);
        let values = self.evaluate(inputs, slopes);
        (values, start..slopes.as_ref().map_or(0, Vec::len))
    }

    fn operands(&self) -> Vec<&Self> {
        match self {
            Self::Numbers(_) | Self::Inputs(_) => Vec::new(),
            Self::Operation(_, operands) | Self::Other { operands, .. } => {
                operands.iter().collect()
            }
            Self::Gathered { parts, .. } => parts.iter().map(|(_, part)| part).collect(),
        }
    }

    /// The number of values at the leaves, which measures the cost of an evaluation.
    pub fn size(&self) -> usize {
        match self {
            Self::Numbers(numbers) => numbers.len(),
            Self::Inputs(inputs) => inputs.len(),
            _ => self.operands().into_iter().map(Self::size).sum(),
        }
    }

    /// Its degree as a polynomial in the inputs; `None` if it is not written as one.
    pub fn degree(&self) -> Option<usize> {
        let degrees = self.operands().into_iter().map(Self::degree).collect::<Option<Vec<_>>>()?;
        let (highest, symbol) = (
            degrees.iter().copied().max().unwrap_or(0),
            match self {
                Self::Inputs(_) => return Some(1),
                Self::Operation(operation, _) => operation.symbol,
                Self::Gathered { .. } => Some("+"),
                _ => None,
            },
        );
        match symbol {
            Some("+" | "-") => Some(highest),
            Some("*") => Some(degrees.iter().sum()),
            Some("/") if degrees[1] == 0 => Some(highest),
            _ => (highest == 0).then_some(0),
        }
    }
}

fn within(slopes: &mut Option<Vec<Slope>>, range: std::ops::Range<usize>) -> &mut [Slope] {
    slopes.as_mut().map_or(&mut [], |slopes| &mut slopes[range])
}

/// Applies the chain rule. A slope of zero stays so, as that of `sqrt(a * x)` by `a` does at `x = 0`.
fn scale(slopes: &mut [Slope], factor: impl Fn(usize) -> f64) {
    slopes
        .iter_mut()
        .filter(|slope| slope.size != 0.0)
        .for_each(|slope| slope.size *= factor(slope.row));
}

/// Each row's slope by one operand. Near zero, the step grows until the function feels it.
fn central_differences(
    function: impl Fn(&[Vec<f64>]) -> Vec<f64>,
    operands: &[Vec<f64>],
    moved: usize,
) -> Vec<f64> {
    let (centres, mut shifted) = (&operands[moved], operands.to_vec());
    let mut steps = Vec::from_iter(centres.iter().map(|x| (1e-5 * x.abs()).max(1e-40)));
    loop {
        let [above, below] = [1.0, -1.0].map(|side| {
            shifted[moved] = centres.iter().zip(&steps).map(|(x, step)| x + side * step).collect();
            function(&shifted)
        });
        let rises = || above.iter().zip(&below).map(|(a, b)| (a - b, a.abs().max(b.abs())));
        let unfelt = steps.iter_mut().zip(rises());
        let unfelt =
            unfelt.filter(|(step, (rise, size))| **step < 1e-4 && rise.abs() <= 1e-7 * size);
        if unfelt.map(|(step, _)| *step *= 100.0).count() == 0 {
            return rises().zip(steps).map(|((rise, _), step)| rise / (2.0 * step)).collect();
        }
    }
}
