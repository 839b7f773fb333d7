//! A lenient SQL lexer. It accepts unfinished or wrong statements, which DataFusion's tokenizer refuses.

use crate::storage::redact;

/// The words that are highlighted, completed and suggested.
const KEYWORDS: &str = "ALL ANALYZE AND ANTI AS ASC BETWEEN BY CASE CAST COPY CREATE CROSS \
    DEALLOCATE DELETE DESC DESCRIBE DISTINCT DROP ELSE END EXCEPT EXECUTE EXISTS EXPLAIN EXTERNAL \
    FALSE FILTER FROM FULL GROUP HAVING IN INNER INSERT INTERSECT INTERVAL INTO IS JOIN LEFT LIKE \
    LIMIT LOCATION NOT NULL OFFSET ON OPTIONS OR ORDER OUTER OVER PARTITION PARTITIONED PREPARE \
    REPLACE RIGHT SELECT SEMI SET SHOW STORED TABLE TABLES THEN TO TRUE UNION USING VALUES VIEW \
    WHEN WHERE WITH";

pub(crate) fn keywords() -> impl Iterator<Item = &'static str> {
    KEYWORDS.split(' ')
}

pub(crate) fn is_keyword(word: &str) -> bool {
    keywords().any(|keyword| keyword.eq_ignore_ascii_case(word))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TokenKind {
    Word,
    Number,
    /// A string literal, in single quotes.
    StringLiteral,
    /// An identifier in double quotes or backticks.
    QuotedName,
    /// `E'..'` or `$tag$..$tag$`, within which a quote may stand alone.
    EscapedString,
    Comment,
    Whitespace,
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub kind: TokenKind,
    pub start: usize,
    pub text: &'a str,
}

impl Token<'_> {
    pub fn is_code(&self) -> bool {
        !matches!(self.kind, TokenKind::Whitespace | TokenKind::Comment)
    }

    /// Whether the token's quotes have not been closed.
    pub fn is_open(&self) -> bool {
        matches!(self.kind, TokenKind::StringLiteral | TokenKind::QuotedName)
            && self.text.matches(&self.text[..1]).count() % 2 == 1
    }

    /// The token's text without its quotes.
    pub fn value(&self) -> String {
        if !matches!(self.kind, TokenKind::StringLiteral | TokenKind::QuotedName) {
            return self.text.to_owned();
        }
        let (quote, end) = (&self.text[..1], self.text.len() - usize::from(!self.is_open()));
        self.text[1..end].replace(&quote.repeat(2), quote)
    }
}

/// Splits SQL into tokens. Every character is in exactly one token.
pub(crate) fn tokens(sql: &str) -> impl Iterator<Item = Token<'_>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = &sql[start..];
        let run_len = |belongs: fn(char) -> bool| rest.find(|c| !belongs(c)).unwrap_or(rest.len());
        let (kind, len) = match rest.chars().next()? {
            _ if let Some(len) = escaped_string_len(rest) => (TokenKind::EscapedString, len),
            '\'' => (TokenKind::StringLiteral, quoted_len(rest)),
            '"' | '`' => (TokenKind::QuotedName, quoted_len(rest)),
            _ if rest.starts_with("--") => (TokenKind::Comment, run_len(|c| c != '\n')),
            _ if rest.starts_with("/*") => {
                (TokenKind::Comment, rest[2..].find("*/").map_or(rest.len(), |at| at + 4))
            }
            '0'..='9' => (TokenKind::Number, run_len(|c| c.is_alphanumeric() || c == '.')),
            c if c.is_alphabetic() || c == '_' => {
                (TokenKind::Word, run_len(|c| c.is_alphanumeric() || c == '_'))
            }
            c if c.is_whitespace() => (TokenKind::Whitespace, run_len(char::is_whitespace)),
            c => (TokenKind::Symbol, c.len_utf8()),
        };
        start += len;
        Some(Token { kind, start: start - len, text: &rest[..len] })
    })
}

/// The length of the `E'..'` or `$tag$..$tag$` at the start of a text, if there is one.
fn escaped_string_len(text: &str) -> Option<usize> {
    if let [b'e' | b'E', b'\'', ..] = text.as_bytes() {
        let mut end = 2;
        loop {
            end += match &text.as_bytes()[end..] {
                [b'\\', _, ..] | [b'\'', b'\'', ..] => 2,
                [b'\'', ..] => return Some(end + 1),
                [] => return Some(end),
                _ => 1,
            };
        }
    }
    let after_tag =
        text.strip_prefix('$')?.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    let body = after_tag.strip_prefix('$')?;
    let quote = &text[..text.len() - body.len()];
    Some(body.find(quote).map_or(text.len(), |at| at + 2 * quote.len()))
}

/// The length of the quoted token at the start of `text`. A doubled quote stands for itself.
fn quoted_len(text: &str) -> usize {
    let (quote, mut end) = (&text[..1], 0);
    while text[end..].starts_with(quote) {
        end = text[end + 1..].find(quote).map_or(text.len(), |at| end + at + 2);
    }
    end
}

/// Quotes a name if SQL needs that.
pub(crate) fn quoted(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// Removes a statement's credentials: those in URLs, and the values of options such as
/// `'aws.secret_access_key'`, which users of other shells may type.
pub(crate) fn conceal_credentials(sql: &str) -> String {
    const SECRETS: [&str; 6] =
        ["secret", "password", "token", "access_key", "account_key", "sas_key"];
    let (mut safe, mut after_key) = (String::new(), false);
    for token in tokens(sql) {
        let is_value = after_key
            && matches!(
                token.kind,
                TokenKind::StringLiteral | TokenKind::EscapedString | TokenKind::QuotedName
            );
        safe.push_str(if is_value { "'***'" } else { token.text });
        if token.is_code() && !["=", ">", "to"].contains(&token.text.to_lowercase().as_str()) {
            let key = token.text.to_lowercase();
            after_key = !is_value && SECRETS.iter().any(|secret| key.contains(secret));
        }
    }
    redact(&safe)
}

#[cfg(test)]
mod tests {
    use super::{conceal_credentials, tokens};

    #[test]
    fn any_prefix_of_a_statement_is_cut_without_loss() {
        let sql = "SELECT é1, 'it''s', \"a\"\"\" /* ' */ 1.5e3 -- \"\n FROM `t`";
        for (end, _) in sql.char_indices() {
            let cut: Vec<_> = tokens(&sql[..end]).collect();
            assert_eq!(cut.iter().map(|token| token.text).collect::<String>(), sql[..end]);
            assert!(cut.iter().rev().skip(1).all(|token| !token.is_open()));
        }
        let values: Vec<_> = tokens("'it''s' 'a''").map(|token| token.value()).collect();
        assert_eq!(values, ["it's", " ", "a'"]);
    }

    #[test]
    fn credentials_are_concealed() {
        for secret in ["$$it's$$", "$a$ $$ $a$", r"E'it\'s'", "e'it''s'"] {
            assert_eq!(conceal_credentials(&format!("(token {secret}, $1)")), "(token '***', $1)");
        }
        assert_eq!(
            conceal_credentials(
                "LOCATION 'http://a:b@h/x?sig=c' OPTIONS ('aws.secret_access_key'\n'd', e 'f')"
            ),
            "LOCATION 'http://h/x' OPTIONS ('aws.secret_access_key'\n'***', e 'f')"
        );
    }
}
