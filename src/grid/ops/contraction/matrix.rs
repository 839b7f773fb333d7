//! A factor's values as a dense matrix, and the totals of all pairs of rows of two such matrices.
//!
//! A NULL is held as 0, beside a matrix of ones for the other values. Where that or cancellation makes a total
//! doubtful, it is added up again from its own pairs.

use std::borrow::Cow;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::DataType;
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, MatMut, MatRef, Par};

use crate::grid::reduce::PairTotals;
use crate::grid::reduce::numbers::Float;

/// A variance is doubtful if it is less than this part of the squares that it was taken from.
const LEAST_VARIANCE: f64 = 1e-4;

pub(super) struct Matrix {
    /// Row after row.
    values: Vec<f64>,
    validity: Option<Vec<f64>>,
    width: usize,
}

fn gather<T: Copy>(
    rows: &[usize],
    columns: &[usize],
    cells: &[T],
    lift: impl Fn(T) -> f64,
) -> Vec<f64> {
    let mut values = Vec::with_capacity(rows.len() * columns.len());
    let is_run = columns.windows(2).all(|pair| pair[1] == pair[0] + 1);
    for row in rows {
        match is_run {
            true => values
                .extend(cells[row + columns[0]..][..columns.len()].iter().map(|cell| lift(*cell))),
            false => values.extend(columns.iter().map(|column| lift(cells[row + column]))),
        }
    }
    values
}

/// The dot product of each row of `left` with each row of `right`, those of the first row of `left` first.
fn dot_products(left: &[f64], right: &[f64], width: usize) -> Vec<f64> {
    let (rows, columns) = (left.len() / width, right.len() / width);
    let (mut products, is_symmetric) = (vec![0.0; rows * columns], std::ptr::eq(left, right));
    let result = MatMut::from_row_major_slice_mut(&mut products, rows, columns);
    let left = MatRef::from_row_major_slice(left, rows, width);
    let right = MatRef::from_row_major_slice(right, columns, width).transpose();
    if !is_symmetric {
        matmul(result, Accum::Replace, left, right, 1.0, Par::Seq);
        return products;
    }
    let (half, whole) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
    triangular::matmul(result, half, Accum::Replace, left, whole, right, whole, 1.0, Par::Seq);
    for row in 0..rows {
        (0..row).for_each(|column| products[column * rows + row] = products[row * rows + column]);
    }
    products
}

impl Matrix {
    /// Takes the floats at each sum of a row's and a column's offset.
    pub fn new(cells: &ArrayRef, rows: &[usize], columns: &[usize]) -> Self {
        let mut values = match cells.data_type() {
            DataType::Float32 => gather(rows, columns, f32::values(cells), f64::from),
            _ => gather(rows, columns, f64::values(cells), |value| value),
        };
        let validity = cells.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| {
            let of_row =
                |row| columns.iter().map(move |column| f64::from(nulls.is_valid(row + column)));
            Vec::from_iter(rows.iter().flat_map(of_row))
        });
        for (value, is_valid) in values.iter_mut().zip(validity.iter().flatten()) {
            *value = if *is_valid == 0.0 { 0.0 } else { *value };
        }
        Self { values, validity, width: columns.len() }
    }

    fn height(&self) -> usize {
        self.values.len() / self.width
    }

    fn row(&self, row: usize) -> impl Iterator<Item = Option<f64>> {
        let is_valid =
            |cell: usize| self.validity.as_ref().is_none_or(|validity| validity[cell] != 0.0);
        (row * self.width..(row + 1) * self.width)
            .map(move |cell| is_valid(cell).then(|| self.values[cell]))
    }

    /// The pairs without a NULL, of the rows that make one of the dot products.
    fn pairs(&self, other: &Self, number: usize) -> impl Iterator<Item = (f64, f64)> {
        let (row, other_row) =
            (self.row(number / other.height()), other.row(number % other.height()));
        row.zip(other_row).filter_map(|(value, other)| value.zip(other))
    }

    fn ones(&self) -> Cow<'_, [f64]> {
        self.validity.as_deref().map_or_else(|| vec![1.0; self.values.len()].into(), Cow::from)
    }

    /// The number of pairs without a NULL for each two rows, unless there is no NULL at all.
    pub fn counts(&self, other: &Self) -> Option<Vec<f64>> {
        let has_nulls = self.validity.is_some() || other.validity.is_some();
        has_nulls.then(|| dot_products(&self.ones(), &other.ones(), self.width))
    }

    pub fn sums_of_products(&self, other: &Self) -> Vec<f64> {
        let mut sums = dot_products(&self.values, &other.values, self.width);
        if self.validity.is_some() || other.validity.is_some() {
            for (number, sum) in sums.iter_mut().enumerate().filter(|(_, sum)| sum.is_nan()) {
                *sum = self.pairs(other, number).map(|(value, other)| value * other).sum();
            }
        }
        sums
    }

    /// Each row's first finite value, and the matrix less these.
    fn shifted(&self) -> (Vec<f64>, Vec<f64>) {
        let first = |row| self.row(row).flatten().find(|value| value.is_finite()).unwrap_or(0.0);
        let (shifts, mut values) =
            (Vec::from_iter((0..self.height()).map(first)), self.values.clone());
        for (row, shift) in values.chunks_mut(self.width).zip(&shifts) {
            row.iter_mut().for_each(|value| *value -= shift);
        }
        values
            .iter_mut()
            .zip(self.validity.iter().flatten())
            .for_each(|(value, one)| *value *= one);
        (shifts, values)
    }

    /// For each row of some terms and each row of this matrix, the sum of the terms that meet no NULL.
    fn sums_beside(&self, terms: &[f64]) -> Vec<f64> {
        let Some(validity) = &self.validity else {
            let sums = dot_products(terms, &vec![1.0; self.width], self.width).into_iter();
            return sums.flat_map(|sum| std::iter::repeat_n(sum, self.height())).collect();
        };
        dot_products(terms, validity, self.width)
    }

    /// The moments of each two rows, of which this matrix has `y`.
    pub fn moments<'a>(&'a self, of_x: &'a Self) -> impl Iterator<Item = PairTotals> + 'a {
        let squares = |values: &[f64]| Vec::from_iter(values.iter().map(|value| value * value));
        let ((y_shifts, y), (x_shifts, x)) = (self.shifted(), of_x.shifted());
        let (sy, syy) = (of_x.sums_beside(&y), of_x.sums_beside(&squares(&y)));
        let (sx, sxx) = (self.sums_beside(&x), self.sums_beside(&squares(&x)));
        let sxy = dot_products(&y, if std::ptr::eq(self, of_x) { &y } else { &x }, self.width);
        let (counts, (rows, columns)) = (self.counts(of_x), (self.height(), of_x.height()));
        (0..rows * columns).map(move |number| {
            let (row, column) = (number / columns, number % columns);
            let count = counts.as_ref().map_or(self.width as f64, |counts| counts[number]);
            let turned = column * rows + row;
            let sums @ [sx, sy, sxx, syy, sxy] =
                [sx[turned], sy[number], sxx[turned], syy[number], sxy[number]];
            let is_sound =
                |sum: f64, squares: f64| squares - sum * sum / count >= LEAST_VARIANCE * squares;
            if counts.is_some()
                && count > 0.0
                && !(is_sound(sx, sxx) && is_sound(sy, syy) && sxy.is_finite())
            {
                return PairTotals::of(self.pairs(of_x, number).map(|(y, x)| (x, y)));
            }
            PairTotals { count, shifts: [x_shifts[column], y_shifts[row]], sums }
        })
    }
}
