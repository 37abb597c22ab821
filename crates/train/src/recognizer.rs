//! An ONNX model with the means to feed it and to read its answers.

use std::path::{Path, PathBuf};

use clap::Args;
use gradfuse_compiler::{Model, OnnxFile, Result};
use itertools::chain;

use crate::alphabet::{Alphabet, AlphabetSource};
use crate::companions::{Companions, Settings};
use crate::network::{Network, NetworkFlags};

#[derive(Args)]
pub struct RecognizerFlags {
    /// One character a line, a numbered tokens.txt or a vocab.json [default: the model's metadata
    /// `character`, or else the vocab.json or tokens.txt beside it]
    #[arg(long, value_name = "FILE")]
    pub alphabet: Option<PathBuf>,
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
    /// The files that were found beside the model or the alphabet.
    pub companions: Vec<PathBuf>,
    /// Those of them that have a say in how the model is fed or read.
    pub followed: Vec<PathBuf>,
}

impl Recognizer {
    pub fn open(path: &Path, flags: &RecognizerFlags) -> Result<Self> {
        let (model, file, name) = (Model::load(path)?, OnnxFile::open(path)?, path.display());
        let companions = Companions::find(path, flags.alphabet.as_deref())?;
        let beside = companions.alphabet.clone().filter(|_| file.metadata("character").is_none());
        let alphabet_path = flags.alphabet.clone().or(beside.clone());
        let source = match (&alphabet_path, file.metadata("character")) {
            (Some(path), _) => AlphabetSource::read(path, &companions),
            (_, Some(lines)) => {
                AlphabetSource::from_lines(format!("the `character` of {name}"), lines, &companions)
            }
            _ => Err(invalid!("{name}: it has no alphabet; give --alphabet")),
        };
        let fits =
            |count| source.as_ref().is_ok_and(|it| it.alphabet(count, flags.blank, false).is_ok());
        // That the model is no recognizer at all matters more than that it has no alphabet.
        let network = Network::new(&model, &flags.network, &companions, &fits);
        let (network, source) = (network.map_err(|it| it.context(name))?, source?);
        let alphabet = source.alphabet(network.classes, flags.blank, network.medium.is_image())?;
        let gives_blank =
            flags.blank.is_none() && source.configured_blank(network.classes).is_some();
        let tokenizer = [&companions.tokenizer, &companions.added_tokens];
        let followed = chain!(
            beside.filter(|_| flags.alphabet.is_none()),
            companions.model.file().filter(|_| gives_blank),
            companions.preprocessor(network.medium.is_image()).file(),
            tokenizer.into_iter().filter(|_| source.is_vocabulary).filter_map(Settings::file),
        );
        let (followed, companions) = (followed.collect(), companions.paths());
        Ok(Self { file, network, alphabet, alphabet_path, companions, followed })
    }
}
