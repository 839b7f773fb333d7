//! Parses the lines of numbers into columns.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int64Array, NullBufferBuilder, StringArray,
};

use super::preamble::{Preamble, is_missing};
use crate::formats::text::{
    check_end, data_lines, is_comment, may_group_thousands, parse_float, split,
};

pub(super) struct ColumnValues {
    values: Values,
    validity: NullBufferBuilder,
}

/// A column of numbers has integers until one is written otherwise.
enum Values {
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Words(Vec<String>),
}

impl ColumnValues {
    pub fn new(has_words: bool) -> Self {
        let values =
            if has_words { Values::Words(Vec::new()) } else { Values::Integers(Vec::new()) };
        Self { values, validity: NullBufferBuilder::new(0) }
    }

    pub fn len(&self) -> usize {
        self.validity.len()
    }

    fn push(&mut self, field: &str, decimal_comma: bool) -> Result<(), String> {
        let is_present = !is_missing(field);
        let field = if is_present { field } else { "0" };
        self.validity.append(is_present);
        match &mut self.values {
            Values::Words(words) => words.push(field.to_owned()),
            Values::Floats(floats) => floats.push(parse_number(field, decimal_comma)?),
            Values::Integers(integers) if let Ok(integer) = field.parse() => integers.push(integer),
            Values::Integers(integers) => {
                let floats = integers.iter().map(|integer| *integer as f64);
                self.values =
                    Values::Floats(floats.chain([parse_number(field, decimal_comma)?]).collect());
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> ArrayRef {
        let nulls = self.validity.finish();
        match self.values {
            Values::Integers(integers) => Arc::new(Int64Array::new(integers.into(), nulls)),
            Values::Floats(floats) => Arc::new(Float64Array::new(floats.into(), nulls)),
            Values::Words(words) => {
                let (offsets, bytes, _) = StringArray::from(words).into_parts();
                Arc::new(StringArray::new(offsets, bytes, nulls))
            }
        }
    }
}

fn parse_number(field: &str, decimal_comma: bool) -> Result<f64, String> {
    if decimal_comma && field.contains('.') && may_group_thousands(&field.replace('.', ",")) {
        return Err(format!(
            "'{field}' is ambiguous, since other numbers have a decimal comma. Write it without its point"
        ));
    }
    parse_float(field, decimal_comma)
}

pub(super) fn parse_lines(
    text: &[u8],
    preamble: &Preamble,
    columns: &mut [ColumnValues],
) -> Result<(), String> {
    let (&Preamble { first_line, delimiter, decimal_comma, .. }, width) = (preamble, columns.len());
    let lines = || {
        let lines = data_lines(text, is_comment).skip_while(|(number, _)| *number < first_line);
        lines.filter(|(_, line)| !preamble.titles.contains(line))
    };
    for (number, line) in lines() {
        let mut fields = split(&line, delimiter);
        if delimiter.is_some_and(|delimiter| line.matches(delimiter).count() + 1 >= width) {
            fields.resize(width.max(fields.len()), "");
        }
        if fields.len() != width {
            return Err(format!(
                "the file is ragged: line {number} has {} columns, but the table from line {first_line} on has {width}",
                fields.len()
            ));
        }
        for (at, (column, field)) in columns.iter_mut().zip(fields).enumerate() {
            let pushed = column.push(field, decimal_comma);
            pushed.map_err(|cause| format!("line {number}, column {}: {cause}", at + 1))?;
        }
    }
    check_end(text, lines())
}
