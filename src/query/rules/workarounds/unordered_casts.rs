//! Works around: the least and the greatest value of a column are thought to stay so after any cast. But
//! as text 11 comes before 6, so that `max` is answered wrongly from statistics, or planning fails.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::opaque::opaque;
use crate::query::rules::rewrite::{Correction, Scope};

pub(super) struct UnorderedCasts;

impl Correction for UnorderedCasts {
    fn expr(&self, expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
        let Expr::Cast(cast) = expr else { return Ok(None) };
        let from = cast.expr.get_type(&scope.schema).ok().filter(|_| expr.any_column_refs());
        let is_unordered = from.is_some_and(|from| reorders(&from, cast.field.data_type()));
        Ok(is_unordered.then(|| opaque(expr)))
    }
}

fn reorders(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (_, DataType::Dictionary(_, to)) => reorders(from, to),
        (DataType::Dictionary(_, from), _) => reorders(from, to),
        (DataType::Timestamp(..), DataType::Time32(_) | DataType::Time64(_)) => true,
        (_, DataType::Boolean) => *from != DataType::Boolean,
        _ => from.is_string() != to.is_string(),
    }
}
