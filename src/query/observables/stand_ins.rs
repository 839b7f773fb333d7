//! Lets a statement with observables be planned.
//!
//! DataFusion checks a call's types as it plans it, before any rule could change the function. So its own
//! functions have stand-ins, which also accept observables, and which [`carry`](super::carry) replaces
//! before anything else sees the plan.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::functions::{core, math};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr, RawWindowExpr,
};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Documentation, Expr, ExprSchemable,
    ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    WindowFunctionDefinition, cast, ident,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::carry::carried_operator;
use crate::observable::Operation;
use crate::observable::column::{self, is_observable};

pub(super) fn register(state: &mut SessionState) -> Result<()> {
    let has_slopes = |function: &Arc<ScalarUDF>| {
        Operation::all().iter().any(|operation| operation.name == function.name())
    };
    let choosers = [core::coalesce(), core::nvl(), core::greatest(), core::least()];
    for original in math::functions().into_iter().filter(has_slopes).chain(choosers) {
        let is_unchanged = |name: &str| state.scalar_functions().get(name) == Some(&original);
        if is_unchanged(original.name())
            && original.aliases().iter().all(|alias| is_unchanged(alias))
        {
            let signature = Signature::variadic_any(Volatility::Immutable);
            state.register_udf(Arc::new(ScalarStandIn { original, signature }.into()))?;
        }
    }
    state.register_expr_planner(Arc::new(Planner))
}

/// The field of a call on arguments of these fields: an observable if one of them is, and otherwise whatever
/// the original function makes of them, with its own errors.
fn return_field(
    arguments: &[FieldRef],
    original: impl FnOnce(Vec<Expr>) -> Expr,
) -> Result<FieldRef> {
    if arguments.iter().any(|field| is_observable(field.data_type())) {
        return Ok(Field::new("", column::data_type(), true).into());
    }
    let numbered =
        arguments.iter().zip(0..).map(|(field, at)| Field::clone(field).with_name(format!("{at}")));
    let schema = DFSchema::from_unqualified_fields(numbered.collect(), Default::default())?;
    let columns = schema.fields().iter().map(|field| ident(field.name()));
    Ok(original(columns.collect()).to_field(&schema)?.1)
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ScalarStandIn {
    pub original: Arc<ScalarUDF>,
    signature: Signature,
}

/// A host may compile an expression that no rule has seen. A stand-in then acts as its original.
impl ScalarUDFImpl for ScalarStandIn {
    fn name(&self) -> &str {
        self.original.name()
    }

    fn aliases(&self) -> &[String] {
        self.original.aliases()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.original.documentation()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} follows from its arguments' fields", self.name())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        return_field(call.arg_fields, |arguments| self.original.call(arguments))
    }

    fn simplify(
        &self,
        arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        let field = |expr| Ok(Field::new("", context.get_data_type(expr)?, true).into());
        let given = arguments.iter().map(field).collect::<Result<Vec<FieldRef>>>()?;
        let wanted = fields_with_udf(&given, self.original.as_ref())?;
        let coerced =
            arguments.into_iter().zip(given).zip(wanted).map(|((expr, given), wanted)| {
                if given.data_type() == wanted.data_type() {
                    expr
                } else {
                    cast(expr, wanted.data_type().clone())
                }
            });
        Ok(ExprSimplifyResult::Simplified(self.original.call(coerced.collect())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arg_fields = fields_with_udf(&call.arg_fields, self.original.as_ref())?;
        let coerced = call.args.iter().zip(&arg_fields);
        let args = coerced.map(|(values, field)| values.cast_to(field.data_type(), None));
        let args = args.collect::<Result<_>>()?;
        self.original.invoke_with_args(ScalarFunctionArgs { args, arg_fields, ..call })
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct AggregateStandIn {
    pub original: Arc<AggregateUDF>,
    signature: Signature,
}

impl AggregateUDFImpl for AggregateStandIn {
    fn name(&self) -> &str {
        self.original.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} follows from its argument's field", self.name())
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        return_field(arguments, |arguments| self.original.call(arguments))
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.original.accumulator(call)
    }
}

fn put_stand_in(function: &mut Arc<AggregateUDF>, arguments: &[Expr]) {
    if arguments.len() == 1 && (function.inner().is::<Sum>() || function.inner().is::<Avg>()) {
        let signature = Signature::any(1, Volatility::Immutable);
        *function = Arc::new(AggregateStandIn { original: function.clone(), signature }.into());
    }
}

#[derive(Debug)]
struct Planner;

impl ExprPlanner for Planner {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Divide, Minus, Modulo, Multiply, Plus};
        let planned = match raw.op {
            Plus | Minus | Multiply | Divide | Modulo => {
                carried_operator(&raw.op.to_string(), [&raw.left, &raw.right], schema)?
            }
            _ => None,
        };
        Ok(planned.map_or(PlannerResult::Original(raw), PlannerResult::Planned))
    }

    fn plan_aggregate(&self, mut raw: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        put_stand_in(&mut raw.func, &raw.args);
        Ok(PlannerResult::Original(raw))
    }

    fn plan_window(&self, mut raw: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        if let WindowFunctionDefinition::AggregateUDF(function) = &mut raw.func_def {
            put_stand_in(function, &raw.args);
        }
        Ok(PlannerResult::Original(raw))
    }
}
