//! The examples of the README and the manual run on the demo's files, and print what their pages show.
//!
//! The `sql` blocks of a page run in one session. Each prints the `text` block that follows it, with its warnings, or
//! else nothing. Afterwards, each line of a `console` block that begins with `$` runs in a shell.

use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;

use crate::support::{BINARY, Lab, repository};

/// The pages whose names contain this variable's value get their outputs and pictures renewed.
const RENEW: &str = "LATTICEQL_RENEW_PAGES";

const SEPARATOR: &str = "SELECT 1 AS next";
const PRINTED_SEPARATOR: &str = "+------+\n| next |\n+------+\n|    1 |\n+------+\n";

/// A part of a page that shows an output, and what it should read.
struct Output {
    shown: Range<usize>,
    printed: String,
}

fn pages() -> Vec<PathBuf> {
    let manual = glob::glob(repository("docs/**/*.md").to_str().unwrap()).unwrap().flatten();
    manual.chain([repository("README.md")]).collect()
}

/// Whether a command succeeds, and its stdout and stderr in the order in which they were written.
fn run(mut command: Command) -> (bool, String) {
    let ((mut reader, writer), mut printed) = (std::io::pipe().unwrap(), String::new());
    let mut child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    drop(command);
    reader.read_to_string(&mut printed).unwrap();
    (child.wait().unwrap().success(), printed)
}

fn sql_outputs(lab: &Lab, page: &str) -> Result<Vec<Output>, String> {
    let example = Regex::new(r"(?ms)^```sql\n(.*?)^```\n(\n```text\n.*?^```\n)?").unwrap();
    let examples = Vec::from_iter(example.captures_iter(page));
    // A plan shows the number of partitions, which is otherwise that of the cores.
    let mut command = lab.command(&["-q", "-c", "SET datafusion.execution.target_partitions = 2"]);
    command.args(examples.iter().flat_map(|example| ["-c", &example[1], "-c", SEPARATOR]));
    let (has_succeeded, printed) = run(command);
    let outputs = Vec::from_iter(printed.split(PRINTED_SEPARATOR));
    if !has_succeeded {
        return Err(format!("{}{}", &examples[outputs.len() - 1][1], outputs[outputs.len() - 1]));
    }
    let output = |(example, printed): (&regex::Captures, &str)| {
        let end = example.get(0).unwrap().end();
        Output {
            shown: example.get(2).map_or(end..end, |block| block.range()),
            printed: if printed.is_empty() {
                String::new()
            } else {
                format!("\n```text\n{printed}```\n")
            },
        }
    };
    Ok(examples.iter().zip(outputs).map(output).collect())
}

fn console_outputs(lab: &Lab, page: &str) -> Vec<Output> {
    let folder = Path::new(BINARY).parent().unwrap().display();
    let path = format!("{folder}:{}", std::env::var("PATH").unwrap());
    let transcript = |line: &str| {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", line])
            .current_dir(lab.path(""))
            .env("PATH", &path)
            .env("HOME", lab.path(""));
        format!("$ {line}\n{}", run(shell).1)
    };
    let block = Regex::new(r"(?ms)^```console\n(.*?)^```").unwrap();
    let output = |block: regex::Captures| Output {
        shown: block.get(1).unwrap().range(),
        printed: block[1]
            .lines()
            .filter_map(|line| line.strip_prefix("$ "))
            .map(transcript)
            .collect(),
    };
    block.captures_iter(page).map(output).collect()
}

/// Whether two outputs have the same words. The digits of a number count up to the ninth, since the later ones depend
/// on the order of a sum. So do the widths of a table's columns.
fn agree(shown: &str, printed: &str) -> bool {
    let words = |text: &str| {
        let words =
            text.split([' ', '\n', ',']).filter(|word| !word.is_empty() && !word.starts_with("+-"));
        Vec::from_iter(words.map(str::to_owned))
    };
    let are_same = |(a, b): (&String, &String)| match (a.parse::<f64>(), b.parse::<f64>()) {
        (Ok(a), Ok(b)) if a.is_finite() => (a - b).abs() <= 1e-9 * a.abs(),
        _ => a == b,
    };
    let (shown, printed) = (words(shown), words(printed));
    shown.len() == printed.len() && shown.iter().zip(&printed).all(are_same)
}

/// Rewrites the outputs that differ, and copies the pictures that the page's examples have drawn.
fn renew(lab: &Lab, path: &Path, mut page: String, mut outdated: Vec<Output>) {
    outdated.sort_by_key(|output| std::cmp::Reverse(output.shown.start));
    outdated.into_iter().for_each(|output| page.replace_range(output.shown, &output.printed));
    for picture in Regex::new(r"\]\(([\w./]*images/([\w.]+))\)").unwrap().captures_iter(&page) {
        if lab.path(&picture[2]).exists() {
            std::fs::copy(lab.path(&picture[2]), path.with_file_name(&picture[1])).unwrap();
        }
    }
    std::fs::write(path, page).unwrap();
}

/// Runs a page's examples beside a copy of the demo's files. Gives their number, and what is wrong with them.
fn check(path: &Path, demo: &Path, is_renewed: bool) -> (usize, Vec<String>) {
    let (lab, page) = (Lab::new(), std::fs::read_to_string(path).unwrap());
    assert!(
        Command::new("cp").arg("-R").args([demo, &lab.path("run")]).status().unwrap().success()
    );
    let mut outputs = match sql_outputs(&lab, &page) {
        Ok(outputs) => outputs,
        Err(failure) => return (0, vec![format!("{}: this fails:\n{failure}", path.display())]),
    };
    outputs.extend(console_outputs(&lab, &page));
    let count = outputs.len();
    outputs.retain(|output| !agree(&page[output.shown.clone()], &output.printed));
    if is_renewed {
        renew(&lab, path, page, outputs);
        return (count, Vec::new());
    }
    let fault = |Output { shown, printed }: &Output| {
        let line = page[..shown.start].lines().count();
        format!("{}:{line}: the example prints:\n{printed}", path.display())
    };
    (count, outputs.iter().map(fault).collect())
}

#[test]
fn every_example_prints_what_its_page_shows() {
    let (lab, renewed) = (Lab::new(), std::env::var(RENEW).ok());
    assert_eq!(lab.run(&["demo", "run"]).status, Some(0));
    let is_chosen =
        |page: &&PathBuf| renewed.as_ref().is_none_or(|part| page.to_str().unwrap().contains(part));
    let pages = pages();
    let checks =
        pages.iter().filter(is_chosen).map(|page| check(page, &lab.path("run"), renewed.is_some()));
    let (counts, faults): (Vec<_>, Vec<_>) = checks.unzip();
    assert!(
        faults.concat().is_empty(),
        "{}\n{RENEW}=.md renews the outputs",
        faults.concat().join("\n")
    );
    assert!(renewed.is_some() || counts.iter().sum::<usize>() > 100, "{counts:?}");
}

#[test]
fn outputs_agree_only_in_all_their_words_and_nine_digits() {
    let shown = "+---+\n| 0.45 | 0.481(15) | 1.2345678901234 |";
    assert!(agree(shown, "+-----+\n| 0.45 | 0.481(15) | 1.23456789012 |"));
    for (from, to) in [("0.45", "0.46"), ("(15)", "(16)"), ("678", "679"), ("0.45 |", "")] {
        assert!(!agree(shown, &shown.replace(from, to)), "{from}");
    }
}

#[test]
fn each_function_of_the_help_is_in_the_manual_with_all_its_arguments() {
    let (lab, code) = (Lab::new(), Regex::new(r"`[^`\n]+`").unwrap());
    let words_in_code = |page: &PathBuf| {
        let text = std::fs::read_to_string(page).unwrap();
        let spans = Vec::from_iter(code.find_iter(&text).map(|span| span.as_str())).concat();
        Vec::from_iter(spans.split(|c: char| !c.is_alphanumeric() && c != '_').map(str::to_owned))
    };
    let pages = Vec::from_iter(pages().iter().map(words_in_code));
    let (listed, mut missing) = (lab.run(&["-c", "\\h"]).out, Vec::new());
    let lines = listed.lines().take_while(|line| !line.is_empty());
    let functions = Vec::from_iter(lines.map(|line| line.split(' ').next().unwrap().to_owned()));
    let arguments = Regex::new(r"(?m)^  (\w+(?:, \w+)*) ").unwrap();
    for function in &functions {
        let help = lab.run(&["-c", &format!("\\h {function}")]).out;
        let lists = arguments.captures_iter(help.split("Example:").next().unwrap());
        let names = lists.flat_map(|list| list.get(1).unwrap().as_str().split(", "));
        for name in names.chain([function.as_str()]) {
            let has_both = |words: &Vec<String>| {
                words.contains(function) && words.iter().any(|word| word == name)
            };
            missing.extend((!pages.iter().any(has_both)).then(|| format!("{function}: {name}")));
        }
    }
    assert!(functions.len() > 40 && missing.is_empty(), "{missing:#?}");
}
