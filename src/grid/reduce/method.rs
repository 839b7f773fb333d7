//! The ways to reduce cells, behind one trait.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, internal_datafusion_err};

use super::foreign::Foreign;
use super::kernels::GroupMap;
use super::leading::{Leader, Leading};
use super::narrowing::{Narrowing, Search};
use super::pairs::{Paired, Pairs};
use super::quantiles::{Collected, Quantile};
use super::states::{Statistic, Statistics};
use crate::grid::Budget;

/// The running state of some functions of the same arguments, for many groups.
pub(crate) trait Reducer: Any + Send {
    /// Adds some cells, without those that `mask` leaves out.
    fn update(
        &mut self,
        map: &GroupMap,
        arguments: &[ArrayRef],
        mask: Option<&BooleanBuffer>,
    ) -> Result<()>;

    /// Adds the state of later cells, which the same method has made.
    fn merge(&mut self, other: Box<dyn Reducer>) -> Result<()>;

    /// The bytes that it holds and that [`Method::bytes`] could not foresee.
    fn growth(&self) -> usize {
        0
    }

    /// `sizes` are the cells in each group, with those that were left out.
    fn finish(self: Box<Self>, sizes: &[usize]) -> Result<Outcome>;
}

pub(crate) enum Outcome {
    /// A column for each function.
    Done(Vec<ArrayRef>),
    /// The same cells are needed once more.
    Again(Method),
}

pub(super) fn downcast<R: Reducer>(other: Box<dyn Reducer>) -> Result<Box<R>> {
    (other as Box<dyn Any>)
        .downcast()
        .map_err(|_| internal_datafusion_err!("reducers of two kinds"))
}

/// Functions that share a state.
#[derive(Clone, Debug)]
pub(crate) enum Method {
    Statistics(Vec<Statistic>),
    Pairs(Vec<Paired>),
    /// From all of a group's values.
    Quantiles(Vec<Quantile>),
    /// A quantile in several passes.
    Narrowing(Search),
    /// A function that only needs the rows that come first in some order.
    Leading(Leader, Foreign),
    Foreign(Foreign),
}

impl Method {
    /// For groups of at most `largest` cells.
    pub fn quantile(quantile: Quantile, largest: usize, budget: Budget) -> Self {
        match (budget.memory / budget.cores / 64).clamp(1 << 10, 1 << 20) {
            most if largest > most => Self::Narrowing(Search::new(quantile, most)),
            _ => Self::Quantiles(vec![quantile]),
        }
    }

    /// Takes another's functions on, if one state can serve both.
    pub(super) fn absorb(&mut self, other: &Self) -> bool {
        match (self, other) {
            (Self::Statistics(ours), Self::Statistics(theirs)) => ours.extend(theirs),
            (Self::Pairs(ours), Self::Pairs(theirs)) => ours.extend(theirs),
            (Self::Quantiles(ours), Self::Quantiles(theirs)) => ours.extend(theirs),
            _ => return false,
        }
        true
    }

    /// Whether its state is DataFusion's, which may grow and may hold on to the arguments.
    pub fn is_foreign(&self) -> bool {
        matches!(self, Self::Leading(..) | Self::Foreign(_))
    }

    /// The state of a group with so many cells. `input` is the first argument's type.
    pub(super) fn bytes(&self, input: &DataType, cells: usize) -> usize {
        match self {
            Self::Statistics(all) => all.iter().map(|own| own.state_bytes()).sum(),
            Self::Pairs(_) => 64,
            Self::Quantiles(_) => 48 + cells * input.primitive_width().unwrap_or(8),
            Self::Narrowing(search) => search.bytes(),
            Self::Leading(..) | Self::Foreign(_) => 64,
        }
    }

    /// For one of some `parts` that share the cells of groups of these sizes.
    pub(super) fn start(
        &self,
        input: &DataType,
        sizes: &Arc<[usize]>,
        parts: usize,
    ) -> Result<Box<dyn Reducer>> {
        let (groups, is_single) = (sizes.len(), *input == DataType::Float32);
        Ok(match self {
            Self::Statistics(all) => Box::new(Statistics::new(input, all, groups)),
            Self::Pairs(all) => Box::new(Pairs::new(all, groups)),
            Self::Quantiles(all) if is_single => Box::new(Collected::<f32>::new(all, sizes, parts)),
            Self::Quantiles(all) => Box::new(Collected::<f64>::new(all, sizes, parts)),
            Self::Narrowing(search) if is_single => Box::new(Narrowing::<f32>::new(search, sizes)),
            Self::Narrowing(search) => Box::new(Narrowing::<f64>::new(search, sizes)),
            Self::Leading(leader, foreign) => Box::new(Leading::new(*leader, foreign, groups)?),
            Self::Foreign(foreign) => foreign.start(groups)?,
        })
    }
}
