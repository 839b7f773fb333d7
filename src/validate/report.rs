//! Runs checks, and says what each one found.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::compute::{
    SortColumn, concat_batches, lexsort_to_indices, take_record_batch,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use futures::{StreamExt, TryStreamExt, stream};

use super::ensembles::Ensembles;
use super::{Check, CheckedTables};
use crate::errors::{message, problem};
use crate::grid::spawned;
use crate::query::{CorrelatorInput, InputFiles};

/// One check is planned, on one core, while others run.
const CHECKS_AT_ONCE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Status {
    Ok,
    Warning,
    Error,
    Skipped,
}

impl Status {
    fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Error => "error",
            Self::Skipped => "skipped",
        }
    }
}

struct Finding {
    name: String,
    status: Status,
    /// `None` if the check was skipped.
    violations: Option<i64>,
    detail: Option<String>,
}

impl Finding {
    /// Takes in what the check found in another ensemble. The first example stays.
    fn add(&mut self, other: Self) {
        let total = self.violations.into_iter().chain(other.violations).reduce(|a, b| a + b);
        if self.status == Status::Skipped
            || (self.status == Status::Ok && other.violations > Some(0))
        {
            *self = other;
        }
        self.violations = total;
    }
}

pub(crate) struct Report(Vec<Finding>);

impl Report {
    pub async fn run(
        state: SessionState,
        correlators: CorrelatorInput,
        vevs: Option<CorrelatorInput>,
        checks: &[Check],
    ) -> Result<Self> {
        let (ensembles, mut findings) =
            (Ensembles::of(state, correlators, vevs, &[]).await?, Vec::<Finding>::new());
        for group in &ensembles.groups {
            let found = Self::of_subject(ensembles.open(group).await?, checks).await?;
            for (number, mut finding) in found.into_iter().enumerate() {
                if finding.status != Status::Skipped {
                    finding.detail = finding
                        .detail
                        .map(|detail| format!("{}{detail}", ensembles.keys_of(group)));
                }
                match findings.get_mut(number) {
                    Some(earlier) => earlier.add(finding),
                    None => findings.push(finding),
                }
            }
        }
        Ok(Self(findings))
    }

    async fn of_subject(subject: CheckedTables, checks: &[Check]) -> Result<Vec<Finding>> {
        subject.materialise_summaries().await?;
        let (subject, checks) = (Arc::new(subject), checks.to_vec());
        let start = |(number, check): (usize, Check)| {
            let subject = subject.clone();
            spawned(
                async move { run_check(&subject, &check).await.map(|finding| (number, finding)) },
            )
        };
        let running = stream::iter(checks.into_iter().enumerate())
            .map(start)
            .buffer_unordered(CHECKS_AT_ONCE);
        let findings: BTreeMap<_, _> = running.try_collect().await?;
        Ok(findings.into_values().collect())
    }

    pub fn schema() -> SchemaRef {
        Arc::new(Schema::new(vec![
            Field::new("name", DataType::Utf8, false),
            Field::new("status", DataType::Utf8, false),
            Field::new("violations", DataType::Int64, true),
            Field::new("detail", DataType::Utf8, true),
        ]))
    }

    pub fn rows(&self) -> Result<RecordBatch> {
        let text = |of: fn(&Finding) -> Option<&str>| {
            Arc::new(self.0.iter().map(of).collect::<StringArray>()) as ArrayRef
        };
        let violations =
            Arc::new(self.0.iter().map(|finding| finding.violations).collect::<Int64Array>());
        let columns = vec![
            text(|f| Some(&f.name)),
            text(|f| Some(f.status.name())),
            violations,
            text(|f| f.detail.as_deref()),
        ];
        Ok(RecordBatch::try_new(Self::schema(), columns)?)
    }

    /// The checks that ended with a status, each with its detail; `None` if none did.
    pub fn summary(&self, status: Status) -> Option<String> {
        let found = self.0.iter().filter(|finding| finding.status == status);
        let found: Vec<_> = found
            .map(|f| format!("{} ({})", f.name, f.detail.as_deref().unwrap_or_default()))
            .collect();
        (!found.is_empty()).then(|| found.join("; "))
    }
}

async fn run_check(subject: &CheckedTables, check: &Check) -> Result<Finding> {
    let name = check.name.clone();
    if let Some(reason) = subject.skip_reason(check).await? {
        return Ok(Finding {
            name,
            status: Status::Skipped,
            violations: None,
            detail: Some(reason),
        });
    }
    let plan = subject.plan(check, &check.sql).await?;
    let (mut count, mut example) = (0, None);
    let run = async {
        let mut batches = subject.execute(&plan).await?;
        while let Some(batch) = batches.try_next().await? {
            if batch.num_rows() > 0 {
                count += batch.num_rows() as i64;
                let candidates: Vec<_> =
                    example.take().into_iter().chain([first_row(&batch)?]).collect();
                example = Some(first_row(&concat_batches(batch.schema_ref(), &candidates)?)?);
            }
        }
        Result::<()>::Ok(())
    };
    run.await.map_err(|error| problem(&check.origin, message(&error)))?;
    Ok(match example {
        Some(example) => Finding {
            name,
            status: check.severity,
            violations: Some(count),
            detail: Some(describe(subject, check, &example).await?),
        },
        None => Finding { name, status: Status::Ok, violations: Some(0), detail: None },
    })
}

/// The row that sorts first, so that the example does not depend on the order of the work.
fn first_row(rows: &RecordBatch) -> Result<RecordBatch> {
    let columns: Vec<_> = rows
        .columns()
        .iter()
        .map(|values| SortColumn { values: values.clone(), options: None })
        .collect();
    Ok(match lexsort_to_indices(&columns, Some(1)) {
        Ok(first) => take_record_batch(rows, &first)?,
        Err(_) => rows.slice(0, 1),
    })
}

/// Describes a violation, as in `mc_time=3, internal=2, vac_exp=NaN in avac0.dat.1`.
async fn describe(subject: &CheckedTables, check: &Check, example: &RecordBatch) -> Result<String> {
    let mut cells = Vec::new();
    for (field, column) in example.schema_ref().fields().iter().zip(example.columns()) {
        if column.logical_null_count() == 0 {
            cells.push((field.name().as_str(), array_value_to_string(column, 0)?));
        }
    }
    let cell = |name: &str| {
        cells.iter().find(|(column, _)| *column == name).map(|(_, value)| value.as_str())
    };
    let is_of_vevs = match cell("source") {
        Some(source) => source == "vevs",
        None => !subject.reads_correlators(check)?,
    };
    let input = if is_of_vevs { subject.vevs.as_ref() } else { Some(&subject.correlators) };
    let files = match input.filter(|_| cells.iter().all(|(name, _)| !name.ends_with("file"))) {
        Some(input) => {
            InputFiles::of(&subject.state, input)?
                .files_of(&subject.state, cell("mc_time").and_then(|label| label.parse().ok()))
                .await?
        }
        None => Vec::new(),
    };
    let cells: Vec<_> = cells.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let location = match &files[..] {
        [] => String::new(),
        [first, second, _, ..] => format!(" in {first}, {second} and {} more", files.len() - 2),
        _ => format!(" in {}", files.join(" and ")),
    };
    Ok(cells.join(", ") + &location)
}
