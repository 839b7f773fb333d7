//! Presents a scan to DataFusion as a file scan.
//!
//! A cluster splits only a `FileScanConfig` among its tasks; it would run all of any other leaf in every
//! task. So each partition here is one "file", whose byte range is a range of parts.

use std::any::Any;
use std::fmt::{self, Debug};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileOpenFuture, FileOpener, FileScanConfig, FileScanConfigBuilder, FileSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr};
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan};
use futures::FutureExt;
use futures::stream::BoxStream;
use object_store::ObjectStore;

use super::dynamic_filters::DynamicFilters;
use super::meter::StatementMeter;
use crate::grid::{Counter, Meter};

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Rows that come in numbered parts, any range of which can be read by itself.
pub(crate) trait PartitionedScan: Any + Debug + Send + Sync {
    fn schema(&self) -> SchemaRef;
    /// The one word that `EXPLAIN` shows as the file type.
    fn format(&self) -> &'static str;
    /// The `key=value` items that `EXPLAIN` shows.
    fn details(&self) -> Vec<String>;
    fn read(self: Arc<Self>, parts: Range<usize>, meter: Arc<dyn Meter>) -> Result<Batches>;

    /// Whether a dynamic filter on the scan's columns could spare it some reading.
    fn takes_dynamic_filter(&self, _hint: &Arc<dyn PhysicalExpr>) -> bool {
        false
    }

    /// Like [`Self::read`], but may leave out rows that do not pass the dynamic filters.
    fn read_with(
        self: Arc<Self>,
        parts: Range<usize>,
        meter: Arc<dyn Meter>,
        _: DynamicFilters,
    ) -> Result<Batches> {
        self.read(parts, meter)
    }
}

/// A plan with one partition for each range of parts.
pub(crate) fn plan(
    session: &dyn Session,
    parts: Arc<dyn PartitionedScan>,
    partitions: Vec<Range<usize>>,
    statistics: Option<Statistics>,
    orderings: Vec<LexOrdering>,
) -> Arc<dyn ExecutionPlan> {
    let unknown = || Statistics::new_unknown(&parts.schema());
    let statistics = statistics.unwrap_or_else(unknown);
    let is_single = partitions.len() == 1;
    let groups = partitions.into_iter().map(|range| {
        let file = PartitionedFile::new_with_range(
            "parts".to_owned(),
            range.end as u64,
            range.start as i64,
            range.end as i64,
        );
        let group = FileGroup::new(vec![file]);
        if is_single { group.with_statistics(Arc::new(statistics.clone())) } else { group }
    });
    let groups = groups.collect();
    let metrics = ExecutionPlanMetricsSet::new();
    let meter = Arc::new(StatementMeter::new(session, Some(metrics.clone())));
    let source = PartSource {
        schema: parts.schema().into(),
        parts,
        metrics,
        meter,
        hints: DynamicFilters::default(),
    };
    let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
        .with_file_groups(groups)
        .with_statistics(statistics)
        .with_output_ordering(orderings)
        .with_preserve_order(true);
    DataSourceExec::from_data_source(config.build())
}

pub(crate) fn config_of(plan: &dyn ExecutionPlan) -> Option<&FileScanConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// The parts that a plan reads, if it is one of ours.
pub(crate) fn parts_of(plan: &dyn ExecutionPlan) -> Option<&Arc<dyn PartitionedScan>> {
    Some(&config_of(plan)?.file_source().downcast_ref::<PartSource>()?.parts)
}

/// The range of parts in each partition that one of our plans still has.
#[cfg(feature = "cluster")]
pub(crate) fn ranges_of(plan: &dyn ExecutionPlan) -> Option<Vec<Range<usize>>> {
    let range = |group: &FileGroup| match group.files() {
        [file] => Some(file.range().0 as usize..file.range().1 as usize),
        _ => None,
    };
    config_of(plan)?.file_groups.iter().map(range).collect()
}

/// Partitions of one part each.
pub(crate) fn one_part_each(parts: usize) -> Vec<Range<usize>> {
    (0..parts).map(|part| part..part + 1).collect()
}

/// Statistics that only guess the number of rows.
pub(crate) fn estimated_statistics(schema: &SchemaRef, rows: Option<usize>) -> Statistics {
    use datafusion::common::stats::Precision;
    Statistics::new_unknown(schema)
        .with_num_rows(rows.map_or(Precision::Absent, Precision::Inexact))
}

#[derive(Clone)]
struct PartSource {
    parts: Arc<dyn PartitionedScan>,
    schema: TableSchema,
    metrics: ExecutionPlanMetricsSet,
    meter: Arc<dyn Meter>,
    hints: DynamicFilters,
}

impl FileOpener for PartSource {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let (start, end) = file.range();
        self.meter.add(Counter::BytesRead, 0);
        let batches = self.parts.clone().read_with(
            start as usize..end as usize,
            self.meter.clone(),
            self.hints.clone(),
        );
        Ok(std::future::ready(batches).boxed())
    }
}

impl FileSource for PartSource {
    fn create_file_opener(
        &self,
        _: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        _: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        Ok(Arc::new(self.clone()))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, _: usize) -> Arc<dyn FileSource> {
        Arc::new(self.clone())
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        self.parts.format()
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.parts.details().iter().try_for_each(|detail| match format {
            // That format takes each line for a detail of its own, and sorts them.
            DisplayFormatType::TreeRender => {
                writeln!(f, "{}", Vec::from_iter(detail.split_whitespace()).join(" "))
            }
            _ => write!(f, ", {detail}"),
        })
    }

    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        let none = FilterPushdownPropagation::with_parent_pushdown_result(vec![
            PushedDown::No;
            filters.len()
        ]);
        let mut hinted = self.clone();
        hinted
            .hints
            .0
            .extend(filters.into_iter().filter(|filter| self.parts.takes_dynamic_filter(filter)));
        Ok(if hinted.hints.0.len() > self.hints.0.len() {
            none.with_updated_node(Arc::new(hinted))
        } else {
            none
        })
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.hints.0.iter().apply_until_stop(visit)
    }
}
