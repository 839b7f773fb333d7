//! A fit's model that is written in SQL. Its names are the table's columns, the indices of its sums, or else
//! parameters.
//!
//! It is planned as a tree of [`Piece`]s. What has no parameter is left to DataFusion, and the rest has exact
//! slopes as far as it consists of [`Operation`]s, `CASE` and `sum_over`.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CaseWhen, FunctionArg, FunctionArgExpr, FunctionArguments,
    Subscript, UnaryOperator, VisitMut, VisitorMut, visit_expressions,
};

use super::plain_sql::PlainSql;
use crate::observable::Operation;
use crate::observable::column::is_observable;
use crate::query::rules::workarounds::parse_expr;
use crate::query::tables::by_group::column_named;
use crate::warnings::warning;

const SUM: &str = "sum_over";

pub(in crate::analysis) struct Formula {
    pub text: String,
    /// The table's columns that the model uses.
    pub variables: Vec<FieldRef>,
    /// The parameters' names, without their indices.
    pub parameters: Vec<String>,
    /// The variables as the pieces read them: numbers are floats, and an observable is its number among the
    /// abscissae.
    pub(super) schema: SchemaRef,
    pub(super) root: Piece,
}

pub(super) enum Piece {
    Numbers(PlainSql),
    Parameter {
        name: String,
        indices: Vec<PlainSql>,
    },
    /// The column of this number.
    Abscissa(usize),
    Operation(&'static Operation, Vec<Piece>),
    /// The terms' rows have the index as one more column.
    Sum {
        count: PlainSql,
        schema: SchemaRef,
        term: Box<Piece>,
    },
    /// Each branch after its condition.
    Case(Vec<(PlainSql, Piece)>),
    /// Any other expression. Its rows have the operands as further columns.
    Other {
        expr: Arc<PlainSql>,
        schema: SchemaRef,
        operands: Vec<Piece>,
    },
}

/// A name in lower case, unless it is quoted.
fn name_of(identifier: &ast::Ident) -> String {
    IdentNormalizer::default().normalize(identifier.clone())
}

/// Refuses `M + m * x`. SQL would take both for one name, and a reader for two.
fn check_spellings(expr: &ast::Expr) -> Result<()> {
    let mut seen = Vec::<ast::Ident>::new();
    let clash = visit_expressions(expr, |part| {
        let ast::Expr::Identifier(name) = part else { return ControlFlow::Continue(()) };
        let is_respelt =
            |other: &&ast::Ident| other.value != name.value && name_of(other) == name_of(name);
        if let Some(other) = seen.iter().find(is_respelt) {
            return ControlFlow::Break((other.value.clone(), name.value.clone()));
        }
        seen.push(name.clone());
        ControlFlow::Continue(())
    });
    match clash {
        ControlFlow::Break((first, second)) => plan_err!(
            "{first} and {second} are one name in SQL. Spell it in one way, or give them different names"
        ),
        ControlFlow::Continue(()) => Ok(()),
    }
}

/// The name and the arguments of a plain call.
fn as_call(expr: &ast::Expr) -> Option<(String, Vec<&ast::Expr>)> {
    let ast::Expr::Function(ast::Function {
        name,
        args: FunctionArguments::List(list),
        over: None,
        ..
    }) = expr
    else {
        return None;
    };
    let arguments = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => Some(argument),
        _ => None,
    });
    Some((name.to_string().to_lowercase(), arguments.collect::<Option<_>>()?))
}

fn as_sum(expr: &ast::Expr) -> Option<Vec<&ast::Expr>> {
    as_call(expr).filter(|(name, _)| name == SUM).map(|(_, arguments)| arguments)
}

fn as_operation(expr: &ast::Expr) -> Option<(&'static Operation, Vec<&ast::Expr>)> {
    let (written, operands) = match expr {
        ast::Expr::BinaryOp { left, op: BinaryOperator::PGExp, right } => {
            ("power".to_owned(), vec![&**left, right])
        }
        ast::Expr::BinaryOp { left, op, right } => (op.to_string(), vec![&**left, right]),
        ast::Expr::UnaryOp { op, expr } => (op.to_string(), vec![&**expr]),
        _ => as_call(expr)?,
    };
    Some((Operation::find(&written, operands.len())?, operands))
}

/// The name and the indices of `a`, `a[i]` or `a[i][j]`.
fn as_indexed(expr: &ast::Expr) -> Option<(String, Vec<&ast::Expr>)> {
    match expr {
        ast::Expr::Identifier(name) => Some((name_of(name), Vec::new())),
        ast::Expr::CompoundFieldAccess { root, access_chain } => {
            let (name, mut indices) = as_indexed(root)?;
            for access in access_chain {
                let AccessExpr::Subscript(Subscript::Index { index }) = access else { return None };
                indices.push(index);
            }
            Some((name, indices))
        }
        _ => None,
    }
}

/// Lists each name once, but for the indices of sums. Warns of `log`, whose base surprises.
fn names_in(model: &ast::Expr) -> (Vec<String>, Vec<String>) {
    let (mut names, mut indices) = (Vec::new(), Vec::new());
    let _ = visit_expressions(model, |part| {
        match (part, as_call(part).as_ref().map(|(name, arguments)| (&name[..], &arguments[..]))) {
            (ast::Expr::Identifier(name), _) if !names.contains(&name_of(name)) => {
                names.push(name_of(name))
            }
            (_, Some((SUM, [ast::Expr::Identifier(index), ..]))) => indices.push(name_of(index)),
            (_, Some(("log", [_]))) => warning!(
                "fit_curve: log has the base 10 in SQL. Write ln for the natural logarithm, or log10"
            ),
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    names.retain(|name| !indices.contains(name));
    (names, indices)
}

fn with_columns(schema: &SchemaRef, more: impl Iterator<Item = Field>) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().cloned().chain(more.map(Arc::new)))))
}

impl Formula {
    pub fn new(state: &SessionState, text: &str, table: &Schema) -> Result<Self> {
        let parsed = parse_expr(state, text)?;
        check_spellings(&parsed)?;
        let (names, indices) = names_in(&parsed);
        let (used, parameters): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| column_named(table, name).is_some());
        if let Some(name) = used.iter().find(|name| name.eq_ignore_ascii_case("value")) {
            return plan_err!("it may not use the column '{name}', to which it is fitted");
        } else if let Some(index) =
            indices.iter().find(|index| column_named(table, index).is_some())
        {
            return plan_err!("'{index}' is both a column and the index of a sum. Rename one");
        } else if parameters.is_empty() {
            return plan_err!("it has no parameter: all its names are columns");
        }
        let variables =
            Vec::from_iter(used.iter().filter_map(|name| column_named(table, name).cloned()));
        let as_read = |(name, column): (&String, &FieldRef)| match column.data_type() {
            number if number.is_numeric() => Field::new(name, DataType::Float64, true),
            observable if is_observable(observable) => Field::new(name, DataType::UInt64, true),
            other => Field::new(name, other.clone(), true),
        };
        let schema =
            Arc::new(Schema::new(Vec::from_iter(used.iter().zip(&variables).map(as_read))));
        let abscissae =
            used.iter().zip(&variables).filter(|(_, column)| is_observable(column.data_type()));
        let abscissae = Vec::from_iter(abscissae.map(|(name, _)| name.clone()));
        let root = Planner { state, parameters: &parameters, abscissae }.plan(&parsed, &schema)?;
        Ok(Self { text: text.to_owned(), variables, parameters, schema, root })
    }

    /// The same model, planned for a table in which more of its variables are observables; `None` if none are.
    pub(super) fn for_more_abscissae(
        &self,
        state: &SessionState,
        table: &Schema,
    ) -> Result<Option<Self>> {
        let has_changed = |variable: &FieldRef| {
            let column = column_named(table, variable.name());
            !is_observable(variable.data_type())
                && column.is_some_and(|column| is_observable(column.data_type()))
        };
        self.variables
            .iter()
            .any(has_changed)
            .then(|| Self::new(state, &self.text, table))
            .transpose()
    }
}

struct Planner<'a> {
    state: &'a SessionState,
    parameters: &'a [String],
    abscissae: Vec<String>,
}

impl Planner<'_> {
    fn is_fitted(&self, name: &String) -> bool {
        self.parameters.contains(name) || self.abscissae.contains(name)
    }

    /// Whether DataFusion can work an expression out before the fit.
    fn is_plain(&self, expr: &ast::Expr) -> bool {
        let visit = |part: &ast::Expr| match part {
            ast::Expr::Identifier(name) if self.is_fitted(&name_of(name)) => ControlFlow::Break(()),
            _ if as_sum(part).is_some() => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        };
        visit_expressions(expr, visit).is_continue()
    }

    fn plain(
        &self,
        expr: &ast::Expr,
        schema: &SchemaRef,
        wanted: Option<DataType>,
    ) -> Result<PlainSql> {
        match self.is_plain(expr) {
            true => PlainSql::new(self.state, expr, schema, wanted),
            false => plan_err!(
                "{expr} is an index or a number of terms, and so may have no parameter or observable"
            ),
        }
    }

    fn plan(&self, expr: &ast::Expr, schema: &SchemaRef) -> Result<Piece> {
        if self.is_plain(expr) {
            return self.plan_numbers(expr, schema);
        } else if let Some((name, indices)) = as_indexed(expr) {
            return self.plan_name(name, &indices, schema);
        } else if let Some(arguments) = as_sum(expr) {
            return self.plan_sum(&arguments, schema);
        } else if let Some((operation, operands)) = as_operation(expr) {
            let operands = operands.into_iter().map(|operand| self.plan(operand, schema));
            return Ok(Piece::Operation(operation, operands.collect::<Result<_>>()?));
        }
        match expr {
            ast::Expr::Nested(inner)
            | ast::Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => {
                self.plan(inner, schema)
            }
            ast::Expr::Case { operand, conditions, else_result, .. }
                if operand.iter().all(|operand| self.is_plain(operand))
                    && conditions.iter().all(|when| self.is_plain(&when.condition)) =>
            {
                self.plan_case(operand.as_deref(), conditions, else_result.as_deref(), schema)
            }
            _ => self.plan_other(expr, schema),
        }
    }

    fn plan_numbers(&self, expr: &ast::Expr, schema: &SchemaRef) -> Result<Piece> {
        let column = as_indexed(expr).filter(|(_, indices)| indices.is_empty());
        match column.and_then(|(name, _)| schema.field_with_name(&name).ok()) {
            Some(other) if !other.data_type().is_numeric() => plan_err!(
                "its column '{0}' holds no numbers. Compare it, or use it as an index, as in a[{0}]",
                other.name()
            ),
            _ => self.plain(expr, schema, Some(DataType::Float64)).map(Piece::Numbers),
        }
    }

    fn plan_name(&self, name: String, indices: &[&ast::Expr], schema: &SchemaRef) -> Result<Piece> {
        if self.parameters.contains(&name) {
            let indices = indices.iter().map(|index| self.plain(index, schema, None));
            Ok(Piece::Parameter { name, indices: indices.collect::<Result<_>>()? })
        } else if indices.is_empty() {
            Ok(Piece::Abscissa(schema.index_of(&name)?))
        } else {
            plan_err!("'{name}' is a column, and its index may have no parameter")
        }
    }

    fn plan_sum(&self, arguments: &[&ast::Expr], schema: &SchemaRef) -> Result<Piece> {
        let [ast::Expr::Identifier(index), count, term] = arguments else {
            return plan_err!(
                "{SUM} takes an index, the number of terms and a term, as in {SUM}(i, 3, a[i] * x^i)"
            );
        };
        let index = name_of(index);
        if schema.column_with_name(&index).is_some() {
            return plan_err!("two sums, one within the other, have the index '{index}'");
        }
        let count = self.plain(count, schema, Some(DataType::Float64))?;
        let schema = with_columns(schema, [Field::new(index, DataType::Int64, true)].into_iter());
        Ok(Piece::Sum { count, term: Box::new(self.plan(term, &schema)?), schema })
    }

    fn plan_case(
        &self,
        operand: Option<&ast::Expr>,
        conditions: &[CaseWhen],
        otherwise: Option<&ast::Expr>,
        schema: &SchemaRef,
    ) -> Result<Piece> {
        let condition_of = |when: &CaseWhen| match operand {
            Some(operand) => ast::Expr::BinaryOp {
                left: Box::new(operand.clone()),
                op: BinaryOperator::Eq,
                right: Box::new(when.condition.clone()),
            },
            None => when.condition.clone(),
        };
        let branches = conditions.iter().map(|when| (condition_of(when), &when.result));
        let last = otherwise.map(|result| (ast::Expr::value(ast::Value::Boolean(true)), result));
        let branch = |(condition, result)| {
            Ok((
                self.plain(&condition, schema, Some(DataType::Boolean))?,
                self.plan(result, schema)?,
            ))
        };
        branches.chain(last).map(branch).collect::<Result<_>>().map(Piece::Case)
    }

    fn plan_other(&self, expr: &ast::Expr, schema: &SchemaRef) -> Result<Piece> {
        let (mut rest, mut found) =
            (expr.clone(), Operands { planner: self, operands: Vec::new() });
        let _ = rest.visit(&mut found);
        let operands = found.operands.iter().map(|operand| self.plan(operand, schema));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let columns =
            (0..operands.len()).map(|at| Field::new(operand_name(at), DataType::Float64, true));
        let schema = with_columns(schema, columns);
        let expr = Arc::new(self.plain(&rest, &schema, Some(DataType::Float64))?);
        Ok(Piece::Other { expr, schema, operands })
    }
}

fn operand_name(number: usize) -> String {
    format!("operand {number}")
}

/// Takes the largest parts with exact slopes out of an expression, and leaves columns in their places.
struct Operands<'a> {
    planner: &'a Planner<'a>,
    operands: Vec<ast::Expr>,
}

impl VisitorMut for Operands<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
        let has_slopes =
            as_indexed(expr).is_some() || as_sum(expr).is_some() || as_operation(expr).is_some();
        if has_slopes && !self.planner.is_plain(expr) {
            let name = ast::Ident::with_quote('"', operand_name(self.operands.len()));
            self.operands.push(std::mem::replace(expr, ast::Expr::Identifier(name)));
        }
        ControlFlow::Continue(())
    }
}
