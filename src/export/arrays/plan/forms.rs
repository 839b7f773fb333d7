//! Chooses how each array's values are stored: packed as the user says, as their source stores them, or in their
//! own type.

use datafusion::common::Result;

use super::{ArrayRole, NewArrays, PlannedArray};
use crate::export::arrays::ArrayFormat;
use crate::export::arrays::provenance::Provenance;
use crate::formats::dataset::StoredForm;
use crate::formats::dataset::encoding::coarsest_counts;
use crate::formats::zarr::element::Element;

impl NewArrays<'_> {
    pub(super) fn choose_forms(&mut self) -> Result<()> {
        let options = &self.export.options;
        for at in 0..self.arrays.len() {
            let array = &self.arrays[at];
            self.arrays[at].form = match options.packings.0.get(array.name()) {
                Some(Some(_)) if matches!(array.role, ArrayRole::Dimension(_)) => {
                    let cause = format!(
                        "'{}' is a dimension, whose labels packing could merge",
                        array.name()
                    );
                    return Err(self.export.target.problem(cause));
                }
                Some(asked) => asked.clone(),
                None => self.kept_form(array),
            };
        }
        if options.format == ArrayFormat::Netcdf {
            (0..self.arrays.len()).try_for_each(|at| self.choose_time_unit(at))?;
        }
        Ok(())
    }

    /// The form that an array's source has, if the format has it too and it can hold the array's NULLs.
    fn kept_form(&self, array: &PlannedArray) -> Option<StoredForm> {
        let provenance =
            self.column_of(array).and_then(|column| Provenance::of(self.export.query, column));
        let (mut form, is_complete) = match (&array.role, provenance) {
            (ArrayRole::Companion(..), _) => (array.form.clone()?, true),
            (ArrayRole::Dimension(_), source) => (source?.form()?, true),
            (_, source) => (source.as_ref()?.form()?, self.is_full && !source?.may_gain_nulls),
        };
        let format = self.export.options.format;
        // Zarr has no default fill value, so a variable that needs its source's has to state it.
        if format == ArrayFormat::Zarr && (form.is_packed() || array.axes.is_empty()) {
            let stated = form.default_fill.take().filter(|_| !form.marks_missing());
            let stated = stated.filter(|_| !matches!(array.role, ArrayRole::Dimension(_)));
            form.attributes.extend(stated.map(|fill| ("_FillValue".to_owned(), fill)));
        }
        let has_form = match format {
            // A store's times keep the finest unit, so that any time can be appended.
            ArrayFormat::Zarr => !form.is_time,
            ArrayFormat::Netcdf => form.element != Element::Float(2),
        };
        let is_filled_anew =
            array.field.data_type().is_integer() && self.fill_value_of(array).is_some();
        (has_form && !is_filled_anew && (is_complete || form.marks_missing())).then_some(form)
    }

    /// Gives a time and its bounds one unit, unless both keep their own.
    fn choose_time_unit(&mut self, at: usize) -> Result<()> {
        let time = &self.arrays[at];
        let is_bounds = |other: &PlannedArray| {
            matches!(other.role, ArrayRole::Companion(..))
                && Some(other.name()) == time.bounds().map(|(_, name)| name)
        };
        let pair = Vec::from_iter([at].into_iter().chain(self.arrays.iter().position(is_bounds)));
        let has_own_unit = |at: &usize| self.arrays[*at].form.is_some();
        let is_time = |at: &usize| !self.arrays[*at].field.data_type().is_numeric();
        if matches!(time.role, ArrayRole::Companion(..))
            || pair.iter().all(has_own_unit)
            || !pair.iter().all(is_time)
        {
            return Ok(());
        }
        let known_dates = |at: &usize| match &self.arrays[*at].role {
            ArrayRole::Dimension(dim) => Some(self.cells.labels(*dim)),
            ArrayRole::Companion(values, _) => Some(Ok(values.clone())),
            _ => None,
        };
        let dates: Option<Result<Vec<_>>> = pair.iter().map(known_dates).collect();
        let form = dates.transpose()?.and_then(|dates| coarsest_counts(&time.field, &dates));
        pair.into_iter().for_each(|at| self.arrays[at].form = form.clone());
        Ok(())
    }
}
