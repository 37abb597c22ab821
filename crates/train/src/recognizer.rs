//! A model with the means to feed it and to read its answers.

use std::path::{Path, PathBuf};

use clap::Args;
use gradfuse_compiler::{Options, Result};
use itertools::chain;

use crate::alphabet::{Alphabet, AlphabetSource, Tokenizer};
use crate::companions::{Companions, Settings};
use crate::inference_yml::{self, InferenceYml};
use crate::media::Surroundings;
use crate::network::{Network, NetworkFlags};
use crate::stored::Stored;
use crate::text_file::has_extension;

/// The entry of an ONNX model's metadata that holds its alphabet.
pub const CHARACTER: &str = "character";

#[derive(Args)]
pub struct RecognizerFlags {
    /// One character a line, a numbered tokens.txt, a vocab.json, a tokenizer's file or an
    /// inference.yml [default: the model's metadata `character`, or else such a file beside it]
    #[arg(long, value_name = "FILE")]
    pub alphabet: Option<PathBuf>,
    /// The class of CTC's blank [default: the one that config.json or the alphabet names, or 0]
    #[arg(long, value_name = "CLASS")]
    blank: Option<usize>,
    #[command(flatten)]
    network: NetworkFlags,
}

pub struct Recognizer {
    pub file: Stored,
    pub network: Network,
    pub alphabet: Alphabet,
    pub companions: Companions,
    /// Every file that was read beside the model.
    pub sources: Vec<PathBuf>,
    /// Those that no flag names, and that have a say in how the model is fed or read.
    pub followed: Vec<PathBuf>,
    /// About what is only a guess.
    pub warnings: Vec<String>,
}

impl Recognizer {
    pub fn open(path: &Path, flags: &RecognizerFlags, options: &Options) -> Result<Self> {
        let (file, name) = (Stored::open(path)?, path.display());
        let companions = find_companions(path, &file, flags.alphabet.as_deref())?;
        let yml = companions.yml.as_ref();
        let listed = yml.filter(|it| it.characters.is_some()).map(|it| it.path.clone());
        let beside = listed.or(companions.alphabet.clone());
        let beside =
            beside.filter(|_| file.metadata(CHARACTER).is_none() && flags.alphabet.is_none());
        let source = match (flags.alphabet.as_ref().or(beside.as_ref()), file.metadata(CHARACTER)) {
            (Some(path), _) => AlphabetSource::read(path, &companions),
            (_, Some(lines)) => {
                AlphabetSource::from_lines(format!("the `character` of {name}"), lines, &companions)
            }
            _ => Err(invalid!("{name}: it has no alphabet; give --alphabet")),
        };
        let fits =
            |count| source.as_ref().is_ok_and(|it| it.alphabet(count, flags.blank, false).is_ok());
        // That the model is no recognizer at all matters more than that it has no alphabet.
        let network = flags.network(&file, &companions, options, &fits)?;
        let (network, source) = (network.map_err(|it| it.context(name))?, source?);
        let is_image = network.medium.is_image();
        let mut alphabet = source.alphabet(network.classes, flags.blank, is_image)?;
        let splitter = companions.subwords.clone().filter(|_| alphabet.lacks_tokenizer());
        let mut warnings = Vec::from_iter(network.medium.doubt());
        let tokenizer =
            splitter.as_deref().map(Tokenizer::read).transpose().unwrap_or_else(|error| {
                warnings
                    .push(format!("{error}; labels are split into the longest subwords instead"));
                None
            });
        let adopts = tokenizer.is_some_and(|it| alphabet.adopt(it));
        let gives_blank =
            flags.blank.is_none() && source.configured_blank(network.classes).is_some();
        let tokenizer = [&companions.tokenizer, &companions.added_tokens];
        let followed = chain!(
            beside.clone(),
            yml.map(|it| it.path.clone()).filter(|it| Some(it) != beside.as_ref()),
            splitter.filter(|_| adopts),
            companions.model.file().filter(|_| gives_blank),
            companions.preprocessor(is_image).file(),
            tokenizer.into_iter().filter(|_| source.is_vocabulary).filter_map(Settings::file),
        );
        let (followed, front_end) = (followed.collect(), flags.network.media.front_end_file());
        let sources = chain!(companions.paths(), flags.alphabet.clone(), front_end).collect();
        Ok(Self { file, network, alphabet, companions, sources, followed, warnings })
    }
}

impl RecognizerFlags {
    /// The outer error is that of reading the file, and names it.
    pub fn network(
        &self,
        file: &Stored,
        companions: &Companions,
        options: &Options,
        suits_alphabet: &dyn Fn(usize) -> bool,
    ) -> Result<Result<Network>> {
        let surroundings = Surroundings { file, companions, options };
        Ok(Network::new(&file.model()?, &self.network, &surroundings, suits_alphabet))
    }
}

/// An ONNX model follows an `inference.yml` only if that is its alphabet, or is in its metadata.
fn find_companions(path: &Path, file: &Stored, alphabet: Option<&Path>) -> Result<Companions> {
    let path = if let Stored::Paddle(file) = file { file.path() } else { path };
    let mut companions = Companions::find(path, alphabet)?;
    let has_alphabet =
        alphabet.is_some() || file.metadata(CHARACTER).is_some() || companions.alphabet.is_some();
    let beside = Some(path.with_file_name(inference_yml::NAME))
        .filter(|it| it.is_file() && (matches!(file, Stored::Paddle(_)) || !has_alphabet));
    let given = alphabet.filter(|it| has_extension(it, &["yml", "yaml"]));
    companions.yml = given.or(beside.as_deref()).map(InferenceYml::read).transpose()?;
    if let Some(text) = file.metadata(inference_yml::NAME).filter(|_| given.is_none()) {
        companions.yml =
            Some(InferenceYml::parse(path, text.into()).map_err(|it| it.context(path.display()))?);
    }
    Ok(companions)
}
