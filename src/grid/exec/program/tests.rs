//! Random expressions give DataFusion's bits and errors, and the elementary functions the system's values.

use std::collections::HashMap;
use std::f64::consts::{E, FRAC_PI_2, PI};
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, RecordBatch,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::expr_fn::{abs, ceil, floor, greatest, least, nullif, round};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Case, Expr, Operator, ScalarUDF, binary_expr, col, expr_fn, lit};
use rand::prelude::*;

use super::code::BLOCK_CELLS;
use super::{Part, Program};
use crate::grid::exec::Elementary;
use crate::grid::exec::kernels::{Instructions, Kernel, Lane};
use crate::grid::expression::compile;

const FLOATS: [f64; 14] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    2.0,
    3.0,
    4.0,
    0.5,
    1e-310,
    3e38,
    -1e300,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];
const INTEGERS: [i64; 7] = [0, 1, -1, 7, (1 << 53) + 1, i64::MAX, i64::MIN];
const NUMBERS: [Lane; 3] = [Lane::Single, Lane::Double, Lane::Integer];

fn type_of(lane: Lane) -> DataType {
    [DataType::Float32, DataType::Float64, DataType::Int64, DataType::Boolean][lane as usize]
        .clone()
}

struct Random(StdRng);

impl Random {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).unwrap()
    }

    fn values(&mut self, lane: Lane, len: usize, null_chance: f64) -> ArrayRef {
        let are_valid = Vec::from_iter((0..len).map(|_| !self.0.random_bool(null_chance)));
        let (nulls, true_chance) = (Some(are_valid.into()), self.pick(&[0.005, 0.5, 0.995]));
        let values: ArrayRef = match lane {
            Lane::Flag => Arc::new(BooleanArray::new(
                (0..len).map(|_| self.0.random_bool(true_chance)).collect(),
                nulls,
            )),
            Lane::Integer => {
                Arc::new(Int64Array::new((0..len).map(|_| self.pick(&INTEGERS)).collect(), nulls))
            }
            _ => {
                let float = |_| {
                    if self.0.random() {
                        self.pick(&FLOATS)
                    } else {
                        self.0.random_range(-9.0..9.0)
                    }
                };
                Arc::new(Float64Array::new((0..len).map(float).collect(), nulls))
            }
        };
        cast(&values, &type_of(lane)).unwrap()
    }

    /// Two columns of each type, of which the second has NULLs. They begin within their buffers.
    fn batch(&mut self) -> RecordBatch {
        let (len, mut columns) = (self.pick(&[0, 1, 64, 200, BLOCK_CELLS + 67]), Vec::new());
        for lane in [Lane::Single, Lane::Double, Lane::Integer, Lane::Flag] {
            for (number, null_chance) in [0.0, 0.3].into_iter().enumerate() {
                let values = self.values(lane, len + 3, null_chance).slice(3, len);
                columns.push((format!("c{}{number}", lane as usize), values, true));
            }
        }
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    }

    fn expr(&mut self, lane: Lane, depth: usize) -> Expr {
        match (depth, self.0.random_range(0..8)) {
            (0, 0 | 1) => lit(ScalarValue::try_from_array(&self.values(lane, 1, 0.1), 0).unwrap()),
            (0, _) | (_, 0) => col(format!("c{}{}", lane as usize, self.pick(&[0, 1]))),
            (_, 1) => self.case(lane, depth - 1),
            _ if lane == Lane::Flag => self.condition(depth - 1),
            _ => self.number(lane, depth - 1),
        }
    }

    fn case(&mut self, lane: Lane, depth: usize) -> Expr {
        let branches = (0..self.pick(&[1, 2]))
            .map(|_| (self.expr(Lane::Flag, depth).into(), self.expr(lane, depth).into()));
        let branches = branches.collect();
        Expr::Case(Case::new(
            None,
            branches,
            self.0.random_bool(0.7).then(|| self.expr(lane, depth).into()),
        ))
    }

    fn condition(&mut self, depth: usize) -> Expr {
        use Operator::{And, Eq, Gt, GtEq, IsDistinctFrom, Lt, LtEq, NotEq, Or};
        let operator =
            self.pick(&[And, And, Or, Or, Eq, NotEq, Lt, LtEq, Gt, GtEq, IsDistinctFrom]);
        let lane = if operator.is_logic_operator() { Lane::Flag } else { self.pick(&NUMBERS) };
        let (a, b) = (self.expr(lane, depth), self.expr(lane, depth));
        match self.0.random_range(0..10) {
            0 => a.is_null(),
            1 => a.is_not_null(),
            2 => !binary_expr(a, operator, b),
            _ => binary_expr(a, operator, b),
        }
    }

    fn number(&mut self, lane: Lane, depth: usize) -> Expr {
        use Operator::{Divide, Minus, Modulo, Multiply, Plus};
        let (a, b, other) = (self.expr(lane, depth), self.expr(lane, depth), self.pick(&NUMBERS));
        let call = |function: Elementary, arguments| ScalarUDF::from(function).call(arguments);
        match self.0.random_range(0..if lane.is_float() { 22 } else { 12 }) {
            0..5 => binary_expr(
                a,
                self.pick(&[Plus, Plus, Minus, Minus, Multiply, Multiply, Divide, Modulo]),
                b,
            ),
            5 => -a,
            6 => least(vec![a, b]),
            7 => greatest(vec![a, b, self.expr(lane, 0)]),
            8 | 9 => expr_fn::cast(self.expr(other, depth), type_of(lane)),
            10 => abs(a),
            11 => nullif(a, b),
            12 => floor(a),
            13 => ceil(a),
            14 => round(vec![a]),
            15 | 16 => expr_fn::cast(call(Elementary::Power, vec![a, b]), type_of(lane)),
            _ => call(self.pick(&Elementary::ALL[..5]), vec![a]),
        }
    }
}

fn count_kernels(part: &Part, counts: &mut HashMap<Kernel, usize>) {
    let (Part::Kernels(_, parts) | Part::Plain { arguments: parts, .. }) = part;
    parts.iter().for_each(|part| count_kernels(part, counts));
    if let Part::Kernels(code, _) = part {
        code.with_nulls
            .instructions
            .iter()
            .for_each(|instruction| *counts.entry(instruction.kernel).or_default() += 1);
    }
}

/// Floats are equal only if their bits are.
fn cells(values: Result<ArrayRef>) -> Result<Vec<ScalarValue>, String> {
    let values = values.map_err(|error| error.strip_backtrace())?;
    Ok((0..values.len()).map(|cell| ScalarValue::try_from_array(&values, cell).unwrap()).collect())
}

#[test]
fn random_expressions_give_what_datafusion_gives() {
    let (mut counts, mut errors, mut spared) = (HashMap::new(), 0, 0);
    for seed in 0..2500 {
        let mut random = Random(StdRng::seed_from_u64(seed));
        let (batch, lane) =
            (random.batch(), random.pick(&[Lane::Single, Lane::Double, Lane::Integer, Lane::Flag]));
        let expr = random.expr(lane, 1 + seed as usize % 3);
        let plain = compile(&expr, batch.schema_ref(), &ExecutionProps::new()).unwrap();
        let expected =
            cells(plain.evaluate(&batch).and_then(|values| values.into_array(batch.num_rows())));
        let (program, context) = (Program::new(plain), format!("seed {seed}: {expr}"));
        assert!(cells(program.evaluate(&batch)) == expected, "{context}");
        errors += usize::from(expected.is_err());
        let Some(Some(part)) = program.compiled.get() else { continue };
        match part.evaluate(&batch, Instructions::Baseline) {
            Ok(values) => {
                assert!(cells(Ok(values)) == expected, "{context}");
                count_kernels(part, &mut counts);
            }
            Err(_) => spared += usize::from(expected.is_ok()),
        }
    }
    // All but `power` and a cast to itself for singles, and but that cast for doubles; 11 for integers; 3 for flags.
    assert!(counts.len() >= 19 + 20 + 11 + 3, "{counts:?}");
    assert!(errors > 50 && spared > 0, "{errors} errors, and {spared} that a CASE spares");
}

#[test]
fn elementary_functions_are_within_an_ulp_of_the_systems() {
    let mut random = Random(StdRng::seed_from_u64(0));
    let mut pairs = Vec::from_iter(
        FLOATS
            .into_iter()
            .chain([E, PI, FRAC_PI_2, 709.7, -745.0])
            .flat_map(|x| FLOATS.map(|y| (x, y))),
    );
    for scale in [1e-12, 1.0, 30.0, 800.0, 1e6] {
        pairs.extend((0..8000).map(|_| {
            (scale * random.0.random_range(-0.5..1.0), random.0.random_range(-20.0..20.0))
        }));
    }
    let exact = [(10.0, 15.0), (64.0, 3.0), (49.0, 0.5), (100.0, 1.5), (0.0625, -0.25), (1.0, 0.0)];
    let (xs, ys): (Vec<_>, Vec<_>) = exact.iter().chain(&pairs).copied().unzip();
    let columns = [("x", &xs), ("y", &ys)]
        .map(|(name, values)| (name, Arc::new(Float64Array::from(values.clone())) as ArrayRef));
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let references: [fn(f64, f64) -> f64; 6] =
        [|x, _| x.sqrt(), |x, _| x.exp(), |x, _| x.ln(), |x, _| x.sin(), |x, _| x.cos(), f64::powf];
    for (function, reference) in Elementary::ALL.into_iter().zip(references) {
        let arguments =
            ["x", "y"].map(col)[..1 + usize::from(function == Elementary::Power)].to_vec();
        let call = compile(
            &ScalarUDF::from(function).call(arguments),
            batch.schema_ref(),
            &ExecutionProps::new(),
        );
        let results = Program::new(call.unwrap()).evaluate(&batch).unwrap();
        for (row, result) in results.as_primitive::<Float64Type>().values().iter().enumerate() {
            let expected = reference(xs[row], ys[row]);
            let is_exact =
                !expected.is_normal() || row < exact.len() && function == Elementary::Power;
            let is_close = result.to_bits().abs_diff(expected.to_bits()) <= u64::from(!is_exact);
            assert!(
                is_close || result.is_nan() && expected.is_nan(),
                "{function:?}({}, {}) = {result}",
                xs[row],
                ys[row]
            );
        }
    }
}
