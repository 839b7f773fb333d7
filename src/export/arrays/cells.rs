//! A query's result as dimensions and cells, whether it is a grid already or rows in any order.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::spool::Spool;
use crate::export::dense::DenseQuery;
use crate::export::dimensions::{Dimension, chosen_dims, is_coordinate, unique_keys};
use crate::formats::correlator::Kind;
use crate::formats::zarr::write::ArrayWriter;
use crate::grid::{Labels, Positions};
use crate::query::bind::grid_rows::GridRows;
use crate::query::bind::infer_grid::index_columns;
use crate::query::bind::view::is_grid;
use crate::query::settings::budget;

pub(super) struct ResultCells {
    pub schema: SchemaRef,
    pub dimensions: Vec<Dimension>,
    pub rows: usize,
    /// For each column that labels one dimension without being its coordinate, that dimension.
    labelled: Vec<Option<usize>>,
    /// Columns that turn out to be the same along a dimension, each with that dimension.
    static_columns: Vec<(usize, usize)>,
    pub source: CellSource,
}

pub(super) enum CellSource {
    Grid(Arc<DenseQuery>),
    Rows(Spool),
}

impl ResultCells {
    /// Finds a query's dimensions. `dims` names the columns that are such; a grid, a correlator table
    /// and an aggregate know their own.
    pub async fn of_query(
        state: &SessionState,
        plan: &LogicalPlan,
        dims: Option<&[String]>,
    ) -> Result<Self> {
        Self::new(state, plan, dims, false).await
    }

    /// Like [`Self::of_query`], but runs the query at once, and puts its coordinates in rising order.
    pub async fn spooled(
        state: &SessionState,
        plan: &LogicalPlan,
        dims: &[String],
    ) -> Result<Self> {
        Self::new(state, plan, Some(dims), true).await
    }

    async fn new(
        state: &SessionState,
        plan: &LogicalPlan,
        dims: Option<&[String]>,
        spools: bool,
    ) -> Result<Self> {
        let schema = plan.schema().inner().clone();
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let (chosen, kind) = (chosen_dims(&names, dims)?, Kind::of_schema(&schema));
        // Correlators that were stored as rows get their usual axes, however those were nested.
        let is_of_rows = spools || kind.is_some() && !reads_a_grid(plan)?;
        let rows = if is_of_rows { None } else { GridRows::of(state, plan).await? };
        let column_axes: Vec<_> = rows
            .iter()
            .flat_map(|rows| (0..names.len()).map(|column| rows.labelled_axis(column)))
            .collect();
        let usual = match &rows {
            Some(rows) => DenseQuery::usual_dims(rows, &names),
            None => kind.and(index_columns(&schema)).or_else(|| unique_keys(plan).next()),
        };
        if let Some(rows) = rows.filter(|rows| rows.is_dense)
            && let Some((dense, dimensions)) = DenseQuery::new(rows, &names, chosen.as_deref())?
        {
            let labelled =
                (0..names.len()).map(|column| dense.labelled_dimension(column)).collect();
            let (rows, source) = (dense.cells(), CellSource::Grid(Arc::new(dense)));
            return Ok(Self {
                schema,
                dimensions,
                rows,
                labelled,
                static_columns: Vec::new(),
                source,
            });
        }
        let Some(columns) = chosen.or(usual) else {
            return plan_err!(
                "these rows are no grid, so name their dimensions, as in OPTIONS (dims 'time,x,y')"
            );
        };
        let labelled = |column: usize| {
            let by_grid = |&key: &usize| {
                column_axes
                    .get(column)
                    .is_some_and(|axis| axis.is_some() && *axis == column_axes[key])
            };
            let by_kind = |&key: &usize| {
                kind.is_some_and(|kind| kind.axis_column(names[column]) == Some(names[key]))
            };
            // Two dimensions may come from one axis, and then neither determines its other columns.
            let mut keys =
                columns.iter().enumerate().filter(|(_, key)| by_grid(key) || by_kind(key));
            keys.next()
                .filter(|_| dims.is_none() || (keys.next().is_none() && kind.is_some()))
                .map(|(dimension, _)| dimension)
        };
        let labelled = (0..names.len()).map(labelled).collect();
        let (spool, dimensions) = Spool::new(state, plan, &columns).await?;
        let (rows, source) = (spool.rows, CellSource::Rows(spool));
        Ok(Self { schema, dimensions, rows, labelled, static_columns: Vec::new(), source })
    }

    /// Compares what all files of a table repeat, so that it is written once.
    pub async fn with_static_columns(mut self, state: &SessionState) -> Result<Self> {
        if let CellSource::Grid(dense) = &self.source {
            self.static_columns = super::static_columns::find(dense, state).await?;
        }
        Ok(self)
    }

    pub fn is_coordinate(&self, column: usize) -> bool {
        self.labelled[column].is_some()
            || is_coordinate(column, self.schema.field(column), &self.dimensions, None)
    }

    pub fn labels(&self, axis: usize) -> Result<ArrayRef> {
        let Dimension { labels, len, .. } = &self.dimensions[axis];
        labels.clone().map_or_else(|| Labels::POSITIONS.take(&Positions::from(0..*len)), Ok)
    }

    /// The dimensions along which a column varies.
    pub fn axes_of(&self, column: usize) -> Vec<usize> {
        match (self.labelled[column], &self.source) {
            (Some(dimension), _) => vec![dimension],
            (None, CellSource::Grid(dense)) => {
                let mut axes = dense.varies_along(column);
                axes.retain(|axis| !self.static_columns.contains(&(column, *axis)));
                axes
            }
            (None, CellSource::Rows(_)) => (0..self.dimensions.len()).collect(),
        }
    }

    /// Writes a column as an array over some of the dimensions.
    pub async fn write(
        &self,
        state: &SessionState,
        column: usize,
        axes: &[usize],
        writer: Arc<ArrayWriter>,
    ) -> Result<()> {
        match &self.source {
            CellSource::Grid(dense) => {
                super::dense::write(dense, state, column, axes, writer).await
            }
            CellSource::Rows(spool) => {
                spool.write(state, &self.dimensions, column, axes, writer).await
            }
        }
    }

    /// Fails if two rows are for one cell. Writing an array over all dimensions finds that too.
    pub async fn check_unique(&self, state: &SessionState) -> Result<()> {
        match &self.source {
            CellSource::Grid(_) => Ok(()),
            CellSource::Rows(spool) => spool.check_unique(state, &self.dimensions).await,
        }
    }
}

fn reads_a_grid(plan: &LogicalPlan) -> Result<bool> {
    plan.exists(|step| {
        Ok(matches!(step, LogicalPlan::TableScan(scan)
            if source_as_provider(&scan.source).is_ok_and(|table| is_grid(&*table))))
    })
}

/// Writes an array whose values are all in memory, in C order.
pub(super) async fn write_whole(writer: &ArrayWriter, values: &ArrayRef) -> Result<()> {
    for file in 0..writer.file_count() {
        let mut cells = vec![0];
        for (axis, range) in writer.region(file).into_iter().enumerate() {
            let within = |outer: usize| range.clone().map(move |at| outer * writer.len(axis) + at);
            cells = cells.into_iter().flat_map(within).collect();
        }
        let cells = UInt64Array::from_iter_values(cells.into_iter().map(|cell| cell as u64));
        writer.write(file, &take(values, &cells, None)?).await?;
    }
    Ok(())
}

pub(super) fn files_in_flight(state: &SessionState, writer: &ArrayWriter) -> usize {
    budget(state).written_files(writer.file_bytes(), writer.working_bytes())
}
