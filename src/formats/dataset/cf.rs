//! Decodes stored values by the CF conventions as xarray applies them: mask, then scale, then read as
//! times.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar, make_comparator};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::compute::{CastOptions, SortOptions, cast, cast_with_options, nullif};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::arrow::error::ArrowError;
use serde_json::Value;

use super::longitudes;
use super::raw_content::RawContent;
use super::valid_range::ValidRange;
use crate::formats::json;
use crate::formats::json::Object;
use crate::formats::time::{CfTime, TimeStyle};
use crate::formats::zarr::element::Element;
use crate::grid::exec::kernels::numbers::find;
use crate::storage::Location;

/// An array attribute that says that NaN is a value there, and not a missing one.
pub(crate) const NAN_IS_VALUE: &str = "latticeql_nan_is_value";

/// In such an array, the NaN with these bits is the missing value. Other readers see a NaN.
const MISSING_NAN: &str = "0x7ff800004e554c4c";

/// How an array's stored values become the values of its column.
#[derive(Clone, Debug)]
pub(crate) struct Decoding {
    /// The stored type, after `_Unsigned`.
    pub element: Element,
    /// Stored values that stand for a missing one.
    pub missing: Vec<ArrayRef>,
    pub nan_is_missing: bool,
    pub content: Option<RawContent>,
    /// `scale_factor` and `add_offset`.
    pub packing: Option<(f64, f64)>,
    /// Whether the values are unpacked in single precision.
    is_single: bool,
    pub valid_range: Option<ValidRange>,
    pub time: Option<CfTime>,
    /// For longitudes that are wrapped, where their range begins.
    pub least_longitude: Option<f64>,
    /// A last cast: for booleans stored as integers, and for stores whose types differ.
    pub cast: Option<DataType>,
}

impl Decoding {
    /// Leaves the values as they are stored.
    pub fn none(element: Element) -> Self {
        Self {
            element,
            missing: Vec::new(),
            nan_is_missing: false,
            content: None,
            packing: None,
            is_single: false,
            valid_range: None,
            time: None,
            least_longitude: None,
            cast: None,
        }
    }

    /// Builds the decoding from an array's attributes, and takes those that it applies out of `attributes`.
    /// `masking_fill` is the array's fill value, where that stands for a missing one.
    pub fn new(
        stored: Element,
        attributes: &mut Object,
        masking_fill: Option<&Value>,
    ) -> Result<Self, String> {
        let is_number = matches!(
            stored,
            Element::Int(_) | Element::UInt(_) | Element::Float(_) | Element::BFloat16
        );
        let element = match (
            stored,
            attributes.shift_remove("_Unsigned").as_ref().map(json::text).as_deref(),
        ) {
            (Element::Int(width), Some("true")) => Element::UInt(width),
            (Element::UInt(width), Some("false")) => Element::Int(width),
            _ => stored,
        };
        let mut decoding = Self::none(element);
        // NetCDF has no booleans.
        let is_true = |flag: Value| flag == true || flag == 1;
        decoding.nan_is_missing = !attributes.shift_remove(NAN_IS_VALUE).is_some_and(is_true);

        if !decoding.nan_is_missing && element == Element::Float(8) {
            decoding.missing.extend(element.scalar(&MISSING_NAN.into()));
        }

        let mut marks = Vec::from_iter(masking_fill.cloned());
        marks.extend(attributes.shift_remove("_FillValue"));
        match attributes.shift_remove("missing_value") {
            Some(Value::Array(values)) => marks.extend(values),
            value => marks.extend(value),
        }
        for mark in marks.iter().filter(|mark| !mark.is_null()) {
            let mark = element
                .scalar(mark)
                .or_else(|| element.scalar(&with_other_signedness(mark, stored)?));
            // A float has two zeros, and NaN is dealt with apart.
            let is_zero =
                |mark: &ArrayRef| mark.data_type().is_floating() && first_float(mark) == Some(0.0);
            match mark {
                Some(mark) if is_zero(&mark) => decoding
                    .missing
                    .extend(["0", "-0"].iter().filter_map(|zero| element.scalar(&(*zero).into()))),
                Some(mark)
                    if mark.data_type().is_floating()
                        && first_float(&mark).is_some_and(f64::is_nan) => {}
                mark => decoding.missing.extend(mark.filter(|mark| mark.is_valid(0))),
            }
        }
        if !is_number {
            return Ok(decoding);
        }

        let mut factor = |name: &str| {
            let value = attributes.shift_remove(name).filter(|value| !value.is_null())?;
            let only =
                value.as_array().filter(|list| list.len() == 1).map_or(&value, |list| &list[0]);
            Some(
                json::float(only)
                    .ok_or_else(|| format!("its {name} is {value}, which is no number")),
            )
        };
        let (scale, offset) =
            (factor("scale_factor").transpose()?, factor("add_offset").transpose()?);
        decoding.packing = scale.or(offset).map(|_| (scale.unwrap_or(1.0), offset.unwrap_or(0.0)));

        let text = |name: &str| attributes.get(name).and_then(Value::as_str).unwrap_or_default();
        decoding.time = match text("dtype").starts_with("timedelta64") {
            true => CfTime::durations(text("units")),
            false => CfTime::instants(text("units"), calendar(attributes)),
        };
        // A float can hold a fraction of its unit.
        if text("dtype") == "timedelta64[ns]" && decoding.element.data_type().is_floating() {
            decoding.time.iter_mut().for_each(|time| time.style = TimeStyle::Nanoseconds);
        }
        decoding.cast = (text("dtype") == "bool").then_some(DataType::Boolean);
        if decoding.time.is_some() || decoding.cast.is_some() {
            attributes.retain(|name, _| !["units", "calendar", "dtype"].contains(&name.as_str()));
        }
        Ok(decoding)
    }

    /// Unpacks a coordinate as CF and xarray do if its factors are floats of single precision, so that a label
    /// such as 10.1 is found.
    pub(super) fn unpack_as_labels(&mut self) {
        let Some((scale, offset)) = self.packing else { return };
        self.is_single =
            matches!(self.element, Element::Int(1 | 2) | Element::UInt(1 | 2) | Element::Float(4))
                && self.time.is_none()
                && json::were_singles(&[scale, offset]);
    }

    /// Warns of decoded values outside a valid range that the user has not explained.
    pub(super) fn check_range(&self, values: &ArrayRef, array: &Location) {
        let is_plain = self.time.is_none() && self.least_longitude.is_none() && !self.is_single;
        if let Some(range) = self.valid_range.filter(|range| is_plain && !range.masks) {
            range.warn_of_others(values, array);
        }
    }

    /// Like [`Self::apply`], for the value of chunks that were never written.
    pub fn apply_to_fill(&self, fill: ArrayRef) -> Result<ArrayRef, String> {
        let has_missing_marker = !self.nan_is_missing && !self.missing.is_empty();
        Self { nan_is_missing: self.nan_is_missing || has_missing_marker, ..self.clone() }
            .apply(fill)
    }

    pub fn data_type(&self) -> DataType {
        let packed = self
            .packing
            .map(|_| if self.is_single { DataType::Float32 } else { DataType::Float64 });
        let content = self.content.as_ref().map(RawContent::data_type);
        self.cast
            .clone()
            .or(content)
            .or(self.time.map(CfTime::data_type))
            .or(packed)
            .unwrap_or_else(|| match self.least_longitude {
                Some(_) => longitudes::wrapped_type(self.element.data_type()),
                None => self.element.data_type(),
            })
    }

    pub fn apply(&self, stored: ArrayRef) -> Result<ArrayRef, String> {
        let describe = |error: ArrowError| error.to_string();
        let mut values = self.mask(stored).map_err(describe)?;
        if let Some(content) = &self.content {
            values = content.unpack(&values, self.nan_is_missing)?;
        }
        let unpacked = self.unpacked(&values, self.is_single).map_err(describe)?;
        values = match self.valid_range.filter(|range| range.masks) {
            // The bounds are unpacked in double precision, and so are the values that are compared with them.
            Some(range) => self
                .unpacked(&values, false)
                .and_then(|exact| nullif(&unpacked, &range.is_outside(&exact)?))
                .map_err(describe)?,
            None => unpacked,
        };
        if let Some(least) = self.least_longitude {
            values = longitudes::wrapped(&values, least).map_err(describe)?;
        }
        if let Some(time) = self.time {
            values = time.decode(&values)?;
        }
        match &self.cast {
            Some(data_type) => cast_with_options(
                &values,
                data_type,
                &CastOptions { safe: false, ..Default::default() },
            )
            .map_err(describe),
            None => Ok(values),
        }
    }

    fn unpacked(&self, stored: &ArrayRef, is_single: bool) -> Result<ArrayRef, ArrowError> {
        let Some((scale, offset)) = self.packing else { return Ok(stored.clone()) };
        Ok(if is_single {
            let (packed, scale, offset) =
                (cast(stored, &DataType::Float32)?, scale as f32, offset as f32);
            Arc::new(
                packed
                    .as_primitive::<Float32Type>()
                    .unary::<_, Float32Type>(|x| x * scale + offset),
            )
        } else {
            let packed = cast(stored, &DataType::Float64)?;
            Arc::new(
                packed
                    .as_primitive::<Float64Type>()
                    .unary::<_, Float64Type>(|x| x * scale + offset),
            )
        })
    }

    fn mask(&self, values: ArrayRef) -> Result<ArrayRef, ArrowError> {
        let nan_mask = nan_positions(&values);
        let may_occur = |mark: &&ArrayRef| nan_mask.is_some() || nan_positions(mark).is_none();
        let mut masks = Vec::from_iter(nan_mask.clone().filter(|_| self.nan_is_missing));
        for mark in self.missing.iter().filter(may_occur) {
            masks.push(if values.data_type().is_nested() {
                let compare = make_comparator(&values, mark, SortOptions::default())?;
                BooleanBuffer::collect_bool(values.len(), |row| compare(row, 0).is_eq())
            } else {
                eq(&values, &Scalar::new(mark))?.values().clone()
            });
        }
        match masks.into_iter().reduce(|a, b| &a | &b).filter(|mask| mask.count_set_bits() > 0) {
            Some(mask) => nullif(&values, &BooleanArray::new(mask, None)),
            None => Ok(values),
        }
    }
}

/// The name of an array's calendar.
pub(crate) fn calendar(attributes: &Object) -> &str {
    let stated = attributes.get("calendar").and_then(Value::as_str);
    stated.filter(|name| !name.is_empty()).unwrap_or("standard")
}

/// The number that has the same bits in the integer type of the other signedness.
pub(crate) fn with_other_signedness(value: &Value, stored: Element) -> Option<Value> {
    stored.scalar(value)?;
    let (number, modulus) = (value.as_number()?.as_i128()?, 1_i128 << (8 * stored.width()?.min(8)));
    serde_json::Number::from_i128(if number < 0 { number + modulus } else { number - modulus })
        .map(Value::Number)
}

pub(crate) fn first_float(array: &ArrayRef) -> Option<f64> {
    cast(array, &DataType::Float64).ok()?.as_primitive::<Float64Type>().iter().next()?
}

/// Returns a mask of the values that are NaN, or `None` if none is.
pub(crate) fn nan_positions(values: &ArrayRef) -> Option<BooleanBuffer> {
    match values.data_type() {
        DataType::Float32 => find(values.as_primitive::<Float32Type>().values(), f32::is_nan),
        DataType::Float64 => find(values.as_primitive::<Float64Type>().values(), f64::is_nan),
        DataType::Struct(_) => {
            values.as_struct().columns().iter().filter_map(nan_positions).reduce(|a, b| &a | &b)
        }
        _ => None,
    }
}
