//! `Declined`: why a step cannot run on grids. It travels as an error, but is not a failure.

use std::fmt;

use datafusion::common::{DataFusionError, Result};

use crate::warnings::warning;

/// If more cells than this leave a grid, the user is told why.
pub(crate) const MANY_CELLS: usize = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Declined {
    NoRows,
    InputIsNoGrid,
    RowsAreNoGrid,
    RowsOutOfOrder,
    ChangingFiles,
    Volatile,
    FailingLabel,
    LongAxis,
    TooManyCells,
    KeysTooLarge,
    KeysAreValues,
    KeyIsField,
    NoArguments,
    SortedRowsTooLarge,
    GroupingSets,
    /// The plain kernels for one axis do not serve a window. Series may.
    NotAlongOneAxis,
    SeriesTooLong,
    FewRows,
    JoinOnValues,
    TooManyMatches,
    TableTooLarge,
    TableFails,
    RepeatedTotalsTooLarge,
    SubqueryInExpression,
    SubqueryOnValues,
    NotInMeetsNull,
    SeparateConditions,
    UncertainPartners,
    UnevenUnion,
}

impl Declined {
    /// The reason in a few words, and what the user can write instead.
    fn wording(self) -> (&'static str, &'static str) {
        const MORE_MEMORY: &str = "Raise the memory limit, or select fewer labels at a time";
        const STORE_FIRST: &str =
            "Store that input with COPY or CREATE TABLE .. AS, and query the copy";
        match self {
            Self::NoRows => ("an input has no rows", "Check the filters of that input"),
            Self::InputIsNoGrid => {
                ("its input is no grid", "Move LIMIT and UNNEST after this step")
            }
            Self::RowsAreNoGrid => ("its rows are no grid", STORE_FIRST),
            Self::RowsOutOfOrder => {
                ("its rows are out of order, and too many to sort in memory", STORE_FIRST)
            }
            Self::ChangingFiles => ("its files are changing", "Wait until they are written"),
            Self::Volatile => (
                "an expression is volatile, or has a subquery",
                "Move random() and the like after this step, or join the subquery",
            ),
            Self::FailingLabel => (
                "a key or a condition fails on a label",
                "Guard it with CASE or TRY_CAST, or filter the label out",
            ),
            Self::LongAxis => {
                ("an axis is too long", "Select at most 16 million of its labels at a time")
            }
            Self::TooManyCells => ("it has too many rows", "Add a condition to the join"),
            Self::KeysTooLarge => ("its keys do not fit the memory limit", MORE_MEMORY),
            Self::KeysAreValues => (
                "it groups by values across too many cells",
                "Group by an index column too, or use only count, sum, avg, min, max, variance and deviation",
            ),
            Self::KeyIsField => (
                "it groups by a float that is likely to differ in every row",
                "Round the key, or group by an index column too",
            ),
            Self::NoArguments => ("an aggregate has no arguments", "Give it one"),
            Self::SortedRowsTooLarge => {
                ("an aggregate's sorted rows do not fit the memory limit", MORE_MEMORY)
            }
            Self::GroupingSets => (
                "its grouping sets repeat, or have a subquery",
                "List each set once, or write a UNION ALL of plain groups",
            ),
            Self::NotAlongOneAxis | Self::SeriesTooLong => (
                "a window's partitions are too large",
                "Add an index column to PARTITION BY, or raise the memory limit",
            ),
            Self::FewRows => {
                ("a window's rows are few beside the work of making them", STORE_FIRST)
            }
            Self::JoinOnValues => {
                ("it joins on values", "Join on index columns too, or group both sides first")
            }
            Self::TooManyMatches => (
                "too many labels match",
                "Write the condition as equalities or BETWEEN, one for each axis",
            ),
            Self::TableTooLarge => {
                ("the other table is too large", "Filter or group it first, or store it as Zarr")
            }
            Self::TableFails => {
                ("an expression fails on the other table", "Guard it with CASE or TRY_CAST")
            }
            Self::RepeatedTotalsTooLarge => {
                ("a result that it repeats does not fit in memory", STORE_FIRST)
            }
            Self::SubqueryInExpression => {
                ("a subquery stands within an expression", "Write it as a LEFT JOIN")
            }
            Self::SubqueryOnValues => {
                ("its subquery has a condition on values", "Write it as a JOIN")
            }
            Self::NotInMeetsNull => {
                ("its NOT IN meets a NULL", "Write NOT EXISTS, or filter the NULL out")
            }
            Self::SeparateConditions => {
                ("an anti join has separate conditions", "Write a LEFT JOIN with IS NULL")
            }
            Self::UncertainPartners => (
                "an outer join's condition on values may leave a row without its partners",
                "Move that condition into a CASE after the join",
            ),
            Self::UnevenUnion => (
                "the grids of its UNION ALL do not line up",
                "Select the same labels in each, but for those of one axis",
            ),
        }
    }

    /// Tells the user that more than [`MANY_CELLS`] become rows for this reason.
    pub fn warn(self) {
        let (reason, advice) = self.wording();
        warning!(
            "more than ten million cells leave the grid and become rows, which is slow, because {reason}. {advice}"
        );
    }

    /// Moves a `Declined` into the inner result, and leaves real errors in the outer one.
    pub fn catch<T>(result: Result<T>) -> Result<Result<T, Self>> {
        if let Err(DataFusionError::External(error)) = &result
            && let Some(reason) = error.downcast_ref()
        {
            return Ok(Err(*reason));
        }
        result.map(Ok)
    }
}

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.wording().0)
    }
}

impl std::error::Error for Declined {}

impl From<Declined> for DataFusionError {
    fn from(reason: Declined) -> Self {
        Self::External(Box::new(reason))
    }
}

pub(crate) fn decline<T>(reason: Declined) -> Result<T> {
    Err(reason.into())
}
