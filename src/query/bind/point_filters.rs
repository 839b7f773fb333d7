//! Filters that name scattered points: `(x, y) IN (..)`, and conditions joined by `OR`.
//!
//! A selection is a box, which for a few points may hold the whole grid. So the points become one axis.

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::core::r#struct::StructFunc;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::utils::{conjunction, split_binary, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, cast, lit};

use super::filters::narrow;
use super::join::arrange_axes::{ArrangedSides, Arrangement};
use super::join::sides::{SideAxis, Sides};
use super::join::tuples::Tuples;
use super::{Declined, Slice};
use crate::grid::{Positions, RankedPositions, Selection};

const MAX_POINTS: usize = 1 << 20;

impl Slice {
    /// Gathers the points that the mask names into one axis. The rows and their order stay, with fewer
    /// cells.
    pub fn with_points_gathered(mut self, props: &ExecutionProps) -> Result<Self> {
        for terms in Vec::from_iter(self.mask.iter().filter_map(alternatives)) {
            let narrowed = |term: Expr| {
                Ok(narrow(&self.grid, self.selection.clone(), &[term], props)?.selection)
            };
            let mut boxes = terms.into_iter().map(narrowed).collect::<Result<Vec<_>>>()?;
            boxes.retain(|cells| cells.cells() > 0);
            let union = |axis, _: &Positions| {
                Positions::union(
                    boxes.iter().flat_map(|cells| cells.positions(axis).runs()).cloned().collect(),
                )
            };
            self.selection = self.selection.map(union);
            if let Ok(Some(points)) = Declined::catch(self.points_in(&boxes))? {
                // The filter now depends on one axis, if on labels alone, and selects exactly.
                return points.filtered(Vec::new(), props);
            }
        }
        Ok(self)
    }

    /// The slice of the points in some boxes; `None` unless these leave out most cells of the selection,
    /// which is their hull.
    fn points_in(&self, boxes: &[Selection]) -> Result<Option<Self>> {
        let hull = &self.selection;
        let is_cut = |axis: &usize| {
            boxes.iter().any(|cells| cells.positions(*axis) != hull.positions(*axis))
        };
        let cut: Vec<_> = hull.free_axes().filter(is_cut).collect();
        let [first, .., last] = cut[..] else { return Ok(None) };
        // The axes between the cut ones are included, or the rows would come in another order.
        let axes = hull.free_axes().filter(|axis| (first..=last).contains(axis));
        let axes: Vec<_> = axes.map(|axis| SideAxis { side: 0, axis }).collect();
        let count = |cells: &Selection| {
            axes.iter().map(|axis| cells.positions(axis.axis).len()).product::<usize>()
        };
        if boxes.iter().map(count).fold(0, usize::saturating_add) > MAX_POINTS.min(count(hull) / 2)
        {
            return Ok(None);
        }
        let sides = Sides(vec![self.clone()]);
        let ranked: Vec<_> =
            axes.iter().map(|axis| RankedPositions::new(hull.positions(axis.axis))).collect();
        let mut points = Tuples::unmatched(axes.clone(), 0);
        for cells in boxes {
            let ranks = |(axis, ranked): (&SideAxis, &RankedPositions)| {
                cells
                    .positions(axis.axis)
                    .iter()
                    .filter_map(|at| Some(ranked.rank(at)? as u32))
                    .collect()
            };
            points.extend(&Tuples::combining(
                axes.clone(),
                &Vec::from_iter(axes.iter().zip(&ranked).map(ranks)),
            ));
        }
        let arranged = ArrangedSides::new(
            &sides,
            vec![Arrangement::points(&sides, points.distinct(&sides, 0))],
            0,
        )?;
        arranged.into_slice(&sides, self.columns.clone(), self.mask.clone()).map(Some)
    }
}

/// Conditions of which one holds wherever a filter does; `None` unless the filter lists points.
fn alternatives(filter: &Expr) -> Option<Vec<Expr>> {
    let mut terms = Vec::new();
    for term in split_binary(filter, Operator::Or) {
        match term {
            Expr::InList(test)
                if !test.negated
                    && let Some(parts) = parts_of_tuple(&test.expr) =>
            {
                terms.extend(
                    test.list.iter().map(|value| equal_to(&parts, value).unwrap_or(lit(true))),
                );
            }
            term => terms.extend(conjunction(
                split_conjunction(term).into_iter().map(expand_tuple_equality),
            )),
        }
    }
    Some(terms).filter(|terms| terms[..] != [filter.clone()])
}

fn expand_tuple_equality(condition: &Expr) -> Expr {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            parts_of_tuple(left).and_then(|parts| equal_to(&parts, right))
        }
        _ => None,
    }
    .unwrap_or_else(|| condition.clone())
}

fn parts_of_tuple(expr: &Expr) -> Option<Vec<Expr>> {
    match expr {
        Expr::ScalarFunction(call) if call.func.inner().is::<StructFunc>() => {
            Some(call.args.clone())
        }
        Expr::Cast(outer) if let DataType::Struct(fields) = outer.field.data_type() => {
            let is_in_order =
                fields.iter().enumerate().all(|(at, field)| *field.name() == format!("c{at}"));
            let parts = parts_of_tuple(&outer.expr).filter(|_| is_in_order)?;
            Some(
                parts
                    .into_iter()
                    .zip(fields)
                    .map(|(part, to)| cast(part, to.data_type().clone()))
                    .collect(),
            )
        }
        _ => None,
    }
}

/// The condition that a tuple's parts equal those of a literal. Within tuples NULL may equal NULL, so such
/// a part is left open.
fn equal_to(parts: &[Expr], value: &Expr) -> Option<Expr> {
    let ScalarValue::Struct(value) = value.as_literal()? else { return None };
    let values = value.columns().iter().map(|column| ScalarValue::try_from_array(column, 0).ok());
    let known = parts.iter().zip(values).filter_map(|(part, literal)| {
        Some(part.clone().eq(lit(literal.filter(|literal| !literal.is_null())?)))
    });
    conjunction(known).filter(|_| value.is_valid(0))
}
