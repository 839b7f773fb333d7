//! Parses a layout such as `nc i4, w f8[flow = nn + 1, t = tmax], y f8[flow, t]`.

use super::length::Length;
use crate::formats::zarr::element::Element;

const MAX_TEXT_BYTES: usize = 64 << 10;

/// The name of fields that are skipped.
pub(super) const PADDING: &str = "_";

/// A header or a record. In a Fortran file, each of its parts stands between two markers.
pub(super) type Parts = Vec<Vec<FieldSyntax>>;

pub(super) struct FieldSyntax {
    pub name: String,
    pub element: Element,
    /// The byte order, if the type states one.
    pub is_big_endian: Option<bool>,
    pub dims: Vec<DimSyntax>,
}

/// `t = tmax`, or a length alone. That may be the name of an earlier dimension.
pub(super) struct DimSyntax {
    pub name: Option<String>,
    pub length: Length,
}

/// The text that is still to be parsed, without leading blanks.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    /// Takes a sign, if it comes next.
    pub fn take(&mut self, sign: &str) -> bool {
        self.0.strip_prefix(sign).map(|rest| self.0 = rest.trim_start()).is_some()
    }

    pub fn expect(&mut self, sign: &str) -> Result<(), String> {
        if self.take(sign) { Ok(()) } else { Err(self.expected(&format!("'{sign}'"))) }
    }

    /// Takes the letters and digits that come next, which may be none.
    pub fn word(&mut self) -> &'a str {
        let end = self.0.find(|c: char| !c.is_alphanumeric() && c != '_');
        let (word, rest) = self.0.split_at(end.unwrap_or(self.0.len()));
        self.0 = rest.trim_start();
        word
    }

    pub fn name(&mut self) -> Option<&'a str> {
        self.0.starts_with(|c: char| c.is_alphabetic() || c == '_').then(|| self.word())
    }

    pub fn expected(&self, what: &str) -> String {
        match String::from_iter(self.0.chars().take(24)).as_str() {
            "" => format!("expected {what}, found the end"),
            rest => format!("expected {what} at '{rest}'"),
        }
    }
}

pub(super) fn parse(text: &str) -> Result<Parts, String> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(format!("it is longer than {MAX_TEXT_BYTES} bytes"));
    }
    let (mut cursor, mut parts, mut part) = (Cursor(text.trim()), Vec::new(), Vec::new());
    while !cursor.0.is_empty() {
        part.push(field(&mut cursor)?);
        if cursor.take(";") {
            parts.push(std::mem::take(&mut part));
        } else if !cursor.0.is_empty() {
            cursor.expect(",")?;
        }
    }
    parts.extend((!part.is_empty()).then_some(part));
    Ok(parts)
}

fn field(cursor: &mut Cursor) -> Result<FieldSyntax, String> {
    let name = cursor.name().ok_or_else(|| cursor.expected("a field, as in 'nc i4',"))?.to_owned();
    let orders = [("<", Some(false)), (">", Some(true)), ("=", None), ("|", None)];
    let is_big_endian =
        orders.into_iter().find(|(sign, _)| cursor.take(sign)).and_then(|order| order.1);
    let before_type = *cursor;
    let element = Element::from_numpy(cursor.word()).map(|(element, _)| element);
    let element = element.filter(|element| element.width().is_some()).ok_or_else(|| {
        before_type.expected(&format!("the type of {name}, such as i4, u2, f8, c16 or S8,"))
    })?;
    let mut dims = Vec::new();
    if cursor.take("[") {
        dims.push(dim(cursor)?);
        while cursor.take(",") {
            dims.push(dim(cursor)?);
        }
        cursor.expect("]")?;
    }
    Ok(FieldSyntax { name, element, is_big_endian, dims })
}

fn dim(cursor: &mut Cursor) -> Result<DimSyntax, String> {
    let mut after_name = *cursor;
    let name = after_name.name().filter(|_| after_name.take("=")).map(str::to_owned);
    if name.is_some() {
        *cursor = after_name;
    }
    Ok(DimSyntax { name, length: Length::parse(cursor)? })
}
