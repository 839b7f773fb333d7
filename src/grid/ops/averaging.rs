//! Regrids conservatively: each new cell is the mean of the cells that it overlaps, weighted by the overlaps.
//!
//! The weights are a product of one factor for each axis, so the axes are multiplied by their matrices one after the
//! other. Missing cells count as zeros, and a mask of the others goes through the same matrices to give the divisor.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, ArrayRef, Float64Array, UInt64Array, new_null_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use multiversion::multiversion;

use super::contraction::Factor;
use super::diagonals::DiagonalReader;
use crate::grid::exec::kernels::numbers::filled;
use crate::grid::reduce::numbers::{Float, valid_where};
use crate::grid::{
    Block, ChunkGrid, Grid, Input, Layout, Overlap, Positions, RankedPositions, ReadRequest,
    Reader, Selection, Source,
};

/// A tile is not made of several chunks beyond about so many cells of the input.
const INPUT_TILE_CELLS: usize = 256 << 10;

/// For each new position of an axis, the positions that it overlaps, with weights that add up to 1.
#[derive(Clone, Debug)]
pub(crate) struct Overlaps(pub Vec<Vec<(usize, f64)>>);

impl Overlaps {
    fn sources(&self, targets: &Positions) -> Positions {
        let sources = targets.iter().flat_map(|target| &self.0[target]);
        Positions::union(sources.map(|(source, _)| *source..source + 1).collect())
    }

    /// The overlaps of some new positions, with the ranks of the old ones among `sources`.
    fn among(&self, targets: &Positions, sources: &Positions) -> Self {
        let ranked = RankedPositions::new(sources);
        let term = |(source, weight): &(usize, f64)| Some((ranked.rank(*source)?, *weight));
        Self(
            targets.iter().map(|target| self.0[target].iter().filter_map(term).collect()).collect(),
        )
    }

    /// Where the new positions can be divided so that few of the stored chunks serve both sides.
    fn chunk_grid(&self, stored: &ChunkGrid) -> ChunkGrid {
        let mut reaches = BTreeMap::<usize, Range<usize>>::new();
        for (target, terms) in self.0.iter().enumerate() {
            for (source, _) in terms {
                reaches.entry(stored.chunk(*source).start).or_insert(target..0).end = target + 1;
            }
        }
        match reaches.is_empty() {
            true => ChunkGrid::anywhere(),
            false => ChunkGrid::of_groups(
                &Vec::from_iter(reaches.into_values()),
                self.0.len(),
                Overlap::Slight,
            ),
        }
    }

    /// The position that a new one overlaps most.
    fn greatest(&self, target: usize) -> Option<usize> {
        self.0[target].iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(source, _)| *source)
    }
}

#[derive(Debug)]
pub(crate) struct AveragedVariable {
    pub value: Factor,
    /// Whether its mean is taken. Otherwise the value of the greatest overlap is.
    pub is_averaged: bool,
}

#[derive(Debug)]
pub(crate) struct Averaging {
    pub input: Arc<Grid>,
    /// The overlaps along each axis of the input, or `None` if the axis stays.
    pub axes: Vec<Option<Overlaps>>,
    pub variables: Vec<AveragedVariable>,
}

impl Averaging {
    fn needed(&self, variables: &[usize]) -> Vec<usize> {
        let of_variable = |variable: &usize| self.variables[*variable].value.variables(&self.input);
        let mut needed = Vec::from_iter(variables.iter().flat_map(of_variable));
        needed.sort_unstable();
        needed.dedup();
        needed
    }

    fn sources(&self, cells: &Selection) -> Selection {
        cells.map(|axis, targets| match &self.axes[axis] {
            Some(overlaps) => overlaps.sources(targets),
            None => targets.clone(),
        })
    }

    /// About how many of the input's cells make one of the result's.
    fn cells_per_cell(&self) -> usize {
        let (mut old, mut new) = (1_usize, 1_usize);
        for overlaps in self.axes.iter().flatten() {
            old *= overlaps.sources(&(0..overlaps.0.len()).into()).len();
            new *= overlaps.0.len();
        }
        old.div_ceil(new.max(1)).max(1)
    }
}

impl Source for Averaging {
    fn name(&self) -> String {
        "conservative means of".to_owned()
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        vec![Input::whole(&self.input)]
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        let (mut layout, ratio) =
            (self.input.layout(&self.needed(variables)), self.cells_per_cell());
        let stored_cells = layout.chunk_cells();
        for (cuts, overlaps) in layout.chunk_grids.iter_mut().zip(&self.axes) {
            overlaps.iter().for_each(|overlaps| *cuts = overlaps.chunk_grid(cuts));
        }
        layout.cell_bytes = (layout.cell_bytes + 8) * ratio + 16 * variables.len();
        layout.min_tile_cells = layout.min_tile_cells.div_ceil(ratio);
        layout.max_tile_cells = layout.max_tile_cells.min(INPUT_TILE_CELLS).div_ceil(ratio);
        layout.limit_common_chunks(stored_cells / ratio);
        layout
    }

    fn is_costly(&self) -> bool {
        self.input.source().is_costly()
    }

    fn reads_per_cell(&self) -> usize {
        self.input.source().reads_per_cell().saturating_mul(self.cells_per_cell())
    }

    fn varies(&self, variable: usize, axis: usize) -> bool {
        let needed = self.needed(&[variable]);
        self.axes[axis].is_some()
            || self.variables[variable].value.columns().any(|column| {
                self.input.index(column).is_some_and(|(labelled, _)| labelled == axis)
            })
            || needed.iter().any(|variable| !self.input.source().is_broadcast(*variable, axis))
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        let (wanted, needed) = (request.variables.clone(), self.needed(&request.variables));
        let selection = self.sources(&request.selection.untied());
        let input =
            self.input.reader(ReadRequest { selection, variables: needed.clone(), ..request })?;
        Ok(Arc::new(DiagonalReader(AveragingReader { averaging: self, wanted, needed, input })))
    }
}

struct AveragingReader {
    averaging: Arc<Averaging>,
    wanted: Vec<usize>,
    needed: Vec<usize>,
    input: Arc<dyn Reader>,
}

#[async_trait]
impl Reader for AveragingReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let (averaging, sources) = (&self.averaging, self.averaging.sources(tile));
        let variables = self.wanted.iter().map(|variable| &averaging.variables[*variable]);
        if sources.cells() == 0 {
            let nulls = |variable: &AveragedVariable| match variable.is_averaged {
                true => new_null_array(&DataType::Float64, tile.cells()),
                false => new_null_array(variable.value.value.data_type(), tile.cells()),
            };
            return Ok(variables.map(nulls).collect());
        }
        let of_axis = |(axis, overlaps): (usize, &Option<Overlaps>)| {
            Some(overlaps.as_ref()?.among(tile.positions(axis), sources.positions(axis)))
        };
        let axes = averaging.axes.iter().enumerate().map(of_axis).collect();
        let matrices = TileMatrices { sources: &sources, tile, axes };
        let values = self.input.peek(&sources).await?;
        let block = Block::new(&averaging.input, &sources, &self.needed, &values);
        let regridded = |variable: &AveragedVariable| {
            let values = variable.value.evaluate(&block)?;
            if variable.is_averaged { matrices.means(&values) } else { matrices.picked(&values) }
        };
        let results = variables.map(regridded).collect();
        self.input.confirm(&sources).await.and(results)
    }
}

/// The overlaps between the cells of one tile and those that were read for it.
struct TileMatrices<'a> {
    sources: &'a Selection,
    tile: &'a Selection,
    axes: Vec<Option<Overlaps>>,
}

impl TileMatrices<'_> {
    fn means(&self, values: &ArrayRef) -> Result<ArrayRef> {
        Ok(Arc::new(match values.data_type() {
            DataType::Float32 => self.means_of(f32::values(values), values.nulls()),
            _ => {
                let wide = cast(values, &DataType::Float64)?;
                self.means_of(f64::values(&wide), wide.nulls())
            }
        }))
    }

    fn means_of<T: Float>(&self, values: &[T], nulls: Option<&NullBuffer>) -> Float64Array {
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        let (mut sums, weights) = match nulls.map(NullBuffer::inner) {
            Some(valid) => (
                self.multiplied(&filled(values, valid, |value| value, T::default())),
                self.multiplied(&filled(values, valid, |_| 1.0, 0.0_f32)),
            ),
            None if self.axes.iter().flatten().any(|axis| axis.0.iter().any(Vec::is_empty)) => {
                (self.multiplied(values), self.multiplied(&vec![1.0_f32; values.len()]))
            }
            None => return self.multiplied(values).into(),
        };
        sums.iter_mut().zip(&weights).for_each(|(sum, weight)| *sum /= weight);
        Float64Array::new(sums.into(), valid_where(weights.len(), |cell| weights[cell] > 0.0))
    }

    fn multiplied<T: Copy + Into<f64>>(&self, values: &[T]) -> Vec<f64> {
        let mut products: Option<Vec<f64>> = None;
        for (axis, overlaps) in self.axes.iter().enumerate() {
            let Some(overlaps) = overlaps else { continue };
            let shape = [self.sources.extent(axis), self.sources.cells_from(axis + 1)];
            products = Some(match &products {
                Some(products) => multiply(overlaps, products, shape),
                None => multiply(overlaps, values, shape),
            });
        }
        products.unwrap_or_else(|| values.iter().map(|value| (*value).into()).collect())
    }

    fn picked(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let none = self.sources.cells();
        let cells = self.tile.sum_over_axes(|axis, rank, _| {
            let source = self.axes[axis].as_ref().map_or(Some(rank), |axis| axis.greatest(rank));
            source.map_or(none, |source| source * self.sources.cells_from(axis + 1))
        });
        let cells = cells.into_iter().map(|cell| (cell < none).then_some(cell as u64));
        Ok(take(values, &UInt64Array::from_iter(cells), None)?)
    }
}

/// Multiplies values along an axis of `len` positions, each of which has `inner` consecutive cells.
#[multiversion(targets("x86_64+avx2"))]
fn multiply<T: Copy + Into<f64>>(
    overlaps: &Overlaps,
    values: &[T],
    [len, inner]: [usize; 2],
) -> Vec<f64> {
    let mut products = vec![0.0; values.len() / len * overlaps.0.len()];
    let lines = products.chunks_exact_mut(overlaps.0.len() * inner);
    for (line, values) in lines.zip(values.chunks_exact(len * inner)) {
        if inner == 1 {
            for (sum, terms) in line.iter_mut().zip(&overlaps.0) {
                *sum =
                    terms.iter().fold(0.0, |sum, (at, weight)| sum + values[*at].into() * weight);
            }
            continue;
        }
        for (sums, terms) in line.chunks_exact_mut(inner).zip(&overlaps.0) {
            for (source, weight) in terms {
                for (sum, value) in sums.iter_mut().zip(&values[source * inner..]) {
                    *sum += (*value).into() * weight;
                }
            }
        }
    }
    products
}
