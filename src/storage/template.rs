//! Globs with keys: in `glue/{ensemble}/corr{channel}.dat*`, each `{name}` matches like `*` and gives a value.

use std::ops::Range;

use glob::Pattern;

/// A search that takes more steps has met a path that fits in very many ways.
const MAX_STEPS: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct Template {
    tokens: Vec<Token>,
    /// The keys' names, each once, in the order of their first use.
    pub names: Vec<String>,
}

#[derive(Debug)]
enum Token {
    Char(char),
    /// `?` or `[..]`.
    OneOf(Pattern),
    Star,
    /// `**/`, which stands for any number of folders.
    Folders,
    /// The key with this number among the names.
    Key(usize),
}

/// The name in a `{name}` with which a text begins.
pub(crate) fn leading_key(text: &str) -> Option<&str> {
    let (name, _) = text.strip_prefix('{')?.split_once('}')?;
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_word.then_some(name)
}

/// The `?` or `[..]` with which a text begins.
fn leading_class(text: &str) -> Option<Pattern> {
    let len = match text.as_bytes() {
        [b'?', ..] => 1,
        // The first character of a class may be its closing bracket.
        [b'[', b'!', _, rest @ ..] | [b'[', _, rest @ ..] => {
            text.len() - rest.len() + rest.iter().position(|byte| *byte == b']')? + 1
        }
        _ => return None,
    };
    Pattern::new(&text[..len]).ok()
}

impl Template {
    pub fn new(pattern: &str) -> Self {
        let parts = Vec::from_iter(pattern.split('/').filter(|part| !part.is_empty()));
        let (pattern, mut template) = (parts.join("/"), Self { tokens: vec![], names: vec![] });
        let mut rest = pattern.as_str();
        while let Some(first) = rest.chars().next() {
            let (token, len) = template.token_at(rest, first);
            template.tokens.push(token);
            rest = &rest[len..];
        }
        template
    }

    /// The token with which `rest` begins, and its length.
    fn token_at(&mut self, rest: &str, first: char) -> (Token, usize) {
        let starts_part =
            matches!(self.tokens.last(), None | Some(Token::Char('/') | Token::Folders));
        if let Some(name) = leading_key(rest) {
            let number = self.names.iter().position(|known| known == name).unwrap_or_else(|| {
                self.names.push(name.to_owned());
                self.names.len() - 1
            });
            (Token::Key(number), name.len() + 2)
        } else if let Some(class) = leading_class(rest) {
            let len = class.as_str().len();
            (Token::OneOf(class), len)
        } else if starts_part && rest.starts_with("**/") {
            (Token::Folders, 3)
        } else {
            (if first == '*' { Token::Star } else { Token::Char(first) }, first.len_utf8())
        }
    }

    /// A plain glob that matches at least what the template does.
    pub fn glob(&self) -> String {
        let mut glob = String::new();
        for token in &self.tokens {
            match token {
                Token::Char(c) => glob.push(*c),
                Token::OneOf(class) => glob += class.as_str(),
                Token::Folders => glob += "**/",
                Token::Star | Token::Key(_) => glob.extend((!glob.ends_with('*')).then_some('*')),
            }
        }
        glob
    }

    /// The keys' values in a path; `None` if it does not match. It is an error if they are not certain.
    pub fn keys_of(&self, path: &str) -> Result<Option<Vec<String>>, String> {
        let mut search =
            Search { path, spans: vec![None; self.names.len()], found: Vec::new(), steps: 0 };
        search.descend(&self.tokens, 0);
        match &search.found[..] {
            [first, second, ..] => Err(in_two_ways(&self.names, first, second)),
            _ if search.steps > MAX_STEPS => {
                Err("the pattern has too many wildcards to tell how it matches".to_owned())
            }
            _ => Ok(search.found.pop()),
        }
    }
}

/// The error for a name that gives a pattern's keys two sets of values.
pub(crate) fn in_two_ways(names: &[String], first: &[String], second: &[String]) -> String {
    let [first, second] = [first, second].map(|values| {
        let pairs = names.iter().zip(values).map(|(name, value)| format!("{name} = '{value}'"));
        Vec::from_iter(pairs).join(", ")
    });
    format!(
        "the pattern matches it in two ways: with {first}, and with {second}. Write out more of the name"
    )
}

/// Tries each way in which a path may match, until two give different values.
struct Search<'a> {
    path: &'a str,
    /// Where each key is in the way that is being tried.
    spans: Vec<Option<Range<usize>>>,
    found: Vec<Vec<String>>,
    steps: usize,
}

impl Search<'_> {
    fn descend(&mut self, tokens: &[Token], at: usize) {
        self.steps += 1;
        if self.found.len() > 1 || self.steps > MAX_STEPS {
            return;
        }
        let path = self.path;
        let (rest, Some((token, later))) = (&path[at..], tokens.split_first()) else {
            return self.finish(at);
        };
        let part = rest.split('/').next().unwrap_or_default();
        let ends_in_part = (at..=at + part.len()).filter(|end| path.is_char_boundary(*end));
        match token {
            Token::Char(c) if rest.starts_with(*c) => self.descend(later, at + c.len_utf8()),
            Token::Char(_) => {}
            Token::OneOf(class) => {
                // A name may also have the brackets themselves.
                let one = part.chars().next().map(|c| &part[..c.len_utf8()]);
                let written = Some(class.as_str()).filter(|written| part.starts_with(written));
                for text in one.filter(|one| class.matches(one)).into_iter().chain(written) {
                    self.descend(later, at + text.len());
                }
            }
            Token::Star => ends_in_part.for_each(|end| self.descend(later, end)),
            Token::Folders => {
                let ends = rest.match_indices('/').map(|(slash, _)| at + slash + 1);
                [at].into_iter().chain(ends).for_each(|end| self.descend(later, end));
            }
            Token::Key(key) => match self.spans[*key].clone() {
                Some(span) if rest.starts_with(&path[span.clone()]) => {
                    self.descend(later, at + span.len());
                }
                Some(_) => {}
                None => {
                    for end in ends_in_part {
                        self.spans[*key] = Some(at..end);
                        self.descend(later, end);
                    }
                    self.spans[*key] = None;
                }
            },
        }
    }

    fn finish(&mut self, at: usize) {
        if at == self.path.len() {
            let values = self.spans.iter().flatten().map(|span| self.path[span.clone()].to_owned());
            let values = Vec::from_iter(values);
            if !self.found.contains(&values) {
                self.found.push(values);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Template;

    #[test]
    fn keys_match_like_stars() {
        for (pattern, path, expected) in [
            ("{e}/corr{c}.dat*", "A/corr0R.dat.2", Some("A 0R")),
            ("{e}/{e}_{c}.dat", "A_1/A_1_x_y.dat", Some("A_1 x_y")),
            ("{e}/{e}.dat", "A/B.dat", None),
            ("**/b{beta}/?[0-9]", "x/y/b6.0/é1", Some("6.0")),
            ("{e}/run[1]/x", "é/run[1]/x", Some("é")),
            ("{a,b}/{e}", "{a,b}/x", Some("x")),
            ("{e}", "a/b", None),
        ] {
            let keys = Template::new(pattern).keys_of(path).unwrap();
            assert_eq!(keys.map(|keys| keys.join(" ")).as_deref(), expected, "{pattern}");
        }
        assert_eq!(Template::new("**/{a}{b}*/x[*]{c}").glob(), "**/*/x[*]*");
    }

    #[test]
    fn any_second_way_is_found() {
        let error = Template::new("*_{a}_*").keys_of("x_y_z_y_w").unwrap_err();
        assert!(error.contains("a = 'y', and with a = 'y_z'"), "{error}");
        let many = Template::new("*a*a*a*a*a*a*a*a*b{k}").keys_of(&"a".repeat(200));
        assert!(many.unwrap_err().contains("too many wildcards"));
    }
}
