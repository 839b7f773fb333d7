//! Reads a file's header, and works out from it where each field of a record lies.

use std::collections::BTreeSet;

use bytes::Bytes;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::util::display::array_value_to_string;

use super::syntax::{DimSyntax, FieldSyntax, PADDING, Parts};
use crate::errors::suggestion;
use crate::formats::codecs::swap_bytes;
use crate::formats::zarr::element::{Element, Elements};
use crate::grid::Axis;

const MAX_HEADER_BYTES: usize = 64 << 20;
const MAX_RECORD_BYTES: usize = 1 << 48;
pub(super) const MARKER_BYTES: usize = 4;

/// What the user says of the files.
#[derive(Clone, Copy)]
pub(super) struct Description<'a> {
    pub header: &'a Parts,
    pub record: &'a Parts,
    pub is_big_endian: bool,
    pub fortran: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct PlacedField {
    pub name: String,
    pub element: Element,
    pub is_big_endian: bool,
    /// From the start of the header, or of the record.
    pub offset: usize,
    /// A dimension that the user has not named has an empty name.
    pub dims: Vec<Axis>,
}

/// One of the numbers with which Fortran frames what a `WRITE` statement writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Marker {
    pub offset: usize,
    pub value: usize,
}

impl Marker {
    /// Fails unless the marker has its value. Its header or record begins at the byte `start`.
    pub fn check(&self, found: i32, start: usize) -> Result<(), String> {
        if usize::try_from(found) == Ok(self.value) {
            return Ok(());
        }
        Err(format!(
            "the record marker at byte {} is {found}, but the layout has {} bytes there. A ; parts what separate WRITE statements have written",
            start + self.offset,
            self.value
        ))
    }

    /// Like [`Self::check`], for the `bytes` that begin with the marker.
    pub fn check_bytes(
        &self,
        bytes: &[u8],
        is_big_endian: bool,
        start: usize,
    ) -> Result<(), String> {
        let word = bytes.first_chunk().copied().unwrap_or_default();
        self.check(
            if is_big_endian { i32::from_be_bytes(word) } else { i32::from_le_bytes(word) },
            start,
        )
    }
}

/// A header or a record.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Section {
    pub fields: Vec<PlacedField>,
    pub markers: Vec<Marker>,
    pub bytes: usize,
}

/// The layout of one file.
pub(super) struct Placed {
    pub header: Section,
    /// The values of each of the header's fields.
    pub header_values: Vec<ArrayRef>,
    pub record: Section,
    /// The header fields that lengths depend on, as in `nn = 100`.
    pub sizes: BTreeSet<String>,
}

pub(super) enum Unplaced {
    /// The header goes on up to this byte at least.
    NeedsBytes(usize),
    Fault(String),
}

impl From<String> for Unplaced {
    fn from(cause: String) -> Self {
        Self::Fault(cause)
    }
}

impl Placed {
    /// Places the fields of a file of some `size`, which begins with `start`.
    pub fn new(description: Description, start: &Bytes, size: u64) -> Result<Self, Unplaced> {
        let (header, record, header_values, sizes) = Default::default();
        let placed = Self { header, header_values, record, sizes };
        let mut placer = Placer { description, start, size, dims: Vec::new(), placed };
        placer.place_all(description.header, true)?;
        placer.place_all(description.record, false)?;
        for marker in &placer.placed.header.markers {
            let bytes = placer.header_bytes(marker.offset, MARKER_BYTES)?;
            marker.check_bytes(&bytes, description.is_big_endian, 0)?;
        }
        Ok(placer.placed)
    }

    /// The words "with nn = 100, tmax = 4, ", or none.
    pub fn with_sizes(&self) -> String {
        let sizes = String::from_iter(self.sizes.iter().map(|size| format!("{size}, ")));
        if sizes.is_empty() { sizes } else { format!("with {sizes}") }
    }
}

struct Placer<'a> {
    description: Description<'a>,
    start: &'a Bytes,
    size: u64,
    /// The dimensions that have been named so far.
    dims: Vec<Axis>,
    placed: Placed,
}

impl Placer<'_> {
    fn section(&mut self, is_header: bool) -> &mut Section {
        if is_header { &mut self.placed.header } else { &mut self.placed.record }
    }

    fn place_all(&mut self, parts: &Parts, is_header: bool) -> Result<(), Unplaced> {
        let marker_bytes = if self.description.fortran { MARKER_BYTES } else { 0 };
        for part in parts {
            let opening = self.section(is_header).bytes;
            self.section(is_header).bytes += marker_bytes;
            part.iter().try_for_each(|field| self.place(field, is_header))?;
            let section = self.section(is_header);
            let value = section.bytes - opening - marker_bytes;
            if marker_bytes > 0 {
                section
                    .markers
                    .extend([opening, section.bytes].map(|offset| Marker { offset, value }));
            }
            section.bytes += marker_bytes;
        }
        Ok(())
    }

    fn place(&mut self, field: &FieldSyntax, is_header: bool) -> Result<(), Unplaced> {
        let FieldSyntax { name, element, .. } = field;
        let dims = field.dims.iter().map(|dim| self.dim(dim, name == PADDING || is_header));
        let dims: Vec<_> = dims
            .collect::<Result<_, _>>()
            .map_err(|cause| format!("the length of {name}: {cause}"))?;
        let offset = self.section(is_header).bytes;
        let len =
            dims.iter().fold(element.memory_size(), |bytes, dim| bytes.saturating_mul(dim.len));
        if offset.saturating_add(len) > MAX_RECORD_BYTES {
            let sizes = self.placed.with_sizes();
            return Err(format!("{sizes}the field {name} is larger than any file").into());
        }
        self.section(is_header).bytes += len;
        if name == PADDING {
            let is_there = is_header.then(|| self.check_header_end(offset + len));
            return Ok(is_there.unwrap_or(Ok(()))?);
        }
        let is_big_endian = field.is_big_endian.unwrap_or(self.description.is_big_endian);
        if is_header {
            let bytes = self.header_bytes(offset, len)?;
            let bytes = if is_big_endian { swap_bytes(bytes, element.word_size()) } else { bytes };
            self.placed.header_values.push(element.to_array(Elements::Packed(bytes))?);
        }
        let placed =
            PlacedField { name: name.clone(), element: *element, is_big_endian, offset, dims };
        self.section(is_header).fields.push(placed);
        Ok(())
    }

    fn check_header_end(&self, end: usize) -> Result<(), String> {
        let sizes = self.placed.with_sizes();
        match self.size {
            size if end as u64 > size => Err(format!(
                "{sizes}the header takes at least {end} bytes, but the file has {size}"
            )),
            _ if end > MAX_HEADER_BYTES => {
                Err(format!("{sizes}the header takes {end} bytes; the limit is {MAX_HEADER_BYTES}"))
            }
            _ => Ok(()),
        }
    }

    fn header_bytes(&self, offset: usize, len: usize) -> Result<Bytes, Unplaced> {
        let end = offset + len;
        self.check_header_end(end)?;
        if end > self.start.len() {
            Err(Unplaced::NeedsBytes(end))
        } else {
            Ok(self.start.slice(offset..end))
        }
    }

    /// Works a dimension out. One that `is_hidden` need not become an axis, so it may be nameless or empty.
    fn dim(&mut self, dim: &DimSyntax, is_hidden: bool) -> Result<Axis, String> {
        let known = |name: &str| self.dims.iter().find(|axis| axis.name == name).cloned();
        let earlier = dim.name.as_deref().or(dim.length.as_name()).and_then(known);
        let len = dim.length.evaluate(&mut |name, item| self.value_of(name, item))?;
        let len =
            usize::try_from(len).ok().filter(|len| *len > 0 || is_hidden).ok_or_else(|| {
                format!("{}it is {len}, which no dimension can have", self.placed.with_sizes())
            })?;
        match (earlier, &dim.name) {
            (Some(Axis { name, len: other, .. }), _) if other != len => {
                Err(format!("{name} is {len} here, but {other} before. Give it another name"))
            }
            (Some(earlier), _) => Ok(earlier),
            (None, Some(name)) => {
                self.dims.push(Axis::new(name, len));
                Ok(Axis::new(name, len))
            }
            (None, None) if is_hidden => Ok(Axis::new("", len)),
            (None, None) => Err("a dimension needs a name, as in [t = nt] or [mu = 4]".to_owned()),
        }
    }

    fn value_of(&mut self, name: &str, item: Option<i128>) -> Result<i128, String> {
        if let Some(dim) = self.dims.iter().find(|dim| dim.name == name && item.is_none()) {
            return Ok(dim.len as i128);
        }
        let Placed { header, header_values, sizes, .. } = &mut self.placed;
        let mut fields = header.fields.iter().zip(header_values.iter());
        let Some((field, values)) = fields.find(|(field, _)| field.name == name) else {
            let names = header.fields.iter().map(|field| field.name.as_str());
            let hint = suggestion(name, names.chain(self.dims.iter().map(|dim| dim.name.as_str())));
            return Err(format!(
                "'{name}' is no earlier field of the header, and no dimension.{hint}"
            ));
        };
        let (shown, at) = match item {
            None if field.dims.is_empty() => (name.to_owned(), 0),
            Some(item @ 1..) if item <= values.len() as i128 => {
                (format!("{name}[{item}]"), item - 1)
            }
            _ => return Err(format!("write an item from {name}[1] to {name}[{}]", values.len())),
        };
        let text = array_value_to_string(values, at as usize).map_err(|error| error.to_string())?;
        let text = text.trim().trim_end_matches(".0");
        sizes.insert(format!("{shown} = {text}"));
        text.parse().map_err(|_| format!("{shown} is {text}, which is no whole number"))
    }
}
