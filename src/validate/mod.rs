//! The table functions `validate` and `violations`. Every check is a query in `sql/checks/`; this module
//! only runs them.

mod check;
mod checked_tables;
mod ensembles;
mod report;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Union, lit};

pub(crate) use self::check::Check;
use self::checked_tables::CheckedTables;
use self::ensembles::Ensembles;
pub(crate) use self::report::{Report, Status};
use crate::errors::suggestion;
use crate::formats::options::Value;
use crate::query::settings::Resources;
use crate::query::tables::by_group::ByGroup;
use crate::query::tables::functions::{Argument, Arguments, NamedArgsFunction};
use crate::query::{ComputedTable, CorrelatorInput};

pub(crate) fn functions() -> Vec<NamedArgsFunction> {
    vec![
        NamedArgsFunction::of_tables("validate", validate),
        NamedArgsFunction::of_tables("violations", violations),
    ]
}

/// The built-in checks, and those in the folder that the option `checks` names.
fn checks(call: &mut Arguments) -> Result<Vec<Check>> {
    let folder: Option<String> = call.named.take("checks")?;
    Check::all(folder.iter().map(AsRef::as_ref))
}

fn validate(state: &SessionState, mut call: Arguments) -> Result<Arc<dyn TableProvider>> {
    let fail = call.named.take("fail")?.unwrap_or(false);
    let checks = checks(&mut call)?;
    let (correlators, vevs) = CorrelatorInput::from_call(state, &mut call)?;
    call.named.finish()?;
    let inputs = [&correlators].into_iter().chain(&vevs).map(|input| input.plan.clone()).collect();
    let table = ComputedTable::new(Report::schema(), move |state| {
        let (checks, correlators, vevs) = (checks.clone(), correlators.clone(), vevs.clone());
        async move {
            let report = Report::run(state, correlators, vevs, &checks).await?;
            match report.summary(Status::Error).filter(|_| fail) {
                Some(errors) => exec_err!("validation failed: {errors}"),
                None => report.rows(),
            }
        }
    });
    Ok(Arc::new(table.reading(inputs)))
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
    let (correlators, vevs) = CorrelatorInput::from_call(state, &mut call)?;
    call.named.finish()?;
    let plan = Resources::of(state).background.block_on(async {
        let (ensembles, mut plans) =
            (Ensembles::of(state.clone(), correlators, vevs).await?, Vec::new());
        for group in &ensembles.groups {
            plans.push(Arc::new(violations_in(&ensembles.open(group).await?, group, check).await?));
        }
        match <[_; 1]>::try_from(plans) {
            Ok([only]) => Ok(Arc::unwrap_or_clone(only)),
            Err(plans) => Union::try_new_with_loose_types(plans).map(LogicalPlan::Union),
        }
    })?;
    Ok(Arc::new(ViewTable::new(plan, None)))
}

/// Plans a check's rows, with the group's columns before them.
async fn violations_in(
    subject: &CheckedTables,
    group: &ByGroup,
    check: &Check,
) -> Result<LogicalPlan> {
    subject.register_summary_views().await?;
    // No rows would read as a pass.
    if let Some(reason) = subject.skip_reason(check).await? {
        return plan_err!("violations: {group}check '{}' cannot run: it {reason}", check.name);
    }
    let rows = subject.plan(check, &check.sql).await?;
    let keys =
        group.0.iter().filter(|(name, _)| !rows.schema().has_column_with_unqualified_name(name));
    let keys = keys.map(|(name, value)| lit(value.clone()).alias(name));
    let columns: Vec<_> =
        keys.chain(rows.schema().columns().into_iter().map(Expr::Column)).collect();
    if group.0.is_empty() {
        Ok(rows)
    } else {
        LogicalPlanBuilder::from(rows).project(columns)?.build()
    }
}
