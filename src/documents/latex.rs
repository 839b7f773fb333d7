//! Writes a LaTeX `tabular`, in which a value and its error are one column. It needs no package.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Schema};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, plan_err};

use crate::errors::printable;
use crate::observable::text::with_error;

const ERRORS: [&str; 2] = ["error", "err"];

/// How the columns' names are written.
#[derive(Clone, Copy)]
pub(crate) enum Headings {
    Text,
    WithFormulas,
}

pub(crate) struct LatexTable {
    /// Each column that is shown, with the column of its errors.
    columns: Vec<(usize, Option<usize>)>,
}

/// Finds the error column of a column `x`: `x_error`, `x_err` or `error_x`. A plain `error` belongs to
/// `value`, or else to the column before it.
fn error_of(schema: &Schema, at: usize) -> Option<usize> {
    let find_numeric = |name: &str| {
        schema.fields().iter().position(|field| {
            field.name().eq_ignore_ascii_case(name) && field.data_type().is_numeric()
        })
    };
    let name = schema.field(at).name();
    let named = ERRORS.iter().find_map(|word| {
        find_numeric(&format!("{name}_{word}")).or(find_numeric(&format!("{word}_{name}")))
    });
    let belongs_to_column = |error: &usize| {
        find_numeric("value")
            .map_or(*error == at + 1 && !schema.field(at).data_type().is_integer(), |value| {
                value == at
            })
    };
    named
        .or(ERRORS.into_iter().find_map(find_numeric).filter(belongs_to_column))
        .filter(|_| schema.field(at).data_type().is_numeric())
}

fn escaped(text: &str) -> String {
    let mut latex = String::new();
    for character in text.chars() {
        match character {
            '&' | '%' | '$' | '#' | '_' | '{' | '}' => latex.extend(['\\', character]),
            // At the start of a row, they would belong to the line break before it.
            '[' | '*' => latex.extend(['{', character, '}']),
            '\\' => latex += r"\textbackslash{}",
            '~' => latex += r"\textasciitilde{}",
            '^' => latex += r"\textasciicircum{}",
            '<' => latex += r"\textless{}",
            '>' => latex += r"\textgreater{}",
            '|' => latex += r"\textbar{}",
            _ => latex.push(if character.is_control() { ' ' } else { character }),
        }
    }
    latex
}

/// A formula as it is written, except that a percent sign never begins a comment.
fn formula(text: &str) -> String {
    format!("${}$", text.replace(r"\%", "%").replace('%', r"\%"))
}

/// Escapes a heading but for its formulas, each of which stands between two dollar signs.
fn with_formulas(heading: &str) -> Result<String> {
    let parts = Vec::from_iter(heading.split('$').enumerate());
    let is_empty_formula = |(at, part): &(usize, &str)| at % 2 == 1 && part.trim().is_empty();
    if parts.len() % 2 == 0 || parts.iter().any(is_empty_formula) {
        return plan_err!(
            "math: the heading '{}' has a $ that begins no formula. Write each formula between two single $",
            printable(heading)
        );
    }
    let part = |(at, part): (usize, &str)| if at % 2 == 1 { formula(part) } else { escaped(part) };
    Ok(parts.into_iter().map(part).collect())
}

/// Formats a number, in math mode if it has a minus or an exponent.
fn number(text: &str) -> String {
    match text.split_once('e') {
        Some((mantissa, exponent)) => format!(r"${mantissa}\times 10^{{{exponent}}}$"),
        None if text.starts_with('-') => format!("${text}$"),
        None => text.to_owned(),
    }
}

fn cell(values: &ArrayRef, errors: Option<&ArrayRef>, row: usize) -> Result<String> {
    let float = |column: &ArrayRef| {
        cast(&column.slice(row, 1), &DataType::Float64)
            .ok()?
            .as_primitive::<Float64Type>()
            .iter()
            .next()?
    };
    let merged = errors.and_then(|errors| float(values).zip(float(errors)));
    Ok(match merged.map(|(value, error)| with_error(value, error.abs(), 2)) {
        _ if values.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => "--".to_owned(),
        Some(Ok(text)) => number(&text),
        _ if values.data_type().is_numeric() => number(&array_value_to_string(values, row)?),
        _ => escaped(&array_value_to_string(values, row)?),
    })
}

impl LatexTable {
    /// What follows the last row.
    pub const END: &str = "\\hline\n\\end{tabular}\n";

    /// The table of some columns, and what comes before its first row.
    pub fn begin(schema: &Schema, headings: Headings) -> Result<(Self, String)> {
        let mut columns: Vec<_> =
            (0..schema.fields().len()).map(|at| (at, error_of(schema, at))).collect();
        let errors: Vec<_> = columns.iter().filter_map(|column| column.1).collect();
        columns.retain(|column| !errors.contains(&column.0));
        let fields = || columns.iter().map(|column| schema.field(column.0));
        let alignments: String =
            fields().map(|field| if field.data_type().is_numeric() { 'r' } else { 'l' }).collect();
        let names = fields().map(|field| match headings {
            Headings::Text => Ok(escaped(field.name())),
            Headings::WithFormulas => with_formulas(field.name()),
        });
        let names = names.collect::<Result<Vec<_>>>()?.join(" & ");
        let head = format!("\\begin{{tabular}}{{{alignments}}}\n\\hline\n{names} \\\\\n\\hline\n");
        Ok((Self { columns }, head))
    }

    pub fn rows(&self, batch: &RecordBatch) -> Result<String> {
        let line = |row| {
            let cells = self.columns.iter().map(|(at, error)| {
                cell(batch.column(*at), error.map(|error| batch.column(error)), row)
            });
            Ok(cells.collect::<Result<Vec<_>>>()?.join(" & ") + " \\\\\n")
        };
        (0..batch.num_rows()).map(line).collect()
    }
}

/// Renders `rows` as a whole table.
pub(super) fn document(rows: &RecordBatch, headings: Headings) -> Result<String> {
    let (table, head) = LatexTable::begin(rows.schema_ref(), headings)?;
    Ok(head + &table.rows(rows)? + LatexTable::END)
}
