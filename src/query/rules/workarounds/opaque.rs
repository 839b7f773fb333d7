//! A function that gives its first argument, and that DataFusion cannot see through.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

const NAME: &str = "opaque";

#[derive(Debug, PartialEq, Eq, Hash)]
struct Opaque(Signature);

pub(super) fn function() -> Arc<ScalarUDF> {
    Arc::new(Opaque(Signature::variadic_any(Volatility::Immutable)).into())
}

pub(super) fn is_opaque(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<Opaque>())
}

pub(super) fn opaque(expr: &Expr) -> Expr {
    function().call(vec![expr.clone()])
}

impl ScalarUDFImpl for Opaque {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(call.arg_fields[0].as_ref().clone().with_name(NAME).into())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.swap_remove(0))
    }
}
