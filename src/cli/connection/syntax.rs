//! Tells from a statement's syntax whether it can be deferred, and which table it creates or drops.

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, SetExpr};

use crate::cli::parse::tables_in;

/// Whether a statement can be deferred until its rows are wanted. A call of `validate` cannot, since it may
/// be there only to stop a script.
pub(super) fn can_wait(statement: &Statement) -> bool {
    let Statement::Statement(inner) = statement else { return false };
    let ast::Statement::Query(query) = &**inner else { return false };
    let only_reads = match &*query.body {
        SetExpr::Select(select) => select.into.is_none(),
        body => {
            matches!(body, SetExpr::Query(_) | SetExpr::SetOperation { .. } | SetExpr::Values(_))
        }
    };
    let validates = |table: &String| table.to_lowercase().starts_with("validate(");
    only_reads && !tables_in(statement.clone()).iter().any(validates)
}

/// The name of the table that a statement creates or drops, as it is written.
pub(super) fn defined_table(statement: &Statement) -> Option<String> {
    let name = match statement {
        Statement::CreateExternalTable(table) => &table.name,
        Statement::Statement(inner) => match &**inner {
            ast::Statement::CreateTable(table) => &table.name,
            ast::Statement::CreateView(view) => &view.name,
            ast::Statement::Drop { names, .. } => names.first()?,
            ast::Statement::Query(query) => &query.body.as_select()?.into.as_ref()?.name,
            _ => return None,
        },
        _ => return None,
    };
    Some(name.to_string())
}
