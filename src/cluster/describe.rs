//! Describes one of our tables in a plan, so that another process can open the same one.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use datafusion_proto::logical_plan::AsLogicalPlan;
use datafusion_proto::protobuf::LogicalPlanNode;
use serde::{Deserialize, Serialize};

use super::Codecs;
use crate::formats::Origin;
use crate::grid::ops::SmallTable;
use crate::query::bind::view::is_grid;
use crate::query::partitioned_task::{PartitionedTask, Portion};
use crate::query::tables::builders::FileReader;
use crate::query::{ComputedTable, DerivedTable, GridTable, RowTable};
use crate::storage::{Address, Location};

/// The most bytes of a table that is sent with the plan. Ballista's messages hold 16 MB.
const MAX_ROW_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum TableDescription {
    Files(Files),
    /// The grid that this step gives.
    Derived(Blob),
    /// A join's small table, as an Arrow stream.
    Rows(Blob),
    Shares {
        task: String,
        arguments: serde_json::Value,
        inputs: Vec<Blob>,
        parts: Vec<Portion>,
        rows: usize,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Files {
    pub reader: Box<FileReader>,
    pub places: Vec<Address>,
    /// For each location, text that changes with its content.
    pub versions: Vec<String>,
    pub is_grid: bool,
}

/// A protobuf message as text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Blob(String);

impl Blob {
    pub fn new(message: &impl prost::Message) -> Self {
        Self(BASE64_STANDARD.encode(message.encode_to_vec()))
    }

    fn of_rows(rows: &RecordBatch) -> Result<Self> {
        let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
        writer.write(rows)?;
        let bytes = writer.into_inner()?;
        match bytes.len() <= MAX_ROW_BYTES {
            true => Ok(Self(BASE64_STANDARD.encode(bytes))),
            false => exec_err!("one of its tables is too large to be sent with the plan"),
        }
    }

    pub fn rows(&self) -> Result<RecordBatch> {
        let bytes = BASE64_STANDARD.decode(&self.0).unwrap_or_default();
        let rows = StreamReader::try_new(&bytes[..], None)?.next().transpose()?;
        rows.ok_or_else(|| exec_datafusion_err!("the plan is damaged: a table has no rows"))
    }

    pub fn read<T: prost::Message + Default>(&self) -> Result<T> {
        let bytes = BASE64_STANDARD.decode(&self.0).unwrap_or_default();
        T::decode(&bytes[..]).map_err(|error| exec_datafusion_err!("the plan is damaged: {error}"))
    }

    fn of_plan(plan: &LogicalPlan, codecs: &Codecs) -> Result<Self> {
        Ok(Self::new(&LogicalPlanNode::try_from_logical_plan(plan, codecs.logical().as_ref())?))
    }

    /// Decodes a logical plan. Its tables are described, and not yet open.
    pub fn plan(&self, ctx: &TaskContext, codecs: &Codecs) -> Result<LogicalPlan> {
        self.read::<LogicalPlanNode>()?.try_into_logical_plan(ctx, codecs.logical().as_ref())
    }
}

pub(super) fn is_ours(table: &dyn TableProvider) -> bool {
    is_grid(table)
        || table.is::<RowTable>()
        || table.is::<PartitionedTask>()
        || table.is::<ComputedTable>()
}

/// The plans that a table's description holds.
pub(super) fn nested_plans(table: &dyn TableProvider) -> Vec<LogicalPlan> {
    let step = table.downcast_ref::<DerivedTable>().map(|derived| vec![derived.original().clone()]);
    step.or_else(|| Some(table.downcast_ref::<PartitionedTask>()?.inputs.clone()))
        .unwrap_or_default()
}

/// Describes a table. Fails, with the reason, if no other process can open it.
pub(super) fn describe(table: &dyn TableProvider, codecs: &Codecs) -> Result<TableDescription> {
    let plans = nested_plans(table)
        .iter()
        .map(|plan| Blob::of_plan(plan, codecs))
        .collect::<Result<Vec<_>>>()?;
    if let Some(PartitionedTask { task, arguments, portions: parts, rows, .. }) =
        table.downcast_ref()
    {
        let (task, arguments, parts) = (task.name.to_owned(), arguments.clone(), parts.clone());
        return Ok(TableDescription::Shares { task, arguments, inputs: plans, parts, rows: *rows });
    }
    let grid = table.downcast_ref::<GridTable>().map(GridTable::grid);
    if let Some(rows) = grid.as_deref().and_then(SmallTable::rows_of) {
        return Blob::of_rows(rows).map(TableDescription::Rows);
    }
    plans.into_iter().next().map_or_else(
        || files_of(table).map(TableDescription::Files),
        |plan| Ok(TableDescription::Derived(plan)),
    )
}

pub(super) fn files_of(table: &dyn TableProvider) -> Result<Files> {
    let grid = table.downcast_ref::<GridTable>().map(GridTable::grid);
    let origin = grid.as_deref().and_then(Origin::of);
    let (reader, identities): (_, Vec<(Location, String)>) = if let Some(rows) =
        table.downcast_ref::<RowTable>()
    {
        (FileReader::Correlator(rows.kind, rows.options.clone()), rows.identities())
    } else if let Some(Origin::Binary(files)) = origin {
        (FileReader::Correlator(files.kind, files.options.clone()), files.identities())
    } else if let Some(Origin::LaidOut(files)) = origin {
        (FileReader::Binary(files.options.clone()), files.identities())
    } else if let Some(Origin::Zarr(stores)) = origin {
        (FileReader::Zarr(stores.pinned_options()), stores.identities())
    } else {
        return exec_err!(
            "validation, analysis and exports reach a cluster only from a session of latticeql::cluster::connect, and not from within each other"
        );
    };
    let address = |(location, _): &(Location, String)| {
        location.address().ok_or_else(|| {
            location.problem("is in this process's memory, or its URL holds credentials")
        })
    };
    let locations = identities.iter().map(address).collect::<Result<_>>()?;
    Ok(Files {
        reader: Box::new(reader),
        places: locations,
        versions: identities.into_iter().map(|(_, version)| version).collect(),
        is_grid: grid.is_some(),
    })
}

/// Every table that a plan scans.
pub(super) fn tables_of(plan: &LogicalPlan) -> Result<Vec<Arc<dyn TableProvider>>> {
    let mut tables = Vec::new();
    plan.apply_with_subqueries(|plan| {
        if let LogicalPlan::TableScan(scan) = plan {
            tables.push(datafusion::datasource::source_as_provider(&scan.source)?);
        }
        Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
    })?;
    Ok(tables)
}

/// A plan with its tables replaced by these, in the order of [`tables_of`].
pub(super) fn with_tables(
    plan: LogicalPlan,
    tables: Vec<Arc<dyn TableProvider>>,
) -> Result<LogicalPlan> {
    use datafusion::common::tree_node::Transformed;
    let mut tables = tables.into_iter().map(datafusion::datasource::provider_as_source);
    let replaced = plan.transform_down_with_subqueries(|plan| match plan {
        LogicalPlan::TableScan(mut scan) => {
            scan.source = tables.next().unwrap_or(scan.source);
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(replaced?.data)
}

/// Fails unless a plan within a table's description reads back as it is. DataFusion's encoding
/// drops a few details silently, such as a scan's limit.
pub(super) fn check_faithful(plan: &LogicalPlan, ctx: &TaskContext, codecs: &Codecs) -> Result<()> {
    let text = |plan: &LogicalPlan| plan.display_indent_schema().to_string();
    match text(&Blob::of_plan(plan, codecs)?.plan(ctx, codecs)?) == text(plan) {
        true => Ok(()),
        false => exec_err!("its query cannot be sent unchanged"),
    }
}
