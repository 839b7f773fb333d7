//! The `latticeql` command: its arguments, and what each of them runs.

mod allocator;
mod backslash_commands;
mod bench;
mod catalog;
mod cluster;
mod demo;
mod failure;
mod help;
mod memory_limit;
mod open;
mod output;
mod params;
mod prepared_calls;
mod progress;
mod repl;
mod script;
mod shell;
mod simulate;
mod validate;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

pub use self::allocator::CommandAllocator;
use self::failure::{Failure, Outcome};
use self::output::OutputFormat;
use self::shell::Shell;
use crate::errors::suggestion;
use crate::formats::options::parse_memory_limit;
use crate::session::{GRACE, STORE_GRACE, Session, runtime, statements};
use crate::storage::{STACK_BYTES, is_cleaning_up, scheduler_address};
use crate::warnings::Warnings;

/// SQL on lattice-QCD correlator files, Zarr stores and NetCDF files.
///
/// With no statement to run, reads statements from stdin, or starts the REPL on a terminal.
/// Results go to stdout; timings and warnings go to stderr.
#[derive(Parser)]
#[command(
    name = "latticeql",
    version,
    after_help = "Exit status: 0 success, 1 a failed statement or check, 2 wrong usage."
)]
struct Arguments {
    /// Open each file, quoted pattern or Zarr store as a table
    #[arg(value_name = "FILE")]
    paths: Vec<String>,

    /// Run these statements, then exit (may be repeated)
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,

    /// Run the statements in this file, then exit (may be repeated)
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,

    /// Prepare the last statement, and call it for every line of this CSV file (- for stdin)
    #[arg(long, value_name = "FILE")]
    params: Option<PathBuf>,

    #[command(flatten)]
    common: CommonOptions,

    #[command(subcommand)]
    subcommand: Option<Command>,
}

/// The options of every command.
#[derive(Args, Clone)]
struct CommonOptions {
    /// How to print results
    #[arg(long, global = true, value_enum, ignore_case = true, default_value_t = OutputFormat::Table)]
    format: OutputFormat,

    /// Print no timings and no progress
    #[arg(short, long, global = true)]
    quiet: bool,

    /// Memory for statements, such as 2G; beyond it they spill to disk or fail
    #[arg(short, long, global = true, value_name = "SIZE", value_parser = parse_memory_limit)]
    memory_limit: Option<usize>,

    /// The rows of a table that a terminal shows, or "all". A pipe or a file gets them all
    #[arg(long, global = true, value_name = "N", value_parser = output::parse_max_rows, default_value = "40")]
    maxrows: usize,

    /// Run statements on the Ballista cluster of this scheduler
    #[arg(long, global = true, value_name = "df://HOST:PORT", value_parser = scheduler_address)]
    cluster: Option<String>,
}

impl CommonOptions {
    fn session(&self) -> Outcome<Session> {
        let builder = Session::builder().process_handlers(true);
        Ok(self
            .memory_limit
            .into_iter()
            .fold(builder, |builder, bytes| builder.memory_limit(bytes))
            .build()?)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Simulate lattice ensembles and a year of weather, then validate, query, export and fit them
    Demo {
        /// Keep the files in this folder [default: a temporary one]
        dir: Option<PathBuf>,
    },
    /// Check correlator and VEV files; exits with 1 if a check finds an error
    Validate(validate::Arguments),
    /// Time a statement, and watch its memory
    Bench(bench::Arguments),
    /// Start the scheduler of a cluster
    Scheduler(cluster::Scheduler),
    /// Start an executor, which does a cluster's work on this machine
    Executor(cluster::Executor),
}

/// Runs the `latticeql` command in this process, and gives its exit status. The first word is the program's
/// name.
///
/// It takes the process over as the binary does: it installs a logger and signal handlers, and may exit.
pub fn run_command(words: Vec<OsString>) -> u8 {
    let thread =
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(|| run_to_the_end(words));
    thread.map_or_else(|error| Failure::from(error).report(), |handle| handle.join().unwrap_or(101))
}

fn run_to_the_end(words: Vec<OsString>) -> u8 {
    let matches = Arguments::command().get_matches_from(words);
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if log::set_logger(&failure::WarningLogger).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    let (is_interactive, handles_signals) =
        (arguments.is_interactive(), arguments.handles_signals());
    let outcome = runtime(Warnings::default()).map_err(Failure::from).and_then(|runtime| {
        let session = arguments.common.session()?;
        let outcome = runtime.block_on(async {
            tokio::select! {
                biased;
                status = signal(is_interactive), if !handles_signals => Err(Failure::Signal(status)),
                outcome = run(session.clone(), arguments, &matches) => outcome,
            }
        });
        // Lets a cancelled export remove its unfinished files.
        session.wait_for_cleanup();
        runtime.shutdown_timeout(GRACE);
        outcome
    });
    outcome.map_or_else(Failure::report, |()| 0)
}

/// Waits for a signal that ends the process, and gives its exit status. The REPL keeps Ctrl-C.
async fn signal(is_interactive: bool) -> u8 {
    use tokio::signal::unix::{SignalKind, signal};
    let (Ok(mut interrupt), Ok(mut terminate)) =
        (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
    else {
        return std::future::pending().await;
    };
    let (sender, receiver) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let status = tokio::select! {
            _ = interrupt.recv(), if !is_interactive => 130,
            _ = terminate.recv() => 143,
        };
        let _ = sender.send(status);
        // The main thread may be blocked on a pipe, and never see it.
        tokio::time::sleep(GRACE / 2).await;
        let cleaned_up = async {
            while is_cleaning_up() {
                tokio::time::sleep(GRACE / 100).await;
            }
        };
        // A second Ctrl-C does not wait for the store.
        tokio::select! {
            _ = tokio::time::timeout(STORE_GRACE, cleaned_up) => {}
            _ = interrupt.recv() => {}
        }
        std::process::exit(status.into());
    });
    receiver.await.unwrap_or(1)
}

impl Arguments {
    /// Whether the subcommand handles signals itself. An executor does, to deregister from its scheduler
    /// first.
    fn handles_signals(&self) -> bool {
        matches!(self.subcommand, Some(Command::Executor(_)))
    }

    fn is_interactive(&self) -> bool {
        self.subcommand.is_none()
            && self.command.is_empty()
            && self.file.is_empty()
            && io::stdin().is_terminal()
    }
}

async fn run(session: Session, arguments: Arguments, matches: &ArgMatches) -> Outcome {
    let scripts = scripts(&arguments, matches)?;
    let has_work = !scripts.is_empty() || arguments.params.is_some() || !arguments.paths.is_empty();
    if has_work && arguments.subcommand.is_some() {
        let cause = "files, -c, -f and --params cannot come before a command";
        return Err(Failure::Usage(cause.to_owned()));
    }
    refuse_misspelt_command(&arguments.paths)?;
    let mut shell = Shell::new(session, arguments.common).await?;
    open::run(&shell, &arguments.paths).await?;
    match arguments.subcommand {
        Some(Command::Demo { dir }) => demo::run(&mut shell, dir).await,
        Some(Command::Validate(arguments)) => validate::run(&shell, arguments).await,
        Some(Command::Bench(arguments)) => bench::run(&shell, arguments).await,
        Some(Command::Scheduler(arguments)) => cluster::scheduler(arguments).await,
        Some(Command::Executor(arguments)) => cluster::executor(arguments, &shell.options).await,
        None if let Some(path) = &arguments.params => {
            let mut earlier: Vec<_> = scripts.iter().flat_map(|text| statements(text)).collect();
            let last = earlier.pop().ok_or_else(|| {
                Failure::Usage("--params needs a statement from -c or -f".to_owned())
            })?;
            shell.run_all(earlier.into_iter().map(Ok), Some(&last)).await?;
            match params::run(&shell, &shell.session.prepare(&last).await?, path).await {
                Err(Failure::ClosedPipe) => Err(shell::closed_pipe_failure([Ok(last)].into_iter())),
                outcome => outcome,
            }
        }
        None if !scripts.is_empty() => {
            shell.run_all(scripts.iter().flat_map(|text| statements(text)).map(Ok), None).await
        }
        None if io::stdin().is_terminal() => repl::run(&mut shell).await,
        None => shell.run_script(io::stdin().lock()).await,
    }
}

fn refuse_misspelt_command(paths: &[String]) -> Outcome {
    let is_word = |word: &&String| word.chars().all(char::is_alphabetic);
    let Some(word) = paths.first().filter(is_word).filter(|word| !Path::new(word).exists()) else {
        return Ok(());
    };
    let command = Arguments::command();
    let hint = suggestion(word, command.get_subcommands().map(clap::Command::get_name));
    Err(Failure::Usage(format!("'{word}' is neither a command nor a file.{hint}")))
}

/// The texts of `-c` and `-f`, in the order in which they were given.
fn scripts(arguments: &Arguments, matches: &ArgMatches) -> Outcome<Vec<String>> {
    let positions = |id| matches.indices_of(id).into_iter().flatten();
    let mut scripts: Vec<_> = positions("command").zip(arguments.command.iter().cloned()).collect();
    for (position, path) in positions("file").zip(&arguments.file) {
        scripts.push((position, crate::formats::read_script(path)?));
    }
    scripts.sort_by_key(|(position, _)| *position);
    Ok(scripts.into_iter().map(|(_, script)| script).collect())
}
