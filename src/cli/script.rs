//! Cuts text into statements as it arrives, so that each one runs before the next is read.

#[derive(Clone, Copy, Default, PartialEq)]
enum Within {
    #[default]
    Code,
    Quotes(char),
    LineComment,
    BlockComment,
}

/// Collects text and hands out whole statements.
#[derive(Default)]
pub(super) struct Splitter {
    pending: String,
    within: Within,
    /// Whether `pending` holds more than blanks and comments.
    has_code: bool,
}

impl Splitter {
    /// Adds whole lines, and returns the statements that they complete. A command such as `\d`
    /// ends with its line.
    pub fn push(&mut self, lines: &str) -> Vec<String> {
        let mut statements = Vec::new();
        let mut chars = lines.trim_start_matches('\u{feff}').chars().peekable();
        while let Some(c) = chars.next() {
            if self.within == Within::Code && c == ';' {
                statements.extend(self.finish());
                continue;
            }
            if self.within == Within::Code && c == '\\' && !self.has_code {
                self.pending.clear();
                let line = chars.by_ref().take_while(|c| !['\n', '\r'].contains(c));
                statements.push(std::iter::once(c).chain(line).collect());
                continue;
            }
            self.pending.push(c);
            let mut followed_by =
                |next| chars.next_if_eq(&next).map(|c| self.pending.push(c)).is_some();
            self.within = match (self.within, c) {
                (Within::Code, '-') if followed_by('-') => Within::LineComment,
                (Within::Code, '/') if followed_by('*') => Within::BlockComment,
                (Within::BlockComment, '*') if followed_by('/') => Within::Code,
                (Within::LineComment, '\n' | '\r') => Within::Code,
                (Within::Quotes(quote), _) if c == quote => Within::Code,
                (Within::Code, _) => {
                    self.has_code |= !c.is_whitespace();
                    if "'\"`".contains(c) { Within::Quotes(c) } else { Within::Code }
                }
                (within, _) => within,
            };
        }
        statements
    }

    /// Whether a statement has begun.
    pub fn is_open(&self) -> bool {
        self.has_code || self.within == Within::BlockComment
    }

    /// The statement so far, if there is one. The last of a script needs no semicolon.
    pub fn finish(&mut self) -> Option<String> {
        let is_open = self.is_open();
        Some(std::mem::take(self).pending.trim().to_owned()).filter(|_| is_open)
    }
}

/// The statements of a whole script.
pub(super) fn statements(script: &str) -> Vec<String> {
    let mut splitter = Splitter::default();
    splitter.push(script).into_iter().chain(splitter.finish()).collect()
}

#[cfg(test)]
mod tests {
    use super::Splitter;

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
}
