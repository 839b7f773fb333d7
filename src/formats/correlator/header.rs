//! The nine numbers at the start of every binary file.

/// The fields in file order, as SQL and metadata name them.
pub(crate) const FIELDS: [&str; 9] =
    ["lx", "ly", "lz", "lt", "nc", "nbin", "bin_size", "nop", "nbl"];

pub(super) const HEADER_BYTES: usize = 8 * FIELDS.len();
pub(super) const LT: usize = 3;
pub(super) const NBIN: usize = 5;
pub(super) const BIN_SIZE: usize = 6;
pub(super) const NOP: usize = 7;
pub(super) const NBL: usize = 8;

/// A header whose fields are whole numbers that fit `Int32`, and whose sizes do not overflow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Header {
    fields: [u32; 9],
    big_endian: bool,
}

impl Header {
    /// Reads the start of a file, or says what is wrong with it.
    pub fn parse(start: &[u8]) -> Result<Self, String> {
        let words = match start.as_chunks::<8>().0.first_chunk::<9>() {
            Some(words) => words,
            None if start.is_empty() => return Err("the file is empty".to_owned()),
            None => {
                let found = start.len();
                return Err(format!(
                    "the file is too short: it has {found} bytes, and the header alone takes {HEADER_BYTES}"
                ));
            }
        };
        // A whole number of this size, with its bytes swapped, is far smaller than 1.
        let plausible =
            |values: &[f64; 9]| values.iter().filter(|x| (1.0..1e15).contains(&x.abs())).count();
        let (little, big) = (words.map(f64::from_le_bytes), words.map(f64::from_be_bytes));
        let big_endian = plausible(&big) > plausible(&little);
        let values = if big_endian { big } else { little };
        let hint = match plausible(&values) {
            0..5 => {
                ". Is this a correlator file? It should start with nine float64 values, and no record marker"
            }
            _ => "",
        };
        let mut fields = [0; 9];
        for (index, value) in values.into_iter().enumerate() {
            let least = if index == NBIN { 0.0 } else { 1.0 };
            if value.fract() != 0.0 || !(least..=f64::from(i32::MAX)).contains(&value) {
                let (name, most) = (FIELDS[index], i32::MAX);
                return Err(format!(
                    "header field {name} is {value:?}; expected a whole number from {least} to {most}{hint}"
                ));
            }
            fields[index] = value as u32;
        }
        let header = Self { fields, big_endian };
        let operators = u128::from(fields[NOP]) * u128::from(fields[NBL]);
        let bytes = [operators, operators, header.lt() as u128, header.bins().max(1) as u128]
            .into_iter()
            .try_fold(8_u128, u128::checked_mul);
        if operators > i32::MAX as u128 || bytes.is_none_or(|bytes| bytes > isize::MAX as u128 / 2)
        {
            return Err(format!(
                "the header overflows: no file can be as large as {} imply",
                header.sizes()
            ));
        }
        Ok(header)
    }

    pub fn fields(&self) -> [u32; 9] {
        self.fields
    }

    pub fn is_big_endian(&self) -> bool {
        self.big_endian
    }

    pub fn bins(&self) -> usize {
        self.fields[NBIN] as usize
    }

    pub fn lt(&self) -> usize {
        self.fields[LT] as usize
    }

    /// The number of operators at one blocking level.
    pub fn nop(&self) -> usize {
        self.fields[NOP] as usize
    }

    /// The number of operators at all blocking levels.
    pub fn operators(&self) -> usize {
        self.nop() * self.fields[NBL] as usize
    }

    /// The fields that set the size of a file, for messages.
    pub fn sizes(&self) -> String {
        [NBIN, NOP, NBL, LT]
            .map(|index| format!("{} = {}", FIELDS[index], self.fields[index]))
            .join(", ")
    }
}

/// Fails if the fields of a file and of `other` differ in anything but the number of bins.
pub(super) fn check_same_fields(
    fields: [Option<u32>; 9],
    other_fields: [Option<u32>; 9],
    other: &dyn std::fmt::Display,
) -> Result<(), String> {
    let Some(at) = (0..FIELDS.len()).find(|&at| at != NBIN && fields[at] != other_fields[at])
    else {
        return Ok(());
    };
    let [found, expected] = [fields[at], other_fields[at]]
        .map(|field| field.map_or("unknown".to_owned(), |n| n.to_string()));
    Err(format!(
        "header field {} is {found} here, but {expected} in {other}. Files of one table may differ only in nbin",
        FIELDS[at]
    ))
}
