//! The samples of a listing, all checked before any is used. Only their labels stay in memory.

use std::path::{Path, PathBuf};

use gradfuse_compiler::{Error, Result};
use itertools::{Itertools, chain};
use rayon::prelude::*;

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

/// Reads every file once. The error has a line for each problem.
pub fn read(path: &Path, recognizer: &Recognizer) -> Result<Vec<Sample>> {
    let check = |(line, entry): (usize, Result<Entry>)| {
        let sample = entry.map_err(|it| vec![it]).and_then(|it| sample(line, it, recognizer));
        let placed = |error| format!("{}:{line}: {error}", path.display());
        sample.map_err(|problems| problems.into_iter().map(placed).join("\n"))
    };
    let checked: Vec<_> = listing::read(path)?.into_par_iter().map(check).collect();
    let (samples, problems): (Vec<_>, Vec<_>) = checked.into_iter().partition_result();
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    ensure!(!samples.is_empty(), "{}: it lists no samples", path.display());
    Ok(samples)
}

fn sample(line: usize, entry: Entry, recognizer: &Recognizer) -> Result<Sample, Vec<Error>> {
    let Recognizer { network, alphabet, .. } = recognizer;
    let (signal, label) = match (network.medium.load(&entry.path), alphabet.encode(&entry.text)) {
        (Ok(signal), Ok(label)) => (signal, label),
        (signal, label) => return Err(signal.err().into_iter().chain(label.err()).collect()),
    };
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
    check().map_err(|error| vec![error])?;
    Ok(Sample { line, path: entry.path, label, length: signal.length, frames })
}

/// A blank must come between two symbols that are the same.
fn frames_needed(label: &[usize]) -> usize {
    label.len() + label.iter().tuple_windows().filter(|(a, b)| a == b).count()
}
