//! `latticeql FILE...`: each file, pattern or store becomes a table.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, TableReference};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::arrow::ArrowFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;

use super::catalog::{kind_of, known_row_count};
use super::failure::{Outcome, note};
use super::shell::Shell;
use crate::errors::{message, printable, problem};
use crate::formats::correlator::{CorrelatorOptions, Kind, list_headers};
use crate::formats::dataset::{holds_arrays, looks_like_arrays};
use crate::formats::options::Options;
use crate::query::TableFormat;
use crate::query::settings::storage;
use crate::query::tables::by_url::registered_url;
use crate::session::lexer::is_keyword;
use crate::session::table_names;
use crate::storage::redact;

pub(super) async fn run(shell: &Shell, paths: &[String]) -> Outcome {
    let (ctx, mut runs) = (shell.session.context(), Vec::new());
    for path in paths {
        let (table, name) = (open(ctx, path).await?, unused_table_name(path, &table_names(ctx)));
        let rows = known_row_count(table.as_ref())
            .map(|rows| format!(", {rows} rows"))
            .unwrap_or_default();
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
    if looks_like_arrays(&format!("./{path}"))
        || looks_like_arrays(path)
        || holds_arrays(&storage(&state, None)?, path).await
    {
        return TableFormat::ZARR.open(&state, paths, Options::new("read_zarr")).await;
    }
    let files = storage(&state, None)?.expand(&paths).await?.into_items();
    let files = list_headers(files, &CorrelatorOptions::default()).await?;
    let first = |column: &str| {
        let cells = files.column_by_name(column)?.as_string_opt::<i32>()?;
        cells.is_valid(0).then(|| cells.value(0))
    };
    if first("problem").is_some()
        && let Some(table) = open_with_datafusion(&state, path).await?
    {
        return Ok(table);
    }
    let kind = Kind::ALL.into_iter().find(|kind| Some(kind.name()) == first("kind"));
    TableFormat::Correlator(kind.unwrap_or(Kind::Correlators))
        .open(&state, paths, Options::new(""))
        .await
}

/// Opens a file in one of DataFusion's formats, if its extension names one.
async fn open_with_datafusion(
    state: &SessionState,
    path: &str,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let name = redact(path).to_lowercase();
    let (name, compression) = match name.strip_suffix(".gz") {
        Some(name) => (name, FileCompressionType::GZIP),
        None => (name.as_str(), FileCompressionType::UNCOMPRESSED),
    };
    let csv = || CsvFormat::default().with_has_header(true).with_file_compression_type(compression);
    let format: Arc<dyn FileFormat> = match name.rsplit('.').next() {
        Some("parquet") => Arc::new(ParquetFormat::new()),
        Some("csv") => Arc::new(csv()),
        Some("tsv") => Arc::new(csv().with_delimiter(b'\t')),
        Some("json" | "ndjson" | "jsonl") => {
            Arc::new(JsonFormat::default().with_file_compression_type(compression))
        }
        Some("arrow") => Arc::new(ArrowFormat),
        _ => return Ok(None),
    };
    // As a URL, a name with brackets is no pattern.
    let file =
        std::fs::canonicalize(path).ok().and_then(|file| url::Url::from_file_path(file).ok());
    let url = match file {
        Some(file) => Some(file.into()),
        None => registered_url(state, path).await?,
    };
    let url = ListingTableUrl::parse(url.as_deref().unwrap_or(path))?;
    let options = ListingOptions::new(format).with_file_extension("");
    let config =
        ListingTableConfig::new(url).with_listing_options(options).infer_schema(state).await;
    let config = config.map_err(|error| problem(redact(path), message(&error)))?;
    Ok(Some(Arc::new(ListingTable::try_new(config)?)))
}

/// Derives an unused table name that needs no quotes: `run/corr0RPpR.dat.2` gives `corr0rppr_2`.
fn unused_table_name(path: &str, taken: &[String]) -> String {
    const ENDINGS: &str =
        "dat zarr icechunk zip nc nc4 cdf h5 hdf5 gz txt parquet csv tsv json ndjson jsonl arrow";
    let path = redact(path).to_lowercase();
    let file = path.trim_end_matches(['/', '*']).rsplit('/').next().unwrap_or_default();
    let words = file.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let words = words
        .enumerate()
        .filter(|(at, word)| *at == 0 || ENDINGS.split(' ').all(|ending| ending != *word));
    let mut name = words.map(|(_, word)| word).collect::<Vec<_>>().join("_");
    if !name.starts_with(char::is_alphabetic) || is_keyword(&name) {
        name.insert_str(0, if name.is_empty() { "t" } else { "t_" });
    }
    let numbered = (2..).map(|number| format!("{name}_{number}"));
    let mut names = std::iter::once(name.clone()).chain(numbered);
    names.find(|name| !taken.contains(name)).unwrap_or_default()
}
