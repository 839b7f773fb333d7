//! Works around syntax that is parsed and then ignored, and that no hook of a session gets to see.

use std::ops::ControlFlow;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{
    CopyToSource, CopyToStatement, DFParser, DFParserBuilder, Statement,
};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, Query, Select, SelectItem, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::dialect_from_str;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::Tokenizer;

use super::base_windows::BaseWindows;
use super::depth::check_depth;
use super::grouping_positions::GroupingPositions;
use super::order_positions::OrderPositions;
use super::power::{Powers, with_marked_powers};
use super::signed_options::with_signed_options;
use super::tuple_starts::TupleStarts;
use super::tuple_subqueries::TupleSubqueries;
use crate::query::rules::lints::BitOperators;

/// The syntax tree of a user's statement, for [`plan_statement`](super::plan_statement).
pub(crate) fn parse(state: &SessionState, sql: &str) -> Result<Statement> {
    let statements = Vec::from(with_parser(state, sql, |parser| parser.parse_statements())?);
    let [mut statement] = <[Statement; 1]>::try_from(statements).map_err(|statements| {
        plan_datafusion_err!("expected a single SQL statement, found {}", statements.len())
    })?;
    let _ = visit(&mut statement, &mut Powers);
    let _ = visit(&mut statement, &mut BitOperators);
    if let ControlFlow::Break(advice) = visit(&mut statement, &mut IgnoredClauses) {
        return plan_err!("{advice}");
    }
    if let ControlFlow::Break(cause) = visit(&mut statement, &mut BaseWindows::default()) {
        return plan_err!("{cause}");
    }
    let _ = visit(&mut statement, &mut GroupingPositions);
    let _ = visit(&mut statement, &mut OrderPositions);
    let _ = visit(&mut statement, &mut TupleStarts);
    visit(&mut statement, &mut TupleSubqueries).break_value().map_or(Ok(statement), Err)
}

/// The syntax tree of a formula.
pub(crate) fn parse_expr(state: &SessionState, sql: &str) -> Result<Expr> {
    let parsed = with_parser(state, sql, |parser| parser.parse_into_expr())?;
    if let Some(alias) = parsed.alias {
        return plan_err!("an operator is missing before {alias}");
    }
    let mut expr = parsed.expr;
    let _ = expr.visit(&mut Powers);
    Ok(expr)
}

fn with_parser<T>(
    state: &SessionState,
    sql: &str,
    read: impl FnOnce(&mut DFParser) -> Result<T>,
) -> Result<T> {
    check_depth(sql)?;
    let options = &state.config_options().sql_parser;
    let dialect = dialect_from_str(options.dialect)
        .ok_or_else(|| plan_datafusion_err!("the dialect {} is not supported", options.dialect))?;
    let tokens =
        Tokenizer::new(&*dialect, sql).tokenize_with_location().map_err(ParserError::from)?;
    let builder = DFParserBuilder::new(with_marked_powers(with_signed_options(tokens)))
        .with_dialect(&*dialect)
        .with_recursion_limit(options.recursion_limit.get());
    read(&mut builder.build()?)
}

pub(crate) fn visit<V: VisitorMut>(
    statement: &mut Statement,
    visitor: &mut V,
) -> ControlFlow<V::Break> {
    match statement {
        Statement::Statement(statement) => statement.visit(visitor),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => {
            query.visit(visitor)
        }
        Statement::Explain(explain) => visit(&mut explain.statement, visitor),
        _ => ControlFlow::Continue(()),
    }
}

/// Stops at the first clause that DataFusion would ignore or misread, with advice.
struct IgnoredClauses;

impl VisitorMut for IgnoredClauses {
    type Break = &'static str;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<&'static str> {
        first_advice([(query.settings.is_some(), "SETTINGS is not supported; write SET")])
    }

    /// The parser takes all that follows `IS DISTINCT FROM` for its operand.
    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<&'static str> {
        let swallows = matches!(expr, Expr::IsDistinctFrom(_, operand) | Expr::IsNotDistinctFrom(_, operand)
            if matches!(**operand, Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. }));
        first_advice([(swallows, "before AND or OR, write (a IS DISTINCT FROM b) in brackets")])
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<&'static str> {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) =
            &select.group_by;
        let picks_by_pattern = |item: &SelectItem| match item {
            SelectItem::Wildcard(star) | SelectItem::QualifiedWildcard(_, star) => {
                star.opt_ilike.is_some()
            }
            _ => false,
        };
        first_advice([
            (select.prewhere.is_some(), "PREWHERE is not supported; write WHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY is not supported; write WITH RECURSIVE"),
            (
                !modifiers.is_empty(),
                "this form of GROUP BY is not supported; write GROUP BY ROLLUP (..)",
            ),
            (
                select.projection.iter().any(picks_by_pattern),
                "* ILIKE is not supported; name the columns",
            ),
        ])
    }
}

fn first_advice<const N: usize>(clauses: [(bool, &'static str); N]) -> ControlFlow<&'static str> {
    let found = clauses.into_iter().find(|(is_there, _)| *is_there);
    found.map_or(ControlFlow::Continue(()), |(_, advice)| ControlFlow::Break(advice))
}
