//! Binds a formula to some rows: works out all that has no parameter, and finds each row's parameters.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions, UInt64Array,
};
use datafusion::arrow::compute::{cast, take_arrays};
use datafusion::arrow::datatypes::{DataType, Float64Type, SchemaRef, UInt64Type};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_datafusion_err, exec_err};

use super::formula::{Formula, Piece};
use super::parameter::Parameter;
use super::plain_sql::PlainSql;
use super::term::Term;
use crate::analysis::ensemble::values;
use crate::observable::Observable;
use crate::observable::column::{decode, is_observable};
use crate::query::tables::by_group::column_named;
use crate::storage::natural_order;

/// The most terms that the sums of a model have, over all points.
const MAX_TERMS: usize = 1 << 20;

/// The most parameters and abscissae of a fit.
pub(super) const MAX_UNKNOWNS: usize = 1024;

/// Some rows as a formula reads them.
pub(super) struct Variables {
    pub rows: RecordBatch,
    /// The observables among them, each once.
    pub abscissae: Vec<Observable>,
}

pub(super) fn batch(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

fn columns_at(rows: &RecordBatch, picked: &[usize]) -> Result<Vec<ArrayRef>> {
    let picked = UInt64Array::from_iter_values(picked.iter().map(|row| *row as u64));
    Ok(take_arrays(rows.columns(), &picked, None)?)
}

pub(super) fn rows_at(rows: &RecordBatch, picked: &[usize]) -> Result<RecordBatch> {
    batch(rows.schema_ref(), columns_at(rows, picked)?, picked.len())
}

impl Formula {
    /// Reads the variables from a table that has their columns. Where the model has observables, numbers will
    /// do.
    pub(super) fn read(&self, table: &RecordBatch) -> Result<Variables> {
        let (mut abscissae, mut by_value) = (Vec::new(), HashMap::<u64, Vec<usize>>::new());
        let mut number_of = |abscissa: Observable| {
            let alike = by_value.entry(abscissa.value.to_bits()).or_default();
            alike.iter().copied().find(|known| abscissae[*known] == abscissa).unwrap_or_else(|| {
                alike.push(abscissae.len());
                abscissae.push(abscissa);
                abscissae.len() - 1
            }) as u64
        };
        let mut columns = Vec::new();
        for (variable, as_read) in self.variables.iter().zip(self.schema.fields()) {
            let column = column_named(table.schema_ref(), variable.name())
                .and_then(|field| table.column_by_name(field.name()))
                .ok_or_else(|| exec_datafusion_err!("there is no column '{}'", variable.name()))?;
            columns.push(match is_observable(variable.data_type()) {
                true => Arc::new(UInt64Array::from_iter(
                    decode(column)?.into_iter().map(|x| x.map(&mut number_of)),
                )),
                false => cast(column, as_read.data_type())?,
            });
        }
        Ok(Variables { rows: batch(&self.schema, columns, table.num_rows())?, abscissae })
    }

    /// The parameters that the model has at some rows: in the order of their names in it, and then of their
    /// indices. A parameter without indices is there whatever the rows.
    pub(super) fn parameters_at(&self, rows: &RecordBatch) -> Result<Vec<Parameter>> {
        let mut binder = Binder { numbers: HashMap::new(), may_add: true, terms: 0 };
        binder.bind(&self.root, rows)?;
        let rank =
            |parameter: &Parameter| self.parameters.iter().position(|name| *name == parameter.name);
        let mut found = Vec::from_iter(binder.numbers.into_keys());
        found.sort_by(|a, b| {
            rank(a).cmp(&rank(b)).then(natural_order(&a.to_string(), &b.to_string()))
        });
        Ok(found)
    }

    /// The model at some rows. Its inputs are the `parameters`, and then the rows' abscissae.
    pub(super) fn bind(&self, rows: &RecordBatch, parameters: &[Parameter]) -> Result<Term> {
        let numbers = parameters.iter().cloned().zip(0..).collect();
        Binder { numbers, may_add: false, terms: 0 }.bind(&self.root, rows)
    }
}

struct Binder {
    numbers: HashMap<Parameter, usize>,
    may_add: bool,
    terms: usize,
}

fn lacks<T>(what: &str) -> Result<T> {
    exec_err!("a point's '{what}' is NULL or not finite. Leave that point out")
}

fn numbers(expr: &PlainSql, rows: &RecordBatch) -> Result<Vec<f64>> {
    let numbers = values(&expr.evaluate(rows)?).to_vec();
    if numbers.iter().any(|number| number.is_nan()) { lacks(&expr.text) } else { Ok(numbers) }
}

/// Whole floats are written without a point, so that `a[1]` and `a[k]` can be one parameter.
fn index_text(column: &ArrayRef, row: usize) -> Result<String> {
    Ok(match column.data_type() {
        DataType::Float64 => (column.as_primitive::<Float64Type>().value(row) + 0.0).to_string(),
        _ => array_value_to_string(column, row)?,
    })
}

impl Binder {
    fn bind(&mut self, piece: &Piece, rows: &RecordBatch) -> Result<Term> {
        let mut bind_all = |pieces: &[Piece]| {
            pieces.iter().map(|piece| self.bind(piece, rows)).collect::<Result<_>>()
        };
        Ok(match piece {
            Piece::Numbers(expr) => Term::Numbers(numbers(expr, rows)?),
            Piece::Operation(operation, operands) => {
                Term::Operation(operation, bind_all(operands)?)
            }
            Piece::Other { expr, schema, operands } => Term::Other {
                expr: expr.clone(),
                schema: schema.clone(),
                columns: rows.columns().to_vec(),
                operands: bind_all(operands)?,
            },
            Piece::Parameter { name, indices } => {
                Term::Inputs(self.parameters(name, indices, rows)?)
            }
            Piece::Abscissa(column) => {
                let numbers = rows.column(*column).as_primitive::<UInt64Type>().iter();
                match numbers.map(|number| Some(self.numbers.len() + number? as usize)).collect() {
                    Some(inputs) => Term::Inputs(inputs),
                    None => return lacks(rows.schema_ref().field(*column).name()),
                }
            }
            Piece::Sum { count, schema, term } => self.bind_sum(count, schema, term, rows)?,
            Piece::Case(branches) => self.bind_case(branches, rows)?,
        })
    }

    fn number_of(&mut self, parameter: Parameter) -> Result<usize> {
        match (self.numbers.get(&parameter), self.numbers.len()) {
            (Some(number), _) => Ok(*number),
            (None, _) if !self.may_add => exec_err!("the fit has no parameter {parameter}"),
            (None, MAX_UNKNOWNS) => exec_err!("the model has more than {MAX_UNKNOWNS} parameters"),
            (None, next) => Ok(*self.numbers.entry(parameter).or_insert(next)),
        }
    }

    fn parameters(
        &mut self,
        name: &str,
        indices: &[PlainSql],
        rows: &RecordBatch,
    ) -> Result<Vec<usize>> {
        if indices.is_empty() {
            return Ok(vec![self.number_of(Parameter::named(name))?; rows.num_rows()]);
        }
        let columns = indices.iter().map(|index| match index.evaluate(rows)? {
            column if column.logical_null_count() > 0 => lacks(&index.text),
            column => Ok(column),
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let number = |row: usize| {
            let indices = columns.iter().map(|column| index_text(column, row));
            self.number_of(Parameter {
                name: name.to_owned(),
                indices: indices.collect::<Result<_>>()?,
            })
        };
        (0..rows.num_rows()).map(number).collect()
    }

    fn bind_sum(
        &mut self,
        count: &PlainSql,
        schema: &SchemaRef,
        term: &Piece,
        rows: &RecordBatch,
    ) -> Result<Term> {
        let counts = numbers(count, rows)?;
        if let Some(other) = counts.iter().find(|count| count.fract() != 0.0 || **count < 0.0) {
            return exec_err!("a sum has {other} terms; expected a whole number, not negative");
        }
        self.terms = self.terms.saturating_add(counts.iter().sum::<f64>() as usize);
        if self.terms > MAX_TERMS {
            return exec_err!("the model's sums have more than {MAX_TERMS} terms over all points");
        }
        let terms = counts
            .iter()
            .enumerate()
            .flat_map(|(row, count)| (0..*count as i64).map(move |index| (row, index)));
        let (targets, indices): (Vec<_>, Vec<_>) = terms.unzip();
        let mut columns = columns_at(rows, &targets)?;
        columns.push(Arc::new(Int64Array::from(indices)));
        let term = self.bind(term, &batch(schema, columns, targets.len())?)?;
        Ok(Term::Gathered { rows: rows.num_rows(), parts: vec![(targets, term)] })
    }

    fn bind_case(&mut self, branches: &[(PlainSql, Piece)], rows: &RecordBatch) -> Result<Term> {
        let (mut left, mut parts) = (Vec::from_iter(0..rows.num_rows()), Vec::new());
        for (condition, result) in branches {
            let holds = condition.evaluate(&rows_at(rows, &left)?)?;
            let mut holds = holds.as_boolean().iter();
            let taken = Vec::from_iter(left.extract_if(.., |_| holds.next() == Some(Some(true))));
            if !taken.is_empty() {
                let term = self.bind(result, &rows_at(rows, &taken)?)?;
                parts.push((taken, term));
            }
        }
        match left.is_empty() {
            true => Ok(Term::Gathered { rows: rows.num_rows(), parts }),
            false => {
                exec_err!("no branch of a CASE in the model is for {} of the points", left.len())
            }
        }
    }
}
