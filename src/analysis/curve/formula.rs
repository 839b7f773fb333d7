//! A fit's model that is written in SQL. Its names are the table's columns, or else parameters.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Float64Type, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Operator, cast};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, visit_expressions};

use crate::query::rules::workarounds::{parse_expr, with_float_function};
use crate::query::tables::by_group::column_named;
use crate::warnings::warning;

pub(in crate::analysis) struct Formula {
    /// The table's columns that the model uses.
    pub variables: Vec<String>,
    pub parameters: Vec<String>,
    /// The variables, then the parameters.
    schema: SchemaRef,
    expr: Arc<dyn PhysicalExpr>,
}

/// A name in lower case, unless it is quoted.
fn name_of(identifier: &ast::Ident) -> String {
    IdentNormalizer::default().normalize(identifier.clone())
}

/// Lists each name in an expression once.
fn names_in(expr: &ast::Expr) -> Vec<String> {
    let mut names = Vec::new();
    let _ = visit_expressions(expr, |part| {
        if let ast::Expr::Identifier(identifier) = part {
            let name = name_of(identifier);
            names.extend((!names.contains(&name)).then_some(name));
        }
        ControlFlow::<()>::Continue(())
    });
    names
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

/// Mends SQL's arithmetic where it is not a formula's: `3 / 2` becomes 1.5, and `log` is pointed out.
fn as_arithmetic(expr: Expr) -> Result<Transformed<Expr>> {
    match expr {
        Expr::BinaryExpr(binary) if binary.op == Operator::Divide => {
            Ok(Transformed::yes(cast(*binary.left, DataType::Float64) / *binary.right))
        }
        Expr::ScalarFunction(ref call) if call.name() == "log" && call.args.len() == 1 => {
            warning!(
                "fit_curve: log has the base 10 in SQL. Write ln for the natural logarithm, or log10"
            );
            Ok(Transformed::no(expr))
        }
        other => Ok(Transformed::no(other)),
    }
}

impl Formula {
    pub fn new(state: &SessionState, text: &str, table: &Schema) -> Result<Self> {
        let parsed = parse_expr(state, text)?;
        check_spellings(&parsed)?;
        let (used, parameters): (Vec<_>, Vec<_>) =
            names_in(&parsed).into_iter().partition(|name| column_named(table, name).is_some());
        let columns: Vec<_> = used.iter().filter_map(|name| column_named(table, name)).collect();
        if let Some(other) = columns.iter().find(|field| !field.data_type().is_numeric()) {
            return plan_err!(
                "its column '{}' holds no numbers. Compute one that does in the subquery",
                other.name()
            );
        } else if let Some(name) = used.iter().find(|name| name.eq_ignore_ascii_case("value")) {
            return plan_err!("it may not use the column '{name}', to which it is fitted");
        } else if parameters.is_empty() {
            return plan_err!("it has no parameter: all its names are columns");
        }
        let fields =
            used.iter().chain(&parameters).map(|name| Field::new(name, DataType::Float64, false));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let known = DFSchema::try_from(schema.clone())?;
        let expr = state.create_logical_expr_from_sql_expr(
            ExprWithAlias { expr: parsed, alias: None },
            &known,
        )?;
        let expr = expr
            .transform_up(|part| {
                let ours = with_float_function(&part, &known);
                as_arithmetic(ours.unwrap_or(part)).map(|part| Transformed::yes(part.data))
            })?
            .data;
        let expr = state.create_physical_expr(cast(expr, DataType::Float64), &known)?;
        Ok(Self {
            variables: columns.iter().map(|field| field.name().clone()).collect(),
            parameters,
            schema,
            expr,
        })
    }

    /// Evaluates the model at `points`, each of which is a list of its variables.
    pub fn evaluate(&self, points: &[Vec<f64>], parameters: &[f64]) -> Result<Vec<f64>> {
        let variables = (0..self.variables.len())
            .map(|at| Float64Array::from_iter_values(points.iter().map(|point| point[at])));
        let columns = variables.chain(
            parameters.iter().map(|parameter| Float64Array::from_value(*parameter, points.len())),
        );
        let batch = RecordBatch::try_new(
            self.schema.clone(),
            columns.map(|column| Arc::new(column) as ArrayRef).collect(),
        )?;
        let values = self.expr.evaluate(&batch)?.into_array(points.len())?;
        Ok(values
            .as_primitive::<Float64Type>()
            .iter()
            .map(|value| value.unwrap_or(f64::NAN))
            .collect())
    }

    /// Evaluates the model, with NaN where it has no value.
    pub fn values(&self, points: &[Vec<f64>], parameters: &[f64]) -> Vec<f64> {
        self.evaluate(points, parameters).unwrap_or_else(|_| vec![f64::NAN; points.len()])
    }

    /// The derivatives by each parameter, from central differences. Near zero, the step grows until the
    /// model feels it.
    pub fn slopes(&self, points: &[Vec<f64>], parameters: &[f64]) -> Vec<Vec<f64>> {
        let slope = |at: usize| {
            let (mut step, mut moved) =
                ((1e-5 * parameters[at].abs()).max(1e-40), parameters.to_vec());
            loop {
                let [above, below] = [step, -step].map(|by| {
                    moved[at] = parameters[at] + by;
                    self.values(points, &moved)
                });
                let pairs = || above.iter().zip(&below);
                if step > 1e-2 || pairs().any(|(a, b)| (a - b).abs() > 1e-7 * a.abs().max(b.abs()))
                {
                    return pairs().map(|(a, b)| (a - b) / (2.0 * step)).collect();
                }
                step *= 100.0;
            }
        };
        (0..parameters.len()).map(slope).collect()
    }
}
