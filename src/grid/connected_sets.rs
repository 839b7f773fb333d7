//! Merges overlapping sets, to group the axes that depend on each other.

/// Merges the sets that share a member, until none do. Each result is sorted, and none is empty.
pub(crate) fn connected_sets<T: Ord>(sets: impl IntoIterator<Item = Vec<T>>) -> Vec<Vec<T>> {
    let mut merged: Vec<Vec<T>> = Vec::new();
    for mut set in sets.into_iter().filter(|set| !set.is_empty()) {
        let touching: Vec<_> = merged
            .extract_if(.., |other| other.iter().any(|member| set.contains(member)))
            .collect();
        set.extend(touching.into_iter().flatten());
        set.sort();
        set.dedup();
        merged.push(set);
    }
    merged.sort();
    merged
}
