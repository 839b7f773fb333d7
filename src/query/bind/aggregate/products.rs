//! Recognises an aggregate whose calls are all sums of products over a join.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, cast, lit};

use super::calls::AggregateCall;
use super::methods::unwidened;
use super::weights::sparse_products;
use crate::grid::expression::{CellExpr, columns_of};
use crate::grid::ops::Reduction;
use crate::grid::ops::contraction::{Contraction, DenseProduct, Factor, Outcome, Output, Product};
use crate::grid::reduce::Statistic;
use crate::grid::{Grid, Mask};

/// A product of matrices pays if it uses each value at least about so often.
const LEAST_USES: usize = 2;

/// What some calls add up: a product of floats, in the cells that meet some conditions.
#[derive(PartialEq)]
pub(super) struct Summand {
    pub factors: Vec<Expr>,
    pub conditions: Vec<Expr>,
    /// Whether there are two factors, of which the moments are wanted.
    pub of_pairs: bool,
}

/// A contraction that gives the outputs of a reduction, which are those of `calls`, if there is one that pays.
pub(super) fn contraction(
    reduction: &Arc<Reduction>,
    calls: &[(&AggregateCall, &DataType)],
    mask: &[Expr],
    props: &ExecutionProps,
) -> Result<Option<Contraction>> {
    let (grid, cells) = (&reduction.aggregates.grid, &reduction.grouping.selection);
    if !grid.source().is_derived() || cells.free_axes().count() < cells.rank() {
        return Ok(None);
    }
    let (mut summands, mut outputs) = (Vec::new(), Vec::new());
    for (call, data_type) in calls {
        if mask.is_empty() && call.filter().is_none() && call.counts_cells(grid) {
            outputs.push(None);
            continue;
        }
        let Some((summand, outcome)) = summand_of(grid, call, mask, props)? else {
            return Ok(None);
        };
        let product = summands.iter().position(|known| *known == summand).unwrap_or(summands.len());
        summands.extend((product == summands.len()).then_some(summand));
        outputs.push(Some(Output { product, outcome, data_type: (*data_type).clone() }));
    }
    let products = match dense_products(reduction, &summands, props)? {
        None => sparse_products(reduction, &summands, props)?,
        dense => dense,
    };
    Ok(products.map(|products| Contraction { reduction: reduction.clone(), products, outputs }))
}

fn summand_of(
    grid: &Grid,
    call: &AggregateCall,
    mask: &[Expr],
    props: &ExecutionProps,
) -> Result<Option<(Summand, Outcome)>> {
    let conditions =
        mask.iter().chain(call.filter()).flat_map(split_conjunction).cloned().collect();
    let narrow = call.arguments().iter().map(|argument| unwidened(grid, argument, props));
    let (arguments, types): (Vec<_>, Vec<_>) = narrow.collect::<Result<_>>()?;
    let (factors, outcome) = match (call.statistic(), call.paired()) {
        (Some(count), _) if call.counts_cells(grid) => (Vec::new(), Outcome::OfTerms(count)),
        _ if !types.iter().all(is_float) => return Ok(None),
        (Some(statistic @ (Statistic::Count | Statistic::Sum | Statistic::Mean)), _) => {
            (factors_of(grid, &arguments[0], props)?, Outcome::OfTerms(statistic))
        }
        (_, Some(function)) => (arguments, Outcome::OfPairs(function)),
        _ => return Ok(None),
    };
    Ok(Some((Summand { factors, conditions, of_pairs: call.paired().is_some() }, outcome)))
}

fn is_float(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Float32 | DataType::Float64)
}

fn factors_of(grid: &Grid, product: &Expr, props: &ExecutionProps) -> Result<Vec<Expr>> {
    let (product, _) = unwidened(grid, product, props)?;
    if let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Multiply, right }) = &product
        && is_float(&unwidened(grid, left, props)?.1)
        && is_float(&unwidened(grid, right, props)?.1)
    {
        return Ok([factors_of(grid, left, props)?, factors_of(grid, right, props)?].concat());
    }
    Ok(vec![product])
}

/// The product of some floats. It is taken in double precision, as that of the matrices is.
pub(super) fn product_of(mut factors: Vec<Expr>) -> Expr {
    match factors.len() {
        1 => factors.remove(0),
        _ => {
            let wide = factors.into_iter().map(|factor| cast(factor, DataType::Float64));
            wide.reduce(|product, factor| product * factor).unwrap_or_else(|| lit(1.0))
        }
    }
}

pub(super) fn factor(
    grid: &Grid,
    factors: Vec<Expr>,
    conditions: &[Expr],
    props: &ExecutionProps,
) -> Result<Factor> {
    let value = CellExpr::for_cells(grid, &product_of(factors), props)?;
    Ok(Factor { value, mask: Mask::new(grid, conditions, props)? })
}

fn dense_products(
    reduction: &Reduction,
    summands: &[Summand],
    props: &ExecutionProps,
) -> Result<Option<Vec<Product>>> {
    let products = summands.iter().map(|summand| dense_product(reduction, summand, props));
    let products = products.collect::<Result<Vec<_>>>()?;
    let pays = |product: &DenseProduct| {
        let extent = |axis: &usize| reduction.grouping.selection.extent(*axis);
        let [rows, columns] =
            product.own_axes.each_ref().map(|axes| axes.iter().map(extent).product::<usize>());
        let has_values = |factor: &Factor| !factor.value.columns().is_empty();
        product.factors.iter().all(has_values) && rows * columns >= LEAST_USES * (rows + columns)
    };
    let is_worth_it = products.iter().any(pays);
    Ok(is_worth_it.then(|| products.into_iter().map(Arc::new).map(Product::Dense).collect()))
}

/// Divides a summand into two factors. The first gets all that has no other axes than the first variable.
fn dense_product(
    reduction: &Reduction,
    summand: &Summand,
    props: &ExecutionProps,
) -> Result<DenseProduct> {
    let grid = &reduction.aggregates.grid;
    let columns = |expr: &Expr| columns_of(grid, expr).unwrap_or_default();
    let has_variables =
        |expr: &&Expr| summand.of_pairs || !grid.variables(columns(expr)).is_empty();
    let first = summand.factors.iter().chain(&summand.conditions).find(has_variables);
    let first_axes = grid.unrepeated_axes_of(&first.map(columns).unwrap_or_default());
    let is_first = |expr: &Expr| {
        grid.unrepeated_axes_of(&columns(expr)).iter().all(|axis| first_axes.contains(axis))
    };
    let divided = |exprs: &[Expr]| exprs.iter().cloned().partition::<Vec<_>, _>(is_first);
    let (of_first, of_second) = match summand.of_pairs {
        true => (summand.factors[..1].to_vec(), summand.factors[1..].to_vec()),
        false => divided(&summand.factors),
    };
    let (on_first, on_second) = divided(&summand.conditions);
    let second_axes = grid
        .unrepeated_axes_of(&Vec::from_iter(of_second.iter().chain(&on_second).flat_map(columns)));

    let mut own_axes = [Vec::new(), Vec::new()];
    for axis in (0..grid.axes().len()).filter(|axis| reduction.grouping.axes[*axis].are_single()) {
        match (first_axes.contains(&axis), second_axes.contains(&axis)) {
            (false, _) => own_axes[1].push(axis),
            (true, false) => own_axes[0].push(axis),
            (true, true) => {}
        }
    }
    let factors =
        [factor(grid, of_first, &on_first, props)?, factor(grid, of_second, &on_second, props)?];
    Ok(DenseProduct { factors, own_axes, of_pairs: summand.of_pairs })
}
