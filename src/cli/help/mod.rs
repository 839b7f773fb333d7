//! The help pages of `\h`: what each SQL function takes and returns.

mod entries;

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;

use self::entries::ENTRIES;
use crate::errors::suggestion;

pub(super) struct FunctionHelp {
    pub name: &'static str,
    positional: &'static str,
    summary: &'static str,
    /// Groups of named arguments: their names with blanks between them, and their meaning.
    options: &'static [&'static [(&'static str, &'static str)]],
    pub columns: &'static str,
    example: &'static str,
}

impl FunctionHelp {
    pub fn find(name: &str) -> Option<&'static Self> {
        ENTRIES.iter().find(|entry| entry.name.eq_ignore_ascii_case(name))
    }

    pub fn option_names(&self) -> impl Iterator<Item = &'static str> {
        self.options.iter().copied().flatten().flat_map(|(names, _)| names.split(' '))
    }

    fn page(&self) -> String {
        let Self { name, positional, summary, columns, example, .. } = self;
        let named = if self.options.is_empty() { "" } else { ", name => value, ..." };
        let mut page = format!("{name}({positional}{named})\n\n{summary}\n");
        if positional.contains("PATHS") {
            page += "PATHS is a 'path', a URL, a glob, or a list such as ['a', 'b']. A {name} in it becomes a column.\n";
        } else if positional.contains("GRID") {
            page += "Each of the two is a table, a (subquery) or a 'path'. As a path, GRID also takes read_zarr's arguments.\n";
        } else if positional.contains("corr") {
            page += "corr and vev are each a table, a (subquery) or a 'path'.\n";
        }
        page += if self.options.is_empty() { "" } else { "\nNamed arguments:\n" };
        for (names, meaning) in self.options.iter().copied().flatten() {
            page += &format!("  {:<18} {meaning}\n", names.replace(' ', ", "));
        }
        if !columns.is_empty() {
            page += &format!("\nColumns: {columns}\n");
        }
        page + &format!("\nExample:\n  {example}")
    }
}

/// The names of the scalar, aggregate and window functions. Table functions are not included.
pub(super) fn function_names(state: &SessionState) -> impl Iterator<Item = &str> {
    let names = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
    names.chain(state.window_functions().keys()).map(String::as_str)
}

/// A function's help page, or the list of latticeql's functions if `name` is empty.
pub(super) fn page(state: &SessionState, name: &str) -> Result<String> {
    let name = name.trim_end_matches(['(', ')']).to_lowercase();
    if name.is_empty() {
        let lines = ENTRIES.iter().map(|entry| format!("{:<17} {}\n", entry.name, entry.summary));
        return Ok(lines.collect::<String>()
            + "\n\\h NAME shows a function's arguments and an example, also for DataFusion's.\n\
               The examples use the files of `latticeql demo run`, with its correlators as corr and its VEVs as vev.");
    }
    if let Some(entry) = FunctionHelp::find(&name) {
        return Ok(entry.page());
    }
    let scalar = state.scalar_functions().get(&name).and_then(|function| function.documentation());
    let aggregate =
        state.aggregate_functions().get(&name).and_then(|function| function.documentation());
    let window = state.window_functions().get(&name).and_then(|function| function.documentation());
    let Some(doc) = scalar.or(aggregate).or(window) else {
        let names = function_names(state).chain(ENTRIES.iter().map(|entry| entry.name));
        let hint = suggestion(&name, names);
        return plan_err!("there is no help on '{name}'.{hint}");
    };
    let mut page = format!("{}\n\n{}\n", doc.syntax_example, doc.description);
    for (name, meaning) in doc.arguments.iter().flatten() {
        page += &format!("\n  {name}: {meaning}");
    }
    let example = doc.sql_example.as_deref().unwrap_or_default();
    Ok(page + example.replace("```sql", "\n\nExample:").replace("```", "").trim_end())
}
