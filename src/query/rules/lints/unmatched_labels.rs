//! Warns of a join of two coordinates that loses labels for a reason that nobody sees: they differ by
//! rounding, or belong to different calendars.

use std::collections::HashSet;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::Result;

use crate::formats::dataset::COORDINATE_KEY;
use crate::formats::time::Calendar;
use crate::query::rules::calendar::calendar_of;
use crate::query::rules::rewrite::{ColumnOrigin, Correction, Operand, Relation};
use crate::warnings::warning;

/// Labels differ by rounding if they are closer than this part of the smallest step between labels.
const NEAR: f64 = 1e-3;

pub(crate) struct UnmatchedLabels;

impl Correction for UnmatchedLabels {
    fn operands(&self, relation: Relation, operands: &mut [Operand]) -> Result<bool> {
        if let (Relation::Equal, [left, right]) = (relation, &*operands)
            && [left, right]
                .iter()
                .all(|side| side.constant().is_none() && !side.data_type().is_integer())
            && let Some((left, right)) = coordinate(left).zip(coordinate(right))
        {
            warn_of_calendars(&left, &right);
            warn_of_rounding(&left, &right);
        }
        Ok(false)
    }
}

fn coordinate(operand: &Operand) -> Option<ColumnOrigin> {
    let [origin] = <[ColumnOrigin; 1]>::try_from(operand.origins()).ok()?;
    let is_coordinate = origin.field.metadata().contains_key(COORDINATE_KEY);
    (is_coordinate && !origin.path.is_computed).then_some(origin)
}

fn warn_of_calendars(left: &ColumnOrigin, right: &ColumnOrigin) -> Option<()> {
    let calendar = |origin: &ColumnOrigin| match origin.field.data_type() {
        DataType::Timestamp(..) => Some(Calendar::Proleptic),
        _ => Calendar::parse(calendar_of(&origin.field)?),
    };
    let [first, second] = [calendar(left)?, calendar(right)?];
    if first == second {
        return None;
    }
    let texts = |origin: &ColumnOrigin| cast(&origin.labels()?, &DataType::Utf8).ok();
    if texts(left).zip(texts(right)).is_none_or(|(left, right)| has_lone_date(&left, &right)) {
        warning!(
            "'{}' joins the calendars {} and {}, and dates that only one of them has are lost. Join on months or years, as with date_trunc('month', ..)",
            left.field.name(),
            first.name(),
            second.name()
        );
    }
    Some(())
}

/// Whether a date of one list is missing from the other, within the span that both cover.
fn has_lone_date(left: &ArrayRef, right: &ArrayRef) -> bool {
    let [left, right] = [left, right]
        .map(|dates| HashSet::<&str>::from_iter(dates.as_string::<i32>().iter().flatten()));
    let start = left.iter().min().max(right.iter().min());
    let end = left.iter().max().min(right.iter().max());
    left.symmetric_difference(&right).any(|date| (start..=end).contains(&Some(date)))
}

fn warn_of_rounding(left: &ColumnOrigin, right: &ColumnOrigin) -> Option<()> {
    let (first, second) = (left.labels()?, right.labels()?);
    // The join compares doubles with singles as singles.
    let common = match (first.data_type(), second.data_type()) {
        _ if first == second.clone() => return None,
        (DataType::Float32, other) | (other, DataType::Float32) if other.is_floating() => {
            DataType::Float32
        }
        (own, other) if own.is_floating() && other.is_floating() => DataType::Float64,
        (own @ DataType::Timestamp(..), DataType::Timestamp(..)) => own.clone(),
        _ => return None,
    };
    let [first, second] = [cast(&first, &common).ok()?, cast(&second, &common).ok()?];
    let [own, others] = [sorted_numbers(&first)?, sorted_numbers(&second)?];
    let steps = own.windows(2).chain(others.windows(2)).map(|pair| pair[1].0 - pair[0].0);
    let step = steps.filter(|step| *step > 0.0).reduce(f64::min)?;
    let near_miss = |&(label, at): &(f64, usize)| {
        let next = others.partition_point(|other| other.0 < label - NEAR * step);
        let partner =
            others.get(next).filter(|other| other.0 != label && other.0 < label + NEAR * step)?;
        Some((at, partner.1))
    };
    let misses: Vec<_> = own.iter().filter_map(near_miss).collect();
    let (at, partner) = *misses.first()?;
    let name = left.field.name();
    let remedy = if common.is_floating() { "round(.., 3)" } else { "date_bin" };
    warning!(
        "the join loses {} of the {} labels of '{name}', which differ by rounding between the tables, as {} and {} do. Join on {remedy} of both, or on their positions with indices => true",
        misses.len(),
        own.len(),
        array_value_to_string(&first, at).ok()?,
        array_value_to_string(&second, partner).ok()?
    );
    Some(())
}

/// The labels as numbers in rising order, each with its position.
fn sorted_numbers(labels: &ArrayRef) -> Option<Vec<(f64, usize)>> {
    let labels = if labels.data_type().is_floating() {
        labels.clone()
    } else {
        cast(labels, &DataType::Int64).ok()?
    };
    let labels = cast(&labels, &DataType::Float64).ok()?;
    let numbers = labels.as_primitive::<Float64Type>().iter().zip(0..);
    let mut numbers: Vec<_> = numbers
        .filter_map(|(label, at)| Some((label.filter(|label| label.is_finite())?, at)))
        .collect();
    numbers.sort_by(|a, b| a.0.total_cmp(&b.0));
    Some(numbers)
}
