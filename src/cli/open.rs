//! `latticeql FILE...`: each file, pattern or store becomes a table.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, TableReference};
use datafusion::prelude::SessionContext;

use super::catalog::{kind_of, rows_of, table_names};
use super::failure::{Outcome, note};
use super::lexer::is_keyword;
use super::output::printable;
use super::shell::Shell;
use crate::formats::correlator::{CorrelatorOptions, Kind, list_headers};
use crate::formats::options::Options;
use crate::formats::problem;
use crate::formats::storage::redact;
use crate::formats::zarr::looks_like_store;
use crate::query::Format;
use crate::query::session::storage;

/// What DataFusion reads by itself.
const OTHER_FORMATS: [&str; 4] = [".parquet", ".csv", ".json", ".arrow"];

pub(super) async fn run(shell: &Shell, paths: &[String]) -> Outcome {
    let (ctx, mut runs) = (&shell.session.ctx, Vec::new());
    for path in paths {
        let (table, name) = (open(ctx, path).await?, free_name(path, &table_names(ctx)));
        let rows = rows_of(table.as_ref()).map(|rows| format!(", {rows} rows")).unwrap_or_default();
        let (shown, kind) = (printable(&redact(path)), kind_of(table.as_ref()));
        ctx.register_table(TableReference::bare(name.as_str()), table)?;
        if !shell.options.quiet {
            note(format_args!("Opened {shown} as {name} ({kind}{rows})"));
        }
        runs.extend(shown.split_once(".dat").map(|(run, _)| run.to_owned()));
    }
    // The shell has probably expanded a pattern.
    if let Some([run, _]) = runs.windows(2).find(|runs| runs[0] == runs[1] && !shell.options.quiet)
    {
        note(format_args!("For one table of all these bins, quote the pattern: '{run}.dat*'"));
    }
    Ok(())
}

async fn open(ctx: &SessionContext, path: &str) -> Result<Arc<dyn TableProvider>> {
    let (state, paths) = (ctx.state(), vec![path.to_owned()]);
    if path.ends_with(".sql") {
        return Err(problem(redact(path), "is a script. Run it with -f"));
    }
    if looks_like_store(path) || looks_like_store(&format!("./{path}")) {
        return Format::Zarr.open(&state, paths, Options::new("read_zarr")).await;
    }
    let files =
        list_headers(&storage(&state, None)?, &paths, &CorrelatorOptions::default()).await?;
    let first = |column: &str| {
        let cells = files.column_by_name(column)?.as_string_opt::<i32>()?;
        cells.is_valid(0).then(|| cells.value(0))
    };
    if first("problem").is_some() && OTHER_FORMATS.iter().any(|ending| path.ends_with(ending)) {
        return ctx.table_provider(TableReference::bare(path)).await;
    }
    let kind = Kind::ALL.into_iter().find(|kind| Some(kind.name()) == first("kind"));
    Format::Correlator(kind.unwrap_or(Kind::Correlators))
        .open(&state, paths, Options::new(""))
        .await
}

/// A name that needs no quotes: `run/corr0RPpR.dat.2` gives `corr0rppr_2`.
fn free_name(path: &str, taken: &[String]) -> String {
    const ENDINGS: [&str; 9] =
        ["dat", "zarr", "zip", "gz", "txt", "parquet", "csv", "json", "arrow"];
    let path = redact(path).to_lowercase();
    let file = path.trim_end_matches(['/', '*']).rsplit('/').next().unwrap_or_default();
    let words = file.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let words = words.enumerate().filter(|(at, word)| *at == 0 || !ENDINGS.contains(word));
    let mut name = words.map(|(_, word)| word).collect::<Vec<_>>().join("_");
    if !name.starts_with(char::is_alphabetic) || is_keyword(&name) {
        name.insert_str(0, if name.is_empty() { "t" } else { "t_" });
    }
    let numbered = (2..).map(|number| format!("{name}_{number}"));
    let mut names = std::iter::once(name.clone()).chain(numbered);
    names.find(|name| !taken.contains(name)).unwrap_or_default()
}
