//! The interactive prompt.

use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::failure::{Failure, Outcome, note};
use super::script::Splitter;
use super::shell::Shell;

pub(super) async fn run(shell: &mut Shell) -> Outcome {
    let broken = |error: ReadlineError| Failure::Error(format!("cannot use the terminal: {error}"));
    let mut editor = DefaultEditor::new().map_err(broken)?;
    note(format_args!(
        "latticeql {}. End statements with ';'. Ctrl-D leaves.",
        env!("CARGO_PKG_VERSION")
    ));
    let mut splitter = Splitter::default();
    loop {
        let line =
            match editor.readline(if splitter.is_open() { "       ... " } else { "latticeql> " }) {
                Ok(line) if !splitter.is_open() && line.trim() == "\\q" => return Ok(()),
                Ok(line) => line + "\n",
                Err(ReadlineError::Interrupted) => {
                    splitter.finish();
                    continue;
                }
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(broken(error)),
            };
        for statement in splitter.push(&line) {
            editor.add_history_entry(format!("{statement};")).map_err(broken)?;
            let outcome = tokio::select! {
                outcome = shell.run(&statement) => outcome,
                _ = tokio::signal::ctrl_c() => Err(Failure::Error("cancelled".to_owned())),
            };
            if let Err(failure) = outcome {
                failure.report();
                break;
            }
        }
    }
}
