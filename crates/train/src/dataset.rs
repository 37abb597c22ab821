//! The samples of a listing, all checked before any is used. Only their labels stay in memory.

use std::path::{Path, PathBuf};

use gradfuse_compiler::{Error, Result};
use itertools::Itertools;
use rayon::prelude::*;

use crate::listing::{self, Entry};
use crate::recognizer::Recognizer;

pub struct Sample {
    pub line: usize,
    pub path: PathBuf,
    pub label: Vec<usize>,
    /// That of its signal.
    pub length: usize,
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
    let (length, label) = match (network.medium.load(&entry.path), alphabet.encode(&entry.text)) {
        (Ok(signal), Ok(label)) => (signal.length, label),
        (signal, label) => return Err(signal.err().into_iter().chain(label.err()).collect()),
    };
    // A blank must come between two symbols that are the same.
    let needed = label.len() + label.iter().tuple_windows().filter(|(a, b)| a == b).count();
    let (name, frames) = (entry.path.display(), network.frames(length));
    match frames {
        0 => Err(vec![invalid!("{name} is too short to give any frames")]),
        _ if frames < needed => Err(vec![invalid!(
            "the label is too long: it needs {needed} frames, but {name} gives {frames}"
        )]),
        _ => Ok(Sample { line, path: entry.path, label, length }),
    }
}
