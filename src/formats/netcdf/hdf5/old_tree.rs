//! Walks the B-trees of the older format, which list a group's links or a dataset's chunks.

use std::collections::HashSet;

use rust_hdf5::format::FormatResult;

use super::invalid;

/// A node's height above the leaves, and its children's addresses, each with its key.
pub(super) type Node<K> = (u8, Vec<(K, u64)>);

/// The entries of all leaves, from left to right.
pub(super) fn leaves<K>(
    root: u64,
    read: impl Fn(u64) -> FormatResult<Node<K>>,
) -> FormatResult<Vec<(K, u64)>> {
    let ((mut level, mut entries), mut seen) = (read(root)?, HashSet::from([root]));
    while let Some(below) = level.checked_sub(1) {
        let mut children = Vec::new();
        for (_, address) in entries {
            match read(address)? {
                (found, inner) if found == below && seen.insert(address) => children.extend(inner),
                _ => return Err(invalid("a tree's node is out of place")),
            }
        }
        (level, entries) = (below, children);
    }
    Ok(entries)
}
