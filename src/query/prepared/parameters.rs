//! The types of a statement's parameters, and the checking of values against them.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err, exec_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use crate::formats::time::TimeSpan;

#[derive(Debug)]
pub(super) struct Parameters(Vec<Parameter>);

#[derive(Clone, Debug, Default)]
struct Parameter {
    /// The declared type, or that of a column beside the parameter. A value must fit this.
    required: Option<DataType>,
    /// The type of a literal beside the parameter, as in `$1 + 4`. A value of another type keeps its own.
    likely: Option<DataType>,
}

/// The statement inside a `PREPARE`, and the types that it declares.
///
/// DataFusion would refuse `x BETWEEN $1 AND $1 + 4`, where it infers two types for `$1`.
pub(super) fn unwrap_prepare(
    state: &SessionState,
    statement: Statement,
) -> Result<(Statement, Vec<DataType>)> {
    let Statement::Statement(inner) = &statement else { return Ok((statement, Vec::new())) };
    let ast::Statement::Prepare { data_types, statement: inner, .. } = inner.as_ref() else {
        return Ok((statement, Vec::new()));
    };
    let none = DFSchema::empty();
    let types = data_types.iter().map(|name| {
        state.create_logical_expr(&format!("CAST(NULL AS {name})"), &none)?.get_type(&none)
    });
    Ok((Statement::Statement(inner.clone()), types.collect::<Result<_>>()?))
}

/// The 0-based number of `$1`, `$2`, ...
pub(super) fn parameter_number(id: &str) -> Option<usize> {
    id.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

impl Parameters {
    pub fn of(plan: &LogicalPlan, declared: Vec<DataType>) -> Result<Self> {
        let mut found: BTreeMap<usize, Parameter> = BTreeMap::new();
        let mut visit = |expr: &Expr, is_beside_literal: bool| {
            let Expr::Placeholder(placeholder) = expr else {
                return Ok(TreeNodeRecursion::Continue);
            };
            let Some(number) = parameter_number(&placeholder.id) else {
                return plan_err!("'{}' is no parameter; write $1, $2, ...", placeholder.id);
            };
            let parameter = found.entry(number).or_default();
            let slot =
                if is_beside_literal { &mut parameter.likely } else { &mut parameter.required };
            *slot = slot.take().or(placeholder
                .field
                .as_ref()
                .map(|field| field.data_type().clone())
                .filter(|found| !found.is_null()));
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply_with_subqueries(|plan| {
            plan.apply_expressions(|expr| {
                visit(expr, false)?;
                expr.apply(|parent| {
                    let has_literal = matches!(parent, Expr::BinaryExpr(binary) if binary.left.as_literal().or(binary.right.as_literal()).is_some());
                    parent.apply_children(|child| visit(child, has_literal))
                })
            })
        })?;
        if let Some(unused) = (0..found.len()).find(|number| !found.contains_key(number)) {
            return plan_err!(
                "the statement has no ${}; number the parameters from $1 without gaps",
                unused + 1
            );
        }
        if !declared.is_empty() && declared.len() != found.len() {
            return plan_err!(
                "PREPARE declares {} types, but the statement has {} parameters",
                declared.len(),
                found.len()
            );
        }
        let mut parameters: Vec<_> = found.into_values().collect();
        parameters
            .iter_mut()
            .zip(declared)
            .for_each(|(parameter, declared)| parameter.required = Some(declared));
        Ok(Self(parameters))
    }

    pub fn types(&self) -> Vec<Option<DataType>> {
        self.0.iter().map(|parameter| parameter.required.clone()).collect()
    }

    /// The types that values will usually have once they are bound.
    pub fn usual_types(&self) -> Vec<DataType> {
        let usual = |parameter: &Parameter| parameter.required.clone().or(parameter.likely.clone());
        self.0.iter().map(|parameter| usual(parameter).unwrap_or(DataType::Int64)).collect()
    }

    pub fn bind(&self, values: &[ScalarValue]) -> Result<Vec<ScalarValue>> {
        if values.len() != self.0.len() {
            return exec_err!(
                "the statement has {} parameters, but {} values were given",
                self.0.len(),
                values.len()
            );
        }
        let bind =
            |(number, (parameter, value)): (usize, (&Parameter, &ScalarValue))| match parameter {
                Parameter { required: Some(wanted), .. } => {
                    convert(value, wanted).ok_or_else(|| {
                        exec_datafusion_err!(
                            "parameter ${} is {value}, which is not a value of its type, {wanted}",
                            number + 1
                        )
                    })
                }
                Parameter { likely, .. } => Ok(likely
                    .as_ref()
                    .and_then(|likely| cast_exactly(value, likely))
                    .unwrap_or_else(|| value.clone())),
            };
        self.0.iter().zip(values).enumerate().map(bind).collect()
    }

    /// Parses a field of text as a parameter's value. An empty field is NULL. Text for a parameter of no
    /// type is a number if it reads as one.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn parse(&self, number: usize, text: &str) -> ScalarValue {
        let required = self.0.get(number).and_then(|parameter| parameter.required.as_ref());
        let number = || {
            text.trim()
                .parse::<i64>()
                .map(ScalarValue::from)
                .or_else(|_| text.trim().parse::<f64>().map(ScalarValue::from))
                .ok()
        };
        match required {
            _ if text.is_empty() => ScalarValue::Null,
            Some(wanted)
                if !wanted.is_numeric() || wanted.is_decimal() || *wanted == DataType::UInt64 =>
            {
                text.into()
            }
            _ => number().unwrap_or_else(|| text.into()),
        }
    }
}

/// The same value in another type, if it has one there.
pub(super) fn cast_exactly(value: &ScalarValue, wanted: &DataType) -> Option<ScalarValue> {
    match (value, wanted) {
        _ if value.data_type() == *wanted => Some(value.clone()),
        _ if value.is_null() => ScalarValue::try_from(wanted).ok(),
        (_, DataType::Duration(unit)) => TimeSpan::of(value)?.in_unit(*unit),
        (ScalarValue::Int64(Some(wide)), DataType::Int32) => {
            i32::try_from(*wide).ok().map(ScalarValue::from)
        }
        (ScalarValue::Int32(Some(narrow)), DataType::Int64) => Some(i64::from(*narrow).into()),
        _ if value.data_type().is_numeric() != wanted.is_numeric() => None,
        _ => value
            .cast_to(wanted)
            .ok()
            .filter(|cast| cast.cast_to(&value.data_type()).is_ok_and(|back| back == *value)),
    }
}

/// Like [`cast_exactly`], but text is parsed, and a number is rounded to the nearest float.
fn convert(value: &ScalarValue, wanted: &DataType) -> Option<ScalarValue> {
    let is_finite = |value: &ScalarValue| !matches!(value.cast_to(&DataType::Float64), Ok(ScalarValue::Float64(Some(x))) if !x.is_finite());
    match (value.try_as_str().flatten(), wanted) {
        // A cast would drop the digits that the unit has no room for.
        (Some(text), DataType::Timestamp(..)) => {
            let fine = value
                .cast_to(&DataType::Timestamp(
                    datafusion::arrow::datatypes::TimeUnit::Nanosecond,
                    None,
                ))
                .ok();
            let is_too_fine = text.contains('.')
                && fine.is_some_and(|fine| cast_exactly(&fine, wanted).is_none());
            value.cast_to(wanted).ok().filter(|_| !is_too_fine)
        }
        (Some(_), DataType::Duration(_)) => cast_exactly(value, wanted),
        (Some(_), _) => value.cast_to(wanted).ok(),
        (None, _) => cast_exactly(value, wanted).or_else(|| {
            let rounded = value
                .cast_to(wanted)
                .ok()
                .filter(|_| wanted.is_floating() && value.data_type().is_numeric());
            rounded.filter(|rounded| is_finite(rounded) == is_finite(value))
        }),
    }
}
