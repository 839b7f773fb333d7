//! Works around: the pattern of `SIMILAR TO` is taken for a regular expression that may match anywhere. In SQL
//! it matches the whole text, `%` and `_` are its wildcards, and a full stop is a full stop.

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};

use crate::query::rules::rewrite::casts::{as_written, constant};
use crate::query::rules::rewrite::{Correction, Scope};

pub(super) struct SimilarTo;

impl Correction for SimilarTo {
    fn expr(&self, expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
        let Expr::SimilarTo(test) = expr else { return Ok(None) };
        let pattern = match constant(&as_written(&test.pattern, &scope.schema)) {
            Some(pattern) => pattern,
            // A prepared statement is analysed again when its parameters have values.
            None if matches!(*test.pattern, Expr::Placeholder(_)) => return Ok(None),
            None => return plan_err!("SIMILAR TO takes a constant pattern. Use LIKE or ~"),
        };
        let Some(Some(pattern)) = pattern.try_as_str() else { return Ok(None) };
        let regex = as_regex(pattern, test.escape_char.unwrap_or('\\'));
        let operator = if test.negated { Operator::RegexNotMatch } else { Operator::RegexMatch };
        Ok(Some(binary_expr(*test.expr.clone(), operator, lit(regex))))
    }
}

fn as_regex(pattern: &str, escape: char) -> String {
    let (mut regex, mut is_in_class, mut characters) = (String::new(), false, pattern.chars());
    while let Some(character) = characters.next() {
        match character {
            _ if character == escape => {
                regex += &regex::escape(&characters.next().unwrap_or(escape).to_string())
            }
            '%' if !is_in_class => regex += ".*",
            '_' if !is_in_class => regex += ".",
            '.' | '^' | '$' if !is_in_class => regex.extend(['\\', character]),
            '\\' => regex += r"\\",
            _ => {
                is_in_class = character == '[' || is_in_class && character != ']';
                regex.push(character)
            }
        }
    }
    format!(r"(?s)\A(?:{regex})\z")
}
