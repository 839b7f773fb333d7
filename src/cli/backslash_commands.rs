//! The commands that start with a backslash. They work in scripts as in the REPL.

use std::io::{self, Write};

use clap::ValueEnum;

use super::failure::{Failure, Outcome, note};
use super::output::{OutputFormat, may_colour, parse_max_rows, terminal_size};
use super::shell::Shell;
use super::{catalog, help};
use crate::documents::plot;
use crate::formats::options::{Options, Value};
use crate::formats::read_script;
use crate::session::lexer::{TokenKind, tokens};
use crate::storage::Location;

/// Each command's name, arguments and meaning.
pub(super) const COMMANDS: [(&str, &str, &str); 11] = [
    ("\\d", "", "list the tables"),
    ("\\d", "TABLE", "show a table's columns, axes, chunks and header fields"),
    ("\\h", "", "list latticeql's functions"),
    ("\\h", "FUNCTION", "show a function's arguments and an example"),
    ("\\i", "FILE", "run the statements in a file"),
    ("\\plot", "[NAME=VALUE ...]", "draw the last result; for example \\plot x=t logy"),
    ("\\pset", "format FORMAT", "table, csv, tsv, json, ndjson, arrow or latex"),
    ("\\pset", "maxrows N|all", "the rows of a table that a terminal shows"),
    ("\\timing", "[on|off]", "show how long each statement takes"),
    ("\\?", "", "show this list"),
    ("\\q", "", "leave"),
];

/// Scripts may include each other this deeply, which stops one that includes itself.
const MAX_DEPTH: usize = 16;

pub(super) async fn run(shell: &mut Shell, line: &str) -> Outcome {
    let line = line.trim().trim_end_matches(';');
    let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let (rest, ctx) = (rest.trim(), shell.session.context().clone());
    let print = |text: &str| Ok(writeln!(io::stdout(), "{text}")?);
    match name {
        "\\q" | "\\quit" => Err(Failure::Quit),
        "\\?" => {
            let line = |(name, arguments, meaning)| {
                format!("{:<24} {meaning}", format!("{name} {arguments}"))
            };
            print(&COMMANDS.map(line).join("\n"))
        }
        "\\h" => print(&help::page(&ctx.state(), rest)?),
        "\\d" | "\\dt" if rest.is_empty() => shell.print(&catalog::list(&ctx).await?),
        "\\d" => {
            let query = format!("SELECT * FROM {rest}");
            let parts = catalog::describe(&ctx, &query).await;
            let parts = parts.map_err(|error| shell.session.error(&query, &error))?;
            parts.iter().try_for_each(|part| shell.print(part))
        }
        "\\i" => include(shell, rest).await,
        "\\plot" => {
            let options = plot_options(rest)?;
            let (rows, size) = (shell.last_result().await?, terminal_size().unwrap_or((80, 24)));
            print(&plot::as_text(&rows, options, size, may_colour())?)
        }
        "\\pset" => set(shell, &rest.to_lowercase()),
        "\\timing" => {
            shell.timing = match rest.to_lowercase().as_str() {
                "" => !shell.timing,
                "on" => true,
                "off" => false,
                _ => return usage(name),
            };
            if !shell.options.quiet {
                note(if shell.timing { "Timing is on" } else { "Timing is off" });
            }
            Ok(())
        }
        _ => Err(Failure::Error(format!("there is no command {name}. \\? lists them"))),
    }
}

fn usage(name: &str) -> Outcome {
    let forms = COMMANDS.iter().filter(|(command, ..)| *command == name);
    let forms: Vec<_> =
        forms.map(|(_, form, meaning)| format!("{name} {form} ({meaning})")).collect();
    Err(Failure::Error(format!("expected {}", forms.join(" or "))))
}

fn set(shell: &mut Shell, arguments: &str) -> Outcome {
    match arguments.split_whitespace().collect::<Vec<_>>()[..] {
        ["format", name] if let Ok(format) = OutputFormat::from_str(name, true) => {
            shell.options.format = format;
        }
        ["maxrows", rows] if let Ok(rows) = parse_max_rows(rows) => shell.options.maxrows = rows,
        [] | ["format" | "maxrows"] => {
            let format = format!("{:?}", shell.options.format).to_lowercase();
            let rows = Some(shell.options.maxrows).filter(|rows| *rows < usize::MAX);
            let rows = rows.map_or("all".to_owned(), |rows| rows.to_string());
            note(format_args!("format {format}\nmaxrows {rows}"));
        }
        _ => return usage("\\pset"),
    }
    Ok(())
}

async fn include(shell: &mut Shell, argument: &str) -> Outcome {
    let path = match tokens(argument).next() {
        None => return usage("\\i"),
        Some(token) if matches!(token.kind, TokenKind::StringLiteral | TokenKind::QuotedName) => {
            token.value()
        }
        Some(_) => argument.to_owned(),
    };
    let location = Location::parse_local(&path);
    let Some(file) = location.as_ref().and_then(Location::local_path) else { return usage("\\i") };
    if shell.depth >= MAX_DEPTH {
        return Err(Failure::Error(format!("{path}: \\i is nested more than {MAX_DEPTH} deep")));
    }
    let script = read_script(file)?;
    shell.depth += 1;
    let outcome = Box::pin(shell.run_script(script.as_bytes())).await;
    shell.depth -= 1;
    outcome.map_err(|failure| match failure {
        Failure::Error(text) if !text.starts_with(&path) => {
            Failure::Error(format!("{path}: {text}"))
        }
        other => other,
    })
}

/// Parses the arguments of `\plot`, such as `x=t title='A mass' logy`.
fn plot_options(arguments: &str) -> Outcome<Options> {
    let (mut words, mut has_gap, mut after_equals) = (vec![String::new()], false, false);
    for token in tokens(arguments) {
        if token.kind == TokenKind::Whitespace {
            has_gap = true;
            continue;
        }
        let is_equals = token.text == "=";
        match words.last_mut() {
            Some(word) if !has_gap || is_equals || after_equals => word.push_str(&token.value()),
            _ => words.push(token.value()),
        }
        (has_gap, after_equals) = (false, is_equals);
    }
    let mut options = Options::new("\\plot");
    for word in words.iter().filter(|word| !word.is_empty()) {
        let (name, value) = word.split_once('=').unwrap_or((word, "true"));
        options.insert(name, Value::Scalar(value.to_owned()))?;
    }
    Ok(options)
}
