//! `obs_mean` and `obs_of_samples`: aggregates that collect measurements or samples into an observable.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility,
};

use super::arguments::Takes::{Name, Number, Text, Whole};
use super::arguments::check;
use super::series_collector::{Collector, Key, OneGroup, STATE_TYPES};
use crate::observable::{Observable, ResamplingMethod, Series, column};

/// The rule `JoinedSamples` adds a fifth argument to either: the number of bins if `mc_time` only counts
/// them, or the number of samples that there must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Measuring {
    Mean,
    Samples,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct MeasuringFunction(Measuring, Signature);

impl Measuring {
    pub(super) fn function(self) -> AggregateUDF {
        MeasuringFunction(self, Signature::variadic_any(Volatility::Immutable)).into()
    }

    pub fn of(function: &AggregateUDF) -> Option<Self> {
        function.inner().downcast_ref::<MeasuringFunction>().map(|function| function.0)
    }

    pub(super) fn name(self) -> &'static str {
        if self == Self::Mean { "obs_mean" } else { "obs_of_samples" }
    }

    /// The observable of one group's series.
    pub(super) fn observable(
        self,
        series: Vec<(&Key, Series)>,
    ) -> Result<Option<Observable>, String> {
        let Some(&(first, _)) = series.first() else { return Ok(None) };
        let is_other = |key: &&Key| key.names().0 != first.names().0;
        if let Some(other) = series.iter().map(|(key, _)| *key).find(is_other) {
            return Err(format!(
                "one group has the ensembles '{}' and '{}'. GROUP BY the ensemble too",
                first.ensemble, other.ensemble
            ));
        } else if self == Self::Mean {
            let replicas = series.into_iter().map(|(key, series)| (key.names().1, series));
            return Observable::mean_of(first.names().0, replicas, first.count);
        }
        let (Ok([(_, samples)]), Some(method)) =
            (<[_; 1]>::try_from(series), ResamplingMethod::named(&first.detail))
        else {
            return Err("kind must be 'jackknife' or 'bootstrap', and one for all samples".into());
        };
        let observable = Observable::of_samples(&first.ensemble, method, samples)?;
        match (observable.parts()[0].deltas.len() as i64, first.count) {
            (found, Some(whole)) if found < whole => Err(format!(
                "the samples from {} to {whole} are missing, and a jackknife needs them all",
                found + 1
            )),
            _ => Ok(Some(observable)),
        }
    }
}

impl AggregateUDFImpl for MeasuringFunction {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let (usage, all, least) = match self.0 {
            Measuring::Mean => {
                ("(x, ensemble, mc_time [, replica])", [Number, Name, Whole, Name, Whole], 3)
            }
            Measuring::Samples => {
                ("(value, sample, ensemble, kind)", [Number, Whole, Name, Text, Whole], 4)
            }
        };
        check(self.name(), usage, &[&all[..least], &all[..4], &all], types)?;
        Ok(column::data_type())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let list = |(at, item)| {
            Arc::new(Field::new(
                format!("{}[{at}]", call.name),
                DataType::new_list(item, true),
                true,
            ))
        };
        Ok(STATE_TYPES.into_iter().enumerate().map(list).collect())
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if call.is_distinct {
            return plan_err!("{} takes no DISTINCT", self.name());
        }
        Ok(Box::new(OneGroup(Collector::new(self.0))))
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        !call.is_distinct
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Collector::new(self.0)))
    }
}
