//! The length of a dimension, as an expression of whole numbers such as `lt / 2 + 1` or `nop * sizes[1]`.

use super::syntax::Cursor;

const MAX_NESTING: usize = 32;

/// The operators, from those that bind least. Both divisions round down.
const LEVELS: [&[&str]; 2] = [&["+", "-"], &["*", "//", "/", "%"]];

pub(super) enum Length {
    Number(i128),
    /// A header field or a dimension, or the item of a header's array with this number from 1.
    Name(String, Option<Box<Self>>),
    /// A first operand, and each further one after its operator.
    Chain(Box<Self>, Vec<(&'static str, Self)>),
}

/// Gives the value of a name, or of its item.
pub(super) type Lookup<'a> = &'a mut dyn FnMut(&str, Option<i128>) -> Result<i128, String>;

impl Length {
    pub fn parse(cursor: &mut Cursor) -> Result<Self, String> {
        Self::chain(cursor, 0, 0)
    }

    fn chain(cursor: &mut Cursor, level: usize, nesting: usize) -> Result<Self, String> {
        let Some(operators) = LEVELS.get(level) else { return Self::operand(cursor, nesting) };
        let (first, mut rest) = (Self::chain(cursor, level + 1, nesting)?, Vec::new());
        while let Some(operator) = operators.iter().find(|sign| cursor.take(sign)) {
            rest.push((*operator, Self::chain(cursor, level + 1, nesting)?));
        }
        Ok(if rest.is_empty() { first } else { Self::Chain(Box::new(first), rest) })
    }

    fn operand(cursor: &mut Cursor, nesting: usize) -> Result<Self, String> {
        if nesting > MAX_NESTING {
            return Err(format!("brackets are nested more than {MAX_NESTING} deep"));
        }
        let inner = |cursor: &mut Cursor, closing| {
            Self::chain(cursor, 0, nesting + 1)
                .and_then(|inner| cursor.expect(closing).map(|()| inner))
        };
        if cursor.take("(") {
            return inner(cursor, ")");
        } else if let Some(name) = cursor.name() {
            let item = cursor.take("[").then(|| inner(cursor, "]")).transpose()?;
            return Ok(Self::Name(name.to_owned(), item.map(Box::new)));
        }
        let start = *cursor;
        cursor.word().parse().map(Self::Number).map_err(|_| start.expected("a length"))
    }

    /// The name, if the expression is nothing else.
    pub fn as_name(&self) -> Option<&str> {
        if let Self::Name(name, None) = self { Some(name) } else { None }
    }

    pub fn evaluate(&self, lookup: Lookup) -> Result<i128, String> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::Name(name, item) => {
                let item = item.as_ref().map(|item| item.evaluate(lookup)).transpose()?;
                lookup(name, item)
            }
            Self::Chain(first, rest) => {
                let mut value = first.evaluate(lookup)?;
                for (operator, operand) in rest {
                    value = apply(value, operator, operand.evaluate(lookup)?)?;
                }
                Ok(value)
            }
        }
    }
}

fn apply(left: i128, operator: &str, right: i128) -> Result<i128, String> {
    let result = match operator {
        "+" => left.checked_add(right),
        "-" => left.checked_sub(right),
        "*" => left.checked_mul(right),
        "%" => left.checked_rem_euclid(right),
        _ => left.checked_div_euclid(right),
    };
    result.ok_or_else(|| format!("{left} {operator} {right} cannot be worked out"))
}
