//! Cuts text into statements as it arrives, so that each one runs before the next is read.

/// What the splitter is in the middle of.
#[derive(Clone, Default, PartialEq)]
enum Within {
    #[default]
    Code,
    /// A string or a quoted name, with the delimiter that ends it.
    Quotes(String),
    /// `E'..'`, in which a backslash escapes.
    EscapedText,
    LineComment,
    /// Block comments nest, and this is their depth.
    BlockComments(usize),
}

/// Collects text and hands out whole statements.
#[derive(Default)]
pub(crate) struct Splitter {
    pending: String,
    within: Within,
    /// Whether `pending` holds more than blanks and comments.
    has_code: bool,
}

impl Splitter {
    /// Adds whole lines, and returns the statements that they complete. A command such as `\d`
    /// ends with its line.
    pub fn push(&mut self, lines: &str) -> Vec<String> {
        let (mut statements, mut rest) = (Vec::new(), lines);
        while let Some(first) = rest.chars().next() {
            let len = match first {
                // DataFusion would read on to the next line feed, and drop the rest of the statement.
                '\r' if self.within == Within::LineComment && !rest.starts_with("\r\n") => {
                    self.pending.push('\n');
                    (self.within, rest) = (Within::Code, &rest[1..]);
                    continue;
                }
                _ if self.within != Within::Code => self.scan_enclosed(rest),
                ';' => {
                    statements.extend(self.finish());
                    rest = &rest[1..];
                    continue;
                }
                '\u{feff}' if !self.has_code => {
                    rest = &rest[first.len_utf8()..];
                    continue;
                }
                '\\' if !self.has_code => {
                    let (command, later) =
                        rest.split_at(rest.find(['\n', '\r']).unwrap_or(rest.len()));
                    self.pending.clear();
                    statements.push(command.to_owned());
                    rest = later;
                    continue;
                }
                _ => self.scan_code(rest, first),
            };
            self.pending.push_str(&rest[..len]);
            rest = &rest[len..];
        }
        statements
    }

    /// Consumes a word or a symbol outside quotes and comments, and returns its length.
    fn scan_code(&mut self, rest: &str, first: char) -> usize {
        let end_of_run = |from: usize, belongs: fn(char) -> bool| {
            rest[from..].find(|c| !belongs(c)).map_or(rest.len(), |len| from + len)
        };
        let (within, len) = match rest.as_bytes() {
            [b'-', b'-', ..] => (Within::LineComment, 2),
            [b'/', b'*', ..] => (Within::BlockComments(1), 2),
            [b'e' | b'E', b'\'', ..] => (Within::EscapedText, 2),
            [b'\'' | b'"' | b'`', ..] => (Within::Quotes(first.into()), 1),
            [b'$', ..] => match end_of_run(1, |c| c.is_alphanumeric() || c == '_') {
                end if rest[end..].starts_with('$') => {
                    (Within::Quotes(rest[..=end].into()), end + 1)
                }
                end => (Within::Code, end),
            },
            [b'0'..=b'9', ..] => (Within::Code, end_of_run(0, |c| c.is_ascii_digit())),
            _ => (
                Within::Code,
                end_of_run(0, |c| c.is_alphanumeric() || "_$@#".contains(c)).max(first.len_utf8()),
            ),
        };
        let is_comment = matches!(within, Within::LineComment | Within::BlockComments(_));
        self.has_code |= !is_comment && !first.is_whitespace();
        self.within = within;
        len
    }

    /// Consumes a character in quotes or in a comment, or the closing delimiter, and returns its length.
    fn scan_enclosed(&mut self, rest: &str) -> usize {
        let width = |chars: usize| rest.chars().take(chars).map(char::len_utf8).sum();
        let (within, len) = match (&self.within, rest.as_bytes()) {
            (Within::Quotes(end), _) if rest.starts_with(end) => (Within::Code, end.len()),
            (Within::EscapedText, [b'\\', ..] | [b'\'', b'\'', ..]) => return width(2),
            (Within::EscapedText, [b'\'', ..]) | (Within::LineComment, [b'\n', ..]) => {
                (Within::Code, 1)
            }
            (Within::BlockComments(1), [b'*', b'/', ..]) => (Within::Code, 2),
            (Within::BlockComments(depth), [b'*', b'/', ..]) => {
                (Within::BlockComments(depth - 1), 2)
            }
            (Within::BlockComments(depth), [b'/', b'*', ..]) => {
                (Within::BlockComments(depth + 1), 2)
            }
            _ => return width(1),
        };
        self.within = within;
        len
    }

    /// Whether a statement has begun.
    pub fn is_open(&self) -> bool {
        self.has_code || matches!(self.within, Within::BlockComments(_))
    }

    /// Takes the statement so far, if there is one. A script's last statement needs no semicolon.
    pub fn finish(&mut self) -> Option<String> {
        let is_open = self.is_open();
        Some(std::mem::take(self).pending.trim().to_owned()).filter(|_| is_open)
    }
}

/// Cuts a script into its statements, without their semicolons. One within quotes or a comment ends nothing.
pub fn statements(script: &str) -> Vec<String> {
    let mut splitter = Splitter::default();
    splitter.push(script).into_iter().chain(splitter.finish()).collect()
}

#[cfg(test)]
mod tests {
    use super::{Splitter, statements};

    #[test]
    fn only_a_semicolon_in_code_ends_a_statement() {
        let mut splitter = Splitter::default();
        assert_eq!(splitter.push("SELECT ';''' AS \";\" -- it's;\n"), [""; 0]);
        assert_eq!(
            splitter.push("/* ; */;; SELECT 2; -- done\n"),
            ["SELECT ';''' AS \";\" -- it's;\n/* ; */", "SELECT 2"]
        );
        assert_eq!(splitter.finish(), None);
    }

    #[test]
    fn a_carriage_return_ends_a_comment_for_datafusion_too() {
        assert_eq!(statements("SELECT 1 -- one\r+ 1; -- two\r"), ["SELECT 1 -- one\n+ 1"]);
    }

    #[test]
    fn every_kind_of_quotes_hides_a_semicolon() {
        let whole = [
            "$$a;'$$",
            "$x$ $$; $x$",
            r"E'\';''\';'",
            r"date'\'",
            "a$$b",
            "$1 + $2",
            "1$$;$$",
            "1 /* /* */ ; */",
        ];
        assert_eq!(statements(&whole.join(";")), whole);
    }
}
