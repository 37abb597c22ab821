//! `gradfuse decode`

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{Args, value_parser};
use gradfuse_compiler::{Options, Result, Tensors};
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::json;

use crate::emissions::Emissions;
use crate::flags::magnitude;
use crate::listing;
use crate::network::Network;
use crate::reader::Reader;
use crate::recognizer::{Recognizer, RecognizerFlags};
use crate::search::{BeamSettings, Hotwords, Reading, Token};

const BEAM_FOR_HOTWORDS: u16 = 16;

#[derive(Args)]
pub struct Decode {
    /// An .onnx file, or a Paddle model
    model: PathBuf,
    /// Lines of text as PNG, JPEG, BMP, TIFF or WebP, speech as WAV, FLAC, MP3 or Ogg Vorbis, or a
    /// listing of such files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Puts each file's path and a tab before its text, as in a listing
    #[arg(long)]
    paths: bool,
    /// Prints a JSON object for each file, with each token's confidence and its time or position
    #[arg(long)]
    json: bool,
    /// Searches so many texts at once [default: a greedy search, or 16 with --hotwords]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    beam: Option<u16>,
    /// Favours the phrases in this file, one a line
    #[arg(long, value_name = "FILE")]
    hotwords: Option<PathBuf>,
    /// The reward for each token of a phrase, as a log-probability
    #[arg(long, value_name = "X", default_value = "3", value_parser = magnitude, requires = "hotwords")]
    hotword_boost: f64,
    #[command(flatten)]
    recognizer: RecognizerFlags,
}

/// What came of all the files.
#[derive(Default)]
pub struct Decoded {
    /// A line for each file. One that failed has an empty line, or none if lines have paths.
    pub text: String,
    /// Such as for each file in which the model read nothing.
    pub warnings: Vec<String>,
    /// A message for each file that failed.
    pub failures: Vec<String>,
}

/// A file to read. For a line of a listing that names none, `path` is the listing's.
struct Source {
    path: PathBuf,
    /// That of its signal, or `None` for sound that must be read in pieces.
    length: Result<Option<NonZeroUsize>>,
}

impl Decode {
    pub fn execute(&self, options: &Options) -> Result<Decoded> {
        let recognizer = &Recognizer::open(&self.model, &self.recognizer, options)?;
        let Recognizer { network, alphabet, .. } = recognizer;
        let (beam, sources) = (self.beam(recognizer)?, self.sources(network));
        let readings = read(&sources, recognizer, beam, options)?;
        let emissions = Emissions::of(readings.iter().flatten());
        let rival = emissions.rival_blank(alphabet);
        // If both candidates for the blank give no text, a greedy search is right with either.
        let searches = self.beam.is_some() || self.hotwords.is_some();
        if rival.is_some_and(|class| searches || !alphabet.symbol(class).is_empty()) {
            emissions.check_blank(alphabet)?;
        }
        let mut decoded = Decoded { warnings: recognizer.warnings.clone(), ..<_>::default() };
        for (Source { path, .. }, reading) in sources.iter().zip(readings) {
            let name = path.display();
            let tokens = reading.and_then(|reading| {
                let listed = Emissions::of([&reading]).check_listed(alphabet, rival);
                listed.map(|()| reading.tokens()).map_err(|it| it.context(&name))
            });
            let text = tokens.as_ref().map(|all| alphabet.spell(all.iter().map(|it| it.class)));
            if text.as_ref().is_ok_and(String::is_empty) {
                decoded.warnings.push(format!("{name}: the model reads no text in it"));
            }
            decoded.failures.extend(text.as_ref().err().map(ToString::to_string));
            decoded.text += &match (text, &tokens) {
                (Ok(text), Ok(tokens)) if self.json => in_json(path, &text, tokens, recognizer),
                (Err(error), _) if self.json => {
                    format!("{}\n", json!({"path": name.to_string(), "error": error.to_string()}))
                }
                (Ok(text), _) if self.paths => format!("{name}\t{text}\n"),
                (Err(_), _) if self.paths => String::new(),
                (text, _) => text.unwrap_or_default() + "\n",
            };
        }
        Ok(decoded)
    }

    fn beam(&self, Recognizer { alphabet, .. }: &Recognizer) -> Result<Option<BeamSettings>> {
        let hotwords = match &self.hotwords {
            Some(path) => Hotwords::read(path, alphabet, self.hotword_boost)?,
            None => Hotwords::new(&[], None, 0.0),
        };
        let width = self.beam.or(self.hotwords.as_ref().map(|_| BEAM_FOR_HOTWORDS));
        Ok(width.map(|it| BeamSettings { width: it.into(), blank: alphabet.blank.class, hotwords }))
    }

    fn sources(&self, network: &Network) -> Vec<Source> {
        let files = self.files.iter().flat_map(|path| {
            let files =
                if listing::is_at(path) { listing::paths(path) } else { vec![Ok(path.clone())] };
            files.into_iter().map(move |file| (path, file))
        });
        let source = |(given, file): (&PathBuf, Result<PathBuf>)| Source {
            path: file.clone().unwrap_or_else(|_| given.clone()),
            length: file.and_then(|path| measure(&path, network)),
        };
        files.collect_vec().into_par_iter().map(source).collect()
    }
}

fn measure(path: &Path, network: &Network) -> Result<Option<NonZeroUsize>> {
    let Some(signal) = network.medium.load_if_short(path)? else { return Ok(None) };
    network.medium.refuse_page(path)?;
    network.check(&signal, true).map_err(|it| it.context(path.display()))?;
    Ok(NonZeroUsize::new(signal.length))
}

fn read(
    sources: &[Source],
    Recognizer { network, alphabet, .. }: &Recognizer,
    beam: Option<BeamSettings>,
    options: &Options,
) -> Result<Vec<Result<Reading>>> {
    let failures = sources.iter().map(|it| it.length.clone().err().map(Err));
    if let Some(failures) = failures.collect() {
        return Ok(failures);
    }
    let reader = Reader::new(network, &network.model, beam, options)?;
    let short = sources.iter().filter_map(|it| Some((&*it.path, it.length.clone().ok()??.get())));
    let mut short = reader.read(&short.collect_vec(), &Tensors::new()).into_iter();
    let reading = |Source { path, length }: &Source| match length.clone()? {
        Some(_) => short.next().expect("it was read"),
        None => {
            let pieces = network.medium.pieces(path);
            let reading = pieces.and_then(|it| reader.read_pieces(it, alphabet.blank.class));
            reading.map_err(|error| error.context(path.display()))
        }
    };
    Ok(sources.iter().map(reading).collect())
}

/// The confidence of the whole is the mean of its tokens', as in PaddleOCR.
fn in_json(path: &Path, text: &str, tokens: &[Token], recognizer: &Recognizer) -> String {
    let (alphabet, is_image) = (&recognizer.alphabet, recognizer.network.medium.is_image());
    let rounded = |x: f64, scale: f64| (x * scale).round() / scale;
    let tokens = tokens.iter().filter(|it| !alphabet.symbol(it.class).is_empty()).collect_vec();
    let mean = tokens.iter().fold(0.0, |sum, it| sum + it.confidence) / tokens.len().max(1) as f64;
    let token = |&&Token { class, confidence, span }: &&Token| {
        let [start, end] = span.map(|it| rounded(it, if is_image { 10.0 } else { 1e3 }));
        json!({"text": alphabet.symbol(class), "confidence": rounded(confidence, 1e4), "start": start, "end": end})
    };
    let object = json!({
        "path": path.display().to_string(),
        "text": text,
        "confidence": rounded(mean, 1e4),
        "unit": if is_image { "pixels" } else { "seconds" },
        "tokens": tokens.iter().map(token).collect_vec(),
    });
    format!("{object}\n")
}
