//! Scans over `t0`, `ts`, `tmin` and `tmax`: an argument that is a list becomes a key of the result.

use datafusion::common::{Result, plan_err};

use crate::formats::options::{FromValue, Value};
use crate::query::tables::functions::Arguments;

const MAX_PAIRS: usize = 1 << 14;

enum Separations {
    One(u32),
    List(Vec<u32>),
}

impl FromValue for Separations {
    fn expected() -> String {
        format!("{}, or a list of them that is not empty", u32::expected())
    }

    fn from_value(value: &Value) -> Option<Self> {
        let Value::List(_) = value else { return u32::from_value(value).map(Self::One) };
        let mut values = Vec::<u32>::from_value(value).filter(|values| !values.is_empty())?;
        values.sort_unstable();
        values.dedup();
        Some(Self::List(values))
    }
}

/// One combination of two arguments.
pub(super) struct ScanPoint {
    /// The values of the arguments that are lists.
    pub keys: Vec<i64>,
    pub values: [Option<i64>; 2],
}

/// All combinations of two arguments.
pub(super) struct ParameterScan {
    /// The arguments that are lists.
    pub keys: Vec<&'static str>,
    pub points: Vec<ScanPoint>,
}

impl ParameterScan {
    pub fn take(arguments: &mut Arguments, names: [&'static str; 2]) -> Result<Self> {
        let (mut keys, mut pairs) =
            (Vec::new(), vec![ScanPoint { keys: Vec::new(), values: [None; 2] }]);
        for (at, name) in names.into_iter().enumerate() {
            let (values, is_list) = match arguments.named.take(name)? {
                Some(Separations::One(value)) => (vec![value], false),
                Some(Separations::List(values)) => (values, true),
                None => continue,
            };
            if pairs.len() * values.len() > MAX_PAIRS {
                return plan_err!(
                    "{}: a scan takes at most {MAX_PAIRS} pairs of {}",
                    arguments.function,
                    names.join(" and ")
                );
            }
            let with = |pair: &ScanPoint, value: i64| {
                let mut values = pair.values;
                values[at] = Some(value);
                ScanPoint {
                    keys: pair.keys.iter().copied().chain(is_list.then_some(value)).collect(),
                    values,
                }
            };
            pairs = pairs
                .iter()
                .flat_map(|pair| values.iter().map(move |value| with(pair, i64::from(*value))))
                .collect();
            keys.extend(is_list.then_some(name));
        }
        Ok(Self { keys, points: pairs })
    }

    pub fn is_scan(&self) -> bool {
        !self.keys.is_empty()
    }
}
