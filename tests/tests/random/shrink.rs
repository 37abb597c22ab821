//! Makes a failing graph smaller, one edit of a line at a time.

use gradfuse::{Model, Type};
use gradfuse_tests::Case;
use itertools::{Itertools, chain};

use crate::generate::names_in;

/// Every edit that it keeps is one after which the graph is valid and `still_fails`.
pub fn shrink(source: String, mut still_fails: impl FnMut(&str) -> bool) -> String {
    let mut lines = source.lines().map(String::from).collect_vec();
    loop {
        let before = lines.clone();
        // From the end, since a line can go only after those that use it.
        for position in (1..lines.len()).rev() {
            let mut edited = simpler(&lines, position).into_iter().map(|line| {
                let mut edited = lines.clone();
                edited.splice(position..=position, line);
                edited
            });
            let is_kept = |lines: &Vec<String>| is_valid(&text(lines)) && still_fails(&text(lines));
            if let Some(smaller) = edited.find(is_kept) {
                lines = smaller;
            }
        }
        if lines == before {
            return text(&lines);
        }
    }
}

fn text(lines: &[String]) -> String {
    lines.join("\n") + "\n"
}

/// What may stand in place of a line. `None` removes it.
fn simpler(lines: &[String], position: usize) -> Vec<Option<String>> {
    let line = &lines[position];
    let edits = if line.starts_with("#! run") {
        shorter_runs(line)
    } else if let Some((start, words)) = line.split_once(": ").filter(|_| line.starts_with("#!")) {
        let words = words.split(' ').collect_vec();
        let fewer = words.iter().combinations(words.len() - 1).filter(|rest| !rest.is_empty());
        fewer.map(|rest| format!("{start}: {}", rest.iter().join(" "))).collect()
    } else if let Some((left, right)) = line.split_once(" = ") {
        let operands = names_in(right).filter(|name| *name != right).unique();
        let copies = operands.map(|name| format!("{left} = {name}"));
        let input = type_of(&lines[..=position], left).map(|ty| format!("input {left}: {ty}"));
        chain(input, copies).collect()
    } else {
        Vec::new()
    };
    chain([None], edits.into_iter().map(Some)).collect()
}

fn shorter_runs(line: &str) -> Vec<String> {
    let lengths = line.split(' ').filter_map(|item| Some((item, item.split_once('=')?)));
    let shorter = lengths.flat_map(|(item, (name, length))| {
        let length: u32 = length.parse().unwrap();
        let lesser = [1, 2, 3, length / 2].into_iter().filter(move |&it| 0 < it && it < length);
        lesser.map(move |lesser| line.replace(item, &format!("{name}={lesser}")))
    });
    shorter.collect()
}

fn type_of(lines: &[String], name: &str) -> Option<Type> {
    let model = Model::from_text(&format!("{}output last = {name}", text(lines))).ok()?;
    model.graph().outputs().last().map(|(_, value)| model.graph().ty(value).clone())
}

fn is_valid(source: &str) -> bool {
    let case = Case::new(source);
    let runs = |model: Model| case.runs().iter().all(|run| case.inputs(&model, run).is_ok());
    case.fullest().is_ok_and(runs)
}
