//! The three kinds of file, and the columns and sizes of each.

use datafusion::arrow::datatypes::{DataType, Field, Schema};

use super::header::{HEADER_BYTES, Header};

/// What the values after a header are. The header does not say: only the size of the file does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Kind {
    Correlators,
    Vevs,
    Operators,
}

/// What a column holds. A variant's number is the axis that the column labels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ColumnRole {
    Bin,
    Time(usize),
    Internal(usize),
    Blocking(usize),
    Operator(usize),
    Value,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Correlators, Self::Vevs, Self::Operators];

    /// The kind's name in `read_<name>`, `STORED AS <name>` and metadata.
    pub fn name(self) -> &'static str {
        match self {
            Self::Correlators => "correlators",
            Self::Vevs => "vevs",
            Self::Operators => "operators",
        }
    }

    /// The phrase that completes "this is ..." in a message.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Correlators => "a correlator file",
            Self::Vevs => "a VEV file",
            Self::Operators => "an operator file",
        }
    }

    /// The error for a file of this kind that was given as another.
    pub fn mistaken_for(self, expected: Self) -> String {
        let (name, keyword) = (self.name(), self.name().to_uppercase());
        format!(
            "this is {}, not {}. Use read_{name} or STORED AS {keyword}",
            self.noun(),
            expected.noun()
        )
    }

    /// The columns in table order. The first ones name the axes, in storage order.
    pub fn columns(self) -> &'static [(&'static str, ColumnRole)] {
        use ColumnRole::{Bin, Blocking, Internal, Operator, Time, Value};
        match self {
            Self::Correlators => &[
                ("mc_time", Bin),
                ("internal1", Internal(1)),
                ("internal2", Internal(2)),
                ("time", Time(3)),
                ("blocking1", Blocking(1)),
                ("operator1", Operator(1)),
                ("blocking2", Blocking(2)),
                ("operator2", Operator(2)),
                ("correlation", Value),
            ],
            Self::Vevs => &[
                ("mc_time", Bin),
                ("internal", Internal(1)),
                ("blocking", Blocking(1)),
                ("operator", Operator(1)),
                ("vac_exp", Value),
            ],
            Self::Operators => &[
                ("mc_time", Bin),
                ("internal", Internal(1)),
                ("time", Time(2)),
                ("blocking", Blocking(1)),
                ("operator", Operator(1)),
                ("value", Value),
            ],
        }
    }

    /// The number of axes.
    pub fn rank(self) -> usize {
        let is_axis = |role: &ColumnRole| {
            matches!(role, ColumnRole::Bin | ColumnRole::Time(_) | ColumnRole::Internal(_))
        };
        self.columns().iter().filter(|(_, role)| is_axis(role)).count()
    }

    /// The columns that identify a value.
    pub fn index_columns(self) -> impl Iterator<Item = &'static str> {
        self.columns()[..self.rank()].iter().map(|(name, _)| *name)
    }

    pub fn value_column(self) -> &'static str {
        self.columns()[self.columns().len() - 1].0
    }

    /// The kind of a table that has all of one kind's index columns and its value column.
    pub fn of_schema(schema: &Schema) -> Option<Self> {
        let has = |name| schema.index_of(name).is_ok();
        Self::ALL.into_iter().find(|kind| kind.index_columns().all(has) && has(kind.value_column()))
    }

    /// The index column that determines a blocking or operator column.
    pub fn axis_column(self, name: &str) -> Option<&'static str> {
        match self.columns().iter().find(|(column, _)| *column == name)? {
            (_, ColumnRole::Blocking(axis) | ColumnRole::Operator(axis)) => {
                Some(self.columns()[*axis].0)
            }
            _ => None,
        }
    }

    pub fn fields(self) -> impl Iterator<Item = Field> {
        self.columns().iter().map(|(name, role)| {
            Field::new(
                *name,
                if *role == ColumnRole::Value { DataType::Float64 } else { DataType::Int32 },
                false,
            )
        })
    }

    /// The lengths of the axes after the bin.
    pub fn bin_shape(self, header: &Header) -> Vec<usize> {
        let operators = header.operators();
        match self {
            Self::Correlators => vec![operators, operators, header.lt() / 2 + 1],
            Self::Vevs => vec![operators],
            Self::Operators => vec![operators, header.lt()],
        }
    }

    pub fn bin_bytes(self, header: &Header) -> u64 {
        8 * self.bin_shape(header).iter().product::<usize>() as u64
    }

    pub fn file_bytes(self, header: &Header) -> u64 {
        HEADER_BYTES as u64 + header.bins() as u64 * self.bin_bytes(header)
    }

    /// The kind that a file's name suggests.
    pub fn from_name(file_name: &str) -> Option<Self> {
        let name = file_name.to_lowercase();
        if name.contains("corr") {
            Some(Self::Correlators)
        } else if name.contains("avac") || name.contains("vev") {
            Some(Self::Vevs)
        } else {
            file_name.starts_with("PL").then_some(Self::Operators)
        }
    }

    /// The number of whole bins in a file of `size` bytes, or what is wrong with that size.
    pub fn whole_bins(self, header: &Header, size: u64, partial: bool) -> Result<usize, String> {
        let expected = self.file_bytes(header);
        if size == expected {
            return Ok(header.bins());
        }
        if let Some(other) = Self::ALL.into_iter().find(|other| other.file_bytes(header) == size) {
            return Err(format!("by its size, {}", other.mistaken_for(self)));
        }
        let body = size.saturating_sub(HEADER_BYTES as u64);
        let whole = body / self.bin_bytes(header);
        if partial && size < expected {
            return Ok(whole as usize);
        }
        let (fault, hint) = match size < expected {
            true => (
                "truncated",
                ". If it is still being written, `partial => true` reads the whole bins",
            ),
            false => ("too long", ""),
        };
        let ragged = if body.is_multiple_of(8) { "" } else { ", and not a whole number of floats" };
        Err(format!(
            "the file is {fault}{ragged}: expected {expected} bytes for {} with {}, found {size}; \
             that is {whole} whole bins of {}{hint}",
            self.noun(),
            header.sizes(),
            header.bins(),
        ))
    }
}
