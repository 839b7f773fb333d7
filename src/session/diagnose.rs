//! Formats a statement's error, with its position in the SQL and the name that was probably meant.

use datafusion::common::{SchemaError, TableReference};
use datafusion::error::DataFusionError;
use datafusion::prelude::SessionContext;
use unicode_width::UnicodeWidthStr;

use super::lexer::{Token, TokenKind, conceal_credentials, is_keyword, keywords, quoted, tokens};
use crate::errors::{did_you_mean, message, nearest, printable};
use crate::observable::column;
use crate::query::observables;

/// How many characters of a long line are shown on each side of the error.
const CONTEXT: usize = 60;

pub(super) fn diagnose(ctx: &SessionContext, sql: &str, error: &DataFusionError) -> String {
    let code: Vec<_> = tokens(sql).filter(Token::is_code).collect();
    let mut text = message(error);
    let mut position = error
        .diagnostic()
        .and_then(|diagnostic| diagnostic.span)
        .and_then(|span| offset(sql, span.start.line, span.start.column));
    let (mut suggestion, mut culprit) = (None, None);
    match error.find_root() {
        DataFusionError::SQL(..) => {
            position = syntax_error_position(sql, &text).or(code.last().map(|token| token.start));
            let at = code.iter().rposition(|token| Some(token.start) <= position).unwrap_or(0);
            // A misspelt keyword may pass for an alias, so that the parser stumbles one word later.
            let mut suspects = code.iter().take(at + 1).rev().take(2);
            if let Some((token, keyword)) = suspects.find_map(|t| Some((t, near_keyword(t)?))) {
                (position, suggestion) = (Some(token.start), Some(keyword.to_owned()));
            }
            let cause = text.split(" at Line: ").next().unwrap_or_default();
            text = format!("syntax error: {}", cause.trim_start_matches("sql parser error: "));
            // The parser quotes the token that it found, without the option that it belongs to.
            if conceal_credentials(sql) != sql {
                text = text.split(", found: ").next().unwrap_or_default().to_owned();
            }
        }
        DataFusionError::SchemaError(error, _) => {
            if let SchemaError::FieldNotFound { field, valid_fields } = error.as_ref() {
                let mut names: Vec<_> = Vec::new();
                for column in valid_fields {
                    names.extend(Some(column.name()).filter(|name| !names.contains(name)));
                }
                suggestion = nearest(field.name(), names.iter().copied()).map(quoted);
                text = format!("there is no column '{}'", field.flat_name());
                if names.contains(&field.name()) {
                    let same = valid_fields.iter().find(|column| column.name == field.name);
                    suggestion = same.map(|column| column.quoted_flat_name());
                } else if suggestion.is_none() && !names.is_empty() {
                    text += &format!(". The columns are: {}", names.join(", "));
                }
                culprit = Some(field.name.clone());
            }
        }
        DataFusionError::ResourcesExhausted(cause) if cause.contains("memory pool") => {
            text = format!(
                "the statement needs more memory than --memory-limit or the session's memory_limit allows. {cause}"
            );
        }
        root => {
            let name = text.split('\'').nth(1).unwrap_or_default().to_owned();
            let is_missing = |what: &str| text.starts_with(what) && text.ends_with("' not found");
            let catalog = &ctx.copied_config().options().catalog.clone();
            let default_prefix = format!("{}.{}.", catalog.default_catalog, catalog.default_schema);
            let name = name.strip_prefix(&default_prefix).unwrap_or(&name);
            if is_missing("table function '") {
                let state = ctx.state();
                let functions = state.table_functions().keys().map(String::as_str);
                suggestion = nearest(name, functions).map(str::to_owned);
            } else if is_missing("table '") || text.contains(&format!("table '{name}' not found")) {
                suggestion = nearest(name, table_names(ctx).iter().map(String::as_str)).map(quoted);
                text = text.replace(&default_prefix, "");
                if name.contains(['/', '*']) || std::path::Path::new(name).exists() {
                    text += ". For correlator files, write read_correlators('path') or read_vevs('path')";
                }
            }
            culprit = matches!(root, DataFusionError::Plan(_)).then(|| name.to_owned());
        }
    }
    if text.contains(column::SOURCES) {
        text = about_an_observable(&text);
    }
    if let Some(suggestion) = suggestion {
        text = format!("{}.{}", text.trim_end_matches('.'), did_you_mean(suggestion));
    }
    let may_be_a_name =
        matches!(error.find_root(), DataFusionError::SQL(..) | DataFusionError::SchemaError(..));
    if let Some(name) =
        code.iter().find_map(|token| name_with_digits(sql, token)).filter(|_| may_be_a_name)
    {
        text = format!(
            "{}. A name that starts with a digit needs quotes: \"{name}\"",
            text.trim_end_matches('.')
        );
    }
    let named = |name: String| code.iter().find(|token| token.value().eq_ignore_ascii_case(&name));
    match position.or(culprit.and_then(named).map(|token| token.start)) {
        Some(position) => format!("{text}\n{}", point_at(sql, position)),
        None => text,
    }
}

/// Rewords an error of DataFusion's that spells out the type of an observable.
fn about_an_observable(text: &str) -> String {
    let short = text.replace(&column::data_type().to_string(), "Observable");
    let function = short.split_once("call to '").and_then(|(_, rest)| rest.split('\'').next());
    let first_sentence = short.split(['\n', '.']).next();
    let place = match (function, first_sentence.filter(|first| first.contains("Observable"))) {
        (Some(function), _) => format!(", in {function}"),
        (None, Some(cause)) => format!(" ({cause})"),
        (None, None) => String::new(),
    };
    format!("an observable is used where only a number makes sense{place}. {}", observables::ADVICE)
}

/// Finds a word such as `2m_temperature`, which the parser takes for a number and an alias.
fn name_with_digits<'a>(sql: &'a str, token: &Token) -> Option<&'a str> {
    let word = sql[token.start..].split(|c: char| !c.is_alphanumeric() && c != '_').next()?;
    let is_number =
        word.trim_end_matches(['e', 'E']).parse::<f64>().is_ok() || word.starts_with("0x");
    (token.kind == TokenKind::Number && !is_number).then_some(word)
}

/// The byte offset of a line and a column, which count from 1. Columns count characters.
fn offset(sql: &str, line: u64, column: u64) -> Option<usize> {
    let (line, column) = (line.checked_sub(1)? as usize, column.checked_sub(1)? as usize);
    let start = sql.split_inclusive('\n').take(line).map(str::len).sum();
    sql[start..].char_indices().nth(column).map(|(at, _)| start + at)
}

fn syntax_error_position(sql: &str, text: &str) -> Option<usize> {
    let (line, column) = text.rsplit_once(" at Line: ")?.1.split_once(", Column: ")?;
    let column = column.split(|c: char| !c.is_ascii_digit()).next()?;
    offset(sql, line.parse().ok()?, column.parse().ok()?)
}

fn near_keyword(token: &Token) -> Option<&'static str> {
    let word = token.text.to_uppercase();
    let may_be_misspelt = token.kind == TokenKind::Word && word.len() > 3 && !is_keyword(&word);
    let near = keywords()
        .filter(|keyword| may_be_misspelt && strsim::damerau_levenshtein(&word, keyword) == 1);
    near.max_by_key(|keyword| keyword.len())
}

/// Shows the line that holds the byte at `position`, with its token underlined.
fn point_at(sql: &str, position: usize) -> String {
    let start = tokens(sql).map(|token| token.start).take_while(|start| *start <= position).last();
    let (before, concealed) =
        (conceal_credentials(&sql[..start.unwrap_or(0)]), conceal_credentials(sql));
    let Some(after) = concealed.strip_prefix(&before) else { return String::new() };
    let shown = |text: &str| printable(&text.replace('\t', " ").replace('\r', ""));
    let left = shown(before.rsplit('\n').next().unwrap_or_default());
    let right = shown(after.lines().next().unwrap_or_default());
    let left = match left.char_indices().nth_back(CONTEXT) {
        Some((at, _)) => format!("...{}", &left[at..]),
        None => left,
    };
    let right = match right.char_indices().nth(CONTEXT) {
        Some((at, _)) => format!("{}...", &right[..at]),
        None => right,
    };
    let lead = format!("LINE {}: {left}", before.matches('\n').count() + 1);
    let marks = tokens(&right).next().map_or(1, |token| token.text.width());
    format!("{lead}{right}\n{}{}", " ".repeat(lead.width()), "^".repeat(marks))
}

/// The sorted names of the tables in the default schema.
pub(crate) fn table_names(ctx: &SessionContext) -> Vec<String> {
    let schema = ctx.state_ref().read().schema_for_ref(TableReference::bare(""));
    let mut names = schema.map(|schema| schema.table_names()).unwrap_or_default();
    names.sort();
    names
}
