//! Gives a plan's columns the nullability and metadata of another plan's. Behind a list or a grid of
//! totals, DataFusion no longer knows that a key is never NULL, nor its metadata.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};

use crate::query::rules::rewrite::renamed_as;

pub(crate) fn with_fields_of(schema: &DFSchema, plan: LogicalPlan) -> Result<LogicalPlan> {
    let restate = |(column, field): (_, &FieldRef)| {
        let function = Restated(field.clone(), Signature::any(1, Volatility::Immutable));
        ScalarUDF::from(function).call(vec![Expr::Column(column)])
    };
    let columns = plan.schema().columns().into_iter().zip(schema.fields()).map(restate);
    renamed_as(schema, columns, Arc::new(plan))
}

/// The identity function, with a given field as its result.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Restated(FieldRef, Signature);

impl ScalarUDFImpl for Restated {
    fn name(&self) -> &str {
        "restated"
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.0.data_type().clone())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(self.0.clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.swap_remove(0))
    }
}
