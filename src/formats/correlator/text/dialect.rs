//! Finds the header line, and from it how a file was saved.

use crate::formats::correlator::Kind;
use crate::formats::correlator::kind::ColumnRole;
use crate::formats::text::{
    DELIMITERS, Delimiter, decode, is_comment, lines, parse_float, shows_decimal_comma, split,
};

/// Whether a line at the start of a text is a header, or was meant to be one.
pub(crate) fn has_header(start: &[u8]) -> bool {
    lines(start).any(|(_, line)| !matches!(Dialect::of_header(&decode(line)), Ok(None)))
}

/// What a field of a row is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FieldRole {
    /// The index along this axis.
    Index(usize),
    Value,
    Ignored,
}

/// How a file lays out its rows.
#[derive(Clone, Debug)]
pub(super) struct Dialect {
    pub kind: Kind,
    pub delimiter: Delimiter,
    /// Each field's meaning and its name in the header.
    pub fields: Vec<(FieldRole, String)>,
    pub decimal_comma: bool,
    /// The lines above the header.
    pub titles: Vec<String>,
    /// Where the line after the header starts.
    pub data_start: usize,
}

impl Dialect {
    /// Detects the dialect from the start of a file's text.
    pub fn detect(text: &[u8]) -> Result<Self, String> {
        let mut titles = Vec::new();
        let mut lines = lines(text);
        while let Some((start, bytes)) = lines.next() {
            let line = decode(bytes);
            let Some(mut dialect) = Self::of_header(&line)? else {
                titles.extend(Some(line.trim().to_owned()).filter(|title| !title.is_empty()));
                continue;
            };
            let is_row = |title: &&String| {
                let fields = split(title, dialect.delimiter);
                fields.len() == dialect.fields.len()
                    && fields.iter().all(|field| parse_float(field, true).is_ok())
            };
            if let Some(row) = titles.iter().find(is_row) {
                return Err(format!(
                    "the line '{row}' above the header looks like data. Move the header up, or start that line with #"
                ));
            }
            dialect.data_start = start + bytes.len();
            dialect.decimal_comma = lines.any(|(_, line)| {
                let line = decode(line);
                !is_comment(&line)
                    && split(&line, dialect.delimiter).into_iter().any(shows_decimal_comma)
            });
            return Ok(Self { titles, ..dialect });
        }
        let incomplete = |kind: Kind| {
            let slots = |title: &String| {
                DELIMITERS.map(|delimiter| {
                    split(title, delimiter).iter().map(|name| slot(kind, name)).collect::<Vec<_>>()
                })
            };
            let has = |slot: &FieldRole| {
                titles.iter().take(20).flat_map(slots).any(|slots| slots.contains(slot))
            };
            let needed = (0..kind.rank())
                .map(FieldRole::Index)
                .chain([FieldRole::Value])
                .zip(kind.index_columns().chain([kind.value_column()]));
            let missing: Vec<_> =
                needed.filter(|(slot, _)| !has(slot)).map(|(_, name)| name).collect();
            (missing.len() == 1)
                .then(|| format!("the header line has no column for {}", missing[0]))
        };
        Err(Kind::ALL.into_iter().find_map(incomplete).unwrap_or_else(|| {
            format!(
                "this is neither a binary file nor text with a header line such as '{}' or '{}'. For plain columns, give columns => {{mc_time: 1, t: 2, correlation: 3}}",
                "Bin_index Time Op1_index Op2_index Correlation", "Bin_index Op_index Vac_exp"
            )
        }))
    }

    /// The dialect that a header line implies; `None` if the line is no header.
    pub fn of_header(line: &str) -> Result<Option<Self>, String> {
        // `numpy.savetxt` writes the header as a comment.
        let line = line.trim_start_matches(['#', '!', '%']);
        for (delimiter, kind) in
            DELIMITERS.into_iter().flat_map(|delimiter| Kind::ALL.map(|kind| (delimiter, kind)))
        {
            let names = split(line, delimiter);
            let fields: Vec<_> =
                names.iter().map(|name| (slot(kind, name), (*name).to_owned())).collect();
            let count = |slot| fields.iter().filter(|(other, _)| *other == slot).count();
            let needed = || (0..kind.rank()).map(FieldRole::Index).chain([FieldRole::Value]);
            // A comment that lists the columns among other words is no header.
            let is_prose =
                delimiter.is_none() && names.iter().any(|name| name.ends_with([':', ',']));
            if is_prose || needed().any(|slot| count(slot) == 0) {
                continue;
            }
            if let Some((_, name)) =
                fields.iter().find(|(slot, _)| *slot != FieldRole::Ignored && count(*slot) > 1)
            {
                return Err(format!("the header has the column '{name}' twice"));
            }
            return Ok(Some(Self {
                kind,
                delimiter,
                fields,
                decimal_comma: false,
                titles: Vec::new(),
                data_start: 0,
            }));
        }
        Ok(None)
    }

    pub fn roles(&self) -> impl Iterator<Item = FieldRole> + '_ {
        self.fields.iter().map(|(slot, _)| *slot)
    }
}

fn slot(kind: Kind, name: &str) -> FieldRole {
    let plain = |name: &str| name.to_lowercase().replace(['_', ' ', '-'], "");
    let name = plain(name);
    let column = match name.as_str() {
        "binindex" => "mctime",
        "op1index" | "opindex1" => "internal1",
        "op2index" | "opindex2" => "internal2",
        "opindex" => "internal",
        other => other,
    };
    match kind.columns().iter().find(|(known, _)| plain(known) == column) {
        Some((_, ColumnRole::Bin)) => FieldRole::Index(0),
        Some((_, ColumnRole::Time(axis) | ColumnRole::Internal(axis))) => FieldRole::Index(*axis),
        Some((_, ColumnRole::Value)) => FieldRole::Value,
        _ => FieldRole::Ignored,
    }
}
