//! Binds a scan of rows, by inferring the grid that they form. The result is cached under the version of
//! the rows.

use std::sync::{Arc, OnceLock, Weak};

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{TableScan, ident};
use tokio::sync::OnceCell;

use super::stored_rows::StoredRows;
use super::{Declined, Slice, decline};
use crate::formats::correlator::{Kind, TextPieces};
use crate::formats::dataset::COORDINATE_KEY;
use crate::formats::parquet::ParquetPieces;
use crate::grid::Grid;
use crate::grid::from_rows::{
    AxisCandidates, HAS_ROW, InferredGrid, Pieces, PiecewiseTable, nesting, placing,
};
use crate::query::scan::grid::ScanRequest;
use crate::query::scan::meter::StatementMeter;
use crate::query::settings::{Settings, budget, cache_handle};
use crate::storage::StatementCache;

/// What is known of one version of a table's rows.
#[derive(Default)]
struct CachedInference {
    /// The pieces of the table's files. A table in memory has none here, so that it is not kept alive.
    pieces: OnceCell<Arc<dyn Pieces>>,
    arrays: OnceLock<Vec<Weak<dyn Array>>>,
    in_order: OnceCell<Option<InferredGrid>>,
    placed: OnceCell<Option<InferredGrid>>,
}

struct GridInference {
    table: Arc<dyn TableProvider>,
    stored: StoredRows,
    keeper: StatementCache,
    cached: Arc<CachedInference>,
}

pub(super) async fn bind(scan: &TableScan, state: &SessionState) -> Result<Slice> {
    let inferring = async { GridInference::new(scan, state).await?.grid(state).await };
    // A plan that reads the rows instead meets the same error, if it needs that part of them.
    let grid = Declined::catch(inferring.await).unwrap_or(Err(Declined::RowsAreNoGrid))?;
    let has_holes = grid.schema().fields().len() > scan.source.schema().fields().len();
    let holes = has_holes.then(|| ident(HAS_ROW));
    let filters = holes.into_iter().chain(scan.filters.iter().cloned().map(unnormalize_col));
    let columns = scan.projected_schema.fields().iter().map(|field| ident(field.name())).collect();
    Slice { columns, ..Slice::whole(Arc::new(grid)) }
        .filtered(filters.collect(), state.execution_props())
}

/// Whether to bind a scan that only passes rows on. Files are not read to their end for the sake of their
/// first rows, or twice for the sake of all.
pub(crate) async fn serves_scan(
    scan: &TableScan,
    wanted: &ScanRequest<'_>,
    state: &SessionState,
) -> bool {
    let is_filtered = !scan.filters.is_empty() || !wanted.filters.is_empty();
    let is_repeated = Settings::of(state.config_options()).reads_often;
    if wanted.limit.is_none() && (is_filtered || is_repeated) {
        return true;
    }
    let inference = GridInference::new(scan, state).await;
    inference.is_ok_and(|inference| {
        inference.cached.in_order.initialized() || inference.table.is::<MemTable>()
    })
}

impl GridInference {
    async fn new(scan: &TableScan, state: &SessionState) -> Result<Self> {
        let table = source_as_provider(&scan.source)?;
        let keeper =
            cache_handle(state)?.ok_or_else(|| plan_datafusion_err!("no rows are kept"))?;
        let stored = StoredRows::of(&*table, state).await?;
        let cached: Arc<CachedInference> = stored.cache_entry(&*table, &keeper).await?;
        cached.arrays.get_or_init(|| stored.arrays());
        Ok(Self { table, stored, keeper, cached })
    }

    async fn grid(&self, state: &SessionState) -> Result<Grid> {
        let rows = self.rows(state).await?;
        let choices = candidates(&rows);
        let Some(first) = choices.first().filter(|_| !rows.pieces.lengths().is_empty()) else {
            return decline(Declined::RowsAreNoGrid);
        };
        let in_order =
            self.cached.in_order.get_or_try_init(|| infer_from_ordered_rows(&rows, &choices));
        let inferred = match in_order.await? {
            None if self.cached.placed.initialized() || self.pays_to_place(&rows, first, state) => {
                self.cached
                    .placed
                    .get_or_try_init(|| placing::infer(&rows, first, &self.keeper))
                    .await?
            }
            None => return decline(Declined::RowsOutOfOrder),
            in_order => in_order,
        };
        let grid = inferred.as_ref().ok_or(Declined::RowsAreNoGrid)?.grid(&rows)?;
        // A column that merely happens to depend on one axis is no coordinate.
        let is_result = |column: &usize| {
            let field = rows.schema.field(*column);
            !first.are_known
                && !field.metadata().contains_key(COORDINATE_KEY)
                && grid.axes().iter().all(|axis| axis.name != *field.name())
        };
        let results = (0..rows.schema.fields().len()).filter(is_result).collect();
        Ok(grid.with_results(results))
    }

    async fn rows(&self, state: &SessionState) -> Result<PiecewiseTable> {
        let (schema, cores) = (self.table.schema(), budget(state).cores);
        let meter = Arc::new(StatementMeter::new(state, None));
        let open = async {
            Result::<Arc<dyn Pieces>>::Ok(match &self.stored {
                StoredRows::Text(files) => Arc::new(
                    TextPieces::open(files.clone(), &self.keeper, cores, meter.clone()).await?,
                ) as Arc<dyn Pieces>,
                StoredRows::Parquet(files) => {
                    Arc::new(ParquetPieces::open(schema.clone(), files.clone()).await?)
                }
                StoredRows::Memory(batches) => Arc::new(batches.clone()),
            })
        };
        let pieces = match self.stored {
            StoredRows::Memory(_) => open.await?,
            _ => self.cached.pieces.get_or_try_init(|| open).await?.clone(),
        };
        // Without a stamp, the findings last for this statement.
        let findings = self.keeper.get("", "", std::future::ready(Ok(None))).await?;
        Ok(PiecewiseTable { name: self.stored.name(), schema, pieces, meter, cores, findings })
    }

    /// Whether to copy unordered rows into their cells. A copy on disk is worth making only for many
    /// passes.
    fn pays_to_place(
        &self,
        rows: &PiecewiseTable,
        candidates: &AxisCandidates,
        state: &SessionState,
    ) -> bool {
        let axes = if candidates.are_known { &candidates.axes[..] } else { &[] };
        let width =
            |column: usize| rows.schema.field(column).data_type().primitive_width().unwrap_or(32);
        let row_bytes: usize = placing::copied_columns(rows, axes).into_iter().map(width).sum();
        let bytes = rows.pieces.lengths().iter().sum::<usize>().saturating_mul(row_bytes);
        Settings::of(state.config_options()).reads_often || bytes <= self.keeper.memory.capacity()
    }
}

async fn infer_from_ordered_rows(
    rows: &PiecewiseTable,
    choices: &[AxisCandidates],
) -> Result<Option<InferredGrid>> {
    for candidates in choices {
        if let Some(inferred) = nesting::infer(rows, candidates).await? {
            return Ok(Some(inferred));
        }
    }
    Ok(None)
}

/// The index columns of a table of correlators, VEVs or operators.
pub(crate) fn index_columns(schema: &Schema) -> Option<Vec<usize>> {
    let find =
        |name| schema.fields().iter().position(|field| field.name().eq_ignore_ascii_case(name));
    let of_kind =
        |kind: Kind| find(kind.value_column()).and(kind.index_columns().map(find).collect());
    Kind::ALL.into_iter().find_map(of_kind)
}

/// The sets of columns that may be the axes, likeliest first. Names and metadata only say what to try.
fn candidates(rows: &PiecewiseTable) -> Vec<AxisCandidates> {
    let field = |column: &usize| rows.schema.field(*column);
    let is_plain = |data_type: &DataType| {
        data_type.is_primitive() || data_type.is_string() || *data_type == DataType::Boolean
    };
    let plain =
        (0..rows.schema.fields().len()).filter(|column| rows.pieces.derived(*column).is_none());
    let plain: Vec<_> = plain.filter(|column| is_plain(field(column).data_type())).collect();
    if let Some(axes) =
        index_columns(&rows.schema).filter(|axes| axes.iter().all(|column| plain.contains(column)))
    {
        let labels =
            plain.into_iter().filter(|column| !field(column).data_type().is_floating()).collect();
        return vec![AxisCandidates { axes, are_known: true, labels }];
    }
    let marked = plain
        .iter()
        .copied()
        .filter(|column| field(column).metadata().contains_key(COORDINATE_KEY));
    let mut choices = vec![marked.collect(), plain];
    choices.retain(|columns| !columns.is_empty());
    choices.dedup();
    choices
        .into_iter()
        .map(|columns| AxisCandidates { axes: columns.clone(), are_known: false, labels: columns })
        .collect()
}
