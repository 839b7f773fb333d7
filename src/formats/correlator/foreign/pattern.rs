//! The option `pattern`, which tells from an array's name its channel, its element of the matrix, and any keys.

use std::collections::{BTreeMap, BTreeSet};

use regex::{Captures, Regex, RegexBuilder};

use super::{ElementSeries, ForeignOptions, MatrixElement, Operator};
use crate::formats::parse_mc_time;
use crate::storage::{in_two_ways, leading_key};

const ADJACENT: [&str; 2] = ["{operator1}{operator2}", "{operator2}{operator1}"];

/// The names in braces that say which element an array is.
const OF_ELEMENT: [&str; 3] = ["channel", "operator1", "operator2"];

/// What an array's name says.
#[derive(Clone)]
pub(super) struct Meaning {
    pub element: MatrixElement,
    pub mc_time: Option<i32>,
}

impl Meaning {
    /// A series of the array's `values`, of which each configuration has so many `times`.
    pub fn series(
        self,
        bins: Option<Vec<i32>>,
        times: usize,
        values: Vec<f64>,
    ) -> Result<ElementSeries, String> {
        let times = (0..times as i32).collect();
        let mut series =
            ElementSeries { element: self.element, replica: None, bins, times, values };
        self.mc_time.map_or(Ok(()), |label| series.set_mc_time(label)).map(|()| series)
    }
}

pub(super) struct Pattern<'a> {
    text: &'a str,
    /// The names in braces that are none of [`OF_ELEMENT`].
    names: Vec<String>,
    /// One gives each name as much as it can, and the other as little.
    greedy: Regex,
    lazy: Regex,
}

impl<'a> Pattern<'a> {
    pub fn new(text: &'a str) -> Result<Self, String> {
        let braced = text.match_indices('{').filter_map(|(at, _)| leading_key(&text[at..]));
        let names =
            Vec::from_iter(braced.filter(|name| !OF_ELEMENT.contains(name)).map(str::to_owned));
        let mut expression = regex::escape(text.trim_start_matches('/'));
        let mut define = |written: &str, meaning: &str| {
            expression = expression.replace(&regex::escape(written), meaning);
        };
        ADJACENT.iter().for_each(|written| define(written, "(?<pair>[^/]+)"));
        define("{operator1}", "(?<operator1>[^/]+)");
        define("{operator2}", "(?<operator2>[^/]+)");
        define("{channel}", "(?<channel>.+)");
        names
            .iter()
            .for_each(|name| define(&format!("{{{name}}}"), &format!("(?<key_{name}>[^/]*)")));
        let is_sound = !expression.contains(['{', '}'])
            && text.contains("{operator1}") == text.contains("{operator2}");
        let compile = |is_lazy| {
            let regex = RegexBuilder::new(&format!("^{expression}$")).swap_greed(is_lazy).build();
            regex.ok().filter(|_| is_sound).ok_or_else(|| {
                format!("the pattern '{text}' may hold {{channel}}, both {{operator1}} and {{operator2}}, and other names in braces, each once")
            })
        };
        Ok(Self { text, names, greedy: compile(false)?, lazy: compile(true)? })
    }

    /// The names whose values make tables of their own.
    pub fn key_names(&self) -> Vec<String> {
        self.names.iter().filter(|name| *name != "mc_time").cloned().collect()
    }

    pub fn keys_of(&self, captures: &Captures) -> Vec<String> {
        values_of(&self.key_names(), captures)
    }

    /// How each name matches, if it does. It is an error if none does.
    pub fn match_all<'n>(&self, names: &'n [String]) -> Result<Vec<Option<Captures<'n>>>, String> {
        let found: Vec<_> =
            names.iter().map(|name| self.matched(name)).collect::<Result<_, _>>()?;
        if found.iter().all(Option::is_none) {
            let more = if names.len() > 4 { ", ..." } else { "" };
            return Err(format!(
                "the pattern '{}' matches nothing. The names are {}{more}",
                self.text,
                names[..names.len().min(4)].join(", ")
            ));
        }
        Ok(found)
    }

    fn matched<'n>(&self, name: &'n str) -> Result<Option<Captures<'n>>, String> {
        let Some((most, least)) = self.greedy.captures(name).zip(self.lazy.captures(name)) else {
            return Ok(None);
        };
        match [&least, &most].map(|captures| values_of(&self.names, captures)) {
            [first, second] if first != second => {
                Err(format!("{name}: {}", in_two_ways(&self.names, &first, &second)))
            }
            _ => Ok(Some(most)),
        }
    }
}

fn values_of(names: &[String], captures: &Captures) -> Vec<String> {
    names.iter().map(|name| captures[format!("key_{name}").as_str()].to_owned()).collect()
}

/// What each name means; `None` where the pattern does not match, or does so with another table's keys. Without a
/// pattern, each name is a channel.
pub(super) fn meanings(
    names: &[String],
    options: &ForeignOptions,
) -> Result<Vec<Option<Meaning>>, String> {
    let Some(pattern) = options.pattern.as_deref().map(Pattern::new).transpose()? else {
        let element = |name: &String| MatrixElement::single(Some(name.clone()));
        return Ok(Vec::from_iter(
            names.iter().map(|name| Some(Meaning { element: element(name), mc_time: None })),
        ));
    };
    let mut found = pattern.match_all(names)?;
    for captures in &mut found {
        captures.take_if(|captures| pattern.keys_of(captures) != options.pattern_keys);
    }
    let pairs = found
        .iter()
        .flatten()
        .filter_map(|captures| captures.name("pair"))
        .map(|pair| pair.as_str());
    let diagonal: BTreeSet<_> = pairs.filter_map(doubled).collect();
    let element = |captures: &Captures| -> Result<_, String> {
        let part = |name| captures.name(name).map(|part| part.as_str());
        let mut operators = match (part("pair"), part("operator1").zip(part("operator2"))) {
            (Some(pair), _) => split_pair(pair, &diagonal)?,
            (_, Some(both)) => both.into(),
            _ => return Ok(MatrixElement::single(part("channel").map(str::to_owned))),
        };
        operators.rotate_left(usize::from(pattern.text.contains(ADJACENT[1])));
        Ok(MatrixElement {
            channel: part("channel").map(str::to_owned),
            operators: operators.map(|name| Operator::Name(name.to_owned())),
        })
    };
    let meaning = |captures: &Captures| -> Result<_, String> {
        let mc_time = captures.name("key_mc_time").map(|text| parse_mc_time(text.as_str()));
        let mc_time = mc_time.transpose().map_err(|cause| format!("{}: {cause}", &captures[0]))?;
        Ok(Meaning { element: element(captures)?, mc_time })
    };
    let meanings = found.iter().map(|captures| captures.as_ref().map(meaning).transpose());
    let meanings: Vec<_> = meanings.collect::<Result<_, _>>()?;
    check_square(&meanings).map(|()| meanings)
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

fn check_square(meanings: &[Option<Meaning>]) -> Result<(), String> {
    let mut channels = BTreeMap::<_, BTreeSet<_>>::new();
    for Meaning { element: MatrixElement { channel, operators }, .. } in meanings.iter().flatten() {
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
