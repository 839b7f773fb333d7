//! Sort keys: which index columns identify a position, and so in which orders the rows come.

use datafusion::arrow::array::make_comparator;
use datafusion::arrow::compute::SortOptions;

use super::{Grid, Labels, Positions, Selection};

/// Pairs of columns are tried as a key only on axes up to this length.
const MAX_PAIR_AXIS: usize = 1 << 16;

/// Columns of one axis, each with whether it descends, that are strictly ordered along the axis.
pub(crate) type SortKey = Vec<(usize, bool)>;

impl Grid {
    /// The keys of an axis: single columns, then pairs such as `(blocking, operator)`.
    pub fn keys(&self, axis: usize) -> &[SortKey] {
        let find_all = || (0..self.axes.len()).map(|axis| self.find_keys(axis)).collect();
        &self.keys.get_or_init(find_all)[axis]
    }

    fn find_keys(&self, axis: usize) -> Vec<SortKey> {
        let len = self.axes[axis].len;
        let is_strict = |labels: &Labels| labels.trend().is_some_and(|trend| trend.strict);
        let mut keys = Vec::new();
        for (column, labels) in self.labels_of(axis) {
            let Some(trend) = labels.trend() else { continue };
            if trend.strict {
                keys.push(vec![(column, trend.descending)]);
            } else if len <= MAX_PAIR_AXIS {
                let minors = self.labels_of(axis).filter(|(_, minor)| {
                    !is_strict(minor) && rises_within(labels, minor, len).unwrap_or(false)
                });
                keys.extend(
                    minors.map(|(minor, _)| vec![(column, trend.descending), (minor, false)]),
                );
            }
        }
        keys.sort_by_key(Vec::len);
        keys
    }

    /// Orders in which the selected cells come when they are read in C order.
    pub fn orderings(&self, selection: &Selection) -> Vec<SortKey> {
        let mut orderings = Vec::new();
        for skip_constant in [false, true] {
            for is_second in [false, true] {
                let ordering = self.ordering(selection, is_second, skip_constant);
                if !ordering.is_empty() && !orderings.contains(&ordering) {
                    orderings.push(ordering);
                }
            }
        }
        orderings
    }

    fn ordering(&self, selection: &Selection, is_second: bool, skip_constant: bool) -> SortKey {
        let mut ordering = SortKey::new();
        for axis in 0..self.axes.len() {
            let constant = selection.extent(axis) == 1;
            if constant && skip_constant {
                continue;
            }
            let keys = self.keys(axis);
            // DataFusion's projections splice orderings where they share a column. From `(a, b, x)` and
            // `(b, a, x)` they would conclude `(a, x)`, so the second choice has other columns than the first.
            let is_other =
                |key: &&SortKey| key.iter().all(|(a, _)| keys[0].iter().all(|(b, _)| a != b));
            if let Some(key) = keys.iter().find(is_other).filter(|_| is_second).or(keys.first()) {
                ordering.extend(key);
            } else if !constant {
                // Where labels repeat, the later axes start over, so the ordering ends with this column.
                let mut ordered = self.labels_of(axis);
                ordering.extend(
                    ordered.find_map(|(column, labels)| Some((column, labels.trend()?.descending))),
                );
                break;
            }
        }
        ordering
    }
}

/// Whether `minor` rises strictly wherever `major` repeats.
fn rises_within(major: &Labels, minor: &Labels, len: usize) -> Option<bool> {
    let comparator = |labels: &Labels| {
        let array = labels.take(&Positions::from(0..len)).ok()?;
        let plain = array.logical_null_count() == 0 && !array.data_type().is_nested();
        make_comparator(&array, &array, SortOptions::default()).ok().filter(|_| plain)
    };
    let (major, minor) = (comparator(major)?, comparator(minor)?);
    Some((1..len).all(|at| major(at - 1, at).is_ne() || minor(at - 1, at).is_lt()))
}
