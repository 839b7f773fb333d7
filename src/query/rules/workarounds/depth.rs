//! Works around: `a + b + c + ...` is a tree as deep as it is long, and many steps of planning walk
//! it on the stack. So is a chain of unions or joins.
//!
//! The depth is found from the tokens, since even dropping a deeper tree would overflow the stack.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

const MAX_DEPTH: usize = 5000;

/// The depth of what stands within one pair of brackets, or one `CASE`.
#[derive(Default)]
struct Level {
    /// In the present expression: its operators, and the depth of its deepest brackets.
    operators: usize,
    inner: usize,
    /// The greatest depth of the earlier expressions.
    deepest: usize,
    /// Unions and joins, which reach across commas.
    links: usize,
}

impl Level {
    fn end_expression(&mut self) {
        self.deepest = self.deepest.max(self.operators + self.inner);
        (self.operators, self.inner) = (0, 0);
    }

    fn leave(&mut self, outer: &mut Vec<Self>) {
        if let Some(around) = outer.pop() {
            let depth = std::mem::replace(self, around).depth();
            self.inner = self.inner.max(depth);
        }
    }

    fn depth(&self) -> usize {
        self.deepest.max(self.operators + self.inner) + self.links
    }
}

pub(super) fn check_depth(sql: &str) -> Result<()> {
    if sql.len() <= MAX_DEPTH {
        return Ok(());
    }
    let (mut outer, mut level) = (Vec::new(), Level::default());
    for token in Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default() {
        use Keyword::*;
        match token {
            Token::LParen | Token::LBrace => outer.push(std::mem::take(&mut level)),
            Token::LBracket => {
                level.operators += 1;
                outer.push(std::mem::take(&mut level));
            }
            Token::RParen | Token::RBrace | Token::RBracket => level.leave(&mut outer),
            Token::Comma => level.end_expression(),
            Token::Word(word) => match word.keyword {
                UNION | INTERSECT | EXCEPT | JOIN => level.links += 1,
                CASE => outer.push(std::mem::take(&mut level)),
                WHEN | SELECT => level.end_expression(),
                END => level.leave(&mut outer),
                AND | OR | XOR | IS | IN | LIKE | ILIKE | SIMILAR | AT | COLLATE => {
                    level.operators += 1
                }
                _ => {}
            },
            Token::Whitespace(_) | Token::Number(..) | Token::SingleQuotedString(_) => {}
            Token::Period | Token::Placeholder(_) => {}
            _ => level.operators += 1,
        }
        if level.depth() > MAX_DEPTH {
            return plan_err!(
                "an expression may chain {MAX_DEPTH} operators at most, and a query as many unions or joins. Write a long list with IN, or join a table of VALUES"
            );
        }
    }
    Ok(())
}
