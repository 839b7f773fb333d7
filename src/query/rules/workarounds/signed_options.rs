//! Works around: a negative number in `OPTIONS (..)` is a syntax error, unless it is in quotes.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// Makes one token of each minus and its number within a list of options.
pub(super) fn with_signed_options(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut merged: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let (mut follows_keyword, mut is_in_options) = (false, false);
    for mut next in tokens {
        match &mut next.token {
            Token::LParen => is_in_options = follows_keyword,
            Token::RParen => is_in_options = false,
            Token::Number(digits, _)
                if is_in_options && merged.last().is_some_and(|last| *last == Token::Minus) =>
            {
                merged.pop();
                digits.insert(0, '-');
            }
            _ => {}
        }
        if !matches!(next.token, Token::Whitespace(_)) {
            follows_keyword =
                matches!(&next.token, Token::Word(word) if word.keyword == Keyword::OPTIONS);
        }
        merged.push(next);
    }
    merged
}
