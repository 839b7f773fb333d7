//! From a statement's text to its syntax tree.

use std::ops::ControlFlow;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{Select, SelectFlavor, SelectItem, VisitMut, VisitorMut};

pub(super) fn parse(state: &SessionState, sql: &str) -> Result<Statement> {
    let mut statement = state.sql_to_statement(sql, &state.config_options().sql_parser.dialect)?;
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
    let _ = match statement {
        Statement::Statement(statement) => statement.visit(&mut AddStar),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => {
            query.visit(&mut AddStar)
        }
        Statement::Explain(explain) => return select_all_by_default(&mut explain.statement),
        _ => return,
    };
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
