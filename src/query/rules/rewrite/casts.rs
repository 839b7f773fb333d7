//! Tells the casts that a statement states from those that type coercion adds.
//!
//! Before coercion, each cast gets the one shared field of its type, and is known by that field's
//! address afterwards. Anything visible would change how plans compare and print.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, Projection, Subquery};
use parking_lot::Mutex;

static STATED: LazyLock<Mutex<HashMap<DataType, FieldRef>>> = LazyLock::new(Mutex::default);

fn stated_field(data_type: &DataType) -> FieldRef {
    let new = || Arc::new(Field::new("", data_type.clone(), true));
    STATED.lock().entry(data_type.clone()).or_insert_with(new).clone()
}

/// A cast that no rule looks through.
pub(crate) fn explicit(expr: Expr, data_type: &DataType) -> Expr {
    Expr::Cast(Cast::new_from_field(Box::new(expr), stated_field(data_type)))
}

/// Notes that an expression, if it is a cast, was there before coercion.
pub(crate) fn mark(expr: &mut Expr) {
    if let Expr::Cast(Cast { field, .. }) = expr
        && !field.data_type().is_nested()
    {
        let stated = stated_field(field.data_type());
        if stated == *field {
            *field = stated;
        }
    }
}

/// Whether the statement or a correction has asked for a cast.
pub(crate) fn is_stated(cast: &Cast) -> bool {
    STATED.lock().get(cast.field.data_type()).is_some_and(|stated| Arc::ptr_eq(stated, &cast.field))
}

fn is_added(cast: &Cast, schema: &DFSchema) -> bool {
    let to = cast.field.data_type();
    // A view is coerced before its casts are marked, but coercion never loses information.
    !is_stated(cast) && cast.expr.get_type(schema).is_ok_and(|from| is_widening(&from, to))
}

fn is_widening(from: &DataType, to: &DataType) -> bool {
    match from {
        DataType::Null => true,
        DataType::Float32 => *to == DataType::Float64,
        DataType::Timestamp(_, zone) => {
            matches!(to, DataType::Timestamp(_, to_zone) if to_zone == zone)
        }
        _ if from.is_integer() => {
            to.is_numeric() && (!to.is_integer() || to.primitive_width() > from.primitive_width())
        }
        _ if from.is_decimal() => to.is_floating(),
        _ if from.is_string() => to.is_string() || to.is_temporal(),
        _ => (from.is_temporal() && to.is_temporal()) || (from.is_nested() && to.is_nested()),
    }
}

/// An expression without the aliases and the added casts around it.
pub(crate) fn as_written(expr: &Expr, schema: &DFSchema) -> Expr {
    match expr {
        Expr::Alias(alias) if alias.metadata.is_none() => as_written(&alias.expr, schema),
        Expr::Cast(cast) if is_added(cast, schema) => as_written(&cast.expr, schema),
        Expr::ScalarSubquery(query) => {
            Expr::ScalarSubquery(written_subquery(query).unwrap_or_else(|| query.clone()))
        }
        other => other.clone(),
    }
}

/// A subquery without its added cast, which coercion puts inside it.
fn written_subquery(query: &Subquery) -> Option<Subquery> {
    let LogicalPlan::Projection(Projection { expr, input, .. }) = query.subquery.as_ref() else {
        return None;
    };
    let [only @ Expr::Cast(_)] = &expr[..] else { return None };
    let projection =
        Projection::try_new(vec![as_written(only, input.schema())], input.clone()).ok()?;
    Some(query.with_plan(LogicalPlan::Projection(projection).into()))
}

/// A literal as it was written: `TIMESTAMP '1500-01-01'` is still its text.
pub(crate) fn constant(expr: &Expr) -> Option<ScalarValue> {
    match expr {
        Expr::Literal(value, _) => Some(value.clone()),
        Expr::Alias(alias) => constant(&alias.expr),
        Expr::Negative(inner) => constant(inner)?.arithmetic_negate().ok(),
        Expr::Cast(cast) => {
            let text = constant(&cast.expr)?.try_as_str()??.to_owned();
            match cast.field.data_type() {
                DataType::Timestamp(TimeUnit::Nanosecond, None) => Some(text.into()),
                DataType::Date32 if !text.contains(':') => Some(text.into()),
                _ => None,
            }
        }
        _ => None,
    }
}
