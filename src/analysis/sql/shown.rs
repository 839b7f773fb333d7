//! The arguments `samples`, `obs` and `ensemble`, which say how a result shows its errors.

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::LogicalPlan;

use crate::analysis::correlator_data::Sampling;
use crate::query::tables::by_group::column_named;
use crate::query::tables::functions::Arguments;

#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) enum Shown {
    Errors,
    Samples,
    Observables,
}

impl Shown {
    pub fn take(call: &mut Arguments) -> Result<Self> {
        let wants_samples = call.named.take("samples")?.unwrap_or(false);
        match Self::take_obs(call, if wants_samples { Self::Samples } else { Self::Errors })? {
            Self::Observables if wants_samples => {
                plan_err!("{}: give either obs or samples", call.function)
            }
            shown => Ok(shown),
        }
    }

    /// As [`Self::take`], for a function without the argument `samples`.
    pub fn take_obs(call: &mut Arguments, default: Self) -> Result<Self> {
        Ok(if call.named.take("obs")?.unwrap_or(false) { Self::Observables } else { default })
    }

    /// Checks that observables can be made if they are wanted. `ensemble` is that argument.
    pub fn check(
        self,
        function: &str,
        ensemble: Option<&str>,
        sampling: &Sampling,
        table: &LogicalPlan,
    ) -> Result<()> {
        let has_column = column_named(table.schema().as_arrow(), "ensemble").is_some();
        match (self, ensemble) {
            (Self::Errors | Self::Samples, None) => Ok(()),
            (Self::Errors | Self::Samples, Some(_)) => {
                plan_err!("{function}: ensemble goes with obs => true")
            }
            _ if !sampling.is_default => plan_err!(
                "{function}: obs => true takes no rebin and no bootstrap, since an observable keeps every bin and its error follows their autocorrelation"
            ),
            (_, None) if !has_column => plan_err!(
                "{function}: obs => true needs the name of the ensemble. Give ensemble => '..', or a column ensemble"
            ),
            _ => Ok(()),
        }
    }
}
