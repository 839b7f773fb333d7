//! Lists of combinations of positions, such as those that a join's condition matches.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_expr::PhysicalExpr;

use super::sides::{SideAxis, Sides};
use crate::grid::Budget;
use crate::grid::expression::compile;
use crate::grid::ops::NO_RANK;
use crate::query::bind::Declined;

/// How many tuples fit the budget. With their labels and what is made of them, they take about 64 bytes
/// each.
pub(crate) fn most_tuples(budget: Budget) -> usize {
    budget.tuples() / 64
}

#[derive(Clone, Debug)]
pub(crate) struct Tuples {
    pub axes: Vec<SideAxis>,
    /// For each axis, each tuple's rank among the selected positions.
    pub ranks: Vec<Vec<u32>>,
    pub len: usize,
}

impl Tuples {
    /// All combinations of the axes' selected positions, in C order. Without axes there is one empty tuple.
    pub fn all(sides: &Sides, axes: &[SideAxis], most: usize) -> Result<Self> {
        let len = axes.iter().try_fold(1_usize, |len, axis| len.checked_mul(sides.extent(*axis)));
        len.filter(|len| *len <= most).ok_or(Declined::TooManyMatches)?;
        let ranks: Vec<_> =
            axes.iter().map(|axis| (0..sides.extent(*axis) as u32).collect()).collect();
        Ok(Self::combining(axes.to_vec(), &ranks))
    }

    /// All combinations of some ranks along each axis, in C order.
    pub fn combining(axes: Vec<SideAxis>, ranks: &[Vec<u32>]) -> Self {
        let count = |from: usize| ranks[from..].iter().map(Vec::len).product::<usize>();
        let along = |at: usize| {
            let once =
                ranks[at].iter().flat_map(move |rank| std::iter::repeat_n(*rank, count(at + 1)));
            once.cycle().take(count(0)).collect()
        };
        Self { ranks: (0..axes.len()).map(along).collect(), len: count(0), axes }
    }

    /// `len` tuples without a counterpart on any of some axes.
    pub fn unmatched(axes: Vec<SideAxis>, len: usize) -> Self {
        Self { ranks: vec![vec![NO_RANK; len]; axes.len()], axes, len }
    }

    pub fn along(&self, axis: SideAxis) -> &[u32] {
        self.axes.iter().position(|candidate| *candidate == axis).map_or(&[], |at| &self.ranks[at])
    }

    /// The axes that belong to one side, in that side's order.
    pub fn axes_of(&self, side: usize) -> Vec<SideAxis> {
        let mut axes: Vec<_> = self.axes.iter().copied().filter(|axis| axis.side == side).collect();
        axes.sort_unstable();
        axes
    }

    /// The tuples with these row numbers. A row number of [`NO_RANK`] gives a tuple without a counterpart.
    pub fn take(&self, rows: &[u32]) -> Self {
        let of = |ranks: &Vec<u32>| {
            rows.iter().map(|row| *ranks.get(*row as usize).unwrap_or(&NO_RANK)).collect()
        };
        Self {
            axes: self.axes.clone(),
            ranks: self.ranks.iter().map(of).collect(),
            len: rows.len(),
        }
    }

    /// Widens the tuples by the axes of as many other tuples.
    pub fn with_axes_of(mut self, other: Self) -> Self {
        self.axes.extend(other.axes);
        self.ranks.extend(other.ranks);
        self
    }

    /// Appends tuples that have the same axes, in any order.
    pub fn extend(&mut self, other: &Self) {
        self.axes
            .iter()
            .zip(&mut self.ranks)
            .for_each(|(axis, ranks)| ranks.extend(other.along(*axis)));
        self.len += other.len;
    }

    /// The tuples on only one side's axes.
    pub fn of_side(&self, side: usize) -> Self {
        let axes = self.axes_of(side);
        Self {
            ranks: axes.iter().map(|axis| self.along(*axis).to_vec()).collect(),
            axes,
            len: self.len,
        }
    }

    /// Each tuple's index among all combinations of one side's axes.
    pub fn numbers(&self, sides: &Sides, side: usize) -> Vec<usize> {
        let mut numbers = vec![0; self.len];
        for axis in self.axes_of(side) {
            let (pairs, extent) = (numbers.iter_mut().zip(self.along(axis)), sides.extent(axis));
            pairs.for_each(|(number, rank)| *number = *number * extent + *rank as usize);
        }
        numbers
    }

    /// The rows in the order of one side's cells.
    fn order(&self, numbers: &[usize]) -> Vec<u32> {
        let mut rows: Vec<_> = (0..self.len as u32).collect();
        rows.sort_by_key(|row| numbers[*row as usize]);
        rows
    }

    pub fn sorted(&self, sides: &Sides, side: usize) -> Self {
        self.take(&self.order(&self.numbers(sides, side)))
    }

    /// The combinations of one side's axes that occur, in order.
    pub fn distinct(&self, sides: &Sides, side: usize) -> Self {
        let numbers = self.numbers(sides, side);
        let mut rows = self.order(&numbers);
        rows.dedup_by_key(|row| numbers[*row as usize]);
        self.of_side(side).take(&rows)
    }

    /// Whether no combination of one side's axes occurs twice.
    pub fn is_unique(&self, sides: &Sides, side: usize) -> bool {
        let mut numbers = self.numbers(sides, side);
        numbers.sort_unstable();
        numbers.is_sorted_by(|a, b| a < b)
    }

    /// The combinations of one side's axes that do not occur.
    pub fn missing(&self, sides: &Sides, side: usize, most: usize) -> Result<Self> {
        let combinations = Self::all(sides, &self.axes_of(side), most)?;
        let mut occurs = vec![false; combinations.len];
        self.numbers(sides, side).into_iter().for_each(|number| occurs[number] = true);
        Ok(combinations.take(&Vec::from_iter(
            (0..combinations.len as u32).filter(|row| !occurs[*row as usize]),
        )))
    }
}

/// An expression of labels, ready for tuples that have its axes.
pub(crate) struct TupleExpr {
    physical: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    /// Each column's selected labels.
    labels: Vec<(SideAxis, ArrayRef)>,
}

impl TupleExpr {
    pub fn new(sides: &Sides, expr: &Expr, props: &ExecutionProps) -> Result<Self> {
        let columns = sides.columns_of([expr])?;
        let selected = |column: &(usize, usize)| {
            let (axis, labels) =
                sides.index(*column).ok_or_else(|| internal_datafusion_err!("no label"))?;
            Ok((axis, labels.take(sides.positions(axis))?))
        };
        let (schema, labels) = (Arc::new(sides.schema_of(&columns)), columns.iter().map(selected));
        Ok(Self {
            physical: compile(expr, &schema, props)?,
            schema,
            labels: labels.collect::<Result<_>>()?,
        })
    }

    /// The expression's value for each tuple. A failure declines, since a mask may be there to spare the
    /// expression the labels on which it fails.
    pub fn evaluate(&self, tuples: &Tuples) -> Result<ArrayRef> {
        let column = |(axis, labels): &(SideAxis, ArrayRef)| {
            take(labels, &UInt32Array::from(tuples.along(*axis).to_vec()), None)
        };
        let columns = self.labels.iter().map(column).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(tuples.len));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?;
        let value = self.physical.evaluate(&batch).map_err(|_| Declined::FailingLabel)?;
        value.into_array(tuples.len)
    }
}
