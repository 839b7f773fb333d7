//! Turns an expression into a graph of kernels. A part that has none becomes an input.

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::functions::{core, math};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, IsNotNullExpr, IsNullExpr, Literal, NegativeExpr, NotExpr,
};

use super::Expression;
use super::code::Code;
use super::graph::{ALL, Graph, NONE, Node, NodeId, Term};
use crate::grid::exec::Elementary;
use crate::grid::exec::kernels::{Lane, Operation};

/// How the top of an expression is made of its children.
#[derive(Clone, Copy)]
enum Form {
    /// One step, which gives NULL where any operand is NULL.
    Strict(Operation),
    Comparison(Operator),
    And,
    Or,
    IsNull,
    IsNotNull,
    /// `least` or `greatest`, which skip NULLs.
    Extreme(Operation),
    /// Conditions with their values, and perhaps a last value.
    Case,
}

/// An expression's code, for inputs with NULLs and for those without.
#[derive(Debug)]
pub(super) struct Lowered {
    pub with_nulls: Code,
    pub without_nulls: Code,
}

/// An expression's code and its inputs, or `None` if its top has no kernel.
pub(super) fn lower(
    expr: &Expression,
    schema: &Schema,
) -> Result<Option<(Lowered, Vec<Expression>)>> {
    if form_of(expr, schema).is_none() {
        return Ok(None);
    }
    let mut inputs = Vec::new();
    let mut code = |has_nulls| {
        let mut lowering = Lowering { graph: Graph::new(), inputs: &mut inputs, schema, has_nulls };
        let result = lowering.term(expr)?;
        Result::<_>::Ok(Code::new(&lowering.graph, result, expr.data_type(schema)?))
    };
    Ok(Some((Lowered { with_nulls: code(true)?, without_nulls: code(false)? }, inputs)))
}

fn form_of(expr: &Expression, schema: &Schema) -> Option<Form> {
    let lane_of = |expr: &Expression| Lane::of(&expr.data_type(schema).ok()?);
    let (result, lanes) =
        (lane_of(expr)?, expr.children().into_iter().map(lane_of).collect::<Option<Vec<_>>>()?);
    if let Some(case) = expr.downcast_ref::<CaseExpr>() {
        let is_branch = |branch: &[Lane]| branch == [Lane::Flag, result] || branch == [result];
        return (case.expr().is_none() && lanes.chunks(2).all(is_branch)).then_some(Form::Case);
    }
    let lane = *lanes.first().filter(|first| lanes.iter().all(|lane| lane == *first))?;
    let is_number = lane != Lane::Flag;
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        form_of_operator(*binary.op(), lane)
    } else if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
        form_of_call(call, lane).filter(|_| result == lane)
    } else if expr.is::<CastExpr>() && is_number && result.is_float() {
        Some(Form::Strict(if result == Lane::Single {
            Operation::ToSingle
        } else {
            Operation::ToDouble
        }))
    } else if expr.is::<NegativeExpr>() && is_number {
        Some(Form::Strict(Operation::Negate))
    } else if expr.is::<NotExpr>() && !is_number {
        Some(Form::Strict(Operation::Not))
    } else if expr.is::<IsNullExpr>() {
        Some(Form::IsNull)
    } else {
        expr.is::<IsNotNullExpr>().then_some(Form::IsNotNull)
    }
}

/// Integers wrap, as in every operator that DataFusion plans. Their division can fail, and has no kernel.
fn form_of_operator(operator: Operator, lane: Lane) -> Option<Form> {
    use Operator::{And, Divide, Eq, Gt, GtEq, Lt, LtEq, Minus, Multiply, NotEq, Or, Plus};
    Some(match (operator, lane) {
        (And, Lane::Flag) => Form::And,
        (Or, Lane::Flag) => Form::Or,
        (_, Lane::Flag) => return None,
        (Plus, _) => Form::Strict(Operation::Add),
        (Minus, _) => Form::Strict(Operation::Subtract),
        (Multiply, _) => Form::Strict(Operation::Multiply),
        (Divide, Lane::Single | Lane::Double) => Form::Strict(Operation::Divide),
        (Eq | NotEq | Lt | LtEq | Gt | GtEq, _) => Form::Comparison(operator),
        _ => return None,
    })
}

fn form_of_call(call: &ScalarFunctionExpr, lane: Lane) -> Option<Form> {
    if let Some(function) = call.fun().inner().downcast_ref::<Elementary>() {
        return lane.is_float().then_some(Form::Strict(Operation::Elementary(*function)));
    }
    let (original, form) = match call.name() {
        "least" if lane != Lane::Flag => (core::least(), Form::Extreme(Operation::Least)),
        "greatest" if lane != Lane::Flag => (core::greatest(), Form::Extreme(Operation::Greatest)),
        "abs" if lane.is_float() => (math::abs(), Form::Strict(Operation::Abs)),
        "floor" if lane.is_float() => (math::floor(), Form::Strict(Operation::Floor)),
        "ceil" if lane.is_float() => (math::ceil(), Form::Strict(Operation::Ceil)),
        "round" if lane.is_float() && call.args().len() == 1 => {
            (math::round(), Form::Strict(Operation::Round))
        }
        _ => return None,
    };
    // A host may have given the name to a function of its own.
    (*original == *call.fun()).then_some(form)
}

/// A word that is full of a value; `None` for NULL.
fn word_of(value: &ScalarValue) -> Option<u64> {
    Some(match *value {
        ScalarValue::Float32(single) => u64::from(single?.to_bits()) * (1 << 32 | 1),
        ScalarValue::Float64(double) => double?.to_bits(),
        ScalarValue::Int64(integer) => integer?.cast_unsigned(),
        ScalarValue::Boolean(flag) => u64::MAX * u64::from(flag?),
        _ => return None,
    })
}

struct Lowering<'a> {
    graph: Graph,
    inputs: &'a mut Vec<Expression>,
    schema: &'a Schema,
    has_nulls: bool,
}

impl Lowering<'_> {
    fn term(&mut self, expr: &Expression) -> Result<Term> {
        let Some(form) = form_of(expr, self.schema) else { return self.leaf(expr) };
        let terms = expr
            .children()
            .into_iter()
            .map(|child| self.term(child))
            .collect::<Result<Vec<_>>>()?;
        Ok(match form {
            Form::Strict(operation) => self.strict(operation, &terms),
            Form::Comparison(operator) => self.comparison(operator, terms[0], terms[1]),
            Form::And => self.and(terms[0], terms[1]),
            Form::Or => {
                let (a, b) = (self.not(terms[0]), self.not(terms[1]));
                let neither = self.and(a, b);
                self.not(neither)
            }
            Form::IsNull => Term { values: self.graph.not(terms[0].validity), validity: ALL },
            Form::IsNotNull => Term { values: terms[0].validity, validity: ALL },
            Form::Extreme(operation) => {
                terms[1..].iter().fold(terms[0], |a, b| self.extreme(operation, a, *b))
            }
            Form::Case => self.case(&terms),
        })
    }

    fn leaf(&mut self, expr: &Expression) -> Result<Term> {
        let lane = Lane::of(&expr.data_type(self.schema)?);
        let lane = lane.ok_or_else(|| internal_datafusion_err!("an operand fits no register"))?;
        if let Some(literal) = expr.downcast_ref::<Literal>() {
            let word = word_of(literal.value());
            let values = self.graph.add(Node::Constant(word.unwrap_or(0), lane));
            return Ok(Term { values, validity: if word.is_some() { ALL } else { NONE } });
        }
        let input = self.inputs.iter().position(|known| known == expr).unwrap_or_else(|| {
            self.inputs.push(expr.clone());
            self.inputs.len() - 1
        });
        Ok(Term {
            values: self.graph.add(Node::Values(input, lane)),
            validity: if self.has_nulls { self.graph.add(Node::Validity(input)) } else { ALL },
        })
    }

    fn strict(&mut self, operation: Operation, terms: &[Term]) -> Term {
        let operands = Vec::from_iter(terms.iter().map(|term| term.values));
        let values = match operation {
            Operation::Elementary(Elementary::Power) => self.small_power(operands[0], operands[1]),
            _ => None,
        };
        Term {
            values: values.unwrap_or_else(|| self.graph.step(operation, &operands)),
            validity: terms.iter().fold(ALL, |all, term| self.graph.and(all, term.validity)),
        }
    }

    fn small_power(&mut self, base: NodeId, exponent: NodeId) -> Option<NodeId> {
        let Node::Constant(word, Lane::Double) = self.graph.nodes[exponent] else { return None };
        let square = self.graph.step(Operation::Multiply, &[base, base]);
        match f64::from_bits(word) {
            2.0 => Some(square),
            3.0 => Some(self.graph.step(Operation::Multiply, &[square, base])),
            4.0 => Some(self.graph.step(Operation::Multiply, &[square, square])),
            _ => None,
        }
    }

    /// The order is total, also among NaNs, so one comparison is the opposite of another.
    fn comparison(&mut self, operator: Operator, a: Term, b: Term) -> Term {
        let term = match operator {
            Operator::Eq | Operator::NotEq => self.strict(Operation::Equal, &[a, b]),
            Operator::Lt | Operator::GtEq => self.strict(Operation::Less, &[a, b]),
            _ => self.strict(Operation::Less, &[b, a]),
        };
        if matches!(operator, Operator::Eq | Operator::Lt | Operator::Gt) {
            term
        } else {
            self.not(term)
        }
    }

    fn not(&mut self, term: Term) -> Term {
        Term { values: self.graph.not(term.values), ..term }
    }

    /// The result is known where both sides are, and where either is false.
    fn and(&mut self, a: Term, b: Term) -> Term {
        let validity =
            [a, b].into_iter().fold(self.graph.and(a.validity, b.validity), |known, side| {
                let unset = self.graph.not(side.values);
                let is_false = self.graph.and(unset, side.validity);
                self.graph.or(known, is_false)
            });
        Term { values: self.graph.and(a.values, b.values), validity }
    }

    fn extreme(&mut self, operation: Operation, a: Term, b: Term) -> Term {
        let operands = [
            self.graph.select(a.validity, a.values, b.values),
            self.graph.select(b.validity, b.values, a.values),
        ];
        Term {
            values: self.graph.step(operation, &operands),
            validity: self.graph.or(a.validity, b.validity),
        }
    }

    fn case(&mut self, terms: &[Term]) -> Term {
        let (branches, otherwise) = terms.as_chunks::<2>();
        let null = Term { validity: NONE, ..terms[1] };
        branches.iter().rfold(
            otherwise.first().copied().unwrap_or(null),
            |later, [condition, then]| {
                let holds = self.graph.and(condition.values, condition.validity);
                Term {
                    values: self.graph.select(holds, then.values, later.values),
                    validity: self.graph.select(holds, then.validity, later.validity),
                }
            },
        )
    }
}
