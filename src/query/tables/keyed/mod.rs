//! A table of many *members*, each with its own header and shape, which *keys* tell apart. That is what
//! `'glue/{ensemble}/corr{channel}.dat*'` opens.
//!
//! [`members`] finds them, without opening them. Before a statement is analysed, [`expand`] puts a `UNION ALL` in
//! the table's place. It has the members that the statement's [`filters`] leave, and [`union`] builds it.

mod expand;
mod filters;
mod members;
mod union;

use std::any::Any;
use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType, ident};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::expressions::Column;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use futures::{StreamExt, TryStreamExt, stream};
use regex::Regex;
use tokio::sync::OnceCell;

pub(crate) use self::expand::{ExpandKeys, expand};
pub(super) use self::members::{open_by_content, open_by_paths};
use super::builders::{FileReader, ReadContext, Table};
use super::scan_method::scan_by_plan_scan;
use crate::formats::{Origin, format_metadata};
use crate::query::GridTable;
use crate::query::rules::calendar;
use crate::storage::{CONCURRENT_REQUESTS, Location};

pub(crate) struct KeyedTable {
    /// The columns of the first member, and then the keys. A statement's own follow from its members.
    schema: SchemaRef,
    /// One row for each member.
    keys: RecordBatch,
    members: Vec<Member>,
    /// The keys that the user has named, whose members must not be analysed as one.
    named_keys: Vec<String>,
    context: ReadContext,
}

struct Member {
    reader: FileReader,
    files: Vec<Location>,
    table: OnceCell<Arc<dyn TableProvider>>,
}

impl Member {
    fn new(reader: FileReader, files: Vec<Location>) -> Self {
        Self { reader, files, table: OnceCell::new() }
    }

    async fn open(&self, context: &ReadContext) -> Table {
        self.table.get_or_try_init(|| self.reader.open(self.files.clone(), context)).await.cloned()
    }

    /// A table with the member's columns: that of a few of its files, unless further files may add some.
    async fn sample(&self, context: &ReadContext) -> Table {
        let is_stored = |table: &Arc<dyn TableProvider>| {
            let grid = table.downcast_ref::<GridTable>().map(GridTable::grid);
            grid.as_deref()
                .and_then(Origin::of)
                .is_some_and(|origin| !matches!(origin, Origin::Loaded(_)))
        };
        let few = self.telling_files();
        if few.len() < self.files.len()
            && let Ok(table) = self.reader.open(few, context).await
            && is_stored(&table)
        {
            return Ok(table);
        }
        self.open(context).await
    }

    /// The first file. Stores may each have another variable, so of these it is the first of each name but for its dates.
    fn telling_files(&self) -> Vec<Location> {
        static DATE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\d{4}[\d_-]*").expect("a valid pattern"));
        if !matches!(self.reader, FileReader::Zarr(_)) {
            return self.files.iter().take(1).cloned().collect();
        }
        let mut names = HashSet::new();
        let is_new =
            |file: &&Location| names.insert(DATE.replace_all(&file.to_string(), "#").into_owned());
        self.files.iter().filter(is_new).cloned().collect()
    }

    fn name(&self) -> String {
        Location::describe(&self.files)
    }
}

impl KeyedTable {
    /// `are_named` says that the keys come from names in braces.
    async fn open(
        keys: RecordBatch,
        members: Vec<Member>,
        are_named: bool,
        context: &ReadContext,
    ) -> Table {
        let context = context.clone().beyond_statement();
        // A damaged member fails only the statements that read it.
        let mut sample = members[0].sample(&context).await;
        for member in &members[1..members.len().min(CONCURRENT_REQUESTS)] {
            if sample.is_err() {
                sample = member.sample(&context).await.or(sample);
            }
        }
        let (sample, key_fields) = (sample?, keys.schema_ref().fields());
        let columns = sample.schema();
        if let Some(key) = key_fields.iter().find(|key| columns.index_of(key.name()).is_ok()) {
            let (files, key) = (members[0].name(), key.name());
            return plan_err!("{files}: has a column '{key}' already. Give {{{key}}} another name");
        }
        let of_any_member = |field: &FieldRef| calendar::in_any_calendar(field).with_nullable(true);
        let fields = columns.fields().iter().map(of_any_member);
        let fields = Vec::from_iter(fields.chain(key_fields.iter().map(|key| Field::clone(key))));
        let mut metadata = format_metadata("keyed");
        metadata.extend(columns.metadata().clone().remove_entry("latticeql.kind"));
        let inner = sample.downcast_ref::<Self>().into_iter().flat_map(|inner| &inner.named_keys);
        let own = key_fields.iter().map(|key| key.name()).filter(|_| are_named);
        let named_keys = own.chain(inner).cloned().collect();
        let schema = Arc::new(Schema::new_with_metadata(fields, metadata));
        Ok(Arc::new(Self { schema, keys, members, named_keys, context }))
    }

    /// The files of all members.
    pub fn locations(&self) -> Vec<Location> {
        self.members.iter().flat_map(|member| member.files.clone()).collect()
    }

    /// The names in braces of the tables that a plan reads.
    pub fn named_keys_in(plan: &LogicalPlan) -> Vec<String> {
        let mut names = Vec::new();
        let _ = plan.apply_with_subqueries(|step| {
            names.extend(
                Self::scanned_by(step).into_iter().flat_map(|table| table.named_keys.clone()),
            );
            Ok(TreeNodeRecursion::Continue)
        });
        names
    }

    /// The table that a step scans, if it is keyed.
    fn scanned_by(step: &LogicalPlan) -> Option<Arc<Self>> {
        let LogicalPlan::TableScan(scan) = step else { return None };
        let table: Arc<dyn Any + Send + Sync> = source_as_provider(&scan.source).ok()?;
        table.downcast().ok()
    }

    /// Opens the members with these numbers, unless they are open.
    fn tables(&self, numbers: &[usize]) -> Result<Vec<Arc<dyn TableProvider>>> {
        let members = || numbers.iter().map(|number| &self.members[*number]);
        if let Some(open) = members().map(|member| member.table.get().cloned()).collect() {
            return Ok(open);
        }
        let opening = Vec::from_iter(members().map(|member| member.open(&self.context)));
        let opening = stream::iter(opening).buffered(CONCURRENT_REQUESTS).try_collect();
        self.context.storage.background.block_on(opening)
    }

    /// Only a session without our rules scans the table itself.
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted = projection
            .map_or(Ok(Schema::clone(&self.schema)), |columns| self.schema.project(columns))?;
        let used = wanted.fields().iter().map(|field| field.name().clone()).collect();
        let rows = self.union(&[], &used, session.config_options())?;
        let mut columns = Vec::new();
        for field in wanted.fields() {
            let (name, found) =
                (field.name(), rows.schema().field_with_unqualified_name(field.name())?);
            if found.data_type() != field.data_type() {
                return plan_err!(
                    "the column '{name}' has other types for other keys. That needs latticeql::register"
                );
            }
            columns.push(ident(name));
        }
        let rows = LogicalPlanBuilder::from(rows).project(columns)?.build()?;
        with_metadata_of(&wanted, session.create_physical_plan(&rows).await?)
    }
}

/// The members have their own headers as metadata, which the table's schema lacks.
fn with_metadata_of(
    schema: &Schema,
    rows: Arc<dyn ExecutionPlan>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let columns = schema.fields().iter().enumerate().map(|(number, field)| {
        ProjectionExpr::new(Arc::new(Column::new(field.name(), number)), field.name().clone())
    });
    Ok(Arc::new(ProjectionExec::try_new_with_schema_metadata(columns, rows, schema)?))
}

impl TableProvider for KeyedTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    scan_by_plan_scan!(KeyedTable);
}

impl fmt::Debug for KeyedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedTable").field("members", &self.members.len()).finish_non_exhaustive()
    }
}
