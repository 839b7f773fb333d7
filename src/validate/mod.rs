//! The table functions `validate` and `violations`. Every check is a query in `sql/checks/`; this module
//! only runs them.

mod check;
mod checked_tables;
mod ensembles;
mod report;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{Result, exec_err, plan_datafusion_err, plan_err};
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Union, lit};
use futures::{FutureExt, StreamExt, stream};

pub(crate) use self::check::Check;
use self::checked_tables::CheckedTables;
use self::ensembles::Ensembles;
pub(crate) use self::report::{Report, Status};
use crate::errors::suggestion;
use crate::formats::options::Value;
use crate::query::CorrelatorInput;
use crate::query::settings::Resources;
use crate::query::tables::by_group::{ByGroup, GroupWork, columns_of_by, table_by_groups};
use crate::query::tables::functions::{Argument, Arguments, NamedArgsFunction};

pub(crate) fn functions() -> Vec<NamedArgsFunction> {
    vec![
        NamedArgsFunction::of_groups("validate", |state, call| {
            table_by_groups(state, call, validate)
        }),
        NamedArgsFunction::of_tables("violations", violations),
    ]
}

/// The built-in checks, and those in the folder that the option `checks` names.
fn checks(call: &mut Arguments) -> Result<Vec<Check>> {
    let folder: Option<String> = call.named.take("checks")?;
    Check::all(folder.iter().map(AsRef::as_ref))
}

fn validate(state: &SessionState, mut call: Arguments) -> Result<GroupWork> {
    let (fail, by) = (call.named.take("fail")?.unwrap_or(false), call.named.take("by")?);
    let checks = checks(&mut call)?;
    let (correlators, vevs) = CorrelatorInput::from_call(state, &mut call)?;
    call.named.finish()?;
    let by = columns_of_by("validate", &correlators.plan, by)?;
    let inputs = [&correlators].into_iter().chain(&vevs).map(|input| input.plan.clone()).collect();
    let rows = move |state: SessionState, group: ByGroup, groups: Arc<[ByGroup]>| {
        let (checks, correlators, vevs) = (checks.clone(), correlators.clone(), vevs.clone());
        let rows = async move {
            let vevs = group.vevs(&state, vevs.as_ref(), &groups).await?;
            let report =
                Report::run(state, group.restrict_input(&correlators)?, vevs, &checks).await?;
            match report.summary(Status::Error).filter(|_| fail) {
                Some(errors) => exec_err!("validation failed: {errors}"),
                None => Ok(stream::iter([report.rows()]).boxed()),
            }
        };
        rows.boxed()
    };
    Ok(GroupWork { inputs, by, schema: Report::schema(), rows: Box::new(rows) })
}

fn violations(state: &SessionState, mut call: Arguments) -> Result<Arc<dyn TableProvider>> {
    let checks = checks(&mut call)?;
    let names = || checks.iter().map(|check| check.name.as_str());
    let listed = names().collect::<Vec<_>>().join(", ");
    let Some(Argument::Value(Value::Scalar(name))) = call.positional.pop_front() else {
        return plan_err!(
            "violations: the first argument is a check's name in single quotes: {listed}"
        );
    };
    let Some(check) = checks.iter().find(|check| check.name == name) else {
        let hint = suggestion(&name, names());
        return plan_err!("violations: there is no check '{name}'.{hint} The checks are: {listed}");
    };
    let by = call.named.take("by")?;
    let (correlators, vevs) = CorrelatorInput::from_call(state, &mut call)?;
    call.named.finish()?;
    let by = columns_of_by("violations", &correlators.plan, by)?;
    let plan = Resources::of(state).background.block_on(async {
        violations_of(&Ensembles::of(state.clone(), correlators, vevs, &by).await?, check).await
    })?;
    Ok(Arc::new(ViewTable::new(plan, None)))
}

/// Plans a check's rows in all groups.
async fn violations_of(ensembles: &Ensembles, check: &Check) -> Result<LogicalPlan> {
    let (mut plans, mut skipped) = (Vec::new(), None);
    for group in &ensembles.groups {
        let (subject, keys) = (ensembles.open(group).await?, ensembles.keys_of(group));
        subject.register_summary_views().await?;
        let Some(reason) = subject.skip_reason(check).await? else {
            plans.push(Arc::new(with_keys(&keys, subject.plan(check, &check.sql).await?)?));
            continue;
        };
        // No rows would read as a pass. But a check of the VEVs is not meant for a group that has none.
        let error = plan_datafusion_err!(
            "violations: {keys}check '{}' cannot run: it {reason}",
            check.name
        );
        if subject.vevs.is_some() || !reason.contains("VEVs") {
            return Err(error);
        }
        skipped.get_or_insert(error);
    }
    match (<[_; 1]>::try_from(plans), skipped) {
        (Ok([only]), _) => Ok(Arc::unwrap_or_clone(only)),
        (Err(plans), Some(error)) if plans.is_empty() => Err(error),
        (Err(plans), _) => Union::try_new_with_loose_types(plans).map(LogicalPlan::Union),
    }
}

/// Puts a group's columns before its rows.
fn with_keys(group: &ByGroup, rows: LogicalPlan) -> Result<LogicalPlan> {
    if group.0.is_empty() {
        return Ok(rows);
    }
    let keys =
        group.0.iter().filter(|(name, _)| !rows.schema().has_column_with_unqualified_name(name));
    let keys = keys.map(|(name, value)| lit(value.clone()).alias(name));
    let columns: Vec<_> =
        keys.chain(rows.schema().columns().into_iter().map(Expr::Column)).collect();
    LogicalPlanBuilder::from(rows).project(columns)?.build()
}
