//! A hint for an unknown column: how to read an array that the store has but its table leaves out.

use datafusion::common::{SchemaError, plan_datafusion_err};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;

use super::parse::{parse, tables_in};
use crate::formats::dataset::LEFT_OUT_KEY;

/// Returns a more helpful error if `error` is about an array that a table has left out.
pub(super) async fn left_out_array_hint(
    state: &SessionState,
    sql: &str,
    error: &DataFusionError,
) -> Option<DataFusionError> {
    let DataFusionError::SchemaError(error, _) = error.find_root() else { return None };
    let SchemaError::FieldNotFound { field, .. } = error.as_ref() else { return None };
    for table in tables_in(parse(state, sql).ok()?) {
        let Ok(plan) = state.create_logical_plan(&format!("SELECT * FROM {table}")).await else {
            continue;
        };
        let mut arrays = plan
            .schema()
            .metadata()
            .get(LEFT_OUT_KEY)
            .into_iter()
            .flat_map(|names| names.split(", "));
        if let Some(name) = arrays.find(|name| name.eq_ignore_ascii_case(field.name())) {
            return Some(plan_datafusion_err!(
                "there is no column '{name}': the store has that array, but with other dimensions than this table. Read it with read_zarr(.., variables => ['{}']), or with all of its kind by dims => [..]; \\d lists them",
                name.replace('\'', "''")
            ));
        }
    }
    None
}
