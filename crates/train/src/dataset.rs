//! The samples of a listing, all checked before any is used. Only their labels stay in memory.

use std::path::{Path, PathBuf};

use gradfuse_compiler::{Error, Result};
use itertools::{Itertools, chain};
use rayon::prelude::*;

use crate::alphabet::EncodeError;
use crate::listing::{self, Entry};
use crate::recognizer::Recognizer;

/// A manifest's durations are rounded, and compressed clips are padded.
const SLACK_SECONDS: f64 = 0.1;

pub struct Sample {
    pub line: usize,
    pub path: PathBuf,
    pub label: Vec<usize>,
    /// That of its signal.
    pub length: usize,
    /// Those that may hold its label.
    pub frames: usize,
}

impl Sample {
    /// Puts a class before the label and after it, as far as the frames have room.
    pub fn enclose(&mut self, before: Option<usize>, after: Option<usize>) {
        let label = chain!(before, self.label.clone(), after).collect_vec();
        if !self.label.is_empty() && frames_needed(&label) <= self.frames {
            self.label = label;
        }
    }
}

/// What keeps a listing from being used.
#[derive(Debug)]
pub struct Problems {
    /// A line for each.
    pub messages: Vec<String>,
    pub has_unknown_characters: bool,
}

impl Problems {
    fn and(mut self, other: Self) -> Self {
        self.messages.extend(other.messages);
        self.has_unknown_characters |= other.has_unknown_characters;
        self
    }

    fn at(self, path: &Path, line: usize) -> Self {
        let placed = |message| format!("{}:{line}: {message}", path.display());
        Self { messages: self.messages.iter().map(placed).collect(), ..self }
    }
}

impl From<Error> for Problems {
    fn from(error: Error) -> Self {
        Self { messages: vec![error.to_string()], has_unknown_characters: false }
    }
}

impl From<EncodeError> for Problems {
    fn from(error: EncodeError) -> Self {
        let has_unknown_characters = matches!(error, EncodeError::Unknown(_));
        Self { messages: vec![error.to_string()], has_unknown_characters }
    }
}

/// Reads every file once.
pub fn read(path: &Path, recognizer: &Recognizer) -> Result<Vec<Sample>, Problems> {
    let check = |(line, entry): (usize, Result<Entry>)| {
        let sample = entry.map_err(Problems::from).and_then(|it| sample(line, it, recognizer));
        sample.map_err(|problems| problems.at(path, line))
    };
    let checked: Vec<_> = listing::read(path)?.into_par_iter().map(check).collect();
    let (samples, problems): (Vec<_>, Vec<_>) = checked.into_iter().partition_result();
    match problems.into_iter().reduce(Problems::and) {
        Some(problems) => Err(problems),
        None if samples.is_empty() => {
            Err(invalid!("{}: it lists no samples", path.display()).into())
        }
        None => Ok(samples),
    }
}

/// Both values, or the problems of both.
pub fn both<A, B>(
    first: Result<A, impl Into<Problems>>,
    second: Result<B, impl Into<Problems>>,
) -> Result<(A, B), Problems> {
    match (first.map_err(Into::into), second.map_err(Into::into)) {
        (Err(first), Err(second)) => Err(first.and(second)),
        (first, second) => Ok((first?, second?)),
    }
}

fn sample(line: usize, entry: Entry, recognizer: &Recognizer) -> Result<Sample, Problems> {
    let Recognizer { network, alphabet, .. } = recognizer;
    let (signal, label) = both(network.medium.load(&entry.path), alphabet.encode(&entry.text))?;
    let (name, frames) = (entry.path.display(), network.own_frames(&signal));
    let check = || {
        network.medium.refuse_page(&entry.path)?;
        network.check(&signal, !label.is_empty()).map_err(|it| it.context(&name))?;
        if let Some((part, whole)) = entry.seconds.zip(network.medium.seconds(&signal)) {
            let is_all = whole <= part + SLACK_SECONDS;
            ensure!(
                is_all,
                "it means {part} s of {name}, which lasts {whole:.1} s; give each segment a file of \
                 its own"
            );
        }
        let needed = frames_needed(&label);
        ensure!(
            needed <= frames,
            "the label is too long: it needs {needed} frames, but {name} gives {frames}"
        );
        Ok(())
    };
    check()?;
    Ok(Sample { line, path: entry.path, label, length: signal.length, frames })
}

/// A blank must come between two symbols that are the same.
fn frames_needed(label: &[usize]) -> usize {
    label.len() + label.iter().tuple_windows().filter(|(a, b)| a == b).count()
}
