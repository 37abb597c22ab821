//! The files that are kept beside a model, and that say how to feed it and read it.

use std::path::{Path, PathBuf};

use gradfuse_compiler::Result;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::inference_yml::InferenceYml;
use crate::text_file;

/// Keys that show which medium a preprocessor's settings are for.
const IMAGE_KEYS: [&str; 6] =
    ["image_processor_type", "image_mean", "image_std", "size", "do_resize", "do_rescale"];
const SOUND_KEYS: [&str; 4] =
    ["sampling_rate", "feature_size", "padding_value", "return_attention_mask"];

const TOKENIZERS: [&str; 3] = ["tokenizer.json", "tokenizer.model", "bpe.model"];

/// A JSON file of settings. One that is absent has none.
#[derive(Clone, Default)]
pub struct Settings {
    pub path: PathBuf,
    pub values: Value,
}

#[derive(Default)]
pub struct Companions {
    pub model: Settings,
    preprocessor: Settings,
    pub tokenizer: Settings,
    pub added_tokens: Settings,
    /// An alphabet, for a model that is given none.
    pub alphabet: Option<PathBuf>,
    /// A tokenizer's own file.
    pub subwords: Option<PathBuf>,
    /// PaddleOCR's, which only some models follow.
    pub yml: Option<InferenceYml>,
}

impl Companions {
    /// Looks beside the model, above its folder if that is `onnx`, and beside a given alphabet.
    pub fn find(model: &Path, alphabet: Option<&Path>) -> Result<Self> {
        let folder = model.with_file_name("");
        let is_nested = folder.join(".").canonicalize().is_ok_and(|it| it.ends_with("onnx"));
        let above = is_nested.then(|| folder.join(".."));
        let of_alphabet = alphabet.map(|it| it.with_file_name(""));
        let for_model = [Some(&folder), above.as_ref(), of_alphabet.as_ref()];
        let for_tokens = [of_alphabet.as_ref(), Some(&folder), above.as_ref()];
        let first = |folders: [Option<&PathBuf>; 3], names: &[&str]| {
            let paths = folders.into_iter().flatten().cartesian_product(names);
            paths.map(|(folder, name)| folder.join(name)).find(|path| path.is_file())
        };
        let read =
            |folders, names| first(folders, names).map_or(Ok(<_>::default()), Settings::read);
        Ok(Self {
            // Any program may have a file of this name, in any dialect.
            model: read(for_model, &["config.json"]).unwrap_or_default(),
            preprocessor: read(for_model, &["preprocessor_config.json", "processor_config.json"])?,
            tokenizer: read(for_tokens, &["tokenizer_config.json"])?,
            added_tokens: read(for_tokens, &["added_tokens.json"])?,
            alphabet: first(for_model, &["vocab.json", "tokens.txt"])
                .or(first(for_model, &TOKENIZERS)),
            subwords: first(for_tokens, &TOKENIZERS),
            yml: None,
        })
    }

    /// Has no settings if the file is for the other medium, and so for another model in the folder.
    pub fn preprocessor(&self, is_image: bool) -> Settings {
        let Settings { path, values } = &self.preprocessor;
        let parts = ["image_processor", "feature_extractor"].map(|part| &values[part]);
        let parts = parts.into_iter().filter(|it| it.is_object()).collect_vec();
        let suits = |part: &&Value| {
            let has = |keys: &[&str]| keys.iter().any(|&key| !part[key].is_null());
            let (images, sound) = (has(&IMAGE_KEYS), has(&SOUND_KEYS));
            if is_image { images || !sound } else { sound || !images }
        };
        let found = if parts.is_empty() { vec![values] } else { parts }.into_iter().find(suits);
        Settings { path: path.clone(), values: found.cloned().unwrap_or_default() }
    }

    /// Those of the files that exist.
    pub fn paths(&self) -> Vec<PathBuf> {
        let all = [&self.model, &self.preprocessor, &self.tokenizer, &self.added_tokens];
        let yml = self.yml.as_ref().map(|it| it.path.clone());
        let others = [self.alphabet.clone(), self.subwords.clone(), yml].into_iter().flatten();
        all.into_iter().filter_map(Settings::file).chain(others).collect()
    }
}

impl Settings {
    fn read(path: PathBuf) -> Result<Self> {
        let values = serde_json::from_str(&text_file::read(&path)?);
        let values = values.map_err(|it| invalid!("{}: expected JSON: {it}", path.display()))?;
        Ok(Self { path, values })
    }

    /// `None` if there are no settings.
    pub fn file(&self) -> Option<PathBuf> {
        (!self.values.is_null()).then(|| self.path.clone())
    }

    /// `key` may lead into an object, as `size/height` does. A null counts as absent.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.values.pointer(&format!("/{key}")).cloned().unwrap_or_default();
        serde_json::from_value(value).map_err(|it| invalid!("{}: {it}", self.place(key)))
    }

    pub fn place(&self, key: &str) -> String {
        format!("`{key}` in {}", self.path.display())
    }
}
