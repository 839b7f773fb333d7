//! `--params`: one call of a prepared statement for each line of a CSV file.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use futures::TryStreamExt;

use super::failure::{Failure, Outcome};
use super::output::Printer;
use super::prepared_calls::execute_calls;
use super::shell::Shell;
use crate::errors::message;
use crate::query::Prepared;

/// The values of one call, and their line in the file.
#[derive(Clone)]
pub(super) struct Call {
    pub values: Vec<ScalarValue>,
    line: u64,
}

impl Call {
    pub fn failure(&self, path: &Path, error: &DataFusionError) -> Failure {
        Failure::Error(format!("{}, line {}: {}", name(path), self.line, message(error)))
    }
}

pub(super) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

fn name(path: &Path) -> String {
    if is_stdin(path) { "stdin".to_owned() } else { path.display().to_string() }
}

/// The calls in a CSV file. Each is read only when it is asked for.
pub(super) fn calls<'a>(
    path: &'a Path,
    prepared: &'a Prepared,
) -> Outcome<impl Iterator<Item = Outcome<Call>> + 'a> {
    let unreadable =
        move |error: &dyn std::fmt::Display| Failure::Error(format!("{}: {error}", name(path)));
    let input: Box<dyn Read> = if is_stdin(path) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).map_err(|e| unreadable(&e))?)
    };
    let lines = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .from_reader(input)
        .into_records();
    // The library skips empty lines. An empty field that it gives was written as `""`, and is a NULL.
    let is_blank = |line: &csv::StringRecord| {
        line.len() == 1 && !line[0].is_empty() && line[0].trim().is_empty()
    };
    let lines = lines.filter(move |line| !line.as_ref().is_ok_and(is_blank));
    Ok(lines.map(move |line| {
        let line = line.map_err(|error| unreadable(&error))?;
        let values = line
            .iter()
            .enumerate()
            .map(|(number, text)| prepared.parse(number, text.trim()))
            .collect();
        Ok(Call { values, line: line.position().map_or(0, csv::Position::line) })
    }))
}

/// Prints the results of all calls as one table, whose first column counts the calls from 0.
pub(super) async fn run(shell: &Shell, prepared: &Prepared, path: &Path) -> Outcome {
    let with_call = |schema: SchemaRef| {
        // A later call may give NULL where the first cannot.
        let nullable =
            schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let fields = [Field::new("call", DataType::Int64, false)].into_iter().chain(nullable);
        Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone()))
    };
    let start = |schema: SchemaRef| (Printer::new(shell.options.format, schema.clone()), schema);
    let mut output = None;
    let mut answers = pin!(execute_calls(prepared, calls(path, prepared)?, path));
    for number in 0.. {
        let Some((call, mut batches)) = answers.try_next().await? else { break };
        let (printer, schema) = output.get_or_insert_with(|| start(with_call(batches.schema())));
        while let Some(batch) =
            batches.try_next().await.map_err(|error| call.failure(path, &error))?
        {
            let numbers = Arc::new(Int64Array::from_value(number, batch.num_rows())) as ArrayRef;
            let rows = RecordBatch::try_new(schema.clone(), [&[numbers], batch.columns()].concat());
            printer.write(&rows.map_err(|_| {
                let cause = "the result's types differ from the first line's. Declare the parameters' types with PREPARE";
                call.failure(path, &DataFusionError::Execution(cause.to_owned()))
            })?)?;
        }
        // A program that feeds the lines may be waiting for this answer.
        if is_stdin(path) {
            printer.flush()?;
        }
    }
    output.unwrap_or_else(|| start(with_call(prepared.schema()))).0.finish().map(drop)
}
