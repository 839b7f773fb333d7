//! The option `pattern`, which tells from an array's name its channel and its element of the matrix.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use super::{MatrixElement, Operator};

const ADJACENT: [&str; 2] = ["{operator1}{operator2}", "{operator2}{operator1}"];

/// The element that each name means; `None` where the pattern does not match. Without a pattern, each name
/// is a channel.
pub(super) fn elements(
    names: &[String],
    pattern: Option<&str>,
) -> Result<Vec<Option<MatrixElement>>, String> {
    let Some(pattern) = pattern else {
        return Ok(names
            .iter()
            .map(|name| Some(MatrixElement::single(Some(name.clone()))))
            .collect());
    };
    let matcher = matcher(pattern)?;
    let found: Vec<_> = names.iter().map(|name| matcher.captures(name)).collect();
    if found.iter().all(Option::is_none) {
        let more = if names.len() > 4 { ", ..." } else { "" };
        return Err(format!(
            "the pattern '{pattern}' matches nothing. The names are {}{more}",
            names[..names.len().min(4)].join(", ")
        ));
    }
    let pairs = found
        .iter()
        .flatten()
        .filter_map(|captures| captures.name("pair"))
        .map(|pair| pair.as_str());
    let diagonal: BTreeSet<_> = pairs.filter_map(doubled).collect();
    let element = |captures: &regex::Captures| {
        let part = |name| captures.name(name).map(|part| part.as_str());
        let mut operators = match (part("pair"), part("operator1").zip(part("operator2"))) {
            (Some(pair), _) => split_pair(pair, &diagonal)?,
            (_, Some(both)) => both.into(),
            _ => return Ok(MatrixElement::single(part("channel").map(str::to_owned))),
        };
        operators.rotate_left(usize::from(pattern.contains(ADJACENT[1])));
        Ok(MatrixElement {
            channel: part("channel").map(str::to_owned),
            operators: operators.map(|name| Operator::Name(name.to_owned())),
        })
    };
    let elements: Result<Vec<_>, String> =
        found.iter().map(|captures| captures.as_ref().map(element).transpose()).collect();
    elements.and_then(|elements| check_square(&elements).map(|()| elements))
}

fn matcher(pattern: &str) -> Result<Regex, String> {
    let mut expression = regex::escape(pattern.trim_start_matches('/'));
    for (written, meaning) in [
        (ADJACENT[0], "(?<pair>[^/]+)"),
        (ADJACENT[1], "(?<pair>[^/]+)"),
        ("{operator1}", "(?<operator1>[^/]+)"),
        ("{operator2}", "(?<operator2>[^/]+)"),
        ("{channel}", "(?<channel>.+)"),
    ] {
        expression = expression.replace(&regex::escape(written), meaning);
    }
    let is_sound = !expression.contains(['{', '}'])
        && pattern.contains("{operator1}") == pattern.contains("{operator2}");
    Regex::new(&format!("^{expression}$")).ok().filter(|_| is_sound).ok_or_else(|| {
        format!("the pattern '{pattern}' may hold {{channel}}, and both {{operator1}} and {{operator2}}, each once")
    })
}

/// The name that a pair repeats, such as `a` for `aa`.
fn doubled(pair: &str) -> Option<&str> {
    pair.split_at_checked(pair.len() / 2).filter(|(a, b)| a == b).map(|(name, _)| name)
}

/// Splits two names that have nothing between them. Both must be on the matrix's diagonal.
fn split_pair<'a>(pair: &'a str, diagonal: &BTreeSet<&str>) -> Result<[&'a str; 2], String> {
    let splits = (1..pair.len()).filter_map(|at| pair.split_at_checked(at));
    match splits.filter(|(a, b)| diagonal.contains(a) && diagonal.contains(b)).collect::<Vec<_>>()[..]
    {
        [only] => Ok(only.into()),
        [] => Err(format!(
            "the pattern matches only part of a matrix: '{pair}' is no two operators that are on its diagonal"
        )),
        _ => Err(format!("'{pair}' can be split into two operators in several ways")),
    }
}

fn check_square(elements: &[Option<MatrixElement>]) -> Result<(), String> {
    let mut channels = BTreeMap::<_, BTreeSet<_>>::new();
    for MatrixElement { channel, operators } in elements.iter().flatten() {
        if let [Operator::Name(a), Operator::Name(b)] = operators {
            channels.entry(channel).or_default().insert((a, b));
        }
    }
    for (channel, pairs) in channels {
        let names: BTreeSet<_> = pairs.iter().flat_map(|(a, b)| [*a, *b]).collect();
        let mut expected = names.iter().flat_map(|a| names.iter().map(move |b| (*a, *b)));
        if let Some((a, b)) = expected.find(|pair| !pairs.contains(pair)) {
            let whose =
                channel.as_ref().map_or("it".to_owned(), |name| format!("channel '{name}'"));
            return Err(format!(
                "the pattern matches only part of a matrix: {whose} lacks the element ({a}, {b})"
            ));
        }
    }
    Ok(())
}
