//! The options of `read_zarr` and `read_netcdf`.

use std::collections::BTreeMap;

use datafusion::common::{Result, plan_err};
use serde::{Deserialize, Serialize};

use crate::formats::icechunk::Revision;
use crate::formats::options::{FromValue, Options, Value};
use crate::storage::Location;

/// What becomes of files whose labels differ along a dimension on which they do not follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Alignment {
    /// They are refused.
    Exact,
    /// The table has the labels of all.
    Outer,
}

impl FromValue for Alignment {
    fn expected() -> String {
        "'exact' or 'outer'".to_owned()
    }

    fn from_value(value: &Value) -> Option<Self> {
        match String::from_value(value)?.to_lowercase().as_str() {
            "exact" => Some(Self::Exact),
            "outer" => Some(Self::Outer),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ZarrOptions {
    pub group: String,
    pub variables: Option<Vec<String>>,
    pub dims: Option<Vec<String>>,
    pub concat_dim: Option<String>,
    pub append_dim: Option<String>,
    pub indices: bool,
    pub filename: bool,
    pub decode: bool,
    /// Whether values outside CF's valid range are missing. If it is not said, they are warned of.
    pub valid_range: Option<bool>,
    /// Arrays to read beside `variables` if the group has them: those that `at_points` may need.
    pub positions: Vec<String>,
    /// Whether all auxiliary coordinates are read beside `variables`.
    pub auxiliary: bool,
    pub align: Alignment,
    /// Where the range that longitudes are wrapped into begins.
    pub longitudes: Option<i32>,
    pub consolidated: bool,
    /// The HTTP status, beside 404, with which the server answers for a file that it does not have.
    pub absent_status: Option<u32>,
    /// Prefixes of what a remote list of references or repository may name.
    pub allow: Vec<String>,
    /// The version of an Icechunk repository, if it is not the branch `main`.
    pub revision: Option<Revision>,
    /// For a cluster's executors, the snapshot of each repository that the client has planned on, by its full path.
    pub pinned_snapshots: BTreeMap<String, String>,
}

impl Default for ZarrOptions {
    fn default() -> Self {
        Self {
            group: String::new(),
            variables: None,
            dims: None,
            concat_dim: None,
            append_dim: None,
            indices: false,
            filename: false,
            decode: true,
            valid_range: None,
            positions: Vec::new(),
            auxiliary: false,
            align: Alignment::Exact,
            longitudes: None,
            consolidated: true,
            absent_status: None,
            allow: Vec::new(),
            revision: None,
            pinned_snapshots: BTreeMap::new(),
        }
    }
}

impl ZarrOptions {
    pub fn take_from(options: &mut Options) -> Result<Self> {
        Ok(Self {
            variables: options.take("variables")?,
            dims: options.take("dims")?,
            concat_dim: options.take("concat_dim")?,
            align: options.take("align")?.unwrap_or(Alignment::Exact),
            append_dim: options.take("append_dim")?,
            indices: options.take("indices")?.unwrap_or(false),
            filename: options.take("filename")?.unwrap_or(false),
            decode: options.take("decode")?.unwrap_or(true),
            valid_range: options.take("valid_range")?,
            longitudes: options.take("longitudes")?,
            ..Self::for_listing(options)?
        })
    }

    /// Takes only the options that say where the arrays are.
    pub fn for_listing(options: &mut Options) -> Result<Self> {
        Ok(Self {
            group: options.take("group")?.unwrap_or_default(),
            consolidated: options.take("consolidated")?.unwrap_or(true),
            absent_status: options.take("absent_status")?,
            allow: options.take("allow")?.unwrap_or_default(),
            revision: Revision::take_from(options)?,
            ..Self::default()
        })
    }

    /// The location of a store, to be read as these options say.
    pub(super) fn apply_to(&self, store: Location) -> Result<Location> {
        match self.absent_status {
            None | Some(404) => Ok(store),
            Some(403) => Ok(store.with_forbidden_absent()),
            Some(other) => plan_err!("absent_status may be 403 or 404, and not {other}"),
        }
    }
}
