//! `gradfuse decode`

use std::path::{Path, PathBuf};

use clap::Args;
use gradfuse_compiler::{Options, Result, Tensors};
use itertools::Itertools;
use rayon::prelude::*;

use crate::emissions::Emissions;
use crate::network::Network;
use crate::reader::{Reader, Reading};
use crate::recognizer::{Recognizer, RecognizerFlags};

#[derive(Args)]
pub struct Decode {
    /// An .onnx file
    model: PathBuf,
    /// Lines of text as PNG, JPEG, BMP, TIFF or WebP, or speech as WAV, FLAC, MP3 or Ogg Vorbis
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Puts each file's path and a tab before its text, as in a listing
    #[arg(long)]
    paths: bool,
    #[command(flatten)]
    recognizer: RecognizerFlags,
}

/// What came of all the files.
#[derive(Default)]
pub struct Decoded {
    /// A line for each file. One that failed has an empty line, or none if lines have paths.
    pub text: String,
    /// A message for each file in which the model read nothing.
    pub warnings: Vec<String>,
    /// A message for each file that failed.
    pub failures: Vec<String>,
}

impl Decode {
    pub fn execute(&self, options: &Options) -> Result<Decoded> {
        let recognizer = Recognizer::open(&self.model, &self.recognizer)?;
        let (readings, alphabet) = (self.read(&recognizer.network, options)?, &recognizer.alphabet);
        let emissions = Emissions::of(readings.iter().flatten());
        let rival = emissions.rival_blank(alphabet);
        // If both candidates for the blank give no text, the lines are right with either.
        if rival.is_some_and(|class| !alphabet.symbol(class).is_empty()) {
            emissions.check_blank(alphabet)?;
        }
        let mut decoded = Decoded::default();
        for (path, reading) in self.files.iter().zip(readings) {
            let name = path.display();
            let text = reading.and_then(|reading| {
                let listed = Emissions::of([&reading]).check_listed(alphabet, rival);
                listed.map_err(|it| it.context(&name))?;
                Ok(alphabet.spell(reading.classes()))
            });
            if text.as_ref().is_ok_and(String::is_empty) {
                decoded.warnings.push(format!("{name}: the model reads no text in it"));
            }
            decoded.failures.extend(text.as_ref().err().map(ToString::to_string));
            decoded.text += &match (text, self.paths) {
                (Ok(text), true) => format!("{name}\t{text}\n"),
                (Err(_), true) => String::new(),
                (text, false) => text.unwrap_or_default() + "\n",
            };
        }
        Ok(decoded)
    }

    fn read(&self, network: &Network, options: &Options) -> Result<Vec<Result<Reading>>> {
        let measure = |path: &Path| {
            let signal = network.medium.load(path)?;
            network.check(&signal, true).map_err(|it| it.context(path.display()))?;
            Ok(signal.length)
        };
        let lengths: Vec<Result<_>> = self.files.par_iter().map(|it| measure(it)).collect();
        let files = self.files.iter().zip(&lengths);
        let files =
            files.filter_map(|(path, it)| Some((&**path, *it.as_ref().ok()?))).collect_vec();
        let mut readings = match files.is_empty() {
            true => Vec::new(),
            false => Reader::new(network, &network.model, options)?.read(&files, &Tensors::new()),
        }
        .into_iter();
        let reading =
            |length: Result<_>| length.and_then(|_| readings.next().expect("it was read"));
        Ok(lengths.into_iter().map(reading).collect())
    }
}
