//! The interactive prompt.

mod complete;
mod editor;

use std::path::PathBuf;

use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};

use self::complete::CompletionNames;
use self::editor::Helper;
use super::failure::{Failure, Outcome, note};
use super::shell::Shell;
use crate::session::lexer::conceal_credentials;
use crate::session::splitter::statements;

const HISTORY_ENTRIES: usize = 5000;

/// The file that holds the history, or `None` if no history is to be kept.
fn history_file() -> Option<PathBuf> {
    match std::env::var_os("LATTICEQL_HISTORY") {
        Some(path) => (!path.is_empty()).then(|| path.into()),
        None => Some(std::env::home_dir()?.join(".latticeql_history")),
    }
}

pub(super) async fn run(shell: &mut Shell) -> Outcome {
    let broken = |error: ReadlineError| Failure::Error(format!("cannot use the terminal: {error}"));
    let config = Config::builder().completion_type(CompletionType::List);
    let config = config.max_history_size(HISTORY_ENTRIES).map_err(broken)?.build();
    let mut editor = Editor::<Helper, FileHistory>::with_config(config).map_err(broken)?;
    let mut history = history_file();
    if let Some(path) = history.as_ref().filter(|path| path.exists())
        && let Err(error) = editor.load_history(path)
    {
        log::warn!("cannot read the history in {}: {error}", path.display());
        history = None;
    }
    if !shell.options.quiet {
        note(format_args!(
            "latticeql {}. End statements with ';'. \\? lists the commands, \\h the functions.",
            env!("CARGO_PKG_VERSION")
        ));
    }
    loop {
        editor.set_helper(Some(Helper(CompletionNames::of(shell.session.context()).await)));
        let input = match editor.readline("latticeql> ") {
            Ok(input) => input,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(broken(error)),
        };
        editor.add_history_entry(conceal_credentials(input.trim())).map_err(broken)?;
        // The history is saved at once, so that a killed session loses none of it.
        if let Some(path) = &history
            && let Err(error) = editor.append_history(path)
        {
            log::warn!("cannot keep the history in {}: {error}", path.display());
            history = None;
        }
        let run_statements = async {
            for statement in statements(editor::as_command(&input).unwrap_or(&input)) {
                shell.run(&statement).await?;
            }
            Ok(())
        };
        let outcome = tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => Err(Failure::Error("cancelled".to_owned())),
            outcome = run_statements => outcome,
        };
        shell.depth = 0;
        match outcome {
            Err(Failure::Quit) => return Ok(()),
            Err(failure) => drop(failure.report()),
            Ok(()) => {}
        }
    }
}
