//! Works around: `^` is an exclusive or that truncates floats, so that `64^3*96` is 352.
//!
//! Where we parse, `^` and `**` are the power. Where a host has parsed, `^` is refused on a float.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Value, VisitorMut};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::query::rules::lints::is_variable;
use crate::query::rules::rewrite::casts::is_stated;
use crate::query::rules::rewrite::{Correction, Scope};
use crate::warnings::warning;

/// A placeholder that no statement can spell.
const MARK: &str = "^";

/// Spells `a ^ b` and `a ** b` as `a AT TIME ZONE mark AT TIME ZONE b`. The parser has no place for a new
/// operator, and this is the one that binds as a power must: tighter than `*` and than a leading minus, and
/// looser than `::`. [`Powers`] reads it back.
pub(super) fn with_marked_powers(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let operator = ["AT", "TIME", "ZONE"].map(Token::make_keyword);
    let (mut marked, mut tokens) = (Vec::new(), tokens.into_iter().peekable());
    while let Some(token) = tokens.next() {
        let is_power = token == Token::Caret
            || token == Token::Mul && tokens.next_if(|next| *next == Token::Mul).is_some();
        if is_power {
            let spelling = [&operator[..], &[Token::Placeholder(MARK.into())], &operator].concat();
            marked.extend(spelling.into_iter().map(|part| TokenWithSpan::new(part, token.span)));
        } else {
            marked.push(token);
        }
    }
    marked
}

/// Turns what [`with_marked_powers`] has spelt into powers.
pub(super) struct Powers;

impl VisitorMut for Powers {
    type Break = Infallible;

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Infallible> {
        if let ast::Expr::AtTimeZone { timestamp: marked, time_zone: exponent } = expr
            && let ast::Expr::AtTimeZone { timestamp: base, time_zone: mark } = &mut **marked
            && matches!(&**mark, ast::Expr::Value(mark) if mark.value == Value::Placeholder(MARK.into()))
        {
            let take =
                |operand: &mut ast::Expr| std::mem::replace(operand, ast::Expr::value(Value::Null));
            *expr = raised(take(base), take(exponent));
        }
        ControlFlow::Continue(())
    }
}

/// Powers go from the right: `a ^ b`, raised to `c` without brackets, is `a ^ (b ^ c)`.
fn raised(base: ast::Expr, exponent: ast::Expr) -> ast::Expr {
    let op = BinaryOperator::PGExp;
    match base {
        ast::Expr::BinaryOp { left, op: BinaryOperator::PGExp, right } => {
            ast::Expr::BinaryOp { left, op, right: Box::new(raised(*right, exponent)) }
        }
        base => ast::Expr::BinaryOp { left: Box::new(base), op, right: Box::new(exponent) },
    }
}

/// Warns of a power that may be meant to flip the bits of a variable of flags.
pub(crate) fn warn_of_flags(operands: [&Expr; 2], schema: &DFSchema) {
    let [Ok((_, base)), Ok((_, exponent))] = operands.map(|operand| operand.to_field(schema))
    else {
        return;
    };
    let fields = [base, exponent];
    if fields.iter().all(|field| field.data_type().is_integer())
        && let Some(variable) = fields.iter().find(|field| is_variable(field))
    {
        let name = variable.name();
        warning!(
            "^ is the power, also for the integers of '{name}'. For the exclusive or of bits, write XOR; for a power without this warning, write power(.., ..)"
        );
    }
}

/// Refuses an exclusive or whose operand was a float until type coercion truncated it.
pub(crate) struct TruncatedXor;

impl Correction for TruncatedXor {
    fn expr(&self, expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
        let is_truncated = |operand: &Expr| {
            matches!(operand, Expr::Cast(cast) if !is_stated(cast)
                && cast.expr.get_type(&scope.schema).is_ok_and(|from| from.is_floating()))
        };
        match expr {
            Expr::BinaryExpr(binary)
                if binary.op == Operator::BitwiseXor
                    && (is_truncated(&binary.left) || is_truncated(&binary.right)) =>
            {
                plan_err!(
                    "an exclusive or takes integers, and got a float. DataFusion's own parser reads ^ as XOR; for a power, write power(x, 2)"
                )
            }
            _ => Ok(None),
        }
    }
}
