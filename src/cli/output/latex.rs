//! A LaTeX `tabular`, in which a value and its error are one column. It needs no package.

use std::io::Write;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Schema};
use datafusion::arrow::util::display::array_value_to_string;

use super::Encoder;
use crate::analysis::with_error;
use crate::cli::failure::Outcome;

const ERRORS: [&str; 2] = ["error", "err"];

pub(in crate::cli) struct Latex<W: Write> {
    /// Each column that shows, with that of its errors.
    columns: Vec<(usize, Option<usize>)>,
    out: W,
}

/// `x_error`, `x_err` or `error_x`; or `error` itself, for `value` or else for the column before it.
fn error_of(schema: &Schema, at: usize) -> Option<usize> {
    let number = |name: &str| {
        schema
            .fields()
            .iter()
            .position(|own| own.name().eq_ignore_ascii_case(name) && own.data_type().is_numeric())
    };
    let name = schema.field(at).name();
    let named = ERRORS
        .iter()
        .find_map(|word| number(&format!("{name}_{word}")).or(number(&format!("{word}_{name}"))));
    let is_its = |error: &usize| {
        number("value")
            .map_or(*error == at + 1 && !schema.field(at).data_type().is_integer(), |value| {
                value == at
            })
    };
    named
        .or(ERRORS.into_iter().find_map(number).filter(is_its))
        .filter(|_| schema.field(at).data_type().is_numeric())
}

fn escaped(text: &str) -> String {
    let mut all = String::new();
    for sign in text.chars() {
        match sign {
            '&' | '%' | '$' | '#' | '_' | '{' | '}' => all.extend(['\\', sign]),
            // At the start of a row, they would belong to the line break before it.
            '[' | '*' => all.extend(['{', sign, '}']),
            '\\' => all += r"\textbackslash{}",
            '~' => all += r"\textasciitilde{}",
            '^' => all += r"\textasciicircum{}",
            '<' => all += r"\textless{}",
            '>' => all += r"\textgreater{}",
            '|' => all += r"\textbar{}",
            _ => all.push(if sign.is_control() { ' ' } else { sign }),
        }
    }
    all
}

/// A minus and an exponent need mathematics.
fn number(text: &str) -> String {
    match text.split_once('e') {
        Some((mantissa, exponent)) => format!(r"${mantissa}\times 10^{{{exponent}}}$"),
        None if text.starts_with('-') => format!("${text}$"),
        None => text.to_owned(),
    }
}

fn cell(values: &ArrayRef, errors: Option<&ArrayRef>, row: usize) -> Outcome<String> {
    let float = |column: &ArrayRef| {
        cast(&column.slice(row, 1), &DataType::Float64)
            .ok()?
            .as_primitive::<Float64Type>()
            .iter()
            .next()?
    };
    let merged = errors.and_then(|own| float(values).zip(float(own)));
    Ok(match merged.map(|(value, error)| with_error(value, error.abs(), 2)) {
        _ if values.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => "--".to_owned(),
        Some(Ok(text)) => number(&text),
        _ if values.data_type().is_numeric() => number(&array_value_to_string(values, row)?),
        _ => escaped(&array_value_to_string(values, row)?),
    })
}

impl<W: Write> Latex<W> {
    pub fn new(schema: &Schema, mut out: W) -> Outcome<Self> {
        let mut columns: Vec<_> =
            (0..schema.fields().len()).map(|at| (at, error_of(schema, at))).collect();
        let errors: Vec<_> = columns.iter().filter_map(|own| own.1).collect();
        columns.retain(|own| !errors.contains(&own.0));
        let fields = || columns.iter().map(|own| schema.field(own.0));
        let sides: String =
            fields().map(|own| if own.data_type().is_numeric() { 'r' } else { 'l' }).collect();
        let names: Vec<_> = fields().map(|own| escaped(own.name())).collect();
        writeln!(
            out,
            "\\begin{{tabular}}{{{sides}}}\n\\hline\n{} \\\\\n\\hline",
            names.join(" & ")
        )?;
        Ok(Self { columns, out })
    }
}

/// A whole table.
pub(in crate::cli) fn document(rows: &RecordBatch) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut table = Box::new(Latex::new(rows.schema_ref(), &mut bytes)?);
    table.write(rows).and_then(|()| table.finish())?;
    Ok(bytes)
}

impl<W: Write> Encoder for Latex<W> {
    fn write(&mut self, batch: &RecordBatch) -> Outcome {
        for row in 0..batch.num_rows() {
            let cells = self.columns.iter().map(|(at, error)| {
                cell(batch.column(*at), error.map(|own| batch.column(own)), row)
            });
            writeln!(self.out, "{} \\\\", cells.collect::<Outcome<Vec<_>>>()?.join(" & "))?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Outcome {
        Ok(self.out.flush()?)
    }

    fn finish(mut self: Box<Self>) -> Outcome {
        writeln!(self.out, "\\hline\n\\end{{tabular}}")?;
        self.flush()
    }
}
