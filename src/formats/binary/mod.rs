//! `read_binary`: files of any fixed layout, which the user describes.
//!
//! [`syntax`] parses the description, with its [`length`]s. [`placing`] works out where the fields lie in one
//! file, and [`checking`] holds that against the file. [`table`] makes the grid, whose values are [`source`]'s.

mod checking;
mod length;
mod placing;
mod source;
mod syntax;
mod table;

use datafusion::common::{Result, plan_err};
use serde::{Deserialize, Serialize};

pub(crate) use self::source::LaidOutFiles;
pub(crate) use self::table::open;
use crate::formats::options::Options;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BinaryOptions {
    header: String,
    record: String,
    is_big_endian: bool,
    fortran: bool,
    variables: Option<Vec<String>>,
    partial: bool,
    mmap: bool,
    filename: bool,
    /// The `{mc_time}` in each file's path.
    pub mc_times_of_files: Option<Vec<i32>>,
}

impl BinaryOptions {
    pub fn take_from(options: &mut Options) -> Result<Self> {
        let endian = options.take::<String>("endian")?.map(|name| name.to_lowercase());
        let is_big_endian = match endian.as_deref() {
            None | Some("little" | "<") => false,
            Some("big" | ">") => true,
            Some(other) => return plan_err!("endian is '{other}'; expected 'little' or 'big'"),
        };
        Ok(Self {
            header: options.take("header")?.unwrap_or_default(),
            record: options.take("record")?.unwrap_or_default(),
            is_big_endian,
            fortran: options.take("fortran")?.unwrap_or(false),
            variables: options.take("variables")?,
            partial: options.take("partial")?.unwrap_or(false),
            mmap: options.take("mmap")?.unwrap_or(true),
            filename: options.take("filename")?.unwrap_or(false),
            mc_times_of_files: None,
        })
    }
}
