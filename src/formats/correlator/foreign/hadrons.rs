//! Hadrons numbers a file's entries in the order of its input, as `meson/meson_3/corr`, and says what each is in
//! attributes such as `gamma_snk`. So one number may mean different things in different files.

use std::collections::{HashMap, HashSet};

use crate::formats::dataset::ArraySummary;
use crate::formats::json;

/// An array's path without its entry's name, and the entry's gamma matrices.
type Identity = (String, String);

/// The names of the entries that have been seen. Each has the path that it had first.
#[derive(Default)]
pub(super) struct EntryNames {
    names: HashMap<Identity, String>,
    taken: HashSet<String>,
}

impl EntryNames {
    /// The name of each array of one file. One that its attributes do not tell from the others keeps its path.
    pub fn of(&mut self, arrays: &[ArraySummary]) -> Vec<String> {
        let identities = Vec::from_iter(arrays.iter().map(identity));
        let mut counts = HashMap::<_, usize>::new();
        identities.iter().for_each(|identity| *counts.entry(identity).or_default() += 1);
        let name = |(array, identity): (&ArraySummary, &Option<Identity>)| match identity {
            Some(known) if counts[identity] == 1 => self.name(known, &array.path),
            _ => array.path.clone(),
        };
        arrays.iter().zip(&identities).map(name).collect()
    }

    fn name(&mut self, identity: &Identity, path: &str) -> String {
        let first_name = || match self.taken.insert(path.to_owned()) {
            true => path.to_owned(),
            false => format!("{path} ({})", identity.1),
        };
        self.names.entry(identity.clone()).or_insert_with(first_name).clone()
    }
}

fn identity(array: &ArraySummary) -> Option<Identity> {
    let mut gammas =
        Vec::from_iter(array.group_attributes.iter().filter(|(name, _)| name.starts_with("gamma")));
    gammas.sort_by_key(|(name, _)| *name);
    let gammas = gammas
        .into_iter()
        .map(|(_, value)| json::text(value))
        .reduce(|all, next| format!("{all}, {next}"))?;
    let (entry, name) = array.path.rsplit_once('/')?;
    Some((format!("{}/{name}", entry.trim_end_matches(|c: char| c.is_ascii_digit())), gammas))
}
