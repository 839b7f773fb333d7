//! Parses a statement, and tells from its syntax when to run it and which tables it names.

use std::ops::ControlFlow;
use std::path::Path;

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{
    self, ObjectNamePart, Select, SelectFlavor, SelectItem, SetExpr, TableAlias, TableFactor,
    VisitorMut,
};

use crate::errors::problem;
use crate::formats::icechunk::{READ_ONLY, is_local_repository};
use crate::query::rules::workarounds;
use crate::query::rules::workarounds::visit;
use crate::query::tables::by_url::folder_as_path;
use crate::storage::redact;

pub(super) fn parse(state: &SessionState, sql: &str) -> Result<Statement> {
    let mut statement = workarounds::parse(state, sql)?;
    select_all_by_default(&mut statement);
    let _ = visit(&mut statement, &mut QuotedFolders(state));
    if let Some(copy) = copy_in(&mut statement) {
        refuse_icechunk(copy)?;
        if copy.stored_as.is_none() {
            copy.stored_as = format_of(&copy.target)?;
        }
    }
    Ok(statement)
}

fn copy_in(statement: &mut Statement) -> Option<&mut CopyToStatement> {
    match statement {
        Statement::CopyTo(copy) => Some(copy),
        Statement::Explain(explain) => copy_in(&mut explain.statement),
        _ => None,
    }
}

/// Refuses a `COPY` that asks for a repository, of which DataFusion would only say that it knows no such format.
fn refuse_icechunk(copy: &CopyToStatement) -> Result<()> {
    let target = redact(&copy.target);
    let is_asked = match &copy.stored_as {
        Some(format) => format.eq_ignore_ascii_case("icechunk"),
        None => {
            target.trim_end_matches('/').ends_with(".icechunk")
                || is_local_repository(Path::new(&target))
        }
    };
    if is_asked { Err(problem(target, READ_ONLY)) } else { Ok(()) }
}

/// Refuses a `COPY` in an unknown format to a URL with credentials, which DataFusion's error would show.
pub(super) fn check_format(state: &SessionState, statement: &mut Statement) -> Result<()> {
    let Some(CopyToStatement { target, stored_as: Some(format), .. }) = copy_in(statement) else {
        return Ok(());
    };
    let shown = redact(target);
    if shown != *target && state.get_file_format_factory(format).is_none() {
        return plan_err!("{shown}: {format} is no format that can be written");
    }
    Ok(())
}

/// The format of a `COPY`'s target where DataFusion would not find it. A folder has no ending, and a URL's query
/// would be taken for part of one and be shown in the error.
fn format_of(target: &str) -> Result<Option<String>> {
    let shown = redact(target);
    let name = shown.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    match name.rsplit_once('.') {
        None if shown.ends_with('/') => Ok(Some("PARQUET".to_owned())),
        _ if shown == target => Ok(None),
        Some((_, ending)) => Ok(Some(ending.to_uppercase())),
        None => plan_err!("{shown} has no ending that names a format. Write STORED AS"),
    }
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

/// Makes a path of the folder in `FROM 'results'`, since the catalog does not see the quotes.
struct QuotedFolders<'a>(&'a SessionState);

impl VisitorMut for QuotedFolders<'_> {
    type Break = ();

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, alias, args: None, .. } = table
            && let [ObjectNamePart::Identifier(word)] = &mut name.0[..]
            && word.quote_style == Some('\'')
            && let Some(path) = folder_as_path(self.0, &word.value)
        {
            let name = word.clone();
            alias.get_or_insert(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
            word.value = path;
        }
        ControlFlow::Continue(())
    }
}

/// The name that a `PREPARE` statement gives, in lower case.
pub(super) fn prepared_name(statement: &Statement) -> Option<String> {
    let Statement::Statement(statement) = statement else { return None };
    let ast::Statement::Prepare { name, .. } = statement.as_ref() else {
        return None;
    };
    Some(name.value.to_lowercase())
}

/// Whether a statement can be deferred until its rows are wanted. A call of `validate` cannot, since it may
/// be there only to stop a script.
pub(super) fn can_defer(statement: &Statement) -> bool {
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
