//! Raises a statement's warnings in Python, each once.

use std::ffi::CString;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::Warning;

/// Warnings that arose on a thread that may not take the GIL. They are raised with the next statement's.
static POSTPONED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// How many of one statement's warnings have been passed on.
#[derive(Default)]
pub struct Raised(AtomicUsize);

impl Raised {
    /// Raises the new ones among all of the statement's warnings.
    pub fn raise(&self, py: Python, warnings: Vec<String>) -> PyResult<()> {
        let postponed = std::mem::take(&mut *POSTPONED.lock());
        for text in postponed.into_iter().chain(self.new_among(warnings)) {
            let text = CString::new(text.replace('\0', " "))?;
            // The level above the package's method is its caller.
            PyErr::warn(py, &py.get_type::<Warning>(), &text, 2)?;
        }
        Ok(())
    }

    /// Like [`Self::raise`], without the GIL.
    pub fn postpone(&self, warnings: Vec<String>) {
        POSTPONED.lock().extend(self.new_among(warnings));
    }

    fn new_among(&self, warnings: Vec<String>) -> impl Iterator<Item = String> {
        let raised = self.0.fetch_max(warnings.len(), Ordering::Relaxed);
        warnings.into_iter().skip(raised)
    }
}
