//! Contextual biasing: an Aho-Corasick automaton over classes, which rewards a text for each token of
//! a phrase. The reward for a phrase's beginning is only lent, and goes if the rest does not follow.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use gradfuse_compiler::Result;
use itertools::{Itertools, chain};

use crate::alphabet::Alphabet;
use crate::text_file;

const ROOT: usize = 0;

pub struct Hotwords {
    nodes: Vec<Node>,
    /// The class that parts words. If there is one, only whole words match.
    delimiter: Option<usize>,
}

#[derive(Default)]
struct Node {
    children: BTreeMap<usize, usize>,
    /// The node of its longest proper suffix.
    fallback: usize,
    lent: f64,
    /// For a phrase that ends here.
    earned: f64,
}

/// How far a text has come in the automaton.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    node: usize,
    pub earned: f64,
    pub lent: f64,
}

impl Hotwords {
    /// A phrase a line. `boost` is the reward for each token, as a log-probability.
    pub fn read(path: &Path, alphabet: &Alphabet, boost: f64) -> Result<Self> {
        let (text, name) = (text_file::read(path)?, path.display());
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
        let encoded = lines.map(|(number, line)| {
            let phrase = alphabet.encode(&line.split_whitespace().join(" "));
            phrase.map_err(|error| format!("{name}:{number}: {error}"))
        });
        let (phrases, problems): (Vec<_>, Vec<_>) = encoded.partition_result();
        ensure!(problems.is_empty(), "{}", problems.join("\n"));
        ensure!(!phrases.is_empty(), "{name}: it lists no phrases");
        Ok(Self::new(&phrases, alphabet.word_delimiter(), boost))
    }

    pub fn new(phrases: &[Vec<usize>], delimiter: Option<usize>, boost: f64) -> Self {
        let mut nodes = vec![Node::default()];
        for phrase in phrases {
            let mut at = ROOT;
            for (depth, class) in chain!(delimiter, phrase.iter().copied(), delimiter).enumerate() {
                let next = nodes.len();
                at = *nodes[at].children.entry(class).or_insert(next);
                let matched = (depth + usize::from(delimiter.is_none())).min(phrase.len());
                nodes.extend(
                    (at == next).then(|| Node { lent: boost * matched as f64, ..Node::default() }),
                );
            }
            (nodes[at].earned, nodes[at].lent) = (boost * phrase.len() as f64, 0.0);
        }
        let (mut hotwords, mut waiting) = (Self { nodes, delimiter }, VecDeque::from([ROOT]));
        while let Some(parent) = waiting.pop_front() {
            for (class, child) in hotwords.nodes[parent].children.clone() {
                let suffix = hotwords.nodes[parent].fallback;
                let fallback = if parent == ROOT { ROOT } else { hotwords.next(suffix, class) };
                let (inner, node) = (hotwords.nodes[fallback].earned, &mut hotwords.nodes[child]);
                (node.fallback, node.earned) = (fallback, node.earned.max(inner));
                waiting.push_back(child);
            }
        }
        hotwords
    }

    /// The start and the end of a text are boundaries of words.
    pub fn at_boundary(&self, progress: Progress) -> Progress {
        self.delimiter.map_or(progress, |class| self.advance(progress, class))
    }

    pub fn advance(&self, progress: Progress, class: usize) -> Progress {
        let node = self.next(progress.node, class);
        Progress {
            node,
            earned: progress.earned + self.nodes[node].earned,
            lent: self.nodes[node].lent,
        }
    }

    /// The classes that would go on with a phrase, or begin one.
    pub fn continuations(&self, progress: Progress) -> impl Iterator<Item = usize> {
        let suffixes = std::iter::successors(Some(progress.node), |&it| {
            (it != ROOT).then(|| self.nodes[it].fallback)
        });
        suffixes.flat_map(|it| self.nodes[it].children.keys().copied())
    }

    fn next(&self, mut node: usize, class: usize) -> usize {
        loop {
            match self.nodes[node].children.get(&class) {
                Some(&child) => return child,
                None if node == ROOT => return ROOT,
                None => node = self.nodes[node].fallback,
            }
        }
    }
}
