//! An ONNX model with the means to feed it and to read its answers.

use std::path::{Path, PathBuf};

use clap::Args;
use gradfuse_compiler::{Model, OnnxFile, Result};

use crate::alphabet::Alphabet;
use crate::media::MediaFlags;
use crate::network::Network;

#[derive(Args)]
pub struct RecognizerFlags {
    /// One character a line, or a vocab.json [default: the model's metadata `character`, or else
    /// the vocab.json beside it]
    #[arg(long, value_name = "FILE")]
    alphabet: Option<PathBuf>,
    /// The class of CTC's blank [default: the one that the alphabet names, or 0]
    #[arg(long, value_name = "CLASS")]
    blank: Option<usize>,
    #[command(flatten)]
    media: MediaFlags,
}

pub struct Recognizer {
    pub file: OnnxFile,
    pub network: Network,
    pub alphabet: Alphabet,
}

impl Recognizer {
    pub fn open(path: &Path, flags: &RecognizerFlags) -> Result<Self> {
        let (model, file) = (Model::load(path)?, OnnxFile::open(path)?);
        let network =
            Network::new(&model, &flags.media).map_err(|it| it.context(path.display()))?;
        let (count, beside) = (network.classes, path.with_file_name("vocab.json"));
        let alphabet = match (&flags.alphabet, file.metadata("character")) {
            (Some(path), _) => Alphabet::read(path, count, flags.blank),
            (None, Some(lines)) => Alphabet::from_lines(lines, count, flags.blank)
                .map_err(|error| error.context(format!("{}: its `character`", path.display()))),
            (None, None) if beside.exists() => Alphabet::read(&beside, count, flags.blank),
            (None, None) => {
                Err(invalid!("{}: it has no alphabet; give --alphabet", path.display()))
            }
        }?;
        Ok(Self { file, network, alphabet })
    }
}
