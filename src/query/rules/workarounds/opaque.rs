//! Functions that give their first argument, and that DataFusion cannot see through.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::math::expr_fn::random;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};

const NAME: &str = "opaque";

#[derive(Debug, PartialEq, Eq, Hash)]
struct Identity {
    signature: Signature,
    /// The field of the result, if it is not the argument's.
    field: Option<FieldRef>,
}

fn identity(field: Option<FieldRef>) -> ScalarUDF {
    Identity { signature: Signature::variadic_any(Volatility::Immutable), field }.into()
}

pub(super) fn function() -> Arc<ScalarUDF> {
    Arc::new(identity(None))
}

pub(super) fn is_opaque(expr: &Expr) -> bool {
    let Expr::ScalarFunction(call) = expr else { return false };
    call.func.inner().is::<Identity>() && call.func.name() == NAME
}

/// Gives an expression the nullability and metadata of `field`, which has its type.
pub(crate) fn restated(expr: Expr, field: &FieldRef) -> Expr {
    identity(Some(field.clone())).call(vec![expr])
}

/// An expression that may be NULL, whatever its operands say.
pub(super) fn nullable(expr: Expr) -> Expr {
    function().call(vec![expr, lit(ScalarValue::Null)])
}

/// An expression that is not constant, whatever its operands are.
pub(super) fn varying(expr: Expr) -> Expr {
    function().call(vec![expr, random()])
}

pub(super) fn opaque(expr: &Expr) -> Expr {
    function().call(vec![expr.clone()])
}

impl ScalarUDFImpl for Identity {
    /// A cluster finds a function by its name alone, so one with a field must not pass for `opaque`.
    fn name(&self) -> &str {
        if self.field.is_some() { "restated" } else { NAME }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(self.field.as_ref().map_or(&arguments[0], |field| field.data_type()).clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let is_nullable = call.arg_fields.iter().any(|field| field.is_nullable());
        let of_argument = || {
            Arc::new(call.arg_fields[0].as_ref().clone().with_name(NAME).with_nullable(is_nullable))
        };
        Ok(self.field.clone().unwrap_or_else(of_argument))
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.swap_remove(0))
    }
}
