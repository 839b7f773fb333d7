//! Runs a table function for each group of `by`, with the arguments that `per_group` gives it, and for each value of
//! a list for `rebin` or `states`. The keys lead the result.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::{DataFusionError, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::future::BoxFuture;
use futures::stream::Fuse;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use super::ByGroup;
use super::per_group::{self, GroupArguments};
use crate::errors::{message, problem};
use crate::formats::options::Value;
use crate::query::scan::bytes_of;
use crate::query::settings::Resources;
use crate::query::tables::builders::Table;
use crate::query::tables::functions::Arguments;
use crate::query::{Batches, ComputedTable};

/// The arguments for whose each value the whole function is run again.
const SCANNED: [&str; 2] = ["rebin", "states"];
const MAX_SCANNED: usize = 64;

const COALESCED_BYTES: usize = 1 << 20;

/// Gives the rows of a group, and gets all groups of the call beside it.
pub(crate) type GroupRows = dyn Fn(SessionState, ByGroup, Arc<[ByGroup]>) -> BoxFuture<'static, Result<Batches>>
    + Send
    + Sync;

/// What a function does for one set of arguments.
pub(crate) struct GroupWork {
    /// The tables that it reads. The groups are those of the first.
    pub inputs: Vec<LogicalPlan>,
    pub by: Vec<FieldRef>,
    /// The columns of a group's rows.
    pub schema: SchemaRef,
    pub rows: Box<GroupRows>,
}

type Function = fn(&SessionState, Arguments) -> Result<GroupWork>;

/// A call, from which the work can be planned for any content of `per_group`.
struct Call {
    function: Function,
    arguments: Arguments,
    by: Vec<String>,
    per_group: Option<LogicalPlan>,
}

/// The work for each row of `per_group` and, within that, for each point of the scan.
struct Planned {
    rows: Vec<GroupArguments>,
    work: Vec<Vec<(ByGroup, GroupWork)>>,
    schema: SchemaRef,
}

pub(crate) fn table_by_groups(
    state: &SessionState,
    mut arguments: Arguments,
    function: Function,
) -> Table {
    let per_group = per_group::take_table(state, &mut arguments)?;
    let by = arguments.named.clone().take("by")?.unwrap_or_default();
    let call = Arc::new(Call { function, arguments, by, per_group });
    let rows = match &call.per_group {
        Some(_) => Resources::of(state)
            .background
            .block_on(call.read_rows(state))
            .map_err(|error| call.blame(&error))?,
        None => vec![GroupArguments::default()],
    };
    let planned = Arc::new(call.plan(state, rows)?);
    let inputs = planned.first().inputs.iter().chain(&call.per_group).cloned().collect();
    let table = ComputedTable::streaming(planned.schema.clone(), move |state| {
        let (rows, call) = (call.clone().run(state, planned.clone()), call.clone());
        rows.try_flatten_stream().map_err(move |error| call.blame(&error)).boxed()
    });
    Ok(Arc::new(table.reading(inputs)))
}

impl Call {
    fn blame(&self, error: &DataFusionError) -> DataFusionError {
        problem(self.arguments.function, message(error))
    }

    fn read_rows<'a>(
        &'a self,
        state: &'a SessionState,
    ) -> BoxFuture<'a, Result<Vec<GroupArguments>>> {
        GroupArguments::read(state, self.per_group.as_ref(), &self.by).boxed()
    }

    fn plan(&self, state: &SessionState, rows: Vec<GroupArguments>) -> Result<Planned> {
        let of_row = |row: &GroupArguments| {
            let points = scan_points(row.applied_to(&self.arguments))?.into_iter();
            let work =
                points.map(|(keys, arguments)| Ok((keys, (self.function)(state, arguments)?)));
            work.collect::<Result<Vec<_>>>().map_err(|error| match row.keys.0.is_empty() {
                true => error,
                false => plan_datafusion_err!("per_group: {}{}", row.keys, message(&error)),
            })
        };
        let work: Vec<_> = rows.iter().map(of_row).collect::<Result<_>>()?;
        let schema = common_schema(work.iter().flatten())
            .map_err(|cause| plan_datafusion_err!("{}: {cause}", self.arguments.function))?;
        Ok(Planned { rows, work, schema })
    }

    async fn run(
        self: Arc<Self>,
        state: SessionState,
        mut planned: Arc<Planned>,
    ) -> Result<Batches> {
        // A view may be older than the rows of its `per_group`.
        let rows = self.read_rows(&state).await?;
        if rows != planned.rows {
            let now = self.plan(&state, rows)?;
            if now.schema != planned.schema {
                return plan_err!(
                    "per_group has changed, and now gives other columns. Create the view again"
                );
            }
            planned = Arc::new(now);
        }
        let GroupWork { inputs, by, .. } = planned.first();
        let groups: Arc<[_]> = ByGroup::all(&state, &inputs[0], by).await?.into();
        let rows = GroupArguments::assign(&planned.rows, &groups)?.into_iter().enumerate();
        let steps = rows.flat_map(|(group, row)| {
            (0..planned.work[row].len()).map(move |point| (group, row, point))
        });
        let steps = Vec::from_iter(steps);
        let run_step = move |(group, row, point): (usize, usize, usize)| {
            let ((scan_keys, work), schema) = (&planned.work[row][point], planned.schema.clone());
            let keys = ByGroup([&groups[group].0[..], &scan_keys.0].concat());
            let (rows, whose) = (
                (work.rows)(state.clone(), groups[group].clone(), groups.clone()),
                keys.to_string(),
            );
            rows.try_flatten_stream()
                .map(move |rows| with_keys(&keys, &rows?, &schema))
                .map_err(move |error| plan_datafusion_err!("{whose}{}", message(&error)))
        };
        Ok(coalesced(stream::iter(steps).flat_map(run_step).boxed()))
    }
}

impl Planned {
    fn first(&self) -> &GroupWork {
        &self.work[0][0].1
    }
}

/// A call for each combination of the [`SCANNED`] arguments that are lists, with its values of them.
fn scan_points(call: Arguments) -> Result<Vec<(ByGroup, Arguments)>> {
    let mut points = vec![(ByGroup::default(), call.clone())];
    for name in SCANNED.into_iter().filter(|name| call.named.is_list(name)) {
        let values =
            BTreeSet::from_iter(call.named.clone().take::<Vec<i32>>(name)?.into_iter().flatten());
        if !(1..=MAX_SCANNED).contains(&values.len()) {
            return plan_err!(
                "{}: a scan takes from 1 to {MAX_SCANNED} values of {name}",
                call.function
            );
        }
        let with_value = |(mut keys, mut call): (ByGroup, Arguments), value: i32| {
            keys.0.push((name.to_owned(), ScalarValue::from(value)));
            call.set(name, Value::Scalar(value.to_string()));
            call.scanned.push(name);
            (keys, call)
        };
        let longer = points
            .iter()
            .flat_map(|point| values.iter().map(|value| with_value(point.clone(), *value)));
        points = longer.collect();
    }
    Ok(points)
}

/// The result's columns. Where their metadata differs, as that of samples may, it lists the items of all.
fn common_schema<'a>(
    all: impl Iterator<Item = &'a (ByGroup, GroupWork)>,
) -> Result<SchemaRef, String> {
    let mut all = all.map(|(scan_keys, work)| {
        let keys = scan_keys.0.iter().map(|(name, _)| Field::new(name, DataType::Int32, false));
        let [by, own] = [&work.by[..], work.schema.fields()]
            .map(|fields| fields.iter().map(|field| Field::clone(field)));
        Vec::from_iter(by.chain(keys).chain(own))
    });
    let mut fields = all.next().unwrap_or_default();
    let shape = |field: &Field| {
        (
            field.name().clone(),
            field.data_type().clone(),
            BTreeSet::from_iter(field.metadata().keys().cloned()),
        )
    };
    for others in all {
        if !others.iter().map(shape).eq(fields.iter().map(shape)) {
            return Err(
                "per_group gives its groups results of different kinds. Make a call for each kind"
                    .to_owned(),
            );
        }
        for (field, other) in fields.iter_mut().zip(others) {
            for (key, items) in field
                .metadata_mut()
                .iter_mut()
                .filter(|(key, items)| other.metadata()[*key] != **items)
            {
                let both =
                    BTreeSet::from_iter(items.split(',').chain(other.metadata()[key].split(',')));
                *items = Vec::from_iter(both).join(",");
            }
        }
    }
    let mut seen = HashSet::new();
    match fields.iter().find(|field| !seen.insert(field.name())) {
        Some(twice) => Err(format!(
            "with this by, the result would have two columns '{}'. Rename one in a subquery",
            twice.name()
        )),
        None => Ok(Arc::new(Schema::new(fields))),
    }
}

/// Puts small batches together. A plan keeps the order of one batch, so a usual result stays in that of its groups.
fn coalesced(batches: Batches) -> Batches {
    let next = |mut batches: Fuse<Batches>| async move {
        let (mut parts, mut bytes) = (Vec::<RecordBatch>::new(), 0);
        while bytes < COALESCED_BYTES
            && let Some(batch) = batches.try_next().await?
        {
            bytes += bytes_of(&batch);
            parts.push(batch);
        }
        let whole =
            parts.first().map(|first| concat_batches(first.schema_ref(), &parts)).transpose()?;
        Ok(whole.map(|whole| (whole, batches)))
    };
    stream::try_unfold(batches.fuse(), next).boxed()
}

fn with_keys(group: &ByGroup, rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let keys = group.0.iter().zip(schema.fields());
    let keys = keys.map(|((_, value), field)| {
        Ok(cast(&value.to_array_of_size(rows.num_rows())?, field.data_type())?)
    });
    let columns = keys.chain(rows.columns().iter().cloned().map(Ok)).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}
