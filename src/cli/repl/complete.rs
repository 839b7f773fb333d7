//! Tab completion of keywords, tables, columns, functions, options and paths.

use datafusion::prelude::SessionContext;
use rustyline::completion::Pair;

use crate::cli::backslash_commands::COMMANDS;
use crate::cli::catalog::tables;
use crate::cli::help::{FunctionHelp, function_names};
use crate::documents::plot;
use crate::errors::printable;
use crate::session::lexer::{Token, TokenKind, keywords, quoted, tokens};
use crate::storage::{Location, natural_order};

/// The words after which a table comes.
const BEFORE_TABLE: [&str; 6] = ["from", "join", "copy", "into", "describe", "table"];

const FORMATS: &str = "CORRELATORS VEVS OPERATORS ZARR PARQUET CSV JSON ARROW SVG PNG LATEX";

const SETTINGS: &str = "format maxrows table csv tsv json ndjson arrow latex all";

/// The session's names, as they were when the prompt appeared.
pub(super) struct CompletionNames {
    /// Each table's name, with its columns.
    tables: Vec<(String, Vec<String>)>,
    table_functions: Vec<String>,
    functions: Vec<String>,
}

impl CompletionNames {
    pub async fn of(ctx: &SessionContext) -> Self {
        let tables = tables(ctx).await.into_iter().map(|(name, table)| {
            (name, table.schema().fields().iter().map(|field| field.name().clone()).collect())
        });
        let state = ctx.state();
        Self {
            tables: tables.collect(),
            table_functions: state.table_functions().keys().cloned().collect(),
            functions: function_names(&state).map(str::to_owned).collect(),
        }
    }

    /// Where the text to be replaced starts, and what may replace it.
    pub fn complete(&self, line: &str, cursor: usize) -> (usize, Vec<Pair>) {
        let typed = &line[..cursor];
        let mut before: Vec<_> = tokens(typed).collect();
        let last = before.pop_if(|last| last.kind == TokenKind::Word || last.is_open());
        let (mut start, mut prefix) =
            last.map_or((cursor, String::new()), |t| (t.start, t.value()));
        before.retain(Token::is_code);
        if last.is_some_and(|last| last.kind == TokenKind::StringLiteral) {
            return (start + 1, paths(&prefix, |path| path.replace('\'', "''")));
        }
        let words = match typed.split_once(' ').filter(|_| typed.starts_with('\\')) {
            Some(("\\i", path)) => return (cursor - path.len(), paths(path, |path| path)),
            Some(("\\d", _)) => self.table_names().collect(),
            Some(("\\h", _)) => [&self.functions[..], &self.table_functions].concat(),
            Some(("\\pset", _)) => SETTINGS.split(' ').map(str::to_owned).collect(),
            Some(("\\plot", _)) if before.last().is_some_and(|sign| sign.text == "=") => {
                let usual = "state t value error points line heatmap none".split(' ');
                usual.map(str::to_owned).chain(self.columns("")).collect()
            }
            Some(("\\plot", _)) => {
                let word = |name: &str| {
                    format!("{name}{}", if name.starts_with("log") { "" } else { "=" })
                };
                plot::OPTIONS.split(' ').map(word).collect()
            }
            Some(_) => Vec::new(),
            None if typed.starts_with('\\') => {
                (start, prefix) = (0, typed.to_owned());
                COMMANDS.iter().map(|(name, ..)| (*name).to_owned()).collect()
            }
            None => self.words(line, &before, &prefix),
        };
        let mut words: Vec<_> =
            words.into_iter().filter(|word| has_prefix(word, &prefix)).collect();
        words.sort();
        words.dedup();
        let pair = |word: String| Pair { display: printable(&word), replacement: printable(&word) };
        (start, words.into_iter().map(pair).collect())
    }

    fn table_names(&self) -> impl Iterator<Item = String> {
        self.tables.iter().map(|(name, _)| quoted(name))
    }

    /// What may follow the tokens `before` in SQL.
    fn words(&self, line: &str, before: &[Token], prefix: &str) -> Vec<String> {
        let calls =
            |names: &[String]| names.iter().map(|name| format!("{name}(")).collect::<Vec<_>>();
        let previous = before.last().map(|token| token.text.to_lowercase()).unwrap_or_default();
        if BEFORE_TABLE.contains(&previous.as_str()) {
            return self.table_names().chain(calls(&self.table_functions)).collect();
        }
        if matches!(before, [.., stored, _] if stored.text.eq_ignore_ascii_case("stored")) {
            return FORMATS.split(' ').map(str::to_owned).collect();
        }
        if let Some(call) = enclosing_call(before).filter(|call| call.option_names().count() > 0)
            && [",", "("].contains(&previous.as_str())
        {
            let options = call.option_names().filter(|_| previous == ",");
            return options.map(|name| format!("{name} => ")).chain(self.table_names()).collect();
        }
        let mut words = self.columns(line);
        if previous != "." {
            let is_lower = prefix.starts_with(char::is_lowercase);
            let in_case = |word: &str| if is_lower { word.to_lowercase() } else { word.to_owned() };
            words.extend(keywords().map(in_case));
            words.extend(self.table_names());
            // DataFusion has hundreds of functions, too many to list unasked.
            words.extend(calls(&self.functions).into_iter().filter(|_| !prefix.is_empty()));
        }
        words
    }

    /// The columns of the tables and functions that the statement names; those of all tables if it names
    /// none yet.
    fn columns(&self, line: &str) -> Vec<String> {
        let named: Vec<_> = tokens(line).map(|token| token.value()).collect();
        let is_named = |table: &str| named.iter().any(|name| name.eq_ignore_ascii_case(table));
        let of_tables = |include_unnamed: bool| {
            let tables =
                self.tables.iter().filter(move |(table, _)| include_unnamed || is_named(table));
            tables.flat_map(|(_, columns)| columns.iter().map(|name| quoted(name)))
        };
        let entries = named.iter().filter_map(|name| FunctionHelp::find(name));
        let of_calls = entries.flat_map(|entry| entry.columns.split_terminator(", "));
        let columns: Vec<_> = of_calls.map(str::to_owned).chain(of_tables(false)).collect();
        if columns.is_empty() { of_tables(true).collect() } else { columns }
    }
}

fn has_prefix(word: &str, prefix: &str) -> bool {
    word.trim_start_matches('"').to_lowercase().starts_with(&prefix.to_lowercase())
}

/// The help entry of the function whose parenthesis is the innermost open one, if it is latticeql's.
fn enclosing_call(before: &[Token]) -> Option<&'static FunctionHelp> {
    let mut open = Vec::new();
    for (at, token) in before.iter().enumerate() {
        match token.text {
            "(" | "[" | "{" => open.push(at),
            ")" | "]" | "}" => drop(open.pop()),
            _ => {}
        }
    }
    FunctionHelp::find(before[open.pop()?.checked_sub(1)?].text)
}

/// The local files and folders whose paths start with `prefix`.
fn paths(prefix: &str, escape: fn(String) -> String) -> Vec<Pair> {
    let (folder, start) = prefix.split_at(prefix.rfind('/').map_or(0, |at| at + 1));
    let entries =
        Location::parse_local(folder).and_then(|location| location.local_path()?.read_dir().ok());
    let names = entries.into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let fits = name.starts_with(start) && !(start.is_empty() && name.starts_with('.'));
        (fits && !name.contains(char::is_control))
            .then(|| if entry.path().is_dir() { name + "/" } else { name })
    });
    let mut names: Vec<_> = names.collect();
    names.sort_by(|a, b| natural_order(a, b));
    let pair =
        |name: String| Pair { replacement: escape(format!("{folder}{name}")), display: name };
    names.into_iter().map(pair).collect()
}
