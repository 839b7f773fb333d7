//! Lattice-QCD correlator, VEV and operator files: binary, text, exported, and those of other programs.

mod binary;
mod binary_source;
mod export_groups;
mod export_metadata;
mod foreign;
mod header;
mod kind;
mod options;
mod parquet;
mod probe;
mod read_headers;
mod text;

use datafusion::common::Result;

pub(crate) use self::binary_source::BinaryFiles;
pub(crate) use self::export_groups::{ExportGroups, GROUP_HEADER_KEY};
pub(crate) use self::export_metadata::header_fields;
pub(crate) use self::foreign::{ForeignOptions, files_by_pattern, read_observables};
pub(crate) use self::header::{FIELDS, Header};
pub(crate) use self::kind::Kind;
pub(crate) use self::options::CorrelatorOptions;
use self::options::NUMBERS_ITSELF;
pub(crate) use self::parquet::ParquetFiles;
use self::probe::{Encoding, Probe};
pub(crate) use self::read_headers::{HeaderRow, headers_batch, list_headers};
pub(crate) use self::text::{TextFiles, TextPart, TextPieces};
use super::zarr;
use crate::formats::dataset;
use crate::grid::Grid;
use crate::storage::{Location, MemoryCache, StatementCache};

/// A table's files once they are opened, by the format that they turned out to have.
pub(crate) enum OpenedTable {
    Grid(Grid),
    Text(TextFiles),
    Parquet(ParquetFiles),
    /// A grid in which a cell may be missing, such as an export to Zarr.
    WithHoles(Grid),
}

/// Replaces each folder by the Parquet files below it. Any other folder stays, to be refused or read as a
/// store.
pub(crate) async fn expand_parquet_folders(places: Vec<Location>) -> Result<Vec<Location>> {
    let mut files = Vec::new();
    for place in places {
        let is_folder = place
            .local_path()
            .map_or_else(|| place.to_string().ends_with('/'), |path| path.is_dir());
        let is_plain = is_folder && !zarr::write::is_store(&place).await?;
        let below = if is_plain { place.matches("**/*.parquet").await? } else { Vec::new() };
        files.extend(if below.is_empty() { vec![place] } else { below });
    }
    Ok(files)
}

/// Opens files as one table.
pub(crate) async fn open(
    kind: Kind,
    places: Vec<Location>,
    options: &CorrelatorOptions,
    chunks: std::sync::Arc<MemoryCache>,
    storage: &crate::storage::Storage,
    keeper: Option<&StatementCache>,
) -> Result<OpenedTable> {
    if let Some(first) = places.first()
        && holds_exported_arrays(first, storage).await?
    {
        options.foreign.refuse_all(first)?;
        if options.mc_times_of_files.is_some() {
            return Err(first.problem(NUMBERS_ITSELF));
        }
        let grid = dataset::open(places.clone(), &dataset::ZarrOptions::default(), chunks, storage)
            .await?;
        let exported = export_metadata::ExportMetadata::read(grid.schema()).and_then(|exported| {
            exported.expect_kind(kind).and_then(|()| exported.table_metadata(options))
        });
        return Ok(OpenedTable::WithHoles(
            grid.with_metadata(exported.map_err(|cause| first.problem(cause))?),
        ));
    }
    let probes = probe::probe_all(places).await;
    let probes: Vec<_> = probes.into_iter().collect::<Result<_>>()?;
    if let Some(first) = probes.first().filter(|probe| !probe.first_bytes.is_empty()) {
        if let Some(format) = foreign::ForeignFormat::of(first, options).await? {
            return foreign::open(format, kind, &probes, options, storage).await;
        }
        options.foreign.refuse_all(&first.place)?;
    }
    Ok(match common_encoding(&probes)? {
        Encoding::Binary => OpenedTable::Grid(binary::open(kind, probes, options, storage)?),
        _ if options.mc_times_of_files.is_some() => {
            return Err(probes[0].place.problem(NUMBERS_ITSELF));
        }
        Encoding::Text => OpenedTable::Text(TextFiles::open(kind, probes, options, keeper).await?),
        Encoding::Parquet => OpenedTable::Parquet(ParquetFiles::open(kind, probes, options).await?),
    })
}

/// Whether a place is a Zarr store or an export to NetCDF. Any other folder is an error.
async fn holds_exported_arrays(
    place: &Location,
    storage: &crate::storage::Storage,
) -> Result<bool> {
    let is_named_so = || dataset::looks_like_store(&place.to_string());
    match place.local_path().map_or_else(is_named_so, |path| path.is_dir()) {
        false => Ok(dataset::is_exported_file(place, storage).await),
        true if zarr::write::is_store(place).await? => Ok(true),
        true => Err(place.problem("is a folder. Name its files, as in 'folder/*'")),
    }
}

/// The encoding that all files share. An empty file has none, and is left for the reader of the others to
/// report.
fn common_encoding(probes: &[Probe]) -> Result<Encoding> {
    let mut known = probes.iter().filter(|probe| !probe.first_bytes.is_empty());
    let Some(first) = known.next() else { return Ok(Encoding::Binary) };
    let mixed = |place: &Location, encoding: Encoding| {
        let (found, expected) = (encoding.name(), first.encoding().name());
        place.problem(format!(
            "is {found}, but {} is {expected}. The files of one table must have one format",
            first.place
        ))
    };
    match known.find(|probe| probe.encoding() != first.encoding()) {
        Some(other) => Err(mixed(&other.place, other.encoding())),
        None => Ok(first.encoding()),
    }
}
