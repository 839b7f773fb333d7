//! Parses the header of a classic NetCDF file, with 32-bit offsets, 64-bit offsets or 64-bit data.
//!
//! It holds the number of records, and three lists: dimensions, attributes and variables. Numbers are
//! big-endian, and texts and values are padded to four bytes.

use bytes::Bytes;
use serde_json::Value;

use crate::formats::json::{self, Object};
use crate::storage::PagedFile;

const MAX_HEADER_BYTES: u64 = 64 << 20;

/// The tags of the three lists.
const DIMENSIONS: u64 = 10;
const VARIABLES: u64 = 11;
const ATTRIBUTES: u64 = 12;

pub(super) struct Header {
    /// `None` if the writer could not seek, and has left the number open.
    pub records: Option<u64>,
    /// The name and the length of each dimension. That of the records has the length 0.
    pub dimensions: Vec<(String, u64)>,
    pub attributes: Object,
    pub variables: Vec<Declaration>,
    pub len: u64,
}

pub(super) struct Declaration {
    pub name: String,
    /// The numbers of the dimensions.
    pub dims: Vec<u64>,
    pub attributes: Object,
    pub element: StoredType,
    pub start: u64,
}

/// A type, with numpy's letter for its kind.
#[derive(Clone, Copy)]
pub(super) struct StoredType {
    pub letter: char,
    pub width: usize,
}

struct Parser<'a> {
    pages: &'a PagedFile,
    position: u64,
    /// The widths of counts and of offsets.
    count_width: u64,
    offset_width: u64,
}

type Parsed<T> = Result<T, String>;

pub(super) fn damaged(cause: impl std::fmt::Display) -> String {
    format!("its NetCDF header is damaged or truncated ({cause})")
}

impl Header {
    pub fn read(pages: &PagedFile) -> Parsed<Self> {
        let mut parser = Parser { pages, position: 3, count_width: 4, offset_width: 4 };
        (parser.count_width, parser.offset_width) = match parser.number(1)? {
            1 => (4, 4),
            2 => (4, 8),
            _ => (8, 8),
        };
        let left_open = u64::MAX >> (64 - 8 * parser.count_width);
        Ok(Self {
            records: Some(parser.count()?).filter(|records| *records != left_open),
            dimensions: parser.list(DIMENSIONS, |parser| Ok((parser.name()?, parser.count()?)))?,
            attributes: parser.attributes()?,
            variables: parser.list(VARIABLES, Parser::declaration)?,
            len: parser.position,
        })
    }
}

impl Parser<'_> {
    fn bytes(&mut self, len: u64) -> Parsed<Bytes> {
        let start = self.position;
        self.position = start.saturating_add(len);
        match self.position {
            end if end > self.pages.size() => Err(damaged("the file ends within it")),
            end if end > MAX_HEADER_BYTES => {
                Err(format!("its NetCDF header is longer than {} MiB", MAX_HEADER_BYTES >> 20))
            }
            _ => self.pages.read(start, len as usize).map_err(damaged),
        }
    }

    fn padded(&mut self, len: u64) -> Parsed<Bytes> {
        let bytes = self.bytes(len)?;
        self.position = self.position.next_multiple_of(4);
        Ok(bytes)
    }

    fn number(&mut self, width: u64) -> Parsed<u64> {
        Ok(big_endian(&self.bytes(width)?))
    }

    fn count(&mut self) -> Parsed<u64> {
        self.number(self.count_width)
    }

    fn name(&mut self) -> Parsed<String> {
        match self.count()? {
            0 => Err(damaged("a name is empty")),
            len => Ok(String::from_utf8_lossy(&self.padded(len)?).into_owned()),
        }
    }

    fn repeated<T>(&mut self, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    /// An empty list may have the tag 0.
    fn list<T>(&mut self, tag: u64, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        match self.number(4)? {
            found if found == tag => self.repeated(item),
            0 if self.count()? == 0 => Ok(Vec::new()),
            _ => Err(damaged("a list has the wrong tag")),
        }
    }

    fn stored_type(&mut self) -> Parsed<StoredType> {
        const TYPES: [(char, usize); 11] = [
            ('i', 1),
            ('S', 1),
            ('i', 2),
            ('i', 4),
            ('f', 4),
            ('f', 8),
            ('u', 1),
            ('u', 2),
            ('u', 4),
            ('i', 8),
            ('u', 8),
        ];
        let number = self.number(4)? as usize;
        let (letter, width) = *TYPES
            .get(number.wrapping_sub(1))
            .ok_or_else(|| damaged(format!("there is no type {number}")))?;
        Ok(StoredType { letter, width })
    }

    fn attributes(&mut self) -> Parsed<Object> {
        let attribute = |parser: &mut Self| {
            let (name, element, count) = (parser.name()?, parser.stored_type()?, parser.count()?);
            Ok((name, element.values(&parser.padded(count.saturating_mul(element.width as u64))?)))
        };
        Ok(self.list(ATTRIBUTES, attribute)?.into_iter().collect())
    }

    fn declaration(&mut self) -> Parsed<Declaration> {
        let (name, dims, attributes) =
            (self.name()?, self.repeated(Self::count)?, self.attributes()?);
        // The stated size follows from the shape, and is wrong for a large variable.
        let (element, _size) = (self.stored_type()?, self.count()?);
        Ok(Declaration { name, dims, attributes, element, start: self.number(self.offset_width)? })
    }
}

impl StoredType {
    fn values(self, bytes: &[u8]) -> Value {
        let unused = 64 - 8 * self.width;
        let number = |bits: u64| match (self.letter, self.width) {
            ('f', 4) => json::number(f32::from_bits(bits as u32).into()),
            ('f', _) => json::number(f64::from_bits(bits)),
            ('i', _) => ((bits << unused) as i64 >> unused).into(),
            _ => bits.into(),
        };
        match self.letter {
            'S' => String::from_utf8_lossy(bytes).replace('\0', "").into(),
            _ => json::one_or_list(bytes.chunks(self.width).map(big_endian).map(number).collect()),
        }
    }
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}
