//! Works out sums of products over a join as products of matrices, without visiting the join's cells.
//!
//! A contraction stands in for a [`Reduction`], with the same groups and outputs.

mod dense;
mod matrix;
mod sparse;
mod sparse_piece;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array};
use datafusion::arrow::compute::{cast, not, nullif};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, internal_err};
use futures::future::try_join_all;

pub(crate) use self::dense::DenseProduct;
pub(crate) use self::sparse::{Entry, SparseMatrix, SparseProduct};
use super::Reduction;
use super::diagonals::DiagonalReader;
use crate::grid::expression::CellExpr;
use crate::grid::reduce::numbers::valid_where;
use crate::grid::reduce::{Grouping, PairMoments, PairStatistic, Statistic};
use crate::grid::{
    Block, Grid, Input, Layout, Mask, ReadRequest, Reader, RecentChunks, Selection, Source,
};

/// A value in each cell of a grid. It is NULL where the mask leaves the cell out.
#[derive(Debug)]
pub(crate) struct Factor {
    pub value: CellExpr,
    pub mask: Mask,
}

impl Factor {
    pub(super) fn columns(&self) -> impl Iterator<Item = usize> {
        self.value.columns().iter().chain(self.mask.columns()).copied()
    }

    pub(super) fn variables(&self, grid: &Grid) -> Vec<usize> {
        grid.variables(self.columns())
    }

    pub(super) fn evaluate(&self, block: &Block) -> Result<ArrayRef> {
        let cells = 0..block.tile.cells();
        let passed = self.mask.apply(block, cells.clone(), None)?;
        let values = self.value.where_passing(block, cells, passed.as_ref())?;
        Ok(match passed.filter(BooleanArray::has_false) {
            Some(passed) => nullif(&values, &not(&passed)?)?,
            None => values,
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Product {
    Dense(Arc<DenseProduct>),
    Sparse(Arc<SparseProduct>),
}

/// What an output makes of a product.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    /// The count, the sum or the mean of its terms.
    OfTerms(Statistic),
    /// A function of its two factors.
    OfPairs(PairStatistic),
}

#[derive(Debug)]
pub(crate) struct Output {
    pub product: usize,
    pub outcome: Outcome,
    pub data_type: DataType,
}

#[derive(Debug)]
pub(crate) struct Contraction {
    pub reduction: Arc<Reduction>,
    pub products: Vec<Product>,
    /// For each of the reduction's outputs, how it is made. The others need no cell read.
    pub outputs: Vec<Option<Output>>,
}

impl Contraction {
    pub fn is_dense(&self) -> bool {
        matches!(self.products[..], [Product::Dense(_), ..])
    }

    /// The numbers of the products that some outputs need.
    fn products_of(&self, outputs: &[usize]) -> Vec<usize> {
        let is_needed = |product: &usize| {
            let mut outputs = outputs.iter().filter_map(|output| self.outputs[*output].as_ref());
            outputs.any(|output| output.product == *product)
        };
        (0..self.products.len()).filter(is_needed).collect()
    }
}

impl Source for Contraction {
    fn name(&self) -> String {
        format!("{} products for groups of", if self.is_dense() { "matrix" } else { "sparse" })
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        self.reduction.inputs()
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        let Reduction { grouping, budget, .. } = &*self.reduction;
        let mut layout = Layout::flat(grouping.axes.len(), 8 * variables.len());
        for product in self.products_of(variables) {
            let of_product = match &self.products[product] {
                Product::Dense(dense) => dense.layout(&self.reduction),
                Product::Sparse(sparse) => sparse.layout(grouping),
            };
            layout.cell_bytes += of_product.cell_bytes;
            layout.request_bytes += of_product.request_bytes;
            layout.follow(of_product);
        }
        layout.max_tile_cells = budget.contracted_totals() / layout.cell_bytes;
        layout.limit_chunks(layout.max_tile_cells);
        layout
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn reads_per_cell(&self) -> usize {
        self.reduction.reads_per_cell()
    }

    fn reader(self: Arc<Self>, mut request: ReadRequest) -> Result<Arc<dyn Reader>> {
        request.selection = request.selection.untied();
        request.recent.get_or_insert_with(|| Arc::new(RecentChunks::new(request.allowance.budget)));
        let start = |product: usize| {
            let reader = match &self.products[product] {
                Product::Dense(dense) => dense.reader(&self.reduction, &request)?,
                Product::Sparse(sparse) => sparse.reader(&self.reduction, &request)?,
            };
            Ok((product, reader))
        };
        let products = self.products_of(&request.variables).into_iter().map(start);
        let products = products.collect::<Result<_>>()?;
        Ok(Arc::new(DiagonalReader(ContractionReader { contraction: self, request, products })))
    }
}

/// Works out one product for tiles of groups.
#[async_trait]
trait ProductReader: Send + Sync {
    async fn totals(self: Arc<Self>, groups: &Selection) -> Result<Totals>;
}

struct ContractionReader {
    contraction: Arc<Contraction>,
    request: ReadRequest,
    products: Vec<(usize, Arc<dyn ProductReader>)>,
}

#[async_trait]
impl Reader for ContractionReader {
    async fn read(&self, groups: &Selection) -> Result<Vec<ArrayRef>> {
        let Contraction { reduction, outputs, .. } = &*self.contraction;
        let totals = self.products.iter().map(|(_, product)| product.clone().totals(groups));
        let totals = match try_join_all(totals).await {
            // A factor may fail on a value that is in no pair. The pairs themselves decide that.
            Err(error)
                if matches!(
                    error.find_root(),
                    DataFusionError::ArrowError(..) | DataFusionError::Execution(_)
                ) =>
            {
                let request = ReadRequest { selection: groups.clone(), ..self.request.clone() };
                return reduction.clone().reader(request)?.read(groups).await;
            }
            totals => totals?,
        };
        let column = |number: &usize| match &outputs[*number] {
            Some(Output { product, outcome, data_type }) => {
                let totals =
                    &totals[self.products.partition_point(|(earlier, _)| earlier < product)];
                Ok(cast(&totals.column(*outcome, &reduction.grouping, groups)?, data_type)?)
            }
            None => reduction.aggregates.column(*number, &[], &reduction.grouping.sizes(groups)),
        };
        self.request.variables.iter().map(column).collect()
    }
}

enum Totals {
    Terms(TermSums),
    Pairs(Box<PairMoments>),
}

/// For each group, the sum of its terms and the number of those that are NULL.
struct TermSums {
    sums: Vec<f64>,
    /// It is `None` until there is such a term.
    missing: Option<Vec<f64>>,
}

impl TermSums {
    fn new(groups: usize) -> Self {
        Self { sums: vec![0.0; groups], missing: None }
    }

    fn missing(&mut self) -> &mut [f64] {
        self.missing.get_or_insert_with(|| vec![0.0; self.sums.len()])
    }

    fn merge(mut self, other: Self) -> Self {
        let add = |totals: &mut [f64], more: Vec<f64>| {
            totals.iter_mut().zip(more).for_each(|(total, more)| *total += more);
        };
        other.missing.into_iter().for_each(|more| add(self.missing(), more));
        add(&mut self.sums, other.sums);
        self
    }
}

impl Totals {
    fn column(
        &self,
        outcome: Outcome,
        grouping: &Grouping,
        groups: &Selection,
    ) -> Result<ArrayRef> {
        let (TermSums { sums, missing }, statistic) = match (self, outcome) {
            (Self::Terms(sums), Outcome::OfTerms(statistic)) => (sums, statistic),
            (Self::Pairs(moments), Outcome::OfPairs(function)) => {
                return Ok(moments.column(function));
            }
            _ => return internal_err!("a product has totals of another kind"),
        };
        if statistic == Statistic::Sum && missing.is_none() {
            return Ok(Arc::new(Float64Array::from(sums.clone())));
        }
        let mut counts = grouping.sizes(groups);
        counts
            .iter_mut()
            .zip(missing.iter().flatten())
            .for_each(|(count, nulls)| *count -= *nulls as usize);
        let nulls =
            missing.as_ref().and_then(|_| valid_where(counts.len(), |group| counts[group] > 0));
        Ok(match statistic {
            Statistic::Count => {
                Arc::new(Int64Array::from_iter_values(counts.iter().map(|count| *count as i64)))
            }
            Statistic::Sum => Arc::new(Float64Array::new(sums.clone().into(), nulls)),
            _ => {
                let means = sums.iter().zip(counts).map(|(sum, count)| sum / count as f64);
                Arc::new(Float64Array::new(means.collect(), nulls))
            }
        })
    }
}
