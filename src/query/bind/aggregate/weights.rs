//! Turns the lookups and the weights of a join into sparse matrices, for sums of one side's values.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ident};

use super::products::{Summand, factor, product_of};
use crate::grid::expression::{CellExpr, columns_of};
use crate::grid::ops::contraction::{Entry, Product, SparseMatrix, SparseProduct};
use crate::grid::ops::{Lookup, Reduction, Reindex, Zip};
use crate::grid::{Block, Column, Selection, connected_sets};
use crate::query::bind::join::tuples::most_tuples;
use crate::query::bind::slice::substitute;

/// Matrices read whole boxes of the input. That pays if the join has a cell for at least every so many of those.
const MOST_CELLS_PER_PICKED: usize = 4;

/// A join whose values all come from one side, which it reaches through tables of ranks.
struct Picked<'a> {
    reduction: &'a Reduction,
    zip: &'a Zip,
    side: &'a Reindex,
    props: &'a ExecutionProps,
}

pub(super) fn sparse_products(
    reduction: &Reduction,
    summands: &[Summand],
    props: &ExecutionProps,
) -> Result<Option<Vec<Product>>> {
    let grid = &reduction.aggregates.grid;
    let Some(zip) = (grid.source().as_ref() as &dyn Any).downcast_ref::<Zip>() else {
        return Ok(None);
    };
    let mut variables = Vec::new();
    for expr in
        summands.iter().flat_map(|summand| summand.factors.iter().chain(&summand.conditions))
    {
        variables.extend(grid.variables(columns_of(grid, expr)?));
    }
    let Some(side) = variables.first().map(|variable| zip.origin(*variable).0) else {
        return Ok(None);
    };
    let is_suited = variables.iter().all(|variable| Arc::ptr_eq(zip.origin(*variable).0, side))
        && summands.iter().all(|summand| !summand.of_pairs)
        && side.lookups.len() == side.selection.rank()
        && side.lookups.iter().any(|(_, lookup)| matches!(lookup, Lookup::Table { .. }))
        && !side.lookups.iter().any(|(_, lookup)| lookup.has_gaps())
        && side.selection.cells() / MOST_CELLS_PER_PICKED <= reduction.grouping.selection.cells();
    let picked = Picked { reduction, zip, side, props };
    Ok(if is_suited {
        summands.iter().map(|summand| picked.product(summand)).collect()
    } else {
        None
    })
}

impl Picked<'_> {
    fn product(&self, summand: &Summand) -> Option<Product> {
        let grid = &self.reduction.aggregates.grid;
        let (mut values, mut weights) = (Vec::new(), Vec::new());
        for factor in &summand.factors {
            match self.on_side(factor) {
                Some(value) => values.push(value),
                None => {
                    let columns = columns_of(grid, factor).ok()?;
                    let axes = columns.into_iter().map(|column| Some(grid.index(column)?.0));
                    weights.push((factor.clone(), axes.collect::<Option<Vec<_>>>()?));
                }
            }
        }
        let conditions = summand.conditions.iter().map(|condition| self.on_side(condition));
        let conditions = conditions.collect::<Option<Vec<_>>>()?;
        let matrix = |(input_axes, output_axes): (_, Range<usize>)| {
            let within = weights.iter().filter(|(_, axes)| output_axes.contains(&axes[0]));
            let weight = product_of(within.map(|(weight, _)| weight.clone()).collect());
            self.matrix(input_axes, output_axes, &weight)
        };
        let stages = self.stages(weights.iter().map(|(_, axes)| axes.clone()))?;
        let matrices = stages.into_iter().map(matrix).collect::<Option<_>>()?;
        let Reindex { input, selection, .. } = self.side;
        let factor = factor(input, values, &conditions, self.props).ok()?;
        Some(Product::Sparse(Arc::new(SparseProduct::new(
            input.clone(),
            selection.clone(),
            factor,
            matrices,
        ))))
    }

    /// An expression on the side's own grid, unless it uses labels of the join.
    fn on_side(&self, expr: &Expr) -> Option<Expr> {
        let grid = &self.reduction.aggregates.grid;
        let is_of_values =
            columns_of(grid, expr).ok()?.iter().all(|column| grid.index(*column).is_none());
        let renamed = substitute(Some(expr).filter(|_| is_of_values)?, |name| {
            Ok(match grid.column(grid.schema().index_of(&name.name)?) {
                Column::Value(variable) => {
                    ident(self.side.input.schema().field(self.zip.origin(*variable).1).name())
                }
                Column::Index { .. } => Expr::Column(name.clone()),
            })
        });
        renamed.ok()
    }

    /// The input and the output axes of each matrix. Axes that a lookup or a weight ties together share one. It is
    /// `None` unless both kinds of axes then follow each other in order.
    fn stages(
        &self,
        tied: impl Iterator<Item = Vec<usize>>,
    ) -> Option<Vec<(Range<usize>, Range<usize>)>> {
        let (lookups, rank) = (&self.side.lookups, self.side.shape.len());
        let looked_up = lookups.iter().map(|(_, lookup)| lookup.axes().to_vec());
        let mut sets =
            connected_sets(tied.chain(looked_up).chain((0..rank).map(|axis| vec![axis])));
        sets.sort_unstable();
        let (mut stages, mut next_input, mut next_output) = (Vec::new(), 0, 0);
        for set in sets {
            let inputs = lookups.iter().filter(|(_, lookup)| set.contains(&lookup.axes()[0]));
            let inputs = Vec::from_iter(inputs.map(|(axis, _)| *axis));
            let stage =
                (next_input..next_input + inputs.len(), next_output..next_output + set.len());
            if !stage.0.clone().eq(inputs) || !stage.1.clone().eq(set) {
                return None;
            }
            (next_input, next_output) = (stage.0.end, stage.1.end);
            stages.push(stage);
        }
        Some(stages)
    }

    /// Makes an entry of each of the join's cells along some axes. It is `None` if a weight is not a finite number.
    fn matrix(
        &self,
        input_axes: Range<usize>,
        output_axes: Range<usize>,
        weight: &Expr,
    ) -> Option<SparseMatrix> {
        let Reduction { aggregates, grouping, budget } = self.reduction;
        let cells = grouping.selection.along(|axis| output_axes.contains(&axis));
        if cells.cells() > most_tuples(*budget) {
            return None;
        }
        let weight = CellExpr::new(&aggregates.grid, weight, self.props).ok()?;
        let weights = weight
            .on_block(&Block::new(&aggregates.grid, &cells, &[], &[]), 0..cells.cells())
            .ok()?;
        let weights =
            cast(&weights, &DataType::Float64).ok().filter(|weights| weights.null_count() == 0)?;
        let weights = weights.as_primitive::<Float64Type>().values();

        let groups = cells.sum_over_axes(|axis, rank, _| {
            let later = grouping.axes.iter().take(output_axes.end).skip(axis + 1);
            let stride: usize = later.map(|groups| groups.sizes().len()).product();
            grouping.axes[axis].of_rank(rank) as usize * stride
        });
        let sources = input_axes.clone().fold(vec![0; cells.cells()], |sources, axis| {
            let (len, positions) = (self.side.input.axes()[axis].len, self.positions(axis, &cells));
            sources
                .into_iter()
                .zip(positions)
                .map(|(source, position)| source * len + position)
                .collect()
        });
        let entry = |((source, group), &weight)| Entry { source, group, weight };
        let mut entries = Vec::from_iter(sources.into_iter().zip(groups).zip(weights).map(entry));
        entries.sort_by_key(|entry| (entry.group, entry.source));
        weights.iter().all(|weight| weight.is_finite()).then_some(SparseMatrix {
            input_axes,
            output_axes,
            entries,
        })
    }

    /// The position along one of the side's axes that each of the join's cells takes.
    fn positions(&self, axis: usize, cells: &Selection) -> Vec<usize> {
        let (lookup, shape) = (self.side.lookup(axis), &self.side.shape);
        let selected = Vec::from_iter(self.side.selection.positions(axis).iter());
        let entries = cells.sum_over_axes(|axis, _, position| {
            let at = lookup.axes().iter().position(|looked_up| *looked_up == axis);
            at.map_or(0, |at| {
                position
                    * lookup.axes()[at + 1..].iter().map(|later| shape[*later]).product::<usize>()
            })
        });
        let position = |entry: usize| match lookup {
            Lookup::Same(_) => selected[entry],
            Lookup::Table { ranks, .. } => selected[ranks[entry] as usize],
        };
        entries.into_iter().map(position).collect()
    }
}
