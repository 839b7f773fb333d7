//! `COPY` to files, to Zarr and to NetCDF, and `INSERT INTO` a Zarr table.
//!
//! A session has one Parquet format, and it is the host's. So an analyser rule takes over the
//! statements that read our tables or write arrays, and leaves all others to DataFusion.

mod arrays;
mod dense;
mod dimensions;
mod files;
mod gather;
mod inputs;
pub(crate) mod labelled;
mod output_file;
mod parquet;
mod staging;

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{GetExt, Result, TableReference, plan_err};
use datafusion::datasource::file_format::arrow::ArrowFormat;
use datafusion::datasource::file_format::{DefaultFileType, FileFormat, FileFormatFactory};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::{CopyTo, InsertOp};
use datafusion::logical_expr::{DmlStatement, LogicalPlan, LogicalPlanBuilder, WriteOp};
use datafusion::optimizer::AnalyzerRule;

use self::arrays::ArrayFormat;
use self::inputs::StatementInputs;
use self::output_file::OutputFile;
#[cfg(feature = "cluster")]
pub(crate) use self::parquet::on_cluster::WRITE_PARQUET;
use crate::query::rules::reach::Reach;
use crate::query::rules::workarounds::{disputed_keys, with_agreed_metadata};
use crate::query::scan::bytes_of;
use crate::query::settings::{is_on_cluster, storage};
use crate::query::{ComputedTable, GridTable};
use crate::storage::{Location, redact};
use crate::warnings::warning;

/// Why a cluster's client writes an export by itself.
pub(crate) const LOCAL_WRITE: &str = "executors write only a folder of Parquet files, without PARTITIONED BY, of the filtered or computed rows of one of latticeql's tables";

fn notice_if_on_cluster(state: &SessionState) {
    if is_on_cluster(state) {
        warning!("the writing runs on this machine, not on the cluster: {LOCAL_WRITE}");
    }
}

pub(crate) fn register(state: &mut SessionState, reach: Reach) -> Result<()> {
    state.add_analyzer_rule(Arc::new(ChooseSink(reach)));
    let endings = [
        ("zarr", ArrayFormat::Zarr),
        ("netcdf", ArrayFormat::Netcdf),
        ("nc", ArrayFormat::Netcdf),
        ("nc4", ArrayFormat::Netcdf),
    ];
    for (ending, format) in endings {
        if state.get_file_format_factory(ending).is_none() {
            state.register_file_format(Arc::new(ArrayFormatFactory { ending, format }), true)?;
        }
    }
    Ok(())
}

/// The total of the counts that a `COPY` or an `INSERT` returns.
pub(crate) fn written_rows(result: &[RecordBatch]) -> u64 {
    let counts =
        result.iter().filter_map(|batch| batch.columns().first()?.as_primitive_opt::<UInt64Type>());
    counts.flat_map(|counts| counts.iter().flatten()).sum()
}

/// Publishes bytes that were made of a `COPY`'s rows as its file.
pub(crate) async fn write_whole(state: &SessionState, copy: &CopyTo, bytes: Vec<u8>) -> Result<()> {
    let target = storage(state, None)?.locate(&copy.output_url)?;
    StatementInputs::of(&copy.input)?.check_no_overlap(&target, false)?;
    let mut output = OutputFile::new(&target)?;
    let written = output.write(bytes).await;
    output.finish(written).await.map(drop)
}

#[derive(Debug)]
struct ChooseSink(Reach);

impl AnalyzerRule for ChooseSink {
    fn name(&self) -> &str {
        "latticeql_choose_sink"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan
            .transform_down(|plan| {
                Ok(our_sink(&plan, self.0)?.map_or(Transformed::no(plan), Transformed::yes))
            })?
            .data)
    }
}

/// Replaces a `COPY` or an `INSERT` of ours by a scan of a one-row table of the count, which does the
/// writing when it runs.
fn our_sink(plan: &LogicalPlan, reach: Reach) -> Result<Option<LogicalPlan>> {
    let schema = plan.schema().inner().clone();
    let counted = {
        let schema = schema.clone();
        move |rows: usize| {
            Ok(RecordBatch::try_new(
                schema.clone(),
                vec![Arc::new(UInt64Array::from(vec![rows as u64]))],
            )?)
        }
    };
    let (name, table) = match plan {
        LogicalPlan::Copy(copy) => {
            let (inputs, format) = (StatementInputs::of(&copy.input)?, copy.file_type.get_ext());
            let array_format = ArrayFormatFactory::format_of(copy);
            let is_known = ["parquet", "csv", "json", "arrow"].contains(&format.as_str());
            let is_ours = is_known && (inputs.reads_our_data || reach == Reach::Everything);
            if array_format.is_none() && !is_ours {
                Location::parse_local(&copy.output_url)
                    .iter()
                    .filter(|_| inputs.reads_our_table)
                    .try_for_each(|target| inputs.check_no_overlap(target, false))?;
                return Ok(None);
            }
            if copy.input.schema().fields().is_empty() {
                return plan_err!("the query has no columns to write. Begin it with SELECT *");
            }
            let input = copy.input.as_ref().clone();
            let (name, mut copy) =
                (format!("write {format} to {}", redact(&copy.output_url)), copy.clone());
            if !disputed_keys(&input).is_empty() {
                copy.input = with_agreed_metadata(input.clone())?.into();
            }
            let write = move |state| {
                let (copy, inputs, counted) = (copy.clone(), inputs.clone(), counted.clone());
                async move {
                    let state = in_storage_order(state);
                    counted(match array_format {
                        Some(format) => {
                            notice_if_on_cluster(&state);
                            arrays::copy(&state, &copy, &inputs, format).await?
                        }
                        None => files::copy(&state, &copy, &inputs).await?,
                    })
                }
            };
            (name, ComputedTable::new(schema, write).reading(vec![input]))
        }
        LogicalPlan::Dml(DmlStatement {
            target,
            op: WriteOp::Insert(op),
            input,
            table_name,
            ..
        }) => {
            let Some(table) =
                source_as_provider(target).ok().filter(|table| table.is::<GridTable>())
            else {
                return Ok(None);
            };
            if *op != InsertOp::Append {
                return plan_err!(
                    "{op} is not supported on this table; COPY with overwrite 'true' replaces a store"
                );
            }
            let input = input.clone();
            let write = move |state| {
                let (table, input, counted) = (table.clone(), input.clone(), counted.clone());
                async move {
                    notice_if_on_cluster(&state);
                    counted(arrays::append(&in_storage_order(state), table.as_ref(), &input).await?)
                }
            };
            (format!("append to {}", redact(table_name.table())), ComputedTable::new(schema, write))
        }
        _ => return Ok(None),
    };
    let scan = LogicalPlanBuilder::scan(
        TableReference::bare(name),
        provider_as_source(Arc::new(table)),
        None,
    )?;
    let count = datafusion::logical_expr::col("count").alias("count");
    scan.project([count])?.build().map(Some)
}

fn in_storage_order(mut state: SessionState) -> SessionState {
    state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
    state
}

/// Lets the SQL planner accept a format of arrays, after `STORED AS` or as an ending. The rule above does the writing.
#[derive(Debug)]
struct ArrayFormatFactory {
    ending: &'static str,
    format: ArrayFormat,
}

impl ArrayFormatFactory {
    fn format_of(copy: &CopyTo) -> Option<ArrayFormat> {
        let factory =
            copy.file_type.as_any().downcast_ref::<DefaultFileType>()?.as_format_factory();
        (factory.as_ref() as &dyn Any).downcast_ref().map(|factory: &Self| factory.format)
    }
}

impl GetExt for ArrayFormatFactory {
    fn get_ext(&self) -> String {
        self.ending.to_owned()
    }
}

impl FileFormatFactory for ArrayFormatFactory {
    fn create(
        &self,
        _: &dyn datafusion::catalog::Session,
        _: &HashMap<String, String>,
    ) -> Result<Arc<dyn FileFormat>> {
        plan_err!(
            "arrays are no list of files; read them with read_zarr or {}",
            self.format.clause()
        )
    }

    /// Must return some format, and DataFusion never asks for it.
    fn default(&self) -> Arc<dyn FileFormat> {
        Arc::new(ArrowFormat)
    }
}
