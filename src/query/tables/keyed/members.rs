//! Finds a table's members and their keys: in paths, in the options `group` and `pattern`, and in the folders of an
//! export.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray,
};
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, ScalarValue, plan_err};

use super::{KeyedTable, Member};
use crate::errors::problem;
use crate::formats::correlator::{CorrelatorOptions, ExportGroups, Kind, files_by_pattern};
use crate::formats::dataset::{ZarrOptions, keyed_groups};
use crate::formats::{hive_partitions, parse_mc_time};
use crate::query::tables::builders::{FileReader, ReadContext, Table};
use crate::storage::{Keyed, Location};

/// These are names, even if they are written in digits.
const TEXT_KEYS: [&str; 3] = ["ensemble", "channel", "replica"];

impl FileReader {
    /// Where the reader takes the `{mc_time}` of each file, if it labels its rows by that.
    fn mc_times_of_files(&mut self) -> Option<&mut Option<Vec<i32>>> {
        match self {
            Self::Correlator(_, options) => Some(&mut options.mc_times_of_files),
            Self::Binary(options) => Some(&mut options.mc_times_of_files),
            Self::Columns(options) => Some(&mut options.mc_times_of_files),
            _ => None,
        }
    }
}

/// Opens the files that some paths have matched.
pub(in crate::query::tables) async fn open_by_paths(
    reader: &FileReader,
    mut files: Keyed<Location>,
    context: &ReadContext,
) -> Table {
    let mut reader = reader.clone();
    let mc_time = files.names.iter().position(|name| name == "mc_time");
    let mc_time = mc_time.filter(|_| reader.mc_times_of_files().is_some());
    files.names.retain(|name| mc_time.is_none() || name != "mc_time");
    if let FileReader::Correlator(_, options) = &mut reader {
        if mc_time.is_some() && options.relabels() {
            return plan_err!(
                "give either {{mc_time}} in the path, or the options mc_time, mc_start and mc_step"
            );
        }
        options.group_keys.clone_from(&files.names);
    }
    let mut labelled = Keyed { names: files.names, matches: Vec::new() };
    for (mut values, file) in files.matches {
        let label = mc_time.map(|at| parse_mc_time(&values.remove(at))).transpose();
        labelled.matches.push((values, (label.map_err(|cause| file.problem(cause))?, file)));
    }
    let members = labelled.grouped().map(|_, files| member_of(reader.clone(), files));
    match &members.matches[..] {
        [(_, only)] if members.names.is_empty() => only.open(context).await,
        _ => table_of(members, context).await,
    }
}

/// A member of files that may each have an `mc_time`.
fn member_of(mut reader: FileReader, mut files: Vec<(Option<i32>, Location)>) -> Member {
    files.sort_by_key(|(mc_time, _)| *mc_time);
    let (mc_times, files): (Vec<_>, _) = files.into_iter().unzip();
    if let Some(labels) = reader.mc_times_of_files() {
        *labels = mc_times.into_iter().collect();
    }
    Member::new(reader, files)
}

/// Opens files whose content has keys. `None` if it has none.
pub(in crate::query::tables) async fn open_by_content(
    reader: &FileReader,
    files: &[Location],
    context: &ReadContext,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let members = match reader {
        FileReader::Zarr(options) => by_group(FileReader::Zarr, options, files, context).await?,
        FileReader::ArrayList(options) => {
            by_group(FileReader::ArrayList, options, files, context).await?
        }
        FileReader::Correlator(kind, options) => {
            match ExportGroups::of(*kind, files, options).await? {
                Some(groups) => {
                    return table_of_export(*kind, options, groups, context).await.map(Some);
                }
                None => by_pattern(*kind, options, files, context).await?,
            }
        }
        _ => None,
    };
    let Some(members) = members else { return Ok(None) };
    table_of(members, context).await.map(Some)
}

async fn by_group(
    reader: fn(ZarrOptions) -> FileReader,
    options: &ZarrOptions,
    stores: &[Location],
    context: &ReadContext,
) -> Result<Option<Keyed<Member>>> {
    let groups = keyed_groups(stores, options, &context.storage).await?;
    Ok(groups.map(|groups| {
        groups.map(|_, (group, stores)| {
            Member::new(reader(ZarrOptions { group, ..options.clone() }), stores)
        })
    }))
}

async fn by_pattern(
    kind: Kind,
    options: &CorrelatorOptions,
    files: &[Location],
    context: &ReadContext,
) -> Result<Option<Keyed<Member>>> {
    let member = |values: &[String], numbers: Vec<usize>| {
        let mut options = options.clone();
        options.foreign.pattern_keys = values.to_vec();
        let mc_time =
            |number: usize| options.mc_times_of_files.as_ref().map(|labels| labels[number]);
        let files =
            numbers.into_iter().map(|number| (mc_time(number), files[number].clone())).collect();
        member_of(FileReader::Correlator(kind, options), files)
    };
    Ok(files_by_pattern(files, options, &context.storage).await?.map(|found| found.map(member)))
}

async fn table_of_export(
    kind: Kind,
    options: &CorrelatorOptions,
    ExportGroups { keys, files }: ExportGroups,
    context: &ReadContext,
) -> Table {
    let (mut options, mut columns) = (options.clone(), Vec::new());
    options.group_keys.extend(files.names.clone());
    for (at, key) in keys.iter().enumerate() {
        let values = files.matches.iter().map(|(values, files)| {
            hive_partitions::parse_value(&values[at], key).map_err(|cause| files[0].problem(cause))
        });
        columns.push(ScalarValue::iter_to_array(values.collect::<Result<Vec<_>>>()?)?);
    }
    let keys = RecordBatch::try_new(Arc::new(Schema::new(keys)), columns)?;
    let members =
        files.map(|_, files| Member::new(FileReader::Correlator(kind, options.clone()), files));
    KeyedTable::open(keys, members.into_items(), false, context).await
}

async fn table_of(members: Keyed<Member>, context: &ReadContext) -> Table {
    let mut columns = Vec::new();
    for (at, name) in members.names.iter().enumerate() {
        let texts = members.matches.iter().map(|(values, _)| values[at].as_str());
        let values = if name == "mc_time" {
            let parse = |(text, (_, member)): (_, &(_, Member))| {
                parse_mc_time(text).map_err(|cause| problem(member.name(), cause))
            };
            Arc::new(Int32Array::from(
                texts.zip(&members.matches).map(parse).collect::<Result<Vec<_>>>()?,
            ))
        } else {
            typed(name, &Vec::from_iter(texts))
        };
        columns.push((name, values, false));
    }
    let keys = RecordBatch::try_from_iter_with_nullable(columns)?;
    KeyedTable::open(keys, members.into_items(), true, context).await
}

/// A key is a number if all its values are plainly written so, and no two of them become the same.
fn typed(name: &str, texts: &[&str]) -> ArrayRef {
    let is_plain = |text: &&str| {
        let digits = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
        let are_digits =
            |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        are_digits(whole)
            && are_digits(fraction)
            && (whole == "0" || !whole.starts_with('0'))
            && digits.len() <= 16
    };
    let floats = Vec::from_iter(texts.iter().copied().filter(is_plain).flat_map(str::parse::<f64>));
    // Adding zero makes one number of 0 and -0.
    let distinct = HashSet::<_>::from_iter(floats.iter().map(|number| (number + 0.0).to_bits()));
    let are_numbers =
        floats.len() == texts.len() && distinct.len() == HashSet::<_>::from_iter(texts).len();
    match texts.iter().map(|text| text.parse()).collect::<Result<Vec<i64>, _>>() {
        _ if !are_numbers || TEXT_KEYS.contains(&name) => {
            Arc::new(StringArray::from(texts.to_vec()))
        }
        Ok(integers) => Arc::new(Int64Array::from(integers)),
        Err(_) => Arc::new(Float64Array::from(floats)),
    }
}
