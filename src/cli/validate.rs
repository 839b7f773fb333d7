//! `latticeql validate`: runs the checks on correlator and VEV files, and fails if one finds an error.

use std::path::PathBuf;

use clap::Args;

use super::failure::{Failure, Outcome};
use super::shell::Shell;
use crate::formats::correlator::Kind;
use crate::formats::options::{Options, Value};
use crate::query::{CorrelatorInput, TableFormat};
use crate::storage::natural_order;
use crate::validate::{Check, Report, Status};

#[derive(Args)]
pub(super) struct Arguments {
    /// Correlator files or globs: binary, text or exported. They are taken in natural order
    #[arg(required = true, value_name = "CORR")]
    correlators: Vec<String>,

    /// Their VEV files or globs
    #[arg(long, num_args = 1.., value_name = "VEV")]
    vevs: Vec<String>,

    /// Also run the .sql files in this folder (may be repeated)
    #[arg(long, value_name = "DIR")]
    checks: Vec<PathBuf>,

    /// Fail on warnings too
    #[arg(long)]
    strict: bool,

    /// An option of read_correlators and read_vevs, such as lt=32 (may be repeated)
    #[arg(short, long = "option", value_name = "NAME=VALUE", value_parser = name_and_value)]
    options: Vec<(String, String)>,
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("expected NAME=VALUE")
}

pub(super) async fn run(shell: &Shell, arguments: Arguments) -> Outcome {
    let checks = Check::all(arguments.checks.iter().map(PathBuf::as_path))?;
    let state = shell.session.context().state();
    let open = async |kind, mut paths: Vec<String>| {
        // A shell expands `corr.dat.*` with .10 before .2.
        paths.sort_by(|a, b| natural_order(a, b));
        let mut options = Options::new("validate");
        for (name, value) in &arguments.options {
            options.insert(name, Value::Scalar(value.clone()))?;
        }
        CorrelatorInput::of_table(
            "validate",
            kind,
            TableFormat::Correlator(kind).open(&state, paths, options).await?,
        )
    };
    let correlators = open(Kind::Correlators, arguments.correlators).await?;
    let vevs = if arguments.vevs.is_empty() {
        None
    } else {
        Some(open(Kind::Vevs, arguments.vevs).await?)
    };
    let progress = shell.progress();
    let report = Report::run(state, correlators, vevs, &checks).await?;
    drop(progress);

    // The verdict stands even if nobody reads the table.
    let printed = shell.print(&report.rows()?);
    match report
        .summary(Status::Error)
        .or(report.summary(Status::Warning).filter(|_| arguments.strict))
    {
        Some(failed) => Err(Failure::Error(format!("validation failed: {failed}"))),
        None => printed,
    }
}
