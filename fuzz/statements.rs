//! The splitter must cut where DataFusion's tokenizer sees a semicolon.

#[path = "../src/session/splitter.rs"]
mod splitter;

use latticeql::datafusion::sql::sqlparser::dialect::GenericDialect;
use latticeql::datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use self::splitter::{Splitter, statements};

pub fn split(input: &[u8]) {
    let Ok(script) = str::from_utf8(input) else { return };
    let whole = statements(script);

    let mut splitter = Splitter::default();
    let mut by_line: Vec<_> =
        script.split_inclusive('\n').flat_map(|line| splitter.push(line)).collect();
    by_line.extend(splitter.finish());
    assert_eq!(by_line, whole);

    let Ok(tokens) = Tokenizer::new(&GenericDialect, &script.replace('\r', "\n")).tokenize() else {
        return;
    };
    if !tokens.iter().all(is_supported) || tokens.windows(2).any(is_glued) || script.contains("/*!")
    {
        return;
    }
    let has_code =
        |part: &&[Token]| part.iter().any(|token| !matches!(token, Token::Whitespace(_)));
    let expected = tokens.split(|token| *token == Token::SemiColon).filter(has_code).count();
    assert_eq!(whole.len(), expected, "{whole:?}");
}

/// Not commands, signs that SQL does not have, or the quotes of other dialects.
fn is_supported(token: &Token) -> bool {
    let text = token.to_string();
    match token {
        Token::Backslash | Token::Char(_) => false,
        Token::EscapedStringLiteral(_) | Token::DollarQuotedString(_) => true,
        // The tokenizer lets such a name swallow any character.
        Token::Word(_) => !text.starts_with(['@', '#']),
        Token::SingleQuotedString(_) | Token::Whitespace(_) => true,
        // In `//*` and `|/*` it sees no comment, but no statement has these.
        _ if text.len() > 1 && text.ends_with(['/', '-']) => false,
        _ => !text.contains(['\'', '"', '@', '#']),
    }
}

/// No statement has a quote or a name right after `1e5` or `?1`.
fn is_glued(pair: &[Token]) -> bool {
    let is_open = match &pair[0] {
        Token::Number(digits, is_long) => {
            *is_long || !digits.bytes().all(|byte| byte.is_ascii_digit())
        }
        token => matches!(token, Token::Placeholder(_)),
    };
    is_open && !matches!(pair[1], Token::Whitespace(_) | Token::SemiColon)
}
