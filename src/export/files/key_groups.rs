//! Finds the parts of a query that `PARTITIONED BY` keeps apart anyway, such as the members of a keyed table.
//!
//! Each is written by itself, and so keeps its own header, and its grid.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::LogicalPlan;

use super::partitions::folder_of;
use crate::query::rules::rewrite::{branches, constant_in, union};
use crate::query::rules::workarounds::with_agreed_metadata;

pub(super) struct KeyGroup {
    pub rows: LogicalPlan,
    /// The folder of all its rows, if they have the same.
    pub folder: Option<String>,
}

/// Divides a query by those of the columns `keys` that are constants in each branch of its union.
pub(super) fn key_groups(query: &LogicalPlan, keys: &[usize]) -> Result<Vec<KeyGroup>> {
    let branches = branches(query)?;
    let is_constant =
        |key: &usize| branches.iter().all(|branch| constant_in(branch, *key).is_some());
    let constant_keys = Vec::from_iter(keys.iter().copied().filter(is_constant));
    if constant_keys.is_empty() {
        return Ok(vec![KeyGroup { rows: query.clone(), folder: None }]);
    }
    let (mut numbers, mut groups) = (HashMap::new(), Vec::<(_, Vec<_>)>::new());
    for branch in branches {
        let values =
            Vec::from_iter(constant_keys.iter().filter_map(|key| constant_in(&branch, *key)));
        let number = *numbers.entry(values.clone()).or_insert(groups.len());
        groups.resize(groups.len().max(number + 1), (values, Vec::new()));
        groups[number].1.push(Arc::new(branch));
    }
    let group = |(values, branches): (Vec<ScalarValue>, _)| {
        let names = keys.iter().map(|key| query.schema().field(*key).name());
        let row = names.zip(&values).map(|(name, value)| Ok((name, value.to_array()?)));
        let row = RecordBatch::try_from_iter(row.collect::<Result<Vec<_>>>()?)?;
        let folder = (constant_keys == keys).then(|| folder_of(&row, 0)).transpose()?;
        Ok(KeyGroup { rows: with_agreed_metadata(union(branches)?)?, folder })
    };
    groups.into_iter().map(group).collect()
}
