//! Recognises the window functions that have kernels. It goes by type and not by name, since a host may have its
//! own `rank`.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_window::lead_lag::{WindowShift, WindowShiftKind};
use datafusion::functions_window::nth_value::{NthValue, NthValueKind};
use datafusion::functions_window::rank::Rank;
use datafusion::functions_window::row_number::RowNumber;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction};
use datafusion::logical_expr::{Expr, WindowFunctionDefinition};

use crate::grid::ops::series::{Numbering, Pick, Step};
use crate::grid::series_function::BoundFunction;
use crate::query::bind::aggregate::calls::AggregateCall;
use crate::query::series_functions::SeriesWindowFunction;

pub(super) enum Function {
    Number(Numbering),
    /// With the value that is picked, and the default.
    Pick(Pick, Expr, ScalarValue),
    Aggregate(AggregateCall),
    /// A host's function, with the arguments that are no constants.
    WholeSeries(BoundFunction, Vec<Expr>),
}

impl Function {
    /// `data_type` is that of the call's result.
    pub fn of(call: &WindowFunction, data_type: &DataType) -> Option<Self> {
        let params = &call.params;
        let function = match &call.fun {
            WindowFunctionDefinition::WindowUDF(function) => function.inner(),
            WindowFunctionDefinition::AggregateUDF(function) => {
                let (arguments, filter) = (params.args.clone(), params.filter.clone());
                let (function, nulls) = (function.clone(), params.null_treatment);
                let call = AggregateFunction::new_udf(
                    function,
                    arguments,
                    params.distinct,
                    filter,
                    Vec::new(),
                    nulls,
                );
                return AggregateCall::of(call).map(Self::Aggregate);
            }
        };
        if params.distinct || params.filter.is_some() {
            return None;
        }
        if let Some(SeriesWindowFunction { function, .. }) = function.downcast_ref() {
            let bound = function.bound(params.args.iter().map(|value| value.as_literal().cloned()));
            let columns = bound.columns_among(&params.args);
            return Some(Self::WholeSeries(bound, columns));
        }
        let step = if let Some(shift) = function.downcast_ref::<WindowShift>() {
            let rows = integer(params.args.get(1))?;
            Step::Shift(if *shift.kind() == WindowShiftKind::Lag {
                rows.saturating_neg()
            } else {
                rows
            })
        } else if let Some(nth) = function.downcast_ref::<NthValue>() {
            let number = match nth.kind() {
                NthValueKind::First => 1,
                NthValueKind::Last => -1,
                NthValueKind::Nth => integer(params.args.get(1))?,
            };
            let skipped = number.unsigned_abs().checked_sub(1)? as usize;
            if number > 0 { Step::FromStart(skipped) } else { Step::FromEnd(skipped) }
        } else {
            return match function.name() {
                _ if function.is::<RowNumber>() => Some(Self::Number(Numbering::RowNumber)),
                "rank" if function.is::<Rank>() => Some(Self::Number(Numbering::Rank)),
                "dense_rank" if function.is::<Rank>() => Some(Self::Number(Numbering::DenseRank)),
                _ => None,
            };
        };
        let default = params.args.get(2).map_or(Some(&ScalarValue::Null), Expr::as_literal)?;
        let pick =
            Pick { step, ignores_nulls: params.null_treatment == Some(NullTreatment::IgnoreNulls) };
        Some(Self::Pick(pick, params.args.first()?.clone(), default.cast_to(data_type).ok()?))
    }
}

/// The value of a constant integer argument, or 1 if the call does not have it.
fn integer(argument: Option<&Expr>) -> Option<i64> {
    let Some(argument) = argument else { return Some(1) };
    let literal = argument.as_literal().filter(|literal| literal.data_type().is_integer())?;
    match literal.cast_to(&DataType::Int64) {
        Ok(ScalarValue::Int64(number)) => number,
        _ => None,
    }
}
