//! Parses a statement, and fills in the command's defaults for a bare `FROM` and for `COPY` to a folder.

use std::ops::ControlFlow;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{Select, SelectFlavor, SelectItem, TableFactor, VisitorMut};

use crate::query::rules::workarounds;
use crate::query::rules::workarounds::visit;

pub(super) fn parse(state: &SessionState, sql: &str) -> Result<Statement> {
    let mut statement = workarounds::parse(state, sql)?;
    select_all_by_default(&mut statement);
    // A folder has no ending to take the format from.
    if let Statement::CopyTo(copy) = &mut statement
        && copy.target.ends_with('/')
        && !copy
            .target
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .is_some_and(|name| name.contains('.'))
    {
        copy.stored_as.get_or_insert_with(|| "PARQUET".to_owned());
    }
    Ok(statement)
}

/// The tables and table functions that a statement names, as SQL.
pub(super) fn tables_in(mut statement: Statement) -> Vec<String> {
    struct Tables(Vec<String>);
    impl VisitorMut for Tables {
        type Break = ();

        fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
            self.0.extend(matches!(table, TableFactor::Table { .. }).then(|| table.to_string()));
            ControlFlow::Continue(())
        }
    }
    let mut tables = Tables(Vec::new());
    let _ = visit(&mut statement, &mut tables);
    tables.0
}

/// `FROM t` means `SELECT * FROM t` in other shells. DataFusion takes it for no columns at all, so
/// that `COPY (FROM t)` would write an empty file.
fn select_all_by_default(statement: &mut Statement) {
    struct AddStar;
    impl VisitorMut for AddStar {
        type Break = ();

        fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
            if select.flavor == SelectFlavor::FromFirstNoSelect {
                select.flavor = SelectFlavor::Standard;
                select.projection = vec![SelectItem::Wildcard(Default::default())];
            }
            ControlFlow::Continue(())
        }
    }
    let _ = visit(statement, &mut AddStar);
}

/// The name that a `PREPARE` statement gives, in lower case.
pub(super) fn prepared_name(statement: &Statement) -> Option<String> {
    let Statement::Statement(statement) = statement else { return None };
    let datafusion::sql::sqlparser::ast::Statement::Prepare { name, .. } = statement.as_ref()
    else {
        return None;
    };
    Some(name.value.to_lowercase())
}
