//! An ONNX model with the means to feed it and to read its answers.

use std::path::{Path, PathBuf};

use clap::Args;
use gradfuse_compiler::{Model, OnnxFile, Result};

use crate::alphabet::{Alphabet, Source};
use crate::companions::Companions;
use crate::network::{Network, NetworkFlags};

#[derive(Args)]
pub struct RecognizerFlags {
    /// One character a line, a numbered tokens.txt or a vocab.json [default: the model's metadata
    /// `character`, or else the vocab.json or tokens.txt beside it]
    #[arg(long, value_name = "FILE")]
    alphabet: Option<PathBuf>,
    /// The class of CTC's blank [default: the one that config.json or the alphabet names, or 0]
    #[arg(long, value_name = "CLASS")]
    blank: Option<usize>,
    #[command(flatten)]
    network: NetworkFlags,
}

pub struct Recognizer {
    pub file: OnnxFile,
    pub network: Network,
    pub alphabet: Alphabet,
    /// The alphabet's file, if it has one.
    pub alphabet_path: Option<PathBuf>,
    /// The files of settings that were read.
    pub companions: Vec<PathBuf>,
}

impl Recognizer {
    pub fn open(path: &Path, flags: &RecognizerFlags) -> Result<Self> {
        let (model, file, name) = (Model::load(path)?, OnnxFile::open(path)?, path.display());
        let companions = Companions::find(path, flags.alphabet.as_deref())?;
        let beside = companions.alphabet.clone().filter(|_| file.metadata("character").is_none());
        let alphabet_path = flags.alphabet.clone().or(beside);
        let source = match (&alphabet_path, file.metadata("character")) {
            (Some(path), _) => Source::read(path, &companions),
            (_, Some(lines)) => {
                Source::from_lines(format!("the `character` of {name}"), lines, &companions)
            }
            _ => Err(invalid!("{name}: it has no alphabet; give --alphabet")),
        };
        let fits =
            |count| source.as_ref().is_ok_and(|it| it.alphabet(count, flags.blank, false).is_ok());
        // That the model is no recognizer at all matters more than that it has no alphabet.
        let network = Network::new(&model, &flags.network, &companions.preprocessor, &fits);
        let (network, source) = (network.map_err(|it| it.context(name))?, source?);
        let alphabet = source.alphabet(network.classes, flags.blank, network.medium.is_image())?;
        Ok(Self { file, network, alphabet, alphabet_path, companions: companions.paths() })
    }
}
