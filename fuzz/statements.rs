//! The splitter must cut where DataFusion's tokenizer sees a semicolon.

#[path = "../src/cli/splitter.rs"]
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

    let Ok(tokens) = Tokenizer::new(&GenericDialect, script).tokenize() else { return };
    // Commands, and signs that SQL does not have.
    if tokens.iter().any(|token| matches!(token, Token::Backslash | Token::Char(_))) {
        return;
    }
    let has_code = |part: &&[Token]| part.iter().any(|own| !matches!(own, Token::Whitespace(_)));
    let expected = tokens.split(|token| *token == Token::SemiColon).filter(has_code).count();
    assert_eq!(whole.len(), expected, "{whole:?}");
}
